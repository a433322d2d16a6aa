"""Sort a table's rows and remove duplicates, independently of how they were split into files."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from travel_dagster.dataset.compact import flag_possible_duplicates, map_distinct, sort_table
from travel_dagster.dataset.schema import SCHEMAS, get_schema
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers.read_report import FILE, ORIGIN, ReadReport
from travel_dagster.ingest.readers.sheet import LINE

_SHARD_NUMBER = re.compile(r"^(?:part[-._](?:[rm]-)?\d+|\d{6}_\d+)")


def get_data_columns(rows: pl.DataFrame) -> list[str]:
    """Return the names of the data columns of `rows`."""
    return [name for name in rows.columns if name not in ORIGIN]


def sort_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by time and then by every other column, so that the order in the files is irrelevant."""
    leading = [name for name in ("timestamp", "request_id", "position") if name in rows]
    if "user_id" in rows and "valid_from" in rows:
        leading = ["user_id", "valid_from"]
    if "item_id" in rows and "date" in rows and "timestamp" not in rows:
        leading = [name for name in SCHEMAS["availability"].key if name in rows]
    return sort_table(rows, list(dict.fromkeys([*leading, *get_data_columns(rows)])))


def argsort_calendar(rows: pl.DataFrame) -> np.ndarray | None:
    """Return the order by `item_id` and `date`, or None if two rows share both.

    NumPy's merge sort of one packed key uses the sorted runs that a calendar's dates come in.
    """
    item_ranks = map_distinct(rows["item_id"], lambda ids: ids.rank("dense").cast(pl.Int64) * 2**32)
    keys = (item_ranks + rows["date"].to_physical()).to_numpy()
    del item_ranks
    order = np.argsort(keys, kind="stable").astype(np.uint32)
    keys = keys[order]
    return None if (keys[1:] == keys[:-1]).any() else order


def drop_overlap(rows: pl.DataFrame, report: ReadReport) -> pl.DataFrame:
    """Drop from the sorted events `rows` the copies that overlapping exports made.

    Equal rows in one file, or in files that do not overlap, are separate events.
    """
    if len(report.files) == 1:
        return rows
    shared = _find_shared_rows(rows, report)
    copies = shared.drop_nulls("previous_file")
    if copies.is_empty():
        return rows
    is_shared = np.zeros(rows.height, bool)
    is_shared[shared["index"].to_numpy()] = True
    positions = rows.select(*ORIGIN, "timestamp", is_shared=is_shared)
    files = {key[0]: file for key, file in positions.partition_by(FILE, as_dict=True).items()}
    pairs = copies.select("previous_file", FILE).unique()
    is_overlap = [
        not _are_shards(report.files[earlier], report.files[later])
        and _have_overlap(files[earlier], files[later])
        for earlier, later in pairs.iter_rows()
    ]
    copies = copies.join(pairs.filter(is_overlap), on=pairs.columns)
    report.count_rows("repeated", copies)
    return rows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(copies["index"].implode()))


def _find_shared_rows(rows: pl.DataFrame, report: ReadReport) -> pl.DataFrame:
    """Return the `index` of each row that another file has too, and the `previous_file` with it."""
    differs = [pl.col(name).ne_missing(pl.col(name).shift()) for name in get_data_columns(rows)]
    group = pl.col("group")
    candidates = (
        rows.select(*ORIGIN, group=pl.any_horizontal(differs).cum_sum())
        .with_row_index()
        .filter((group == group.shift()) | (group == group.shift(-1)))
    )
    if candidates.is_empty():
        return candidates.with_columns(previous_file=FILE)
    # Rows that differ in an unmapped id, such as `order_id`, are different events.
    record_ids = pl.concat(report.record_ids, how="diagonal")
    candidates = candidates.join(record_ids, on=ORIGIN, how="left")
    id_names = [name for name in get_data_columns(record_ids) if not candidates[name].has_nulls()]
    key = ["group", *id_names]
    return (
        candidates.sort(ORIGIN)
        .with_columns(occurrence=pl.int_range(pl.len()).over(*key, FILE))
        .filter(pl.len().over(*key, "occurrence") > 1)
        .with_columns(previous_file=pl.col(FILE).shift().over(*key, "occurrence"))
    )


def _are_shards(*names: str) -> bool:
    """Return whether the files are the numbered parts of one Spark or Hive job."""
    jobs = {(path.parent, _SHARD_NUMBER.sub("/", path.name)) for path in map(Path, names)}
    return len(jobs) == 1


def _have_overlap(*files: pl.DataFrame) -> bool:
    """Return whether one file starts with the end of the other, or repeats their common period."""
    starts_shared = [file["is_shared"][file[LINE].arg_min() or 0] for file in files]
    ends_shared = [file["is_shared"][file[LINE].arg_max() or 0] for file in files]
    if (ends_shared[0] and starts_shared[1]) or (ends_shared[1] and starts_shared[0]):
        return True
    start = max(file["timestamp"][0] for file in files)
    end = min(file["timestamp"][-1] for file in files)
    periods = (file["is_shared"].filter(file["timestamp"].is_between(start, end)) for file in files)
    return any(2 * is_shared.sum() > len(is_shared) for is_shared in periods)


def deduplicate_keys(rows: pl.DataFrame, config: TableConfig, report: ReadReport) -> pl.DataFrame:
    """Merge equal rows, and let a later file override an earlier one.

    `config.duplicates` decides between rows of one file that share a key and differ.
    """
    key = [name for name in get_schema(report.table).key if name in rows]
    has_shared_key = flag_possible_duplicates(rows.select(key))
    if not has_shared_key.any():
        return rows
    duplicates = rows.filter(has_shared_key).sort(ORIGIN)
    is_in_last_file = pl.col(FILE) == pl.col(FILE).max().over(key)
    is_current = is_in_last_file & pl.struct(FILE, *get_data_columns(rows)).is_first_distinct()
    report.count_rows("repeated", duplicates.filter(~is_current))
    duplicates = duplicates.filter(is_current)
    keys = pl.struct(key)
    is_kept = keys.is_last_distinct() if config.duplicates == "last" else keys.is_first_distinct()
    conflicts = duplicates.filter(~is_kept)
    reason = f"has the same {' and '.join(key)} as another row, with other values"
    if config.duplicates == "fail":
        summary = (
            f"{conflicts.height:,} rows repeat a key. Fix the file, or set "
            f'`duplicates = "first"` or `"last"` under [tables.{report.table}].'
        )
        report.report_rows(conflicts, "keys", key[0], reason, summary)
    else:
        report.quarantine_rows(conflicts, "quarantine", key[0], conflicts[key[0]], reason)
        duplicates = duplicates.filter(is_kept)
    return pl.concat([rows.filter(~has_shared_key), duplicates])
