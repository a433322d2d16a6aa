"""Simulated sessions, the lists that they are shown, and their clicks and orders."""

import numpy as np
from scipy.special import expit

from travel_dagster.dataset.schema import ITEM_KINDS
from travel_dagster.simulator import planted
from travel_dagster.simulator.calendar import Calendar
from travel_dagster.simulator.catalogue import (
    CATEGORY_NAMES,
    KIND_OF_CATEGORY,
    Catalogue,
    get_category_values,
)
from travel_dagster.simulator.draws import (
    DAY,
    DAYS,
    compute_winter_factor,
    draw_from_logits,
    draw_from_pools,
    draw_weighted,
    is_weekend,
)
from travel_dagster.simulator.places import Cities, People
from travel_dagster.simulator.vocabulary import COMPANIONS

SLOTS = 10
SECONDS_PER_PAGE = 600


class Sessions:
    """Arrays with an element per session. `city` is browsed, and `market` supplies the items.

    Unless it `has_stays`, everyone comes alone on the day of the session.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        cities: Cities,
        people: People,
        count: int,
        has_stays: bool = False,
    ) -> None:
        calendar = np.arange(DAYS)
        self.user = draw_weighted(rng, people.activity, count)
        self.day = np.sort(
            draw_weighted(
                rng, (1 + 0.5 * is_weekend(calendar)) * (1 + 0.4 * calendar / DAYS), count
            )
        )
        self.hour = rng.normal(rng.choice(planted.PEAK_HOURS, count), 1.2).clip(0, 23)
        self.start = self.day * DAY + (self.hour * 3600).astype(int)
        home = people.home[self.user]
        destination = draw_weighted(rng, cities.size[: cities.markets], count)
        self.city = np.where(rng.random(count) < 0.5, home, destination)
        self.local = self.city == home
        self.located_in = np.where(rng.random(count) < 0.6, self.city, home)
        self.companions = _perturb_choices(rng, people.household[self.user], len(COMPANIONS))
        self.style = _perturb_choices(rng, people.style[self.user], len(planted.STYLES))
        self.rain = cities.rain[self.city, self.day]
        self.check_in, self.nights, self.guests = self.day, *np.ones((2, count), int)
        if has_stays:
            self._draw_stays(rng)
        self.category = draw_from_logits(rng, self._compute_category_log_odds(cities, people))
        is_ski_session = self.category == CATEGORY_NAMES.index(planted.WINTER_CATEGORY)
        buys_in_neighbour = (
            (self.city == cities.markets)
            | (is_ski_session & (cities.name == planted.NO_SKI_TOWN)[self.city])
            | (self.local & (rng.random(count) < 0.05))
        )
        self.market = np.where(buys_in_neighbour, cities.neighbour[self.city], self.city)
        self.searches = rng.random(count) < 0.35
        self.searches_chain = (
            self.searches
            & (self.category == CATEGORY_NAMES.index("theme park"))
            & np.isin(cities.name, list(planted.CHAIN_ITEMS))[self.market]
        )

    def _draw_stays(self, rng: np.random.Generator) -> None:
        """Locals plan a few days ahead for a night or two, and visitors weeks ahead for longer."""
        lead_days = rng.exponential(np.where(self.local, 3, 45)).astype(int)
        self.check_in = self.day + lead_days.clip(max=planted.MAX_LEAD_DAYS)
        self.nights = rng.geometric(np.where(self.local, 0.8, 0.4)).clip(max=planted.MAX_NIGHTS)
        sizes = np.array([planted.PARTY_SIZES[name] for name in COMPANIONS])[self.companions]
        self.guests = rng.integers(sizes[:, 0], sizes[:, 1], endpoint=True)

    def _compute_category_log_odds(self, cities: Cities, people: People) -> np.ndarray:
        context = {
            "winter": compute_winter_factor(self.check_in),
            "evening": (self.hour - planted.PEAK_HOURS[1]) / 5,
            "weekend": is_weekend(self.check_in),
            "family": self.companions == COMPANIONS.index("family"),
            "couple": self.companions == COMPANIONS.index("couple"),
            "rain": self.rain,
        }
        log_odds = np.tile(get_category_values("base"), (len(self.user), 1))
        for name, values in context.items():
            log_odds += np.outer(values, get_category_values(name))
        log_odds += np.outer(
            np.where(self.local, -0.7, 0.5), ITEM_KINDS.index("hotel") == KIND_OF_CATEGORY
        )
        routes = np.array([CATEGORY_NAMES.index(name) for name in planted.ROUTE_CATEGORIES])
        taste = people.first_route_taste[self.user] + (
            self.day >= people.taste_changes_on[self.user]
        )
        session = np.arange(len(log_odds))
        log_odds[:, routes] -= 1.5
        log_odds[session, routes[taste % len(routes)]] += 3.8
        is_skier = self.local & (cities.name == planted.NO_SKI_TOWN)[self.city]
        log_odds[:, CATEGORY_NAMES.index(planted.WINTER_CATEGORY)] += is_skier
        log_odds[session, people.favourite[self.user]] += 1.5
        return log_odds


def _perturb_choices(
    rng: np.random.Generator, defaults: np.ndarray, choice_count: int
) -> np.ndarray:
    """Return `defaults` with a fifth of them replaced by a random choice."""
    return np.where(
        rng.random(len(defaults)) < 0.8, defaults, rng.integers(choice_count, size=len(defaults))
    )


class Impressions:
    """Arrays with an element per shown item, sorted by session, page (1 to 3) and position.

    `price_factor` is the price of the whole stay over the item's own price.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        catalogue: Catalogue,
        people: People,
        sessions: Sessions,
        calendar: Calendar | None = None,
    ) -> None:
        pages = 1 + draw_weighted(rng, [0.5, 0.35, 0.15], len(sessions.user))
        session_of_page = np.repeat(np.arange(len(pages)), pages)
        page_number = np.arange(len(session_of_page)) - (np.cumsum(pages) - pages)[session_of_page]
        self.page_time = sessions.start[session_of_page] + page_number * SECONDS_PER_PAGE
        self.page_randomized = rng.random(len(session_of_page)) < 0.15

        items, is_shown = _fill_pages(rng, catalogue, sessions, session_of_page)
        price_factors = np.ones(items.shape, np.float32)
        if calendar:
            page, slot = is_shown.nonzero()
            item, session = items[page, slot], session_of_page[page]
            # A booking follows the last page, and the night must still be open then.
            booking_second = (sessions.start + (pages + 1) * SECONDS_PER_PAGE)[session]
            is_open, price_factors[page, slot] = calendar.quote_stays(
                item, sessions.check_in[session], sessions.nights[session], booking_second
            )
            is_too_small = catalogue.table["capacity"].to_numpy()[item] < sessions.guests[session]
            is_shown[page, slot] = is_open & ~is_too_small
        score = (catalogue.appeal.mean(axis=0)[items] + rng.normal(0, 0.6, items.shape)).astype(
            np.float32
        )
        sort_key = np.where(
            self.page_randomized[:, None], rng.random(items.shape, dtype=np.float32), -score
        )
        order = np.argsort(np.where(is_shown, sort_key, np.inf), axis=1, kind="stable")
        self.page, slot = np.nonzero(np.take_along_axis(is_shown, order, axis=1))
        self.position = slot + 1
        cells = self.page, order[self.page, slot]
        self.item, self.score, self.price_factor = items[cells], score[cells], price_factors[cells]
        self.session = session_of_page[self.page]
        self.discount = rng.choice(np.array([0, 0, 0, 0.1, 0.2, 0.3]), len(self.item))

        self.utility = self._compute_utility(catalogue, people, sessions)
        self.clicked = rng.random(len(self.item)) < self.position**-0.5 * expit(self.utility - 1.2)
        self.chosen = self._choose_orders(rng)

    def _compute_utility(
        self, catalogue: Catalogue, people: People, sessions: Sessions
    ) -> np.ndarray:
        item, session = self.item, self.session
        utility = (
            0.7 * catalogue.appeal[sessions.local.astype(int)[session], item] + 3 * self.discount
        )
        is_route = catalogue.kind[item] == ITEM_KINDS.index("route")
        in_category = catalogue.category[item] == sessions.category[session]
        utility += np.where(is_route, 4 * in_category - 1.5, 2 * in_category)
        in_style = catalogue.style[item] == sessions.style[session]
        utility += np.where(catalogue.is_listing[item], 3.5 * in_style - 1.7, in_style)
        utility += 0.6 * catalogue.price_z_score[item] * people.budget[sessions.user][session]
        utility += get_category_values("rain")[catalogue.category[item]] * sessions.rain[session]
        nightly_factor = self.price_factor / np.where(
            catalogue.is_listing[item], sessions.nights[session], 1
        )
        return utility - planted.PRICE_ELASTICITY * np.log(nightly_factor)

    def _choose_orders(self, rng: np.random.Generator) -> np.ndarray:
        """Return the ordered rows: at most one click per session, drawn by utility."""
        clicks = np.flatnonzero(self.clicked)
        noisy_utility = self.utility[clicks] + 0.7 * rng.gumbel(size=len(clicks))
        ranked = clicks[np.lexsort((-noisy_utility, self.session[clicks]))]
        best = ranked[np.unique(self.session[ranked], return_index=True)[1]]
        return best[rng.random(len(best)) < expit(0.7 * self.utility[best] - 1.0)]


def _fill_pages(
    rng: np.random.Generator, catalogue: Catalogue, sessions: Sessions, session: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the items of each page, and a mask of those that are distinct and on sale.

    Items are drawn from the session's category, its kind and style, its kind, and its market.
    """
    categories, kinds, styles = len(CATEGORY_NAMES), len(ITEM_KINDS), len(planted.STYLES)
    market, category, style = (
        sessions.market[session],
        sessions.category[session],
        sessions.style[session],
    )
    item_kind_pools, session_kind_pools = (
        catalogue.city * kinds + catalogue.kind,
        market * kinds + KIND_OF_CATEGORY[category],
    )
    pools = [
        (3, catalogue.city * categories + catalogue.category, market * categories + category),
        (4, item_kind_pools * styles + catalogue.style, session_kind_pools * styles + style),
        (2, item_kind_pools, session_kind_pools),
        (SLOTS - 9, catalogue.city, market),
    ]
    weights, count = np.exp(catalogue.appeal).ravel(), len(catalogue.city)
    columns = []
    for slots, pool_ids, requested_pools in pools:
        by_audience = np.concatenate([2 * pool_ids, 2 * pool_ids + 1])
        drawn = draw_from_pools(
            rng,
            by_audience,
            weights,
            np.tile(2 * requested_pools + sessions.local[session], (slots, 1)).T,
        )
        columns.append(np.where(drawn < 0, -1, drawn % count).astype(np.int32))
    items = np.hstack(columns)
    for branch in catalogue.find_rows(list(planted.CHAIN_ITEMS.values())):
        items[sessions.searches_chain[session] & (market == catalogue.city[branch]), :3] = branch
    items.sort(axis=1)
    day = sessions.day[session, None]
    is_open = (catalogue.opens[items] <= day) & (day < catalogue.closes[items])
    return items, is_open & (np.diff(items, axis=1, prepend=-1) > 0)
