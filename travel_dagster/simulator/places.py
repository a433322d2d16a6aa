"""Cities, their weather and their residents."""

import numpy as np
import polars as pl

from travel_dagster.simulator import planted
from travel_dagster.simulator.draws import (
    DAY,
    DAYS,
    compute_winter_factor,
    decode_names,
    draw_weighted,
    to_timestamps,
)
from travel_dagster.simulator.vocabulary import CATEGORIES, CITIES, COMPANIONS, EMPTY_TOWN, City


class Cities:
    """`markets` cities with items, in neighbouring pairs, followed by one town without any."""

    def __init__(self, rng: np.random.Generator, markets: int) -> None:
        rows = list(CITIES)
        while len(rows) < markets:
            first, lat, lon = len(rows), rng.uniform(23, 45), rng.uniform(100, 120)
            chinese = rng.random() < 0.7
            rows.append(City(f"City{first}", lat, lon, first + 1, chinese))
            rows.append(City(f"City{first + 1}", lat + 0.4, lon + 0.4, first, chinese))
        self.markets = len(rows)
        self.name, self.lat, self.lon, self.neighbour, self.chinese = map(
            np.array, zip(*rows, EMPTY_TOWN, strict=True)
        )
        self.size = np.append(np.tile([1.0, 0.7], self.markets // 2), 0.25)
        self.size[: len(CITIES) // 2] *= max(1.5, self.markets / 25)
        season = compute_winter_factor(np.arange(DAYS))
        self.rain = rng.random((len(self.name), DAYS)) < 0.25 - 0.1 * season
        self.temperature = (
            36 - 0.55 * self.lat[:, None] - 13 * season + rng.normal(0, 3, self.rain.shape)
        )

    def build_weather(self) -> pl.DataFrame:
        city, day = np.indices(self.rain.shape).reshape(2, -1)
        return pl.DataFrame(
            {
                "city": self.name[city],
                "date": to_timestamps(day * DAY),
                "temperature": self.temperature.ravel().round(1),
                "rain": self.rain.ravel().astype(float),
            }
        )


class People:
    """The users, with latent preferences that are not in `table`."""

    def __init__(self, rng: np.random.Generator, cities: Cities, count: int) -> None:
        self.home = draw_weighted(rng, cities.size, count)
        self.activity = rng.lognormal(0, 0.9, count)
        self.household = draw_weighted(rng, [0.25, 0.3, 0.3, 0.15], count)
        is_family = self.household == COMPANIONS.index("family")
        self.age = (
            np.where(is_family, rng.normal(38, 6, count), 17 + rng.gamma(2, 8, count))
            .clip(16, 80)
            .round()
        )
        self.style = rng.integers(len(planted.STYLES), size=count)
        self.favourite = rng.integers(len(CATEGORIES), size=count)
        self.first_route_taste = (self.age // 15 + (rng.random(count) < 0.3)).astype(int)
        self.taste_changes_on = rng.integers(DAYS, size=count)
        device = draw_weighted(rng, [0.4, 0.4, 0.2], count)
        self.budget = rng.normal(0, 0.6, count) + np.array([0.6, -0.6, 0])[device]
        self.has_profile = rng.random(count) < 0.7
        speaks_chinese = cities.chinese[self.home] ^ (rng.random(count) < 0.05)
        self.table = pl.DataFrame(
            {
                "user_id": "u" + pl.Series(np.arange(count)).cast(pl.String),
                "home_city": decode_names(
                    list(cities.name), np.where(rng.random(count) < 0.06, -1, self.home)
                ),
                "age": self.age,
                "language": decode_names(["en", "zh"], speaks_chinese.astype(int)),
                "device": decode_names(["ios", "android", "desktop"], device),
                "has_profile": decode_names(["no", "yes"], self.has_profile.astype(int)),
                "has_photo": decode_names(
                    ["no", "yes"], (rng.random(count) < 0.3 + 0.5 * self.has_profile).astype(int)
                ),
            }
        )
