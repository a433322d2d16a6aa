"""The nightly prices of the listings, and when each of their nights sells out."""

import numpy as np
import polars as pl
from scipy.special import expit

from travel_dagster.simulator import planted
from travel_dagster.simulator.catalogue import Catalogue
from travel_dagster.simulator.draws import DAY, DAYS, to_dates, to_timestamps

NIGHTS = DAYS + planted.MAX_LEAD_DAYS + planted.MAX_NIGHTS
MAX_UNITS = 12


class Calendar:
    """Matrices by listing and night. Nights sell out through other channels than the log."""

    def __init__(self, rng: np.random.Generator, catalogue: Catalogue) -> None:
        self.catalogue, self.listings = catalogue, np.flatnonzero(catalogue.is_listing)
        nights, shape = np.arange(NIGHTS), (len(self.listings), NIGHTS)
        is_peak = np.isin((nights + planted.START.weekday()) % 7, (4, 5))
        weekly_factors = rng.lognormal(0, 0.2, (len(self.listings), NIGHTS // 7 + 1))
        factors = weekly_factors[:, nights // 7] * np.where(is_peak, 1.2, 0.92)
        self.price = (catalogue.price[self.listings, None] * factors).round()
        self.units = rng.integers(1, MAX_UNITS + 1, len(self.listings))
        demand = catalogue.quality[self.listings, None] / 2 + is_peak - 1.8
        sellout_seconds = (nights * DAY - rng.exponential(20 * DAY, shape)).astype(int).clip(1)
        sells_out = (rng.random(shape) < expit(demand)) & (sellout_seconds < DAYS * DAY)
        self.sellout_second = np.where(sells_out, sellout_seconds, np.iinfo(int).max)

    def quote_stays(
        self, item: np.ndarray, check_in: np.ndarray, nights: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each stay is open at `second`, and its total over the item's own price."""
        is_open, price_factor = np.ones(len(item), bool), np.ones(len(item))
        (rows,) = self.catalogue.is_listing[item].nonzero()
        listing, total = np.searchsorted(self.listings, item[rows]), np.zeros(len(rows))
        for offset in range(planted.MAX_NIGHTS):
            cell, is_needed = (listing, check_in[rows] + offset), offset < nights[rows]
            is_open[rows] &= ~is_needed | (second[rows] < self.sellout_second[cell])
            total += is_needed * self.price[cell]
        price_factor[rows] = total / self.catalogue.price[item[rows]]
        return is_open, price_factor

    def build_table(self) -> pl.DataFrame:
        """Return a row for each listing and night from the start, and one for each sellout."""
        listing, night = np.indices(self.price.shape).reshape(2, -1)
        sells_out = self.sellout_second.ravel() < DAYS * DAY
        opening = pl.DataFrame(
            {
                "item_id": self.catalogue.ids.gather(self.listings[listing]),
                "date": to_dates(night),
                "available": self.units[listing],
                "price": self.price.ravel(),
                "valid_from": to_timestamps(np.zeros_like(night)),
            }
        )
        sellouts = opening.filter(sells_out).with_columns(
            available=pl.lit(0, pl.Int64),
            valid_from=to_timestamps(self.sellout_second.ravel()[sells_out]),
        )
        return pl.concat([opening, sellouts]).sort("item_id", "date", "valid_from")
