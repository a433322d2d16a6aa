"""Time the reading and checking of a large events file: python benchmarks/reading.py [ROWS]"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from travel_dagster.ingest.mapping import TableConfig, TablesConfig
from travel_dagster.ingest.readers import read_tables
from travel_dagster.ingest.suites import check_table


def make_unsorted_events(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)

    def draw_integers(limit: int) -> pl.Series:
        return pl.Series(rng.integers(limit, size=row_count))

    return pl.DataFrame(
        {
            "user_id": "u" + draw_integers(row_count // 10).cast(pl.String),
            "item_id": "i" + draw_integers(row_count // 100).cast(pl.String),
            "timestamp": pl.from_epoch(1_700_000_000 + draw_integers(365 * 86_400)),
            "event_type": pl.Series(["view", "cart", "purchase"]).gather(draw_integers(3)),
            "city": "city " + draw_integers(200).cast(pl.String),
            "price": draw_integers(100_000) / 100,
        }
    )


@contextmanager
def print_duration(label: str) -> Iterator[None]:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(f"{label}: {wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU")


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory, events = Path(directory_name), make_unsorted_events(row_count)
        events.write_parquet(directory / "events.parquet")
        events.write_csv(directory / "events.csv", datetime_format="%Y-%m-%d %H:%M:%S")
        for name in ("events.parquet", "events.csv"):
            config = TablesConfig(events=TableConfig(path=name))
            with print_duration(f"read {row_count:,} rows of {name}"):
                tables = read_tables(config, directory, "Europe/Berlin")
        with print_duration("check them, with the import of Great Expectations"):
            assert all(check.passed for check in check_table("events", tables, config))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
