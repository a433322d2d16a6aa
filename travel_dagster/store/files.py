"""Atomic, durable writes, and the tables and JSON that go through them."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from travel_dagster.errors import DamagedFileError, TravelError

if TYPE_CHECKING:
    import polars as pl

DRAFT_PREFIX = ".writing-"
FORMULA_START = r"^[=@+\-\t\r]"
SIGNED_NUMBER = r"^[+-][\d.]*$"
FORMULA_CALL = r"[(|!]"
"""A formula needs one of these to call a function, start a program or read another sheet."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, then fsync it and rename it to `path`.

    If the block raises, `path` is unchanged.
    """
    new_directories = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
    try:
        yield draft
        # Directories are named by their content, so one that another writer finished is equal.
        if draft.is_dir() and path.is_dir():
            return
        # A write inside another draft is synced with that draft.
        is_outermost = not any(part.startswith(DRAFT_PREFIX) for part in path.parts)
        if is_outermost:
            _sync_paths([*draft.rglob("*"), draft])
        draft.replace(path)
        if is_outermost:
            _sync_paths([entry.parent for entry in (path, *new_directories)])
    finally:
        remove_path(draft)


def _sync_paths(paths: list[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_path(path: Path) -> None:
    """Delete the file or directory at `path`, if there is one."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turn a failure to parse `path` inside the block into a DamagedFileError that names it."""
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False))


def read_json(path: Path) -> Any:
    """Return the value in `path`, or None if the file does not exist."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    with report_damage(path):
        return json.loads(content)


def format_csv(table: "pl.DataFrame") -> str:
    """Return `table` as CSV, with an apostrophe before text that a spreadsheet would evaluate.

    Ids (columns named `id` or `*_id`) must match their source, so they get one only if they could
    call a function or a program.
    """
    import polars as pl
    import polars.selectors as cs

    def escape_text(text: pl.Expr, is_id: bool = False) -> pl.Expr:
        is_unsafe = text.str.contains(FORMULA_CALL) if is_id else ~text.str.contains(SIGNED_NUMBER)
        is_formula = text.str.contains(FORMULA_START) & is_unsafe
        return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)

    table = table.with_columns(
        cs.list(cs.string()).list.join("|"), (cs.categorical() | cs.enum()).cast(pl.String)
    )
    id_columns = cs.string() & cs.matches(r"(^|_)id$")
    table = table.with_columns(
        escape_text(id_columns.as_expr(), is_id=True),
        escape_text((cs.string() - id_columns).as_expr()),
    )
    headers = pl.Series(table.columns, dtype=pl.String).to_frame().select(escape_text(pl.first()))
    return table.rename(dict(zip(table.columns, headers.to_series(), strict=True))).write_csv()


def is_csv(path: Path) -> bool:
    """Return whether a table written to `path` is CSV and not Parquet. Other suffixes raise."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise TravelError(f"Cannot write {path}: its name must end in .csv or .parquet.")
    return path.suffix.lower() == ".csv"


def write_table(table: "pl.DataFrame", path: Path) -> None:
    if is_csv(path):
        write_text(path, format_csv(table))
    else:
        with write_atomically(path) as draft:
            write_parquet(table, draft)


def write_parquet(table: "pl.DataFrame", path: Path, **options: Any) -> None:
    # Written by Python, so that a full disk raises OSError and not a Polars error.
    buffer = io.BytesIO()
    table.write_parquet(buffer, **options)
    path.write_bytes(buffer.getbuffer())
