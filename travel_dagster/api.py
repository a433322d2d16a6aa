"""A project as seen from Python: `from travel_dagster import Project`."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import polars as pl

from travel_dagster.config.project import validate_settings
from travel_dagster.core.summary import Chart, Kind, Summary
from travel_dagster.dataset.clock import to_datetime
from travel_dagster.dataset.schema import COLUMNS
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.online.ab_test import DEFAULT_EFFECT
from travel_dagster.evaluation.verdicts import Comparison
from travel_dagster.experiments.added_row import Trial, find_source_plugin, try_source
from travel_dagster.experiments.backtest import BacktestCache
from travel_dagster.experiments.backtest_export import write_backtest
from travel_dagster.experiments.comparison import compare_results
from travel_dagster.experiments.experiment import Change, Experiment, run_experiment
from travel_dagster.experiments.imported_scores import import_scores
from travel_dagster.experiments.pairing import load_backtests
from travel_dagster.experiments.tracking import log_to_mlflow
from travel_dagster.ingest.readers import read_table
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.stored import AssetLoader
from travel_dagster.release.candidates import load_candidates
from travel_dagster.release.explanation import Explanation, explain
from travel_dagster.release.export import Export
from travel_dagster.release.past_releases import find_release_name, load_past_release
from travel_dagster.release.recommend import recommend, trace_request
from travel_dagster.report.breakdowns import build_list_map, compute_source_overlap
from travel_dagster.report.charts import Plot
from travel_dagster.report.views import summarise_entry
from travel_dagster.service.live_traffic import LiveTraffic
from travel_dagster.service.policy_replay import Policy, estimate_off_policy

Table = Any
"""A Polars or pandas frame, a list of dicts, or the path of a file."""


class Project:
    """The assets and the live release of the project at `path`, and experiments on them."""

    def __init__(self, path: Path | str) -> None:
        self.directory = ProjectFolder(Path(path).expanduser())
        self.config, self._stored = self.directory.config, AssetLoader(self.directory)
        self._release: Release | None = None
        self._backtest_cache: BacktestCache = {}

    def __repr__(self) -> str:
        simulated = ", simulated data" * self.config.simulated
        return f"<Project {self.directory.path.name}: {len(self.assets)} assets{simulated}>"

    @property
    def assets(self) -> list[str]:
        return sorted({entry.asset for entry in self.directory.store.list_entries()})

    @property
    def left_out(self) -> dict[str, str]:
        """Sources and strategies that the data cannot support, with what would enable each."""
        return self.directory.plan.left_out

    @property
    def release(self) -> Release:
        """The live release."""
        if self._release is None or self._release.is_outdated():
            self._release = Release.current(self.directory)
            self._timeless_release = self._release.for_unknown_time()
        return self._release

    def load(self, asset: str, period: str | None = None) -> Any:
        """Return `asset` as stored: a dict of tables and arrays on dense ids, or a `Dataset`."""
        return self._stored(asset, period)

    def summary(self, asset: str, period: str | None = None) -> Summary:
        return summarise_entry(self._stored, self.directory.get_entry(asset, period))

    def table(self, asset: str, period: str | None = None) -> pl.DataFrame:
        """Return `asset` with external ids, as `show` prints it.

        Args:
            asset: One of `assets`.
            period: A period's date, or a prefix of it such as "2025-03". By default the newest.
        """
        return self.summary(asset, period).table

    def pandas(self, asset: str, period: str | None = None) -> Any:
        return self.table(asset, period).to_pandas()

    def plot(self, asset: str, period: str | None = None) -> Plot | None:
        """Return the chart of `asset` that the Dagster UI shows, or None if it has none."""
        return self._build_plot(self.summary(asset, period).chart)

    def draw(
        self, kind: Kind, title: str, data: Table, x: str, y: str, **options: Any
    ) -> Plot | None:
        """Return a chart of `data`. The `options` are `series`, `interval` and `label`."""
        chart = Chart(kind, title, _to_frame(data), x, y, **options)
        if kind not in get_args(Kind):
            raise TravelError(
                f"There is no chart {kind!r}. {format_suggestion(kind, list(get_args(Kind)))}"
            )
        for column in (x, y, chart.series, chart.label, *(chart.interval or ())):
            if column and chart.data.height and column not in chart.data.columns:
                suggestion = format_suggestion(column, chart.data.columns)
                raise TravelError(f"The table has no column {column!r}. {suggestion}")
        return self._build_plot(chart)

    def draw_list(self, shown: Table) -> Plot | None:
        """Return a map of the list `shown` from `recommend`, or None without coordinates."""
        ranks = _to_frame(shown).select("item_id", "rank")
        items = self._get_items(ranks["item_id"]).select("item_id", "lat", "lon")
        return self._build_plot(build_list_map(items, ranks.join(items, on="item_id")))

    def backtests(self, track: str = "replayed") -> BacktestResults:
        """Return the `requests`, `results` and `lists` behind the leaderboard of `track`."""
        return load_backtests(self._stored, track)

    def overlap(self) -> pl.DataFrame:
        """Return each source's hit rate, its unique hits, and its overlap with the others."""
        pooled = self.backtests()
        return compute_source_overlap(
            pooled, [name for name in pooled.strategies if name in self.directory.plan.sources]
        )

    def compare(self, a: str, b: str, **options: Any) -> Comparison:
        """Compare strategies `a` and `b`. The `options` are `metric`, `track`, `comparisons`."""
        return compare_results(self.directory, a, b, **options).comparison

    def recommend(
        self,
        requests: Table = None,
        *,
        k: int = 10,
        strategy: str | None = None,
        recent: Table = None,
        candidates: Table = None,
        **fields: Any,
    ) -> pl.DataFrame:
        """Answer requests from the live release.

        Args:
            requests: A table of requests. Without it, `fields` make one request.
            k: The length of each list.
            strategy: A row of the leaderboard. By default each request's scenario decides.
            recent: Events that are newer than the release.
            candidates: Items to rerank, with their `position` and logged features.
            **fields: Values for the columns that `requests` lacks, such as `city="Kyoto"`.

        Returns:
            The columns that the command `recommend` writes, with each item's attributes.
        """
        release, request_table = self._prepare_requests(requests, fields, k)
        events = None if recent is None else self._read_table(recent, "events")
        offered = self._read_candidates(candidates, request_table if requests is None else None)
        lists = recommend(release, request_table, events, offered, strategy, k, self.config)
        items = self._get_items(lists["item_id"]).select("item_id", "name", "category", "city")
        attributes = items.select(column for column in items if column.null_count() < items.height)
        return lists.join(attributes, on="item_id", how="left", maintain_order="left")

    def explain(
        self,
        item: str | None = None,
        *,
        k: int = 100,
        strategy: str | None = None,
        recent: Table = None,
        candidates: Table = None,
        **fields: Any,
    ) -> Explanation:
        """Explain the rank of `item` in the list for one request, or why the list lacks it.

        A request with a past `timestamp` is answered by the release that was live then.

        Args:
            item: Any item of the catalogue or of `candidates`. By default the first of the list.
            k, strategy, recent, candidates: As in `recommend`.
            **fields: As in `recommend`. A `request_id` alone names a request that the service
                answered, which is replayed with its own fields, `k` and release.

        Raises:
            TravelError: `item` or `request_id` is unknown, or the list is empty.
        """
        item_id = None if item is None else str(item)
        if fields.keys() == {"request_id"} and candidates is None and recent is None:
            from travel_dagster.service.replay import trace_served_request

            request_id = str(fields["request_id"])
            trace = trace_served_request(self.directory, self.release, request_id, strategy)
            return explain(trace, item_id)
        release, request = self._prepare_requests(None, fields, k)
        warnings: list[str] = []
        if fields.get("timestamp") is not None:
            time = request["timestamp"].dt.epoch("us").item()
            name = find_release_name(self.directory, time)
            release, warnings = load_past_release(release, name, time)
        events = None if recent is None else self._read_table(recent, "events")
        offered = self._read_candidates(candidates, request)
        trace = trace_request(release, request, events, offered, strategy, k, self.config)
        trace.warnings += warnings
        return explain(trace, item_id)

    def export(
        self, what: str, *, at: datetime | str | None = None, **options: Any
    ) -> pl.DataFrame:
        """Return the table that the command `export` writes for `what`, with its `options`."""
        moment = datetime.fromisoformat(at) if isinstance(at, str) else at
        return pl.concat(
            Export(self.directory, self.release, at=moment, **options).generate_chunks(what)
        )

    def try_source(
        self,
        source: Callable[..., Any] | str,
        name: str | None = None,
        comparisons: int = 1,
        **settings: Any,
    ) -> Trial:
        """Backtest a source on the leaderboard's requests, without changing the project.

        Args:
            source: A function of the events, a `Source` class, or the name of a shipped kind.
            name: Its row in the leaderboard. By default derived from `source`.
            comparisons: The number of sources tried so far, which widens the intervals.
            **settings: The source's settings.

        Returns:
            The leaderboard with the new row, and its paired differences from the best others.
        """
        plugin, default_name = find_source_plugin(source, self.directory.plugins)
        name, defaults = name or default_name, plugin.value.variants[plugin.name]
        config = validate_settings(plugin.value.config_class, defaults | settings, "sources", name)
        return try_source(self._stored, name, plugin, config, comparisons)

    def backtest(
        self,
        *changes: Change,
        name: str | None = None,
        note: str = "",
        strategy: str = "default",
        metric: str = "ndcg",
        comparisons: int | None = None,
        mlflow: bool = False,
    ) -> Experiment:
        """Backtest a strategy with and without `changes`, and store the result in `results/`.

        Every model that the changes do not affect is reused. No asset or release changes.

        Args:
            *changes: Plugins, plain functions (as features), dicts of settings by dotted key, or
                TOML text.
            name: The name of the changed side. By default that of the plugins.
            note: A note to store with the result.
            strategy: The strategy to change. One that `changes` define is compared with `default`.
            metric: The metric of the verdict.
            comparisons: How many comparisons the verdict allows for. By default the number of
                experiments that were stored for these requests.
            mlflow: Also log the result to MLflow, in an experiment named after the project.

        Returns:
            The `verdict`, its `sentence`, the `segments` and a `plot`.

        Raises:
            TravelError: A plugin fails, nothing changes, or the changes alter the requests.
        """
        experiment = run_experiment(
            self.directory,
            changes,
            self._backtest_cache,
            name=name,
            note=note,
            strategy=strategy,
            metric=metric,
            comparisons=comparisons,
        )
        if mlflow:
            log_to_mlflow(experiment.result, self.directory.path.name)
        return replace(experiment, plot=self._build_plot(experiment.build_chart()))

    def export_backtest(
        self, output_directory: Path | str, strategy: str = "default", candidates: bool = False
    ) -> dict[str, int]:
        """Write the tables of the command `export-backtest`, and return their row counts."""
        return write_backtest(self.directory, Path(output_directory), strategy, candidates)

    def import_scores(
        self, scores: Table, name: str = "imported", note: str = "", strategy: str = "default"
    ) -> Trial:
        """Measure `scores` from another model on the requests that `export_backtest` wrote.

        Args:
            scores: A table of `request_id`, `item_id` and `score`. A higher score ranks earlier.
            name: Its row in the leaderboard.
            note: A note to store with the result.
            strategy: The strategy whose requests were exported.

        Returns:
            The leaderboard with the new row, marked as not verified against leakage, and its
            paired differences from the best simple rule and from `strategy`.
        """
        source = Path(scores) if isinstance(scores, str | Path) else _to_frame(scores)
        return import_scores(self._stored, source, name, note, strategy)

    def read_ab_tests(self, effect: float = DEFAULT_EFFECT) -> Summary:
        """Return the results of the tests in the served log, without training or publishing.

        Args:
            effect: The relative change for which `users_needed` and `days_needed` are given.
        """
        return LiveTraffic(self.directory).summarise_tests(effect)

    def plan_ab_test(self, effect: float = DEFAULT_EFFECT, scenario: str | None = None) -> Summary:
        """Return the users and days that a test in `scenario` needs for a relative `effect`."""
        return LiveTraffic(self.directory).plan_test(effect, scenario)

    def estimate_off_policy(self, policy: Policy, scenario: str | None = None) -> Summary:
        """Estimate what the exploration slot would have earned if `policy` had filled it.

        Args:
            policy: A strategy's name, or a function that takes a frame of request_id, user_id,
                timestamp and item_id, and returns a score for each row.
            scenario: Use only the lists of this scenario.

        Raises:
            TravelError: The served log cannot support an estimate.
        """
        return estimate_off_policy(self.directory, policy, scenario)

    def _get_items(self, ids: pl.Series) -> pl.DataFrame:
        """Return the catalogue of places or of deals, whichever has more of `ids`."""
        offers = dict.fromkeys(
            ["places", *(strategy.offers for strategy in self.release.strategies.values())]
        )
        catalogues = [self.release.engine(kind)[0].catalogue.items for kind in offers]
        return max(catalogues, key=lambda items: ids.is_in(items["item_id"].implode()).sum())

    def _build_plot(self, chart: Chart | None) -> Plot | None:
        if chart is None or chart.data.is_empty():
            return None
        if self.config.simulated:
            chart = replace(chart, title=f"Simulated: {chart.title}")
        return Plot(**vars(chart))

    def _prepare_requests(
        self, requests: Table, fields: dict[str, Any], k: int
    ) -> tuple[Release, pl.DataFrame]:
        """Return the release that answers, and `requests` completed from `fields`."""
        release = self.release
        known_fields = [*COLUMNS["requests"], "age", "category", *release.places.catalogue.context]
        for name in fields:
            if name not in known_fields:
                raise TravelError(
                    f"A request has no field {name!r}. {format_suggestion(name, known_fields)}"
                )
        if k < 1:
            raise TravelError(f"k must be at least 1, not {k}.")
        if isinstance(requests, str | Path):
            table = self._read_table(requests, "requests")
        else:
            table = pl.DataFrame({"request_id": ["1"]}) if requests is None else _to_frame(requests)
        values = {name: pl.lit(value) for name, value in fields.items() if value is not None}
        values.setdefault("request_id", pl.int_range(1, pl.len() + 1))
        if "timestamp" not in {*table.columns, *values}:
            release = self._timeless_release
            values["timestamp"] = pl.lit(to_datetime(release.typical_time, self.config.timezone))
        if requests is not None:
            values = {name: value for name, value in values.items() if name not in table.columns}
        return release, self._read_table(table.with_columns(**values), "requests")

    def _read_candidates(
        self, candidates: Table, single_request: pl.DataFrame | None
    ) -> pl.DataFrame | None:
        if candidates is None:
            return None
        if isinstance(candidates, str | Path):
            return load_candidates(self.release, Path(candidates))
        frame = _to_frame(candidates)
        if single_request is not None:
            frame = frame.with_columns(request_id=pl.lit(single_request["request_id"][0]))
        return load_candidates(self.release, frame)

    def _read_table(self, table: Table, name: str) -> pl.DataFrame:
        """Read `table` through a file, so that it is checked exactly as on the command line."""
        if isinstance(table, str | Path):
            return read_table(
                Path(table), name, self.config.timezone, self.release.get_column_types()
            )
        with TemporaryDirectory() as directory:
            path = Path(directory, f"{name}.parquet")
            _to_frame(table).write_parquet(path)
            try:
                return self._read_table(path, name)
            except TravelError as error:
                raise TravelError(str(error).replace(str(path), name)) from None


def _to_frame(table: Table) -> pl.DataFrame:
    return pl.DataFrame(table, strict=False, infer_schema_length=None)
