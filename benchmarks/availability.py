"""Time to load a large calendar, and what dates, a party and a budget add to a request.

python benchmarks/availability.py --items 100000 --days 365
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.dataset.availability import CLOSED
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.requests import make_batch
from travel_dagster.dataset.schema import Tables
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.project.live_calendar import LiveCalendar, publish_calendar, serialize_table
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.recall.base import get_registered_sources, get_source_kinds

FIRST_NIGHT = date(2026, 1, 1)
CITY_COUNT, USER_COUNT, ORDER_COUNT, REQUEST_COUNT = 20, 5_000, 100_000, 300
SOURCES = ("best_sellers", "hot_sales", "item_cf", "low_price")


def build_dataset(rng: np.random.Generator, item_ids: pl.Series) -> Dataset:
    items = pl.DataFrame(
        {
            "item_id": item_ids,
            "city": rng.integers(CITY_COUNT, size=len(item_ids)).astype(str),
            "price": rng.uniform(50, 250, len(item_ids)),
            "capacity": rng.integers(1, 7, len(item_ids)).astype(float),
            "available_from": datetime(2024, 1, 1, tzinfo=UTC),
        }
    )
    events = pl.DataFrame(
        {
            "user_id": rng.integers(USER_COUNT, size=ORDER_COUNT).astype(str),
            "item_id": item_ids[(len(item_ids) * rng.random(ORDER_COUNT) ** 3).astype(int)],
            "timestamp": datetime(2025, 1, 1, tzinfo=UTC),
            "event_type": "purchase",
        }
    ).with_columns(pl.col("timestamp") + pl.duration(minutes=pl.row_index()))
    return encode(Tables(events, items, events.select("user_id").unique()), "UTC", "purchase")


def build_table(rng: np.random.Generator, item_ids: pl.Series, day_count: int) -> pl.DataFrame:
    """Return a row for each item and day, of which a tenth is sold out."""
    dates = pl.date_range(FIRST_NIGHT, FIRST_NIGHT + timedelta(day_count - 1), eager=True)
    cells = (
        item_ids.cast(pl.Categorical)
        .to_frame()
        .join(dates.to_frame("date"), how="cross", maintain_order="left_right")
    )
    return cells.with_columns(
        available=rng.integers(10, size=cells.height, dtype=np.int8),
        price=50 + 200 * rng.random(cells.height, np.float32),
    )


def build_engine(data: Dataset) -> Engine:
    sources = {}
    for name in SOURCES:
        kind, settings = get_registered_sources()[name]
        source_class, config_class = get_source_kinds()[kind]
        config = config_class(**settings)
        sources[name] = source_class(config, source_class.fit(config, data, 0))
    models = FittedModels(data.catalogue, fit_statistics(data), sources)
    return Engine(models, Rules(), {"all": Strategy(sources=SOURCES, filters=("other_city",))})


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Return the CPU time of one call."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=365)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    item_ids = pl.Series("item_id", np.arange(options.items).astype(str))
    data = build_dataset(rng, item_ids)
    with TemporaryDirectory() as name:
        directory, table = Path(name), build_table(rng, item_ids, options.days)
        for rows in (table.head(), table):  # The first pass compiles the kernel.
            publish_calendar(directory, serialize_table(rows))
            calendar = LiveCalendar(directory, data.vocabularies["item"])
            load_seconds = measure_seconds(calendar.load_calendar)
        print(f"{table.height:,} rows load in {load_seconds:.1f} s")
        calendar.updates.write([("0", 20_500, 0, CLOSED, None)])
        engine = build_engine(replace(data, load_calendar=calendar.load_calendar))

        def answer_request(fields: dict[str, Any]) -> None:
            columns = {name: [value] for name, value in fields.items()}
            engine.answer(make_batch(engine.catalogue, data.log, columns), "all", 10)

        cases = {
            "no stay": (0, None),
            "3 nights": (3, 200),
            "14 nights": (14, 200),
            "3 nights, nothing within the budget": (3, 1),
        }
        seconds: dict[str, list[float]] = {label: [] for label in cases}
        # The cases take turns, so that a change of the machine's load affects all alike.
        for user in range(REQUEST_COUNT):
            for label, (nights, max_price) in cases.items():
                fields = {
                    "time": data.now + 1,
                    "user_id": str(user),
                    "city": str(user % CITY_COUNT),
                }
                if nights:
                    check_in = FIRST_NIGHT + timedelta(int(rng.integers(options.days - nights)))
                    fields |= {"check_in": check_in, "check_out": check_in + timedelta(nights)}
                    fields |= {"guests": 2, "max_price": max_price}
                seconds[label].append(measure_seconds(answer_request, fields))
        for label, values in seconds.items():
            median, p95 = 1000 * np.percentile(values, [50, 95])
            print(f"{label}: median {median:.2f} ms, p95 {p95:.2f} ms")


if __name__ == "__main__":
    main()
