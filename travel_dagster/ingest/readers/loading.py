"""All the sources of one table as typed rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path

import polars as pl

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.schema import NUMBER
from travel_dagster.errors import TravelError
from travel_dagster.ingest.directories import get_disk_path
from travel_dagster.ingest.file_config import Source
from travel_dagster.ingest.mapping import Computed
from travel_dagster.ingest.readers.columns import ALIAS, Header, Mapper, index_names
from travel_dagster.ingest.readers.currencies import validate_currencies
from travel_dagster.ingest.readers.parsing import (
    RECORD_IDS,
    SourceParser,
    concat_frames,
    format_group_key,
    get_source_path,
)
from travel_dagster.ingest.readers.read_report import FILE, ORIGIN, ReadReport
from travel_dagster.ingest.readers.rows import RowParser
from travel_dagster.ingest.readers.segments import Segment, SegmentCache, SheetRecord
from travel_dagster.ingest.readers.sheet import MALFORMED_SCHEMA
from travel_dagster.ingest.readers.words import normalize_name
from travel_dagster.store.artifact import compute_digest
from travel_dagster.store.code_version import compute_code_version
from travel_dagster.store.fingerprint import fingerprint, hash_file


def load_sources(
    sources: Sequence[Source],
    mapper: Mapper,
    report: ReadReport,
    timezone: str,
    like: Mapping[str, pl.DataType] | None = None,
    *,
    erased_users: ErasedUsers | None = None,
    cache_directory: Path | None = None,
) -> pl.DataFrame:
    """Read, map and type `sources`. The rows keep their `ORIGIN`, and text is categorical.

    A further column has its type in `like`; otherwise it is numeric if all its values are.
    """
    source_parser = SourceParser(mapper, erased_users or ErasedUsers(), len(sources) > 1)
    paths = [source for source in sources if isinstance(source, Path)]
    if cache_directory and len(paths) == len(sources):
        keys, segments = _load_or_parse(paths, source_parser, SegmentCache(cache_directory))
    else:
        keys = list(map(str, range(len(sources))))
        segments = [source_parser.parse_sources(zip(keys, count(1), sources))]
    groups = _merge_segments(dict(zip(keys, sources, strict=True)), segments, mapper, report)
    del segments
    batches = [
        (RowParser(mapper.config, timezone, report, key.startswith(";")), rows)
        for key, rows in groups.items()
    ]
    return parse_batches(batches, mapper, like)


def parse_batches(
    batches: Sequence[tuple[RowParser, pl.DataFrame]],
    mapper: Mapper,
    like: Mapping[str, pl.DataType] | None,
) -> pl.DataFrame:
    """Type the mapped rows of `batches`, which all get the same type for a further column."""
    types = dict(mapper.standard)
    further = sorted({name for _, rows in batches for name in rows.columns} - {*types, *ORIGIN})
    for name in further:
        if like and name in like:
            is_numeric = like[name] == NUMBER
        else:
            is_numeric = not name.startswith(ALIAS) and all(
                parser.is_numeric(rows[name]) for parser, rows in batches if name in rows
            )
        if is_numeric:
            types[name] = NUMBER
    table = pl.concat([parser.parse_rows(rows, types) for parser, rows in batches], how="diagonal")
    return table.select(
        pl.col(name) for name in (*mapper.standard, *further, *ORIGIN) if name in table
    )


def _load_or_parse(
    paths: list[Path], parser: SourceParser, segment_cache: SegmentCache
) -> tuple[list[str], list[Segment]]:
    """Return the key of each of `paths` and their segments. Only uncached files are parsed."""
    mapper = parser.mapper
    settings = fingerprint(
        compute_code_version("ingest.readers"),
        mapper.config,
        compute_digest(mapper.joined_rows),
        sorted(parser.erased_users.hashes),
        parser.has_many_sources,
    )
    has_row_ids = Computed(row_id=True) in mapper.config.columns.values()
    hash_once = cache(hash_file)  # The members of an archive share its hash.

    def compute_key(number: int, path: Path) -> str:
        return fingerprint(settings, path, hash_once(get_disk_path(path)), has_row_ids and number)

    sources = [(compute_key(number, path), number, path) for number, path in enumerate(paths, 1)]
    keys = [key for key, _, _ in sources]
    segments = list(segment_cache.load_segments(keys))
    cached_keys = {key for segment in segments for key in segment.source_keys}
    new_sources = [source for source in sources if source[0] not in cached_keys]
    if new_sources:
        segments.append(parser.parse_sources(new_sources))
        hash_once.cache_clear()  # A file that changed while it was parsed has another key now.
        if all(key == compute_key(number, path) for key, number, path in new_sources):
            segment_cache.save_segment(segments[-1])
    return keys, segments


def _merge_segments(
    sources: dict[str, Source], segments: list[Segment], mapper: Mapper, report: ReadReport
) -> dict[str, pl.DataFrame]:
    """Return the rows by format, in the order of `sources`, with `FILE` indexing `report.files`.

    Files of one format are typed together, so that one's 25/03 explains another's 04/03.
    """
    source_order = {key: index for index, key in enumerate(sources)}
    sheets = [sheet for segment in segments for sheet in segment.sheets]
    sheets.sort(key=lambda sheet: source_order[sheet.source_key])
    _record_sheets(sheets, sources, mapper, report)
    indices = {(sheet.source_key, sheet.file_index): index for index, sheet in enumerate(sheets)}
    spellings = index_names(name for sheet in sheets for name in sheet.names)
    fixed_names = {*mapper.standard, *mapper.config.columns, *mapper.config.context, "event_type"}

    def unify_spelling(rows: pl.DataFrame) -> pl.DataFrame:
        names = {
            name: spellings.get(normalize_name(name), name)
            for name in rows.columns
            if name not in fixed_names and not name.startswith("__")
        }
        rows = rows.rename({old: new for old, new in names.items() if new not in rows})
        return rows.select(sorted(rows.columns))

    groups: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    for segment in segments:
        renumbering = {
            sheet.file_index: indices[sheet.source_key, sheet.file_index]
            for sheet in segment.sheets
        }
        for key, rows in segment.frames.items():
            rows = rows.with_columns(pl.col(FILE).replace(renumbering))
            if key == RECORD_IDS:
                report.record_ids.append(rows)
            else:
                rows = unify_spelling(rows)
                groups[format_group_key(rows, has_semicolons=key.startswith(";"))].append(rows)
    return {key: _sort_by_file(concat_frames(groups[key])) for key in sorted(groups)}


def _sort_by_file(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if rows[FILE].is_sorted() else rows.sort(FILE, maintain_order=True)


def _record_sheets(
    sheets: list[SheetRecord],
    sources: dict[str, Source],
    mapper: Mapper,
    report: ReadReport,
) -> None:
    """Enter `sheets` into `report`, and validate what only all of them together can show."""
    file_names = dict(zip(sources, report.files, strict=True))
    report.files, headers, malformed_lines = [], [], []
    currencies: dict[str, str] = {}
    for index, sheet in enumerate(sheets):
        source, name = sources[sheet.source_key], file_names[sheet.source_key]
        report.files.append(f"{name}[{sheet.worksheet}]" if sheet.worksheet else name)
        report.encodings[index] = sheet.encoding
        if isinstance(source, Path):
            report.paths[index] = source
        if sheet.names:
            headers.append(Header(get_source_path(source), sheet.names, sheet.mapped_names))
        for outcome, row_count in sheet.row_counts:
            report.counts[outcome][index] = row_count
        malformed_lines += [(*line, index) for line in sheet.malformed]
        for currency, line in sheet.currencies:
            currencies.setdefault(currency, f"{report.files[index]} line {line}")
    if not headers:
        first_source = next(iter(sources.values()))
        raise TravelError(f"{first_source} is empty: it has not even a header. Export it again.")
    validate_currencies(currencies, mapper.table)
    mapper.validate_settings(headers)
    malformed = pl.DataFrame(malformed_lines, MALFORMED_SCHEMA | {FILE: pl.UInt32}, orient="row")
    report.quarantine_rows(malformed, "lines", None, malformed["value"], malformed["reason"])
    report.invalid_rows.append(malformed.select(ORIGIN))
