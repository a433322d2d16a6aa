"""What the served log says about tests on live traffic. Reading it changes nothing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import polars as pl

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.schema import COLUMNS, with_visitor_ids
from travel_dagster.engine.scenarios import DEFAULT_SCENARIO, resolve_scenarios
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.online.ab_test import (
    DEFAULT_EFFECT,
    compute_ab_results,
    plan_duration,
)
from travel_dagster.evaluation.online.summary import summarise_ab_test
from travel_dagster.evaluation.online.visitors import CANCELLATIONS, add_net_revenue, build_visitors
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.service.attribution import SESSION_VISITOR_ID
from travel_dagster.service.served_log import IMPRESSION_TABLES, VISITOR_COLUMNS, ServedLog

PLANNING_WINDOW = timedelta(days=28)
MIN_PLANNING_SPAN = timedelta(days=7)
"""A served log that is shorter says less about the traffic than the project's events do."""
OFF_SITE_EVENTS = (*CANCELLATIONS, "consume")
"""They happen without a visit, so they bring nobody into a test."""
EVENT_COLUMNS = [
    *VISITOR_COLUMNS,
    *("timestamp", "event_type", "item_id", "deal_id", "price", "check_in", "check_out"),
]
IMPRESSION_COLUMNS = [
    *VISITOR_COLUMNS,
    *("timestamp", "scenario", "experiment", "weights", "strategy", "interleaving_team"),
    *("clicked", "purchased"),
]


class LiveTraffic:
    """The served log of `project`, and the input tables as its last run stored them."""

    def __init__(self, project: ProjectFolder) -> None:
        self.project, self.log = project, ServedLog(project)

    def compute_state(self) -> Any:
        """Return a value that changes with anything that `summarise_tests` reads."""
        file_digests = self.log.compute_file_digests()
        entry = self.project.store.get_current(INPUT_FILES)
        return file_digests, entry.digest if entry and file_digests else None

    def summarise_tests(self, effect: float = DEFAULT_EFFECT) -> Summary:
        """Return the results of every test, with the duration that a relative `effect` needs."""
        _validate_effect(effect)
        impressions = self._read_impressions().drop_nulls("experiment")
        events = history = pl.DataFrame()
        if impressions.height:
            events, history = self._read_outcomes(), self._read_history()
        results = compute_ab_results(impressions, events, history, self.log.window, effect)
        return summarise_ab_test(results, effect)

    def plan_test(self, effect: float = DEFAULT_EFFECT, scenario: str | None = None) -> Summary:
        """Return the users and days that an A/B test in `scenario` needs to detect `effect`."""
        _validate_effect(effect)
        scenario = scenario or DEFAULT_SCENARIO
        weights = self._get_weights(scenario)
        visits, history = self._read_impressions().filter(scenario=scenario), self._read_history()
        span = visits.select(pl.col("timestamp").max() - pl.col("timestamp").min()).item()
        if span is not None and (span >= MIN_PLANNING_SPAN or not self._input_tables):
            source, events = f"the lists served in {scenario}", self._read_outcomes()
        else:
            # No list is known, so the metrics of shown items have no variance, and are left out.
            source, events = "the project's events", self._add_revenue(history)
            visits = with_visitor_ids(self.read_input_table("events", EVENT_COLUMNS))
            visits = visits.filter(~pl.col("event_type").is_in(OFF_SITE_EVENTS))
            visits = visits.with_columns(clicked=False, purchased=False)
        is_recent = pl.col("timestamp") > pl.col("timestamp").max() - PLANNING_WINDOW
        visits = visits.filter(is_recent).drop_nulls("user_id").with_columns(strategy=pl.lit(""))
        if visits.is_empty():
            raise TravelError(
                "There is no traffic to plan from. Read the events with `travel-dagster run`."
            )
        visitors = build_visitors(visits, events, history, self.log.window)
        plan = plan_duration(visitors, weights, effect)
        if plan.is_empty():
            raise TravelError(
                f"No metric varies between the visitors of {source}. Serve lists and post their "
                f"events for {MIN_PLANNING_SPAN.days} days, then plan again."
            )
        first_day, last_day = visits["timestamp"].dt.date().sort()[[0, -1]]
        verdict = (
            f"To detect a change of {100 * effect:g}% with a probability of 80%, at the weights "
            f"{':'.join(f'{weight:g}' for weight in weights.values())}. Estimated from "
            f"{visitors.height:,} visitors in {source}, {first_day} to {last_day}."
        )
        return Summary(plan, {"verdict": verdict})

    def read_events(self, further_columns: Sequence[str] = ()) -> pl.DataFrame:
        """Return the posted events by visitor id, with the net `revenue` if any has a price."""
        events = self.log.read_table("events", columns=[*EVENT_COLUMNS, *further_columns])
        return self._add_revenue(self._fill_prices(with_visitor_ids(events)))

    def read_input_table(self, name: str, columns: Sequence[str]) -> pl.DataFrame:
        """Return `columns` of the input table `name`. What was not stored is null or empty."""
        schema = pl.Schema({column: COLUMNS[name][column] for column in columns})
        if "timestamp" in schema:
            schema["timestamp"] = pl.Datetime("us", self.project.config.timezone)
        scan = self._input_tables.get(name, pl.LazyFrame(schema=schema))
        table = scan.select(pl.selectors.by_name(columns, require_all=False)).collect()
        table = table.cast({column: schema[column] for column in table.columns})
        return table.match_to_schema(schema, missing_columns="insert")

    @property
    def _input_tables(self) -> dict[str, pl.LazyFrame]:
        entry = self.project.store.get_current(INPUT_FILES)
        return self.project.store.load_unchecked(entry, lazy=True) if entry else {}

    def _get_weights(self, scenario: str) -> dict[str, float]:
        """Return the weights of the test in `scenario`, or else those of two equal arms."""
        scenarios = resolve_scenarios(self.project.config.scenarios)
        if scenario not in scenarios:
            hint = format_suggestion(scenario, list(scenarios))
            raise TravelError(f"There is no scenario {scenario!r}. {hint}")
        weights = scenarios[scenario].strategy
        return weights if len(weights) > 1 else {"control": 1, "challenger": 1}

    def _read_impressions(self) -> pl.DataFrame:
        tables = IMPRESSION_TABLES.values()
        parts = (self.log.read_table(table, columns=IMPRESSION_COLUMNS) for table in tables)
        return with_visitor_ids(pl.concat(parts))

    def _read_outcomes(self) -> pl.DataFrame:
        return _add_session_copies(self.read_events())

    def _read_history(self) -> pl.DataFrame:
        """Return the input's events and the posted ones. An event that is in both occurs once."""
        posted = self.log.read_table("events", columns=EVENT_COLUMNS)
        stored = self.read_input_table("events", EVENT_COLUMNS)
        key = [*VISITOR_COLUMNS, "timestamp", "event_type"]
        events = pl.concat([posted, stored.join(posted, on=key, how="anti", nulls_equal=True)])
        return self._fill_prices(with_visitor_ids(events))

    def _fill_prices(self, events: pl.DataFrame) -> pl.DataFrame:
        """Give a purchase without a `price` that of its deal, or of its item for each night."""
        prices = []
        for table, key in (("deals", "deal_id"), ("items", "item_id")):
            rows = self.read_input_table(table, [key, "price"]).drop_nulls()
            rows = rows.unique(key, keep="first")
            prices.append(pl.col(key).replace_strict(rows[key], rows["price"], default=None))
        nights = (pl.col("check_out") - pl.col("check_in")).dt.total_days().clip(1).fill_null(1)
        list_price = pl.coalesce(prices[0], prices[1] * nights)
        is_purchase = pl.col("event_type") == "purchase"
        return events.with_columns(
            price=pl.coalesce("price", pl.when(is_purchase).then(list_price))
        )

    @staticmethod
    def _add_revenue(events: pl.DataFrame) -> pl.DataFrame:
        return add_net_revenue(events) if events["price"].count() else events


def _add_session_copies(events: pl.DataFrame) -> pl.DataFrame:
    """Return `events`, and those of a session that logged in again under its anonymous id.

    A purchase then still counts for the arm that the session was assigned to.
    """
    logged_in = events.filter(pl.col("user_id") != SESSION_VISITOR_ID)
    return pl.concat([events, logged_in.with_columns(user_id=SESSION_VISITOR_ID)])


def _validate_effect(effect: float) -> None:
    if not 0 < effect <= 1:
        raise TravelError(
            f"effect must be above 0 and at most 1, not {effect}. A change of 5% is 0.05."
        )
