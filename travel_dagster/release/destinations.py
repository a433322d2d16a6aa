"""Where an export is written: a file or a database table, and never one of the inputs."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.ingest.database import Database, is_database_url
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.chunked_files import write_chunks


def write_export(
    project: ProjectFolder,
    chunks: Iterator[pl.DataFrame],
    destination: str,
    table_name: str | None,
    base_directory: Path,
) -> int:
    """Write `chunks` atomically, and return the row count.

    Args:
        destination: A .csv or .parquet path, or a database URL.
        table_name: The table to replace, if `destination` is a database.
        base_directory: What a relative path in `destination` is relative to.
    """
    tables = project.config.tables
    if not is_database_url(destination):
        if table_name:
            raise TravelError(f"A table needs a database URL, and {destination} is a file.")
        path = base_directory / destination
        if path.exists() and any(map(path.samefile, tables.list_files(project.path))):
            raise TravelError(f"The export would overwrite the input {path}. Choose another file.")
        return write_chunks(chunks, path)

    database = Database(destination, base_directory)
    if not table_name:
        raise TravelError(f"Name the table to write in {database}, with --table.")
    for table in tables.get_configured_tables().values():
        for relation in table.list_relations(project.path):
            # Without its schema, which either name may leave to the search path.
            names = {name.rpartition(".")[2].lower() for name in (relation.name, table_name)}
            if len(names) == 1 and relation.database.is_same(database):
                raise TravelError(
                    f"The export would overwrite the input table {relation.name}. Choose another."
                )
    rows = pl.concat(chunks)
    database.replace_table(table_name, rows)
    return rows.height
