"""Sizes beyond which input is refused before it can exhaust memory."""

from pathlib import Path

from travel_dagster.errors import TravelError
from travel_dagster.ingest.directories import get_disk_path

MAX_ID_BYTES = 1_000
MAX_CELL_BYTES = 1_000_000
MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 2_000
MAX_TEXT_BYTES = 4 << 30
# Logs compress about tenfold. Above `UNCHECKED_BYTES`, a far higher ratio is refused.
MAX_COMPRESSION_RATIO = 200
UNCHECKED_BYTES = 128 << 20


def check_size(path: Path, uncompressed_bytes: int) -> None:
    ratio_limit = MAX_COMPRESSION_RATIO * get_disk_path(path).stat().st_size
    limit = min(MAX_TEXT_BYTES, max(UNCHECKED_BYTES, ratio_limit))
    if uncompressed_bytes > limit:
        raise TravelError(
            f"{path} holds more than the limit of {limit >> 20:,} MiB of text. "
            "Split it, or save it as Parquet."
        )


def check_width(source: object, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise TravelError(
            f"{source} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Export fewer."
        )
