"""Read files and databases into the tables of `dataset.schema`.

`files` turns bytes into rows, `columns` maps their names, and `segments` caches the result. `rows`
parses the cells, `duplicates` sorts and deduplicates, and `linking` resolves references.
`read_report` accounts for every row.
"""

from travel_dagster.ingest.readers.candidates import read_candidates
from travel_dagster.ingest.readers.single import read_table, read_text_table
from travel_dagster.ingest.readers.tables import read_tables

__all__ = ["read_candidates", "read_table", "read_tables", "read_text_table"]
