"""The items and their deals."""

import numpy as np
import polars as pl

from travel_dagster.dataset.schema import ITEM_KINDS
from travel_dagster.simulator import planted
from travel_dagster.simulator import vocabulary as v
from travel_dagster.simulator.draws import DAY, DAYS, decode_names, draw_weighted, to_timestamps
from travel_dagster.simulator.places import Cities

CATEGORY_NAMES = [category.name for category in v.CATEGORIES]
KIND_OF_CATEGORY = np.array([ITEM_KINDS.index(category.kind) for category in v.CATEGORIES])
TOPIC_WORDS = np.array(
    [[category.topic_en.split(), category.topic_zh.split()] for category in v.CATEGORIES]
)
TOUR_STOPS = 3


def get_category_values(name: str) -> np.ndarray:
    """Return the field `name` of every category."""
    return np.array([getattr(category, name) for category in v.CATEGORIES], dtype=float)


class Catalogue:
    def __init__(self, rng: np.random.Generator, cities: Cities, per_city: int) -> None:
        self.city, slot = np.indices((cities.markets, per_city)).reshape(2, -1)
        count = len(slot)
        self.ids = (
            decode_names(list(cities.name), self.city).str.to_lowercase()
            + "-"
            + pl.Series(slot).cast(pl.String)
        )
        self.chinese = cities.chinese[self.city].astype(int)
        self.category = slot % len(v.CATEGORIES)
        self.style = (slot // len(v.CATEGORIES) + self.category) % len(planted.STYLES)
        lacks_ski_resort = (cities.name[self.city] == planted.NO_SKI_TOWN) & self.has_category(
            planted.WINTER_CATEGORY
        )
        self.category[
            lacks_ski_resort
            | (self.has_category(planted.AGENCY_CATEGORY) & (slot > len(v.CATEGORIES)))
        ] = CATEGORY_NAMES.index("guesthouse")
        self.kind = KIND_OF_CATEGORY[self.category]
        self.is_listing = self.kind == ITEM_KINDS.index("hotel")
        self.room_type = np.where(self.is_listing, draw_weighted(rng, [0.45, 0.4, 0.15], count), -1)
        self.price_z_score = rng.normal(0, 1, count)
        self.price = (
            get_category_values("price")[self.category] * np.exp(0.35 * self.price_z_score)
        ).round()
        self.quality = rng.normal(0, 1, count)

        # Row 0 is the appeal to visitors and row 1 to locals, as log-weights.
        self.appeal = 0.4 * self.quality + rng.normal(0, 0.45, (2, count))
        landmarks = [planted.NEIGHBOURS_SLOPE, *planted.CHAIN_ITEMS.values()]
        landmark_appeal = 1 + np.log(per_city) / 3
        self.appeal[:, self.find_rows(landmarks)] = landmark_appeal - 0.4
        self.appeal[:, self.find_rows([planted.VISITORS_FAVOURITE])] = [
            [landmark_appeal + 1.3],
            [-1],
        ]
        self.appeal[:, self.find_rows([planted.LOCALS_FAVOURITE])] = [[-1], [landmark_appeal + 1.3]]

        is_unplanted = slot >= 4
        self.opens = np.where(
            is_unplanted & (rng.random(count) < 0.12), rng.integers(30, DAYS + 10, size=count), 0
        )
        closes_early = is_unplanted & (self.opens == 0) & (rng.random(count) < 0.05)
        self.closes = np.where(closes_early, rng.integers(DAYS // 2, DAYS, size=count), DAYS + 1)
        self.table = self._build_table(rng, cities, is_unplanted)
        self.offers = self._choose_offers(rng, slot + TOUR_STOPS <= per_city)
        self.deal_ids = pl.Series(
            [f"{item}-d{ticket}" for item in self.ids for ticket in range(len(v.TICKETS))]
        )
        self.deal_price = (
            np.outer(self.price, [ticket.price_factor for ticket in v.TICKETS]).round().ravel()
        )

    def find_rows(self, ids: list[str]) -> np.ndarray:
        return np.array([self.ids.index_of(item_id) for item_id in ids])

    def has_category(self, category: str) -> np.ndarray:
        return self.category == CATEGORY_NAMES.index(category)

    def generate_text(self, rng: np.random.Generator, item: np.ndarray, length: int) -> pl.Series:
        """Return `length` words from each item's topic, of which one in six has a random topic."""
        columns = []
        for _ in range(length):
            random_topic = rng.integers(len(v.CATEGORIES), size=len(item))
            topic = np.where(rng.random(len(item)) < 1 / 6, random_topic, self.category[item])
            word = rng.integers(TOPIC_WORDS.shape[2], size=len(item))
            code = np.ravel_multi_index((topic, self.chinese[item], word), TOPIC_WORDS.shape)
            columns.append(decode_names(list(TOPIC_WORDS.ravel()), code))
        text = pl.concat_str(columns, separator=", ")
        return pl.select(
            pl.when(pl.Series(self.chinese[item] == 1))
            .then(text.str.replace_all(", ", "，"))
            .otherwise(text)
        ).to_series()

    def _generate_names(self, rng: np.random.Generator) -> pl.Series:
        names = []
        for category, chinese, (first_index, second_index, noun) in zip(
            self.category, self.chinese, rng.integers(48, size=(len(self.city), 3)), strict=True
        ):
            first, second = v.BRANDS_ZH if chinese else v.BRANDS_EN
            row = v.CATEGORIES[category]
            nouns = (
                row.nouns_zh.split()
                if chinese
                else [f" {noun}" for noun in row.nouns_en.split(",")]
            )
            names.append(
                first[first_index % len(first)]
                + second[second_index % len(second)]
                + nouns[noun % len(nouns)]
            )
        return pl.Series(names).scatter(
            self.find_rows(list(planted.CHAIN_ITEMS.values())), planted.CHAIN_QUERY
        )

    def _build_table(
        self, rng: np.random.Generator, cities: Cities, is_unplanted: np.ndarray
    ) -> pl.DataFrame:
        count = len(self.city)
        scatter_degrees = np.where(get_category_values("weekend")[self.category] > 1, 0.22, 0.05)
        prefixes = [f"{style.title()} style: " for style in planted.STYLES] + [
            f"{style}风格：" for style in v.STYLES_ZH
        ]
        uncategorised = (
            is_unplanted & ~self.has_category(planted.AGENCY_CATEGORY) & (rng.random(count) < 0.06)
        )
        capacity = np.where(
            self.room_type == 0, rng.integers(3, 9, size=count), rng.integers(1, 4, size=count)
        )
        return pl.DataFrame(
            {
                "item_id": self.ids,
                "name": self._generate_names(rng),
                "category": decode_names(
                    CATEGORY_NAMES, np.where(uncategorised, -1, self.category)
                ),
                "city": cities.name[self.city],
                "lat": rng.normal(cities.lat[self.city], scatter_degrees).round(5),
                "lon": rng.normal(cities.lon[self.city], scatter_degrees).round(5),
                "price": self.price,
                "star": (3.5 + 0.5 * self.quality + 0.5 * self.price_z_score).round().clip(1, 5),
                "description": decode_names(
                    prefixes, self.style + len(planted.STYLES) * self.chinese
                )
                + self.generate_text(rng, np.arange(count), 12),
                "kind": decode_names(ITEM_KINDS, self.kind),
                "on_sale": ~is_unplanted | (rng.random(count) > 0.04),
                "available_from": to_timestamps(self.opens * DAY).set(
                    pl.Series(self.opens == 0), None
                ),
                "available_until": to_timestamps(self.closes * DAY).set(
                    pl.Series(self.closes > DAYS), None
                ),
                "style": decode_names(planted.STYLES, self.style),
                "room_type": decode_names(v.ROOM_TYPES, self.room_type),
                "capacity": pl.Series(
                    np.where(self.is_listing, capacity, np.nan), nan_to_null=True
                ),
            }
        )

    def _choose_offers(self, rng: np.random.Generator, can_start_tour: np.ndarray) -> np.ndarray:
        """Return whether each item sells each ticket. A deal's code is its flat index here."""
        probability = np.zeros((len(self.city), len(v.TICKETS)))
        for_families = get_category_values("family")[self.category] >= 0.5
        probability[:, v.CHILD] = np.where(for_families, 0.8, 0.05)
        probability[:, v.FAMILY] = np.where(for_families, 0.55, 0.02)
        probability[:, v.COUPLE] = np.where(
            get_category_values("couple")[self.category] > 0, 0.7, 0.02
        )
        probability[:, v.NIGHT] = np.where(
            get_category_values("evening")[self.category] > 0, 0.7, 0.02
        )
        probability[:, v.STUDENT] = 0.25
        probability[:, v.GROUP] = 0.08 * can_start_tour
        probability[self.kind != ITEM_KINDS.index("poi")] = 0
        probability[:, v.WEEKDAY] = 0.3
        probability[:, v.WEEKEND] = np.where(
            get_category_values("weekend")[self.category] > 0, 0.8, 0.1
        )
        probability[:, v.ADULT] = 1
        return rng.random(probability.shape) < probability

    def build_deals(self, rng: np.random.Generator) -> pl.DataFrame:
        """Return the deals table. A group tour also covers the next items of its city."""
        deal = np.flatnonzero(self.offers)
        item, ticket = np.divmod(deal, len(v.TICKETS))
        titles = [f" {row.title_en}" for row in v.TICKETS] + [row.title_zh for row in v.TICKETS]
        table = pl.DataFrame(
            {
                "deal_id": self.deal_ids.gather(deal),
                "item_id": self.ids.gather(item),
                "title": self.table["name"].gather(item)
                + decode_names(titles, ticket + len(v.TICKETS) * self.chinese[item]),
                "ticket_type": decode_names([row.type for row in v.TICKETS], ticket),
                "price": self.deal_price[deal],
                "on_sale": self.table["on_sale"].gather(item)
                & pl.Series((ticket == v.ADULT) | (rng.random(len(deal)) > 0.05)),
                "valid_days": decode_names([row.valid_days for row in v.TICKETS], ticket),
            }
        )
        tour = ticket == v.GROUP
        stops = [
            table.filter(tour).with_columns(item_id=self.ids.gather(item[tour] + n))
            for n in range(1, TOUR_STOPS)
        ]
        return pl.concat([table, *stops]).sort("deal_id", "item_id")
