"""Change a source's rows before they are mapped: unpack list cells, and join another table."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.mapping import Join
from travel_dagster.ingest.readers.cells import clean_cells, to_ids, to_text
from travel_dagster.ingest.readers.files import read_sheet
from travel_dagster.ingest.readers.sheet import LINE, compact_text, drop_filler_rows
from travel_dagster.ingest.readers.words import normalize_name

LIST_POSITION = "__list_position__"
_JOIN_KEY = "__join_key__"


def split_lists(cells: pl.Series, separator: str) -> pl.Series:
    """Return the elements of each cell, without the brackets and quotes of a JSON array."""
    texts = to_text(clean_cells(cells)).str.strip_chars("[]")
    return texts.str.split(separator).list.eval(pl.element().str.strip_chars(" \"'"))


def explode_lists(rows: pl.DataFrame, names: Sequence[str], separator: str) -> pl.DataFrame:
    """Return a row for each distinct element of the column `names[0]`, with its `LIST_POSITION`.

    The other columns of `names` are parallel lists. One of another length cannot be aligned, so
    its elements are null.
    """
    key_name, *parallel_names = names
    lists = pl.DataFrame([split_lists(rows[name], separator) for name in names])
    length = pl.col(key_name).list.len()
    padding = pl.lit(None, pl.String).repeat_by(length)
    elements = (
        lists.with_row_index(LINE)
        .drop_nulls(key_name)
        .with_columns(
            pl.int_ranges(1, length + 1).alias(LIST_POSITION),
            *(
                pl.when(pl.col(name).list.len() == length).then(name).otherwise(padding)
                for name in parallel_names
            ),
        )
        .explode(*names, LIST_POSITION)
        .filter(pl.col(key_name) != "", pl.struct(LINE, key_name).is_first_distinct())
    )
    return rows.drop(names)[elements[LINE]].with_columns(map(compact_text, elements.drop(LINE)))


def explode_objects(rows: pl.DataFrame, name: str, fields: Sequence[str]) -> pl.DataFrame:
    """Return a row for each object in the JSON arrays of column `name`, with its `LIST_POSITION`.

    Each of the objects' `fields` becomes a text column `<name>.<field>`.
    """
    dtype = pl.List(pl.Struct(dict.fromkeys(fields, pl.String)))
    try:
        arrays = to_text(clean_cells(rows[name])).str.json_decode(dtype)
    except pl.exceptions.PolarsError as error:
        cause = str(error).strip().partition("\n")[0]
        raise TravelError(f"Column {name} does not hold JSON arrays of objects: {cause}") from error
    length = pl.col(name).list.len()
    elements = (
        arrays.to_frame()
        .with_row_index(LINE)
        .filter(length > 0)
        .with_columns(pl.int_ranges(1, length + 1).alias(LIST_POSITION))
        .explode(name, LIST_POSITION)
    )
    columns = [elements[name].struct.field(field).alias(f"{name}.{field}") for field in fields]
    return rows.drop(name)[elements[LINE]].with_columns(
        *map(compact_text, columns), elements[LIST_POSITION]
    )


def read_joined_rows(join: Join, root: Path, setting: str) -> pl.DataFrame:
    """Return the rows of the table that `join` names, with its key as the column `join.on`."""
    parts = []
    for source in join.list_sources(root):
        rows = drop_filler_rows(read_sheet(source, {normalize_name(join.on)}, join)).drop(LINE)
        key_name = join.key or join.on
        if key_name not in rows.columns:
            hint = format_suggestion(key_name, rows.columns)
            raise TravelError(f"{setting}: {source} has no column {key_name!r}. {hint}")
        rows = rows.with_columns(rows[key_name].alias(join.on))
        parts.append(pl.DataFrame([to_text(column) for column in rows]))
    return pl.concat(parts, how="diagonal")


def join_rows(rows: pl.DataFrame, joined_rows: pl.DataFrame, key_name: str) -> pl.DataFrame:
    """Add to `rows` the columns that only `joined_rows` has, from its last row with that key."""
    added_names = [
        name
        for name in joined_rows.columns
        if normalize_name(name) not in map(normalize_name, rows.columns)
    ]
    left_keys, right_keys = (
        to_ids(clean_cells(frame[key_name])).alias(_JOIN_KEY) for frame in (rows, joined_rows)
    )
    lookup = joined_rows.select(right_keys, *added_names).unique(_JOIN_KEY, keep="last")
    matches = left_keys.to_frame().join(lookup, on=_JOIN_KEY, how="left", maintain_order="left")
    return rows.with_columns(map(compact_text, matches.drop(_JOIN_KEY)))
