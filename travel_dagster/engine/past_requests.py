"""A past period's requests with their outcomes: replayed from visits, or from logged lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import polars.selectors as cs
import xxhash

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import get_column_array, get_prefixed_columns
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.dataset import Dataset, slice_since
from travel_dagster.dataset.geo import to_points
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.stays import ENCODED_COLUMNS, Stays
from travel_dagster.dataset.vocabulary import MISSING
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.engine.visits import Visits
from travel_dagster.lists import Lists, compute_offsets, compute_row_indices, concatenate_ranges
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.samples import Outcome, hash_to_unit_interval

EVALUATION_REQUESTS_PER_USER = 30
"""In a period, so that one crawler is not the whole measurement."""
TRAINING_REQUESTS_PER_USER = 300
"""In a period. Training takes users in turn, so regulars use only the room that others leave."""

Rows = slice | np.ndarray


@dataclass(frozen=True)
class RequestCap:
    """How a period's requests are sampled, by the hashes of their users."""

    requests: int
    seed: int
    many_users: bool = False
    """For training: take one request of every user before a second of any. Otherwise take whole
    users, which keeps the mix of light and heavy ones."""


@dataclass(frozen=True)
class PastRequests:
    data: Dataset
    table: pl.DataFrame
    """In time order: time, user, city, session, traveller (the user's id, else the request's) and
    key (for sampling). A replayed request has the columns of `Visits.build_requests`. A logged one
    has request_id, randomized, has_incoming_order, and the start and stop of its `shown` rows."""
    available: int
    """How many requests there were before the cap."""
    labels: Lists
    """For each request, the items on which the user acted, with their `Outcome` as score."""
    impressions: pl.DataFrame | None = None
    """The rows of the logged lists in their incoming order, with their outcome and
    `shown_position` (from 1)."""

    def __len__(self) -> int:
        return self.table.height

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        names = [name for name, dtype in self.table.schema.items() if dtype != pl.String]
        return {name: get_column_array(self.table, name) for name in names}

    @cached_property
    def request_ids(self) -> pl.Series:
        """The logged ids. A replayed request gets one that later events do not change."""
        if self.impressions is not None:
            return self.table["request_id"].cast(pl.String)
        return "r" + self.table["key"].cast(pl.String)

    def get_outcomes(self, span: slice, candidates: Candidates) -> np.ndarray:
        """Return the `Outcome` of each pair of the `candidates` of the requests in `span`."""
        if self.impressions is not None:
            return self.get_impression_column("outcome", span)[candidates.offered_indices]
        pairs = candidates.pairs
        return self.labels.look_up_scores(pairs.request + span.start, pairs.item).astype(np.int8)

    def get_impression_column(self, name: str, rows: Rows) -> np.ndarray:
        return self._shown_columns[name][self._get_shown_rows(rows)[1]]

    def build_batch(self, rows: Rows) -> Batch:
        catalogue = self.data.catalogue
        columns = {name: values[rows] for name, values in self.columns.items()}
        user, time = columns["user"], columns["time"]
        no_codes, no_numbers = np.full(len(time), MISSING, np.int32), np.full(len(time), np.nan)
        home, age = catalogue.get_home_and_age(user, time)
        offered, logged_features = None, {}
        if self.impressions is not None:
            offsets, shown_rows = self._get_shown_rows(rows)
            items, positions = (
                self._shown_columns[name][shown_rows] for name in ("item", "incoming_position")
            )
            offered = Lists(offsets, items, positions)
            logged_features = get_prefixed_columns(self.impressions[shown_rows], "logged.")
        context = {}
        for name in catalogue.context:
            missing = no_codes if f"context.{name}" in catalogue.vocabularies else no_numbers
            context[name] = columns.get(f"context.{name}", missing)
        return Batch(
            catalogue,
            self.data.log,
            log_index=user,
            time=time,
            user=user,
            home=home,
            age=age.astype(np.float32),
            city=columns["city"],
            position=to_points(columns.get("lat", no_numbers), columns.get("lon", no_numbers)),
            query=no_codes,
            anchor=columns.get("anchor", no_codes),
            category=no_codes,
            tag=[None] * len(time),
            context=context,
            session=columns["session"],
            offered=offered,
            logged=logged_features,
            external_ids={"request_id": self.request_ids[rows]},
            stays=Stays.from_log(columns),
            order_feed=self.data.order_feed,
        )

    @cached_property
    def _shown_columns(self) -> dict[str, np.ndarray]:
        assert self.impressions is not None
        names = ("item", "shown_position", "outcome", "incoming_position")
        return {name: get_column_array(self.impressions, name) for name in names}

    def _get_shown_rows(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return concatenate_ranges(self.columns["start"][rows], self.columns["stop"][rows])


def build_replayed_requests(
    data: Dataset,
    start: int,
    cap: RequestCap,
    repeats: bool = False,
    scenario: Scenario | None = None,
) -> PastRequests:
    """Return the requests of the `Visits` from `start` on, or those that `scenario` can answer."""
    visits = Visits(data, start, repeats)
    requests = visits.build_requests()
    if scenario:
        requests = visits.add_anchors(requests, scenario)
    travellers = data.vocabularies["user"].decode(requests["user"])
    sample = _apply_cap(requests.with_columns(traveller=travellers, salt="item"), cap)
    labels = visits.build_labels(sample, scenario)
    if scenario and scenario.anchor != "item":
        # Such requests name no item: the scenario finds it in the user's history.
        sample = sample.drop("anchor")
    return PastRequests(data, sample, requests.height, labels)


def build_logged_requests(data: Dataset, start: int, cap: RequestCap) -> PastRequests:
    """Return the lists logged from `start` on that have a click; others cannot rank two orders."""
    shown = slice_since(data.impressions, start).filter(pl.col("clicked").any().over("request_id"))
    positions = pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("request_id")
    shown = _add_outcomes(shown.with_columns(shown_position=positions), data)
    shown = shown.sort("time", "request_id", "incoming_position", "shown_position")
    requests = shown.group_by("request_id", maintain_order=True).agg(
        pl.col("time", "user", "city", "session", "randomized").first(),
        cs.by_name(*ENCODED_COLUMNS, require_all=False).first(),
        has_incoming_order=pl.col("incoming_position").is_not_null().any(),
        salt=pl.len(),
    )
    offsets = compute_offsets(get_column_array(requests, "salt"))
    travellers = pl.coalesce(data.vocabularies["user"].decode(requests["user"]), "request_id")
    requests = requests.with_columns(start=offsets[:-1], stop=offsets[1:], traveller=travellers)
    sample = _apply_cap(requests, cap)
    offsets, rows = concatenate_ranges(
        get_column_array(sample, "start"), get_column_array(sample, "stop")
    )
    items, outcomes = (
        get_column_array(shown, "item")[rows],
        get_column_array(shown, "outcome")[rows],
    )
    labels = Lists.from_sorted_entries(
        compute_row_indices(offsets), items, outcomes, sample.height
    ).filter_entries(outcomes > 0)
    return PastRequests(data, sample, requests.height, labels, shown)


def _add_outcomes(shown: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Add each row's `Outcome`. An inquiry or a rejection within a day of a click refines it."""
    for event in (Event.inquiry, Event.reject):
        shown = shown.join_asof(
            data.select_all_events(event, "user", "item", "time").rename({"time": event.name}),
            left_on="time",
            right_on=event.name,
            by=["user", "item"],
            strategy="forward",
            tolerance=DAY,
            check_sortedness=False,
        )
    outcome = (
        pl.when(pl.col("clicked") & pl.col("reject").is_not_null())
        .then(Outcome.rejected.value)
        .when("purchased")
        .then(Outcome.booked.value)
        .when(pl.col("clicked") & pl.col("inquiry").is_not_null())
        .then(Outcome.inquired.value)
        .otherwise("clicked")
    )
    return shown.with_columns(outcome=outcome.cast(pl.Int8)).drop("inquiry", "reject")


def _apply_cap(requests: pl.DataFrame, cap: RequestCap) -> pl.DataFrame:
    """Return a sample of `requests` in their order, with a random key in place of their salt."""
    travellers = requests["traveller"].unique()
    hashes = [xxhash.xxh3_64_intdigest(name.encode(), cap.seed) for name in travellers]
    user_hashes = (
        requests["traveller"]
        .replace_strict(travellers, pl.Series(hashes, dtype=pl.UInt64), return_dtype=pl.UInt64)
        .cast(pl.UInt64)
    )
    seeds = user_hashes.to_numpy() ^ get_column_array(requests, "time").astype(np.uint64)
    draws = hash_to_unit_interval(seeds, get_column_array(requests, "salt"))
    per_user = TRAINING_REQUESTS_PER_USER if cap.many_users else EVALUATION_REQUESTS_PER_USER
    return (
        requests.with_row_index("order")
        .with_columns(user_hash=user_hashes, key=(draws * 2**53).astype(np.int64))
        .sort("user_hash", "key", "order")
        .with_columns(turn=pl.int_range(pl.len()).over("traveller"))
        .filter(pl.col("turn") < per_user)
        .sort("turn" if cap.many_users else "user_hash", maintain_order=True)
        .head(cap.requests)
        .sort("order")
        .drop("order", "user_hash", "salt", "turn")
    )
