"""A caller's candidates, read with the column mapping that the release was trained with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers import read_candidates
from travel_dagster.ingest.readers.expressions import SqlExpression
from travel_dagster.ingest.readers.sheet import LINE
from travel_dagster.project.release import Release

POSITION_COLUMNS = ("position", "incoming_position")


def load_candidates(release: Release, source: Path | pl.DataFrame) -> pl.DataFrame:
    """Read candidates from a file or frame as `release` read its impressions."""
    settings = release.impressions_mapping
    mapping = TableConfig(path="candidates", **settings) if settings else None
    return read_candidates(source, mapping, release.places.timezone, release.get_column_types())


def map_candidates(release: Release, rows: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
    """Apply the mapping of `release` to the candidates of one HTTP request."""
    settings = release.impressions_mapping or {}
    relevant_names = {*release.get_column_types(), *POSITION_COLUMNS}
    columns = settings.get("columns", {})
    sources = {name: source for name, source in columns.items() if name in relevant_names}
    has_value_mapping = not relevant_names.isdisjoint(settings.get("values", ()))
    # The reader costs about 10 ms, so renames and arithmetic are applied without it.
    mapped_rows = None if has_value_mapping else _map_rows_directly(sources, rows)
    if mapped_rows is not None:
        return mapped_rows
    if not rows:
        return rows
    frame = pl.DataFrame(rows, strict=False, infer_schema_length=None)
    mapped = load_candidates(release, frame.with_columns(request_id=pl.lit("1")))
    return mapped.drop("request_id").to_dicts()


def _map_rows_directly(
    sources: dict[str, Any], rows: Sequence[dict[str, Any]]
) -> list[dict[str, Any]] | None:
    """Return the mapped `rows`, or None unless each source is a name or `sql` on numbers."""
    new_names: dict[str, str] = {}
    computed: dict[str, list[float | None]] = {}
    consumed_names: set[str] = set()
    for name, source in sources.items():
        name = "position" if name in POSITION_COLUMNS else name
        if isinstance(source, str):
            new_names[source] = name
            continue
        if not (isinstance(source, dict) and source.keys() == {"sql"}):
            return None
        expression = SqlExpression(f"tables.impressions.columns.{name}", source["sql"])
        columns = {key: [row.get(key) for row in rows] for key in expression.input_names}
        inputs = pl.DataFrame({LINE: range(len(rows)), **columns}, strict=False)
        if not all(dtype.is_numeric() for dtype in inputs.dtypes):
            return None
        values = expression.evaluate(inputs, "candidates")
        if not values.dtype.is_numeric():
            return None
        computed[name] = values.cast(pl.Float64).fill_nan(None).to_list()
        consumed_names.update(columns)
    dropped_names = consumed_names - new_names.keys() - {"item_id", "position"}
    return [
        {new_names.get(key, key): value for key, value in row.items() if key not in dropped_names}
        | {name: values[index] for name, values in computed.items()}
        for index, row in enumerate(rows)
    ]
