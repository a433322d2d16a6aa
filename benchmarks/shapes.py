"""Transformations of simulated logs, each of which stresses one part of a recommender."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

Transform = Callable[[str, pl.DataFrame], pl.DataFrame]
COPIES, HEAVY_USERS = 20, 100
USER = pl.col("user_id").str.slice(1).cast(pl.Int64)


def split_users(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Give each user a new id every day, without a profile."""
    day = pl.col("timestamp").cast(pl.String).str.head(10)
    return (
        table.with_columns(pl.col("user_id") + day) if name in ("events", "impressions") else table
    )


def merge_users(name: str, table: pl.DataFrame) -> pl.DataFrame:
    if name == "users":
        return table.filter(USER < HEAVY_USERS)
    return (
        table.with_columns(user_id=pl.format("u{}", USER % HEAVY_USERS))
        if "user_id" in table
        else table
    )


def copy_items(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Make `COPIES` copies of each item, and assign each user to one copy."""
    if name == "items":
        return pl.concat(
            table.with_columns(pl.col("item_id") + f"/{copy}") for copy in range(COPIES)
        )
    copy = pl.lit(0) if name == "deals" else USER.fill_null(0) % COPIES
    return (
        table.with_columns(item_id=pl.format("{}/{}", "item_id", copy))
        if "item_id" in table
        else table
    )


def move_to_one_city(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Apply `copy_items`, and move every item to Beijing."""
    if name == "weather":
        return table.filter(city="Beijing")
    table = copy_items(name, table)
    corner = {"lat": 39.9, "lon": 116.4}
    moved = [pl.col(axis) % 0.5 + origin for axis, origin in corner.items() if axis in table]
    return table.with_columns(*moved, city=pl.lit("Beijing")) if "city" in table else table


SHAPES: dict[str, Transform] = {
    "many_users": split_users,
    "heavy_users": merge_users,
    "many_items": copy_items,
    "one_city": move_to_one_city,
}


def reshape_logs(data_directory: Path, shape: str) -> None:
    for path in data_directory.glob("*.csv"):
        table = pl.read_csv(path, infer_schema_length=None)
        SHAPES[shape](path.stem, table).write_csv(path)
