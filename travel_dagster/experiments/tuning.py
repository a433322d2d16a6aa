"""A search over settings with Optuna, on periods that end before the backtest begins."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl
import tomlkit

from travel_dagster.config.plan import get_evaluated_periods
from travel_dagster.config.project import expand_dotted_keys
from travel_dagster.dataset.timeline import Period, compute_periods
from travel_dagster.errors import TravelError, require_extra
from travel_dagster.evaluation.metrics.base import get_comparable_metric
from travel_dagster.evaluation.verdicts import MIN_USERS, Difference, Scores
from travel_dagster.experiments.backtest import BacktestCache, BacktestStages, measure_metric
from travel_dagster.experiments.recipes import apply_overrides, get_strategy, hash_recipe
from travel_dagster.experiments.search_space import Range, SearchSpace, get_current_values
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.artifact import load_artifact, save_artifact
from travel_dagster.store.code_version import compute_code_version
from travel_dagster.store.files import write_atomically
from travel_dagster.store.fingerprint import fingerprint
from travel_dagster.store.store import FORMAT

RANDOM_TRIALS = 5
MAX_TRAINING_PERIODS = 3


@dataclass(frozen=True)
class Trial:
    number: int
    """0 is the settings of travel.toml."""
    settings: dict[str, Any]
    scores: pl.DataFrame
    """A row for each request: `traveller`, then the metric."""

    @property
    def values(self) -> np.ndarray:
        """The metric of each request, NaN where it is undefined."""
        return self.scores.to_series(1).to_numpy().astype(float)

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.values))


@dataclass(frozen=True)
class SearchResult:
    best: Trial
    gain: Difference
    """Over the settings of travel.toml, corrected for the number of trials."""

    @property
    def toml(self) -> str:
        return tomlkit.dumps(expand_dotted_keys(self.best.settings))


class Search:
    """A resumable search over `space` for the strategy `name`, on `period_count` periods."""

    def __init__(
        self,
        project: ProjectFolder,
        name: str,
        space: SearchSpace,
        period_count: int = 2,
        metric: str = "ndcg",
    ) -> None:
        self._optuna = _import_optuna()
        self.project, self.name, self.space = project, name, space
        self.metric, self.metric_info = metric, get_comparable_metric(metric, project.plugins)
        self._periods, evaluated_count = _choose_periods(project, name, period_count)
        self.evaluated_periods = self._periods[-evaluated_count:]
        self._cache: BacktestCache = {}
        stages = BacktestStages(project, get_strategy(project, name).offers, self._periods, {})
        data_digest = stages.get_history(len(self._periods) - 1).entry.digest
        recipe = hash_recipe(project, name), project.config.evaluation, compute_code_version()
        objective = metric, project.plugins.get_digests("metric", [metric])
        key = fingerprint(
            FORMAT, recipe, objective, space, self._periods, evaluated_count, data_digest
        )
        self.directory = project.path / "tuning" / f"{name}-{key[:12]}"

    def load_trials(self) -> list[Trial]:
        """Return the finished trials that have this search's data, settings, ranges and code."""
        trials: list[Trial] = []
        while self._get_trial_path(len(trials)).is_dir():
            trials.append(Trial(**load_artifact(self._get_trial_path(len(trials)))))
        return trials

    def run(
        self, trial_count: int, progress: Callable[[Trial], None] = lambda _: None
    ) -> SearchResult:
        """Run and store trials until there are `trial_count` besides the current settings."""
        trials = self.load_trials()
        while len(trials) <= trial_count:
            settings = self._propose_settings(trials) if trials else {}
            duplicate = next((trial for trial in trials if trial.settings == settings), None)
            scores = duplicate.scores if duplicate else self._measure_settings(settings)
            trials.append(Trial(len(trials), settings, scores))
            with write_atomically(self._get_trial_path(trials[-1].number)) as draft:
                save_artifact(vars(trials[-1]), draft)
            progress(trials[-1])
        select_best = max if self.metric_info.higher_is_better else min
        best = select_best(trials[1:], key=lambda trial: trial.mean)
        labels = f"trial {best.number}", "the present settings"
        values = np.column_stack([best.values, trials[0].values])
        pair = Scores(list(labels), values, best.scores["traveller"], self.metric, self.metric_info)
        distinct_count = len({fingerprint(trial.settings) for trial in trials[1:]})
        (gain,) = pair.compare_pairs([labels], distinct_count)
        return SearchResult(best, gain)

    def _get_trial_path(self, number: int) -> Path:
        return self.directory / f"{number:04}"

    def _measure_settings(self, settings: dict[str, Any]) -> pl.DataFrame:
        variant, periods = apply_overrides(self.project, settings), self.evaluated_periods
        scores = measure_metric(
            variant, self.name, self._periods, len(periods), self._cache, self.metric
        )
        user_count = scores.drop_nulls()["traveller"].n_unique()
        if user_count < MIN_USERS:
            raise TravelError(
                f"Only {user_count} users made requests from {periods[0].key} to "
                f"{periods[-1].next_key}, too few to tune on. Raise --periods, or lower `periods` "
                "in travel.toml so that the backtest starts later."
            )
        # Stored trials hold no user id.
        return scores.with_columns(pl.col("traveller").rank("dense"))

    def _propose_settings(self, trials: list[Trial]) -> dict[str, Any]:
        """Depends only on `trials` and the seed, so that a resumed search is reproducible."""
        optuna = self._optuna
        seed = (self.project.config.seed * 1009 + len(trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=1 + RANDOM_TRIALS, seed=seed)
        direction = "maximize" if self.metric_info.higher_is_better else "minimize"
        study = optuna.create_study(direction=direction, sampler=sampler)
        distributions = {key: self._build_distribution(each) for key, each in self.space.items()}
        choices = {key: values for key, values in self.space.items() if isinstance(values, list)}
        for trial in trials:
            # The current settings are usually a good starting point.
            settings = trial.settings or get_current_values(self.project, self.space)
            params = {
                key: choices[key].index(value) if key in choices else value
                for key, value in settings.items()
            }
            used = {key: distributions[key] for key in params}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=used, value=trial.mean)
            )
        params = study.ask(distributions).params
        return {key: _to_setting(values, params[key]) for key, values in self.space.items()}

    def _build_distribution(self, values: Range | list[Any]) -> Any:
        module = self._optuna.distributions
        if isinstance(values, list):
            # By index, because Optuna's choices cannot be arrays or tables.
            return module.CategoricalDistribution(range(len(values)))
        distribution = module.IntDistribution if values.is_integer else module.FloatDistribution
        return distribution(values.low, values.high, log=0 < 10 * values.low <= values.high)


def _to_setting(values: Range | list[Any], param: Any) -> Any:
    """Floats are rounded before they are measured, so that the printed value is the tried one."""
    if isinstance(values, list):
        return values[param]
    if isinstance(param, int):
        return param
    return min(max(float(f"{param:.3g}"), values.low), values.high)


def _choose_periods(project: ProjectFolder, name: str, count: int) -> tuple[list[Period], int]:
    """Return periods before the first evaluated one, and how many of the newest to measure."""
    config, plan = project.config, project.plan
    has_ranker = get_strategy(project, name).ranker is not None
    start = next(iter(get_evaluated_periods(plan.periods)), plan.periods[0]).key
    total_count = count + 1 + has_ranker * min(config.training.periods, MAX_TRAINING_PERIODS)
    first_time = plan.manifest.first_time
    last_time = datetime.fromisoformat(start) - timedelta(seconds=1)
    periods = compute_periods(first_time, last_time, config.period, total_count, config.timezone)
    if len(periods) < 2 + has_ranker:
        raise TravelError(
            f"Tuning {name} takes {2 + has_ranker} periods before the backtest starts on {start}, "
            f"and the log has {len(periods)}. Lower `periods` in travel.toml, or choose a shorter "
            "`period`."
        )
    return periods, min(count, len(periods) - 1 - has_ranker)


def _import_optuna() -> ModuleType:
    require_extra("tune", "Tuning", "optuna")
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
