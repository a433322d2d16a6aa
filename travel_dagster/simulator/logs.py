"""The event and impression logs of the simulated sessions."""

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy.special import expit

from travel_dagster.dataset.schema import COLUMNS
from travel_dagster.simulator import planted
from travel_dagster.simulator import vocabulary as v
from travel_dagster.simulator.behaviour import SECONDS_PER_PAGE, SLOTS, Impressions, Sessions
from travel_dagster.simulator.calendar import Calendar
from travel_dagster.simulator.catalogue import Catalogue
from travel_dagster.simulator.draws import (
    DAY,
    DAYS,
    decode_names,
    draw_from_logits,
    draw_weighted,
    is_weekend,
    to_dates,
    to_timestamps,
)
from travel_dagster.simulator.places import Cities, People


class Logs:
    def __init__(
        self,
        rng: np.random.Generator,
        cities: Cities,
        catalogue: Catalogue,
        people: People,
        sessions: int,
        calendar: Calendar | None = None,
    ) -> None:
        self.rng, self.cities, self.catalogue, self.people = rng, cities, catalogue, people
        self.has_stays = calendar is not None
        self.sessions = Sessions(rng, cities, people, sessions, self.has_stays)
        self.impressions = impressions = Impressions(
            rng, catalogue, people, self.sessions, calendar
        )
        item, user = (
            impressions.item[impressions.chosen],
            self.sessions.user[impressions.session[impressions.chosen]],
        )
        strict = catalogue.room_type[item] == v.ROOM_TYPES.index(planted.STRICT_ROOM_TYPE)
        rejection_probability = np.where(
            strict & ~people.has_profile[user], 0.8, 0.03 * catalogue.is_listing[item]
        )
        is_rejected = rng.random(len(item)) < rejection_probability
        self.rejected_rows, self.purchased_rows = (
            impressions.chosen[is_rejected],
            impressions.chosen[~is_rejected],
        )
        self.session_end = np.zeros(sessions, dtype=int)
        np.maximum.at(
            self.session_end,
            impressions.session,
            impressions.page_time[impressions.page] + SECONDS_PER_PAGE,
        )

    def build_events(self) -> pl.DataFrame:
        parts = [
            self._build_searches(),
            *self._build_browsing_events(),
            *self._build_order_events(),
        ]
        log = (
            pl.concat(parts, how="diagonal_relaxed")
            .filter(pl.col("second") < DAYS * DAY)
            .sort("second", maintain_order=True)
        )
        context = self._build_context().with_columns(**self._build_stays())[log["session"]]
        is_after_session = pl.col("event_type").is_in(["refund", "consume", "review"])
        return (
            log.hstack(context)
            .with_columns(
                pl.when(~is_after_session).then(pl.col("lat", "lon")),
                item_id=self.catalogue.ids.gather(log["item"]),
                deal_id=self.catalogue.deal_ids.gather(log["deal"]),
                timestamp=to_timestamps(log["second"].to_numpy()),
            )
            .select(
                cs.by_name(*COLUMNS["events"], require_all=False),
                "companions",
                "channel",
            )
        )

    def build_impressions(self) -> pl.DataFrame:
        impressions = self.impressions
        randomized = impressions.page_randomized[impressions.page]
        purchased = np.zeros(len(impressions.item), dtype=bool)
        purchased[self.purchased_rows] = True
        return pl.DataFrame(
            {
                "request_id": (
                    "r" + pl.Series(np.arange(len(impressions.page_time))).cast(pl.String)
                ).gather(impressions.page),
                "item_id": self.catalogue.ids.gather(impressions.item),
                "timestamp": to_timestamps(impressions.page_time[impressions.page]),
                "position": impressions.position,
                "user_id": self.people.table["user_id"].gather(
                    self.sessions.user[impressions.session]
                ),
                "city": decode_names(
                    list(self.cities.name), self.sessions.city[impressions.session]
                ),
                "clicked": impressions.clicked,
                "purchased": purchased,
                "strategy": decode_names(["popular", "shuffled"], randomized.astype(int)),
                "randomized": randomized,
                "popularity_score": impressions.score.astype(float).round(3),
                "discount": impressions.discount,
                **{
                    name: column[impressions.session]
                    for name, column in self._build_stays().items()
                },
            }
        )

    def _build_stays(self) -> dict[str, pl.Series]:
        """Return the columns of each session's stay, if the simulation has stays."""
        if not self.has_stays:
            return {}
        sessions = self.sessions
        return {
            "check_in": to_dates(sessions.check_in),
            "check_out": to_dates(sessions.check_in + sessions.nights),
            "guests": pl.Series(sessions.guests),
        }

    def _build_context(self) -> pl.DataFrame:
        rng, sessions = self.rng, self.sessions
        count = len(sessions.user)
        channel = draw_weighted(rng, [0.6, 0.25, 0.15], count)
        location_mask = np.where(channel == 1, np.nan, 0)
        return pl.DataFrame(
            {
                "user_id": self.people.table["user_id"].gather(sessions.user),
                "city": decode_names(list(self.cities.name), sessions.city),
                "lat": rng.normal(self.cities.lat[sessions.located_in], 0.04).round(4)
                + location_mask,
                "lon": rng.normal(self.cities.lon[sessions.located_in], 0.04).round(4)
                + location_mask,
                "companions": decode_names(v.COMPANIONS, sessions.companions),
                "channel": decode_names(["app", "web", "mini program"], channel),
            },
            nan_to_null=True,
        )

    def _build_item_events(
        self, event: str, row: np.ndarray, second: np.ndarray, **columns: np.ndarray | pl.Series
    ) -> pl.DataFrame:
        """Return an `event` at `second` on the item of each impression in `row`."""
        table = {
            "session": self.impressions.session[row],
            "item": self.impressions.item[row],
            "second": second,
            **columns,
        }
        return pl.DataFrame(table).with_columns(event_type=pl.lit(event))

    def _build_searches(self) -> pl.DataFrame:
        """Return searches for a noun or topic word of the session's category; a quarter repeat."""
        rng, sessions = self.rng, self.sessions
        first = np.flatnonzero(sessions.searches)
        repeated = first[rng.random(len(first)) < 0.25]
        session = np.concatenate([first, repeated])
        queries = np.array(
            [
                [
                    [*category.nouns_en.lower().split(","), category.topic_en.split()[0]],
                    [*category.nouns_zh.split(), category.topic_zh.split()[0]],
                ]
                for category in v.CATEGORIES
            ]
        )
        language = self.cities.chinese[sessions.city[session]].astype(int)
        query = queries[
            sessions.category[session], language, draw_weighted(rng, [0.5, 0.2, 0.3], len(session))
        ]
        return pl.DataFrame(
            {
                "session": session,
                "second": sessions.start[session] - np.repeat([20, 2], [len(first), len(repeated)]),
                "query": np.where(sessions.searches_chain[session], planted.CHAIN_QUERY, query),
            }
        ).with_columns(event_type=pl.lit("search"))

    def _build_browsing_events(self) -> list[pl.DataFrame]:
        rng, impressions = self.rng, self.impressions
        row = np.flatnonzero(impressions.clicked)
        step = SECONDS_PER_PAGE // (SLOTS + 1)
        second = (
            impressions.page_time[impressions.page[row]]
            + impressions.position[row] * step
            - rng.integers(step - 10, size=len(row))
        )
        dwell = rng.lognormal(3.5 + 0.3 * impressions.utility[row], 0.6).round().clip(1, 900)
        interest = expit(impressions.utility[row] - 2)
        is_listing = self.catalogue.is_listing[impressions.item[row]]
        parts = [self._build_item_events("view", row, second, dwell_seconds=dwell)]
        probabilities = {
            "favorite": 0.16 * interest,
            "cart": 0.14 * interest * ~is_listing,
            "inquiry": 0.16 * interest * is_listing,
        }
        for delay, (event, probability) in enumerate(probabilities.items(), start=3):
            occurs = rng.random(len(row)) < probability
            parts.append(self._build_item_events(event, row[occurs], second[occurs] + delay))
        return parts

    def _choose_tickets(self, session: np.ndarray, item: np.ndarray) -> np.ndarray:
        sessions = self.sessions
        weekend = is_weekend(sessions.check_in[session])
        log_odds = np.zeros((len(item), len(v.TICKETS)))
        log_odds[:, v.CHILD] = -np.inf
        log_odds[:, v.FAMILY] = np.where(
            sessions.companions[session] == v.COMPANIONS.index("family"), 1, -5
        )
        log_odds[:, v.COUPLE] = np.where(
            sessions.companions[session] == v.COMPANIONS.index("couple"), 2, -5
        )
        log_odds[:, v.STUDENT] = np.where(self.people.age[sessions.user[session]] < 25, 2, -np.inf)
        log_odds[:, v.NIGHT] = np.where(sessions.hour[session] > 17, 2, -4)
        log_odds[:, v.WEEKDAY] = np.where(weekend, -np.inf, 0.5)
        log_odds[:, v.WEEKEND] = np.where(weekend, 0.5, -np.inf)
        return draw_from_logits(self.rng, np.where(self.catalogue.offers[item], log_odds, -np.inf))

    def _build_order_events(self) -> list[pl.DataFrame]:
        rng, catalogue, row = self.rng, self.catalogue, self.purchased_rows
        session, item, count = self.impressions.session[row], self.impressions.item[row], len(row)
        ticket = self._choose_tickets(session, item)
        deal = item * len(v.TICKETS) + ticket
        second = self.session_end[session] + rng.integers(120, size=count)

        def build_purchases(mask: np.ndarray, deal: np.ndarray) -> pl.DataFrame:
            list_price = catalogue.deal_price[deal] * self.impressions.price_factor[row]
            price = (list_price * (1 - self.impressions.discount[row])).round(2)
            return self._build_item_events("purchase", row, second, deal=deal, price=price).filter(
                mask
            )

        deal_only = (ticket == v.GROUP) | (rng.random(count) < 0.08)
        is_family = self.sessions.companions[session] == v.COMPANIONS.index("family")
        with_child = is_family & (ticket == v.ADULT) & catalogue.offers[item, v.CHILD]
        refunded = rng.random(count) < 0.12 * expit(-1.5 * catalogue.quality[item])
        consumed = ~refunded & (rng.random(count) < 0.8)
        reviewed = consumed & (rng.random(count) < 0.45)
        lead_days = (self.sessions.check_in - self.sessions.day)[session]
        followup_second = second + rng.integers(2 * 3600, 3 * DAY, size=count)
        followup_second += np.where(refunded, lead_days // 2, lead_days) * DAY
        rating = rng.normal(4 + 0.6 * catalogue.quality[item], 0.7).round().clip(1, 5)
        verdicts = [f"{word}: " for word in v.VERDICTS_EN] + [f"{word}：" for word in v.VERDICTS_ZH]
        verdict = decode_names(
            verdicts, rating.astype(int) - 1 + len(v.VERDICTS_EN) * catalogue.chinese[item]
        )
        review = verdict + catalogue.generate_text(rng, item, 3)
        inquiry_second = self.session_end[self.impressions.session[self.rejected_rows]]
        return [
            build_purchases(~deal_only, deal),
            build_purchases(deal_only, deal).drop("item"),
            build_purchases(with_child, item * len(v.TICKETS) + v.CHILD),
            self._build_item_events("inquiry", self.rejected_rows, inquiry_second),
            self._build_item_events("reject", self.rejected_rows, inquiry_second + 300),
            self._build_item_events("refund", row, followup_second, deal=deal).filter(refunded),
            self._build_item_events("consume", row, followup_second, deal=deal).filter(consumed),
            self._build_item_events(
                "review", row, followup_second + 5 * 3600, rating=rating, review_text=review
            ).filter(reviewed),
        ]
