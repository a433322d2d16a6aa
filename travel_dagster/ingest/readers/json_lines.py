"""JSON Lines and JSON arrays of objects. Values stay text, so a long id is never rounded."""

import json
from pathlib import Path

import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers.columnar import iterate_nested_fields
from travel_dagster.ingest.readers.limits import check_width
from travel_dagster.ingest.readers.sheet import LINE, Sheet, make_sheet


def read_json_lines(path: Path, data: bytes) -> Sheet:
    if data.lstrip()[:1] == b"[":
        data = _convert_array(path, data)
    lines = pl.read_lines(data).select(value=pl.first().str.strip_chars()).with_row_index(LINE, 1)
    lines = lines.filter(pl.col("value") != "")
    values = lines["value"]
    is_object = values.str.starts_with("{") & values.str.json_path_match("$").is_not_null()
    if not is_object.any():
        raise TravelError(
            f"{path} line {lines[LINE][0]} is not a JSON object. "
            "JSON Lines has one object on each line."
        )
    malformed = lines.filter(~is_object).with_columns(reason=pl.lit("is not a JSON object"))
    if malformed.height or lines.height != data.count(b"\n"):
        data = values.filter(is_object).str.join("\n").item().encode()
    schema = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
    check_width(path, len(schema))
    rows = pl.read_ndjson(data, schema=dict.fromkeys(schema, pl.String))
    text_schema = {name: _to_text_type(dtype) for name, dtype in schema.items()}
    object_schema = {name: dtype for name, dtype in text_schema.items() if dtype != pl.String}
    if object_schema:
        for column in pl.read_ndjson(data, schema=object_schema):
            rows = rows.with_columns(iterate_nested_fields(column))
    rows = make_sheet(path, rows).rows.with_columns(lines[LINE].filter(is_object))
    return Sheet(rows, malformed)


def _convert_array(path: Path, data: bytes) -> bytes:
    """Return a JSON array as JSON Lines. Line numbers then count the array's elements."""
    try:
        records = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise TravelError(f"{path} is not valid JSON: {error}. Export it again.") from error
    return "\n".join(map(json.dumps, records or [{}])).encode()


def _to_text_type(dtype: object) -> pl.DataType:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct({field.name: _to_text_type(field.dtype) for field in dtype.fields})
    return pl.String()
