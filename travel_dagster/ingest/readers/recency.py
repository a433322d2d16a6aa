"""The newest rows of a log, which decide what a release is trained on and evaluated with."""

import re
from datetime import timedelta

import numpy as np
import polars as pl

from travel_dagster.ingest.directories import get_disk_path
from travel_dagster.ingest.file_config import FileConfig
from travel_dagster.ingest.readers.read_report import FILE, ORIGIN, ReadReport, format_first_entry
from travel_dagster.ingest.readers.sheet import LINE

DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS
MIN_RESUMED_ROWS = 100
"""A log resumes after a gap once it has this many new rows, and a usual week's worth."""
MAX_DEFERRED_SHARE = 0.2
MIN_LOG_ROWS = 20
"""A shorter log has no usual rate, and so no outliers."""
MIN_MISSED_ROWS = 20
"""An interval is a gap only if the log's usual rate would have put this many rows into it."""
MAX_SPARSE_RATE = 0.1
"""Scattered rows are outliers if they arrive at less than this share of the usual rate."""
EARLY_GAP_SECONDS = 730 * DAY_SECONDS  # Logs often start sparsely, which does no harm.
WRONG_YEAR_GAP_SECONDS = 3650 * DAY_SECONDS
MIN_BAD_WEEK_ROWS = 20
_DELIVERY_SECONDS = 60  # Files that were modified within this interval arrived together.


def defer_outliers(rows: pl.DataFrame, config: FileConfig, report: ReadReport) -> pl.DataFrame:
    """Return the sorted log `rows` without the few that lie far before or after the rest.

    They would stretch the timeline and leave its last periods almost empty. They are listed in the
    quarantine, and return by themselves once enough rows have followed.
    """
    start, end, resume_count = _find_main_range(
        rows["timestamp"].dt.epoch("s").to_numpy(), config.stray_gap_days * DAY_SECONDS
    )
    kept = rows[start:end]
    if kept.height < rows.height:
        span = f"{kept['timestamp'][0]:%Y-%m-%d} to {kept['timestamp'][-1]:%Y-%m-%d}"
        reason = (
            f"lies far from the rest of the log ({span}); such rows are used once there are "
            f"{resume_count:,} of them, or if you raise `stray_gap_days`"
        )
        outliers = pl.concat([rows[:start], rows[end:]]).sort(ORIGIN)
        times = outliers["timestamp"].dt.to_string("%Y-%m-%d %H:%M:%S")
        report.quarantine_rows(outliers, "dates", "timestamp", times, reason, outcome="deferred")
    return kept


def _find_main_range(seconds: np.ndarray, min_gap: int) -> tuple[int, int, int]:
    """Return the index range of `seconds` without outliers, and the row count that ends a gap."""
    row_count = len(seconds)
    if row_count < MIN_LOG_ROWS:
        return 0, row_count, 0
    max_deferred = int(MAX_DEFERRED_SHARE * row_count)
    gaps = np.diff(seconds, prepend=seconds[0])  # gaps[i] precedes row i.
    first_deferrable = row_count - max_deferred
    recent = seconds[row_count // 2 : first_deferrable]
    rate = len(recent) / max(recent[-1] - recent[0], DAY_SECONDS)
    is_long = gaps * rate >= MIN_MISSED_ROWS
    gap_ends = np.flatnonzero(is_long & (gaps > min_gap))
    # A log that always comes in bursts, such as quarterly surveys, resumes with half a burst.
    bounds = np.concatenate([[0], gap_ends, [row_count]])
    burst_index = np.searchsorted(bounds, row_count // 2, side="right")
    burst_size = bounds[burst_index] - bounds[burst_index - 1]
    resume_count = max(MIN_RESUMED_ROWS, int(rate * WEEK_SECONDS))
    resume_count = min(resume_count, max_deferred + 1, int(burst_size + 1) // 2)

    start, end = 0, row_count
    for index in gap_ends[gap_ends >= first_deferrable][::-1]:
        if end - index < resume_count or gaps[index] > max(min_gap, WRONG_YEAR_GAP_SECONDS):
            end = int(index)
    # Rows with a wrong year may be scattered over the following year, with shorter gaps.
    for index in np.flatnonzero(is_long & (gaps > min_gap / 4)):
        if max(first_deferrable, end - resume_count + 1) <= index < end:
            duration = seconds[end - 1] - seconds[index - 1]
            if duration > min_gap and end - index < MAX_SPARSE_RATE * rate * duration:
                end = int(index)
    for index in gap_ends[gap_ends < resume_count]:
        if gaps[index] > EARLY_GAP_SECONDS:
            start = int(index)
    return start, end, resume_count


def check_new_rows(rows: pl.DataFrame, config: FileConfig, report: ReadReport) -> None:
    """Add a `new_rows` finding if a new file or the last week of the sorted log is mostly bad.

    The limit on the share of bad rows in the whole history would hide either.
    """
    frames = [frame for frame in report.invalid_rows if frame.height]
    if not frames or rows.is_empty():
        return
    invalid = pl.concat([rows.select(*ORIGIN, "timestamp").clear(), *frames], how="diagonal")
    week_start = rows["timestamp"][-1] - timedelta(seconds=WEEK_SECONDS)
    is_recent = pl.col("timestamp") >= week_start
    bad_files = _find_bad_files(invalid, max(1 / 2, config.max_quarantined), report)
    for index in bad_files:
        file_rows = invalid.filter(pl.col(FILE) == index)
        is_old = file_rows.filter(is_recent.fill_null(True)).is_empty()
        if not is_old and not _has_successor(index, bad_files, report):
            summary = f"The new file {report.files[index]} has {file_rows.height:,} bad rows."
            _add_finding(report, file_rows, summary)
            return
    # A row without a time is recent if it follows the last valid row of the newest file.
    is_newest_file = pl.col(FILE) == rows[FILE][-1]
    is_trailing = is_newest_file & (pl.col(LINE) > rows.filter(is_newest_file)[LINE].max())
    recent = invalid.filter(is_recent.fill_null(is_trailing), ~pl.col(FILE).is_in(bad_files))
    valid_count = rows.select(is_recent.sum()).item()
    # A wholly bad week is counted with the valid week before it, and is about half of the two.
    max_bad_count = max(1 / 3, config.max_quarantined) * (recent.height + valid_count)
    if recent.height >= MIN_BAD_WEEK_ROWS and recent.height > max_bad_count:
        summary = f"The log's last week has {recent.height:,} bad and {valid_count:,} valid rows."
        _add_finding(report, recent, summary)


def _find_bad_files(invalid: pl.DataFrame, max_share: float, report: ReadReport) -> list[int]:
    counts = report.counts
    used_counts = counts["rows"] - counts["empty"] - counts["filtered"]
    bad_counts = sorted(invalid[FILE].value_counts().iter_rows())
    return [index for index, count in bad_counts if count > max_share * used_counts[index]]


def _has_successor(index: int, bad_files: list[int], report: ReadReport) -> bool:
    """Return whether a valid file follows file `index`, by its name or its time of arrival."""
    paths, pattern = report.paths, _mask_numbers(report.files[index])

    def is_later(other: int) -> bool:
        if other > index and _mask_numbers(report.files[other]) == pattern:
            return True
        if not {index, other} <= paths.keys() or paths[other].parent != paths[index].parent:
            return False
        time, other_time = (get_disk_path(paths[key]).stat().st_mtime for key in (index, other))
        return other_time > time + _DELIVERY_SECONDS

    row_counts = report.counts["rows"].items()
    return any(is_later(other) for other, count in row_counts if count and other not in bad_files)


def _mask_numbers(name: str) -> str:
    """Return `name` without its dates, sequence numbers and UUIDs."""
    return re.sub(r"[0-9a-f-]{32,}|\d+", "#", name)


def _add_finding(report: ReadReport, rows: pl.DataFrame, summary: str) -> None:
    origins = rows.select(
        file=pl.Series(report.files).gather(rows[FILE]), line=pl.col(LINE).cast(pl.Int64)
    )
    example = format_first_entry(
        report.build_quarantine().join(origins, on=["file", "line"], how="semi")
    )
    advice = "Fix or remove them, or exclude them with `where`."
    report.add_finding("new_rows", rows.height, f"{summary} {advice} First: {example}.")
