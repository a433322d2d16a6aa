"""A walk-forward backtest outside Dagster, for settings or periods other than the project's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache as memoize
from functools import partial
from typing import Any

import polars as pl

from travel_dagster.config.plan import get_evaluated_periods
from travel_dagster.core.threads import map_with_blas_limit
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.timeline import Period
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import Track
from travel_dagster.project import steps
from travel_dagster.project.folder import ProjectFolder, compute_fingerprint
from travel_dagster.project.stored import (
    AssetLoader,
    get_asset_name,
    get_reranker_asset,
    get_samples_asset,
    get_source_class,
    list_model_assets,
)
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.store import UNPARTITIONED, Entry, StageResult, create_entry


@dataclass(frozen=True)
class LazyValue:
    """One period of an asset. A stored value is read only if a stage that needs it is computed."""

    entry: Entry
    load: Callable[[], Any]


BacktestCache = dict[tuple[str, str], LazyValue]
"""By entry key and fingerprint."""


def run_backtest(
    project: ProjectFolder,
    track: str = "replayed",
    strategies: Sequence[str] | None = None,
    *,
    periods: Sequence[Period] | None = None,
    evaluated_count: int | None = None,
    retrain: bool = True,
    cache: BacktestCache | None = None,
    persist: bool = False,
) -> BacktestResults | None:
    """Measure strategies on each period's requests, with the models of the previous period.

    Stored entries with matching fingerprints are reused. No asset's current value changes.

    Args:
        project: The project, or the result of its `with_config`.
        track: A key of `plan.evaluation_tracks`.
        strategies: By default, all strategies of `track`.
        periods: The timeline. By default the project's.
        evaluated_count: How many of the newest periods are measured. By default as in a run.
        retrain: If False, all measured periods share the rerankers of the first, to save time.
        cache: Shares computed models between calls. Only the first call fills it, so that a search
            over many variants holds the models of just one.
        persist: Also store what is computed, for a later run to reuse.

    Returns:
        The results, or None if no measured period has a request.
    """
    periods = project.plan.periods if periods is None else periods
    selected_track = project.plan.evaluation_tracks[track]
    if strategies:
        selected_track = selected_track.select_strategies(strategies)
    if evaluated_count is None:
        evaluated_count = len(get_evaluated_periods(periods))
    if cache is None or cache:
        cache = dict(cache or {})
    stages = BacktestStages(project, selected_track.offers, periods, cache, persist)
    indexes = range(len(periods) - evaluated_count, len(periods))
    reranker_indexes = {index: (index if retrain else indexes[0]) - 1 for index in indexes}
    for name in selected_track.strategies:
        if project.plan.strategies[name].ranker:
            stages.fit_rerankers(name, sorted(set(reranker_indexes.values())))
    backtests = {}
    for index, reranker_index in reranker_indexes.items():
        evaluation = stages.get_evaluation(selected_track, index, reranker_index)
        backtests[periods[index].key] = evaluation.load()
    return BacktestResults.from_backtests(backtests)


def measure_metric(
    project: ProjectFolder,
    name: str,
    periods: Sequence[Period],
    evaluated_count: int,
    cache: BacktestCache,
    metric: str = "ndcg",
) -> pl.DataFrame:
    """Return `traveller` and `metric` of each request for the strategy `name`, on its own track."""
    track = project.plan.get_training_track(name).name
    backtests = run_backtest(
        project,
        track,
        [name],
        periods=periods,
        evaluated_count=evaluated_count,
        retrain=False,
        cache=cache,
    )
    if backtests is None:
        return pl.DataFrame(schema={"traveller": pl.String, metric: pl.Float32})
    return backtests.requests.select("traveller", backtests.results.filter(strategy=name)[metric])


@dataclass
class BacktestStages:
    """Resolves each stage from `cache`, else from the store, else by computing it.

    Stages have the fingerprints of their assets. `index` is a position in `periods`.
    """

    project: ProjectFolder
    offers: str
    periods: Sequence[Period]
    cache: BacktestCache
    persist: bool = False

    def __post_init__(self) -> None:
        # Resolving a stage resolves all of its ancestors, so repeated calls are memoized.
        for name in ("get_dataset", "get_history", "get_model", "get_samples"):
            setattr(self, name, memoize(getattr(self, name)))

    def get_table(self, name: str) -> LazyValue:
        project = self.project
        if name == "categories":
            items = self.get_table("items")
            predict = partial(steps.predict_categories, project)
            return self._resolve(
                name,
                None,
                steps.get_category_settings(project),
                [items],
                lambda: predict(items.load()),
            )
        files = LazyValue(
            project.input_entry, partial(AssetLoader(project).load, project.input_entry)
        )
        build = partial(steps.build_input_table, project, name)
        return self._resolve(
            name, None, steps.get_table_settings(project), [files], lambda: build(files.load())
        )

    def get_dataset(self) -> LazyValue:
        project = self.project
        assets = steps.get_dataset_inputs(project.plan, self.offers).values()
        tables = {asset: self.get_table(asset) for asset in assets}
        return self._resolve(
            get_asset_name(self.offers, "dataset"),
            None,
            steps.get_dataset_settings(project),
            list(tables.values()),
            lambda: steps.build_dataset(project, self.offers, load_all(tables)),
            decode=Dataset.from_artifact,
        )

    def get_history(self, index: int) -> LazyValue:
        dataset, period = self.get_dataset(), self.periods[index]
        return self._resolve(
            get_asset_name(self.offers, "history"),
            period,
            steps.get_history_settings(self.project),
            [dataset],
            lambda: steps.cut_history(self.project, self.offers, period, dataset.load()),
            decode=lambda _: dataset.load().until(period.end),
        )

    def get_model(self, name: str, index: int) -> LazyValue:
        """Return the source `name`, or the item statistics."""
        project, history, period = self.project, self.get_history(index), self.periods[index]
        if name not in project.plan.sources:
            return self._resolve(
                name,
                period,
                steps.get_statistics_settings(),
                [history],
                lambda: fit_statistics(history.load()),
            )
        upstream_names = get_source_class(project.plan, name).upstream
        upstream = {other: self.get_model(other, index) for other in upstream_names}
        return self._resolve(
            name,
            period,
            steps.get_source_settings(project, name),
            [history, *upstream.values()],
            lambda: steps.fit_source(project, name, history.load(), load_all(upstream)),
        )

    def get_samples(self, strategy: str, index: int) -> LazyValue:
        project, period = self.project, self.periods[index]
        asset = get_samples_asset(project.plan, strategy)
        settings = steps.get_samples_settings(project, strategy)
        if index == 0:
            return self._resolve(asset, period, settings, [], dict)
        history, models = self.get_history(index), self.get_models([strategy], index - 1)
        compute = partial(steps.build_samples, project, strategy, period)
        return self._resolve(
            asset,
            period,
            settings,
            [history, *models.values()],
            lambda: compute(history.load(), load_all(models)),
        )

    def get_reranker(self, strategy: str, index: int) -> LazyValue:
        project, period = self.project, self.periods[index]
        asset, settings = (
            get_reranker_asset(strategy),
            steps.get_reranker_settings(project, strategy),
        )
        if index == 0:
            return self._resolve(asset, period, settings, [], dict)
        history = self.get_history(index)
        samples = self._get_training_window(strategy, index)
        return self._resolve(
            asset,
            period,
            settings,
            [history, *samples.values()],
            lambda: steps.fit_reranker(project, strategy, history.load(), load_all(samples)),
        )

    def fit_rerankers(self, strategy: str, indexes: Sequence[int]) -> None:
        """Resolve the rerankers of `indexes` concurrently, after the samples that they share."""
        for index in indexes:
            self._get_training_window(strategy, index)
        map_with_blas_limit(partial(self.get_reranker, strategy), indexes)

    def get_evaluation(self, track: Track, index: int, reranker_index: int) -> LazyValue:
        project, period, history = self.project, self.periods[index], self.get_history(index)
        models = self.get_models(track.strategies, index - 1)
        for name in track.strategies:
            if project.plan.strategies[name].ranker:
                models[get_reranker_asset(name)] = self.get_reranker(name, reranker_index)
        compute = partial(steps.evaluate_period, project, track, period)
        return self._resolve(
            track.asset,
            period,
            steps.get_evaluation_settings(project, track),
            [history, *models.values()],
            lambda: compute(history.load(), load_all(models)),
        )

    def get_models(self, strategies: Sequence[str], index: int) -> dict[str, LazyValue]:
        assets = list_model_assets(self.project.plan, strategies, rerankers=False)
        return {asset: self.get_model(asset, index) for asset in assets}

    def _get_training_window(self, strategy: str, index: int) -> dict[str, LazyValue]:
        window = range(max(0, index + 1 - self.project.config.training.periods), index + 1)
        return {self.periods[each].key: self.get_samples(strategy, each) for each in window}

    def _resolve(
        self,
        asset: str,
        period: Period | None,
        settings: Any,
        inputs: Sequence[LazyValue],
        compute: Callable[[], StageResult],
        decode: Callable[[Artifact], Any] = lambda artifact: artifact,
    ) -> LazyValue:
        store, period_key = self.project.store, period.key if period else UNPARTITIONED
        digests = {value.entry.key: value.entry.digest for value in inputs}
        version = self.project.compute_asset_version(settings)
        fingerprint = compute_fingerprint(version, period, digests)
        cache_key = f"{asset}/{period_key}", fingerprint
        if cache_key in self.cache:
            return self.cache[cache_key]
        entry = store.find_entry(asset, period_key, fingerprint)
        artifact = None
        if entry is None:
            entry, artifact = create_entry(asset, period_key, fingerprint, digests, compute())
        if self.persist:
            if artifact is not None:
                store.save(entry, artifact)
            store.mark_used(entry)
            artifact = None  # Frees the memory: stored arrays are memory-mapped.
        entry.validate_checks()

        @memoize
        def load() -> Any:
            return decode(store.load(entry) if artifact is None else artifact)

        self.cache[cache_key] = LazyValue(entry, load)
        return self.cache[cache_key]


def load_all(values: Mapping[str, LazyValue]) -> dict[str, Any]:
    return {name: value.load() for name, value in values.items()}
