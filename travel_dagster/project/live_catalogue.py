"""What can be bought according to the newest checked tables, whichever release answers."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from travel_dagster.dataset.clock import ALWAYS, NEVER
from travel_dagster.project.release_files import CATALOGUE
from travel_dagster.store.files import report_damage, write_atomically, write_parquet

SCHEMA = pl.Schema(
    {
        "offers": pl.String,
        "item_id": pl.String,
        "on_sale": pl.Boolean,
        "exists_from": pl.Int64,
        "exists_until": pl.Int64,
        "valid_days": pl.String,
        "price": pl.Float64,
        "capacity": pl.Float64,
    }
)
STAY_TERMS = ("price", "capacity")
"""The columns that a budget and a party are checked against. Null keeps the release's value."""


@dataclass(frozen=True)
class LiveCatalogue:
    """The default value is empty, and leaves each release's items as they are."""

    rows: pl.DataFrame = field(default_factory=SCHEMA.to_frame)
    """In `SCHEMA`. A deleted item keeps its row, and is not on sale."""
    exhaustive: tuple[str, ...] = ()
    """The values of `offers` for which an item without a row is not on sale either."""
    calendar_digest: str = ""
    """That of the live calendar's table, so that this file changes whenever that one does."""

    @classmethod
    def read(cls, releases_directory: Path) -> "LiveCatalogue":
        path = releases_directory / CATALOGUE
        if not path.exists():
            return cls()
        with report_damage(path):
            content = path.read_bytes()
            metadata = pl.read_parquet_metadata(content)
            return cls(
                pl.read_parquet(content).match_to_schema(SCHEMA, missing_columns="insert"),
                tuple(json.loads(metadata["exhaustive"])),
                metadata.get("calendar", ""),
            )

    def write(self, releases_directory: Path) -> None:
        metadata = {"exhaustive": json.dumps(self.exhaustive), "calendar": self.calendar_digest}
        with write_atomically(releases_directory / CATALOGUE) as draft:
            # Gzip is the Parquet codec that carries a checksum.
            write_parquet(self.rows, draft, compression="gzip", metadata=metadata)

    def update_items(self, offers: str, items: pl.DataFrame, last_event: int) -> pl.DataFrame:
        """Return the `Dataset.items` of a release that ends at `last_event`, with today's terms."""
        rows = self.rows.filter(offers=offers).drop("offers")
        live = items.select("item_id").join(rows, on="item_id", how="left", maintain_order="left")
        has_row, is_dated = live["on_sale"].is_not_null(), live["exists_from"] != ALWAYS
        columns = ("exists_until", "valid_days")
        if "valid_days" not in items:
            items = items.with_columns(valid_days=pl.lit(None, pl.String))
        for name in STAY_TERMS:
            if live[name].count():
                own_values = items[name].cast(pl.Float64, strict=False) if name in items else None
                items = items.with_columns(pl.coalesce(live[name], own_values))
        # Without `available_from` an item exists from its first event, which features read.
        first_event = pl.col("exists_from").clip(upper_bound=last_event + 1)
        return items.with_columns(
            *(pl.when(has_row).then(live[name]).otherwise(name).alias(name) for name in columns),
            exists_from=pl.when(is_dated)
            .then(live["exists_from"])
            .when(has_row)
            .then(first_event)
            .otherwise("exists_from"),
            on_sale=pl.coalesce(
                live["on_sale"], pl.col("on_sale") & (offers not in self.exhaustive)
            ),
        )

    def is_available(self, offers: str, item_id: str, time: int) -> bool:
        """Return False if `item_id` has a row that is off sale or whose dates exclude `time`."""
        on_sale, start, end = self._restrictions.get((offers, item_id), (True, ALWAYS, NEVER))
        return on_sale and start <= time <= end

    @cached_property
    def _restrictions(self) -> dict[tuple[str, str], tuple[bool, int, int]]:
        is_dated = (pl.col("exists_from") != ALWAYS) | (pl.col("exists_until") != NEVER)
        restricted = self.rows.filter(is_dated | ~pl.col("on_sale"))
        restricted = restricted.drop("valid_days", *STAY_TERMS)
        return restricted.rows_by_key(["offers", "item_id"], unique=True)
