"""The registry of metrics, and what a metric can read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from travel_dagster.core.registry import NO_PLUGINS, Plugin, Plugins, Registry, read_summary
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.metrics.formulas import Ranks, sum_by_request
from travel_dagster.evaluation.truth import GroundTruth
from travel_dagster.lists import Lists

RESERVED_NAMES = {
    *("strategy", "track", "segment", "period", "request", "requests", "traveller", "baseline"),
    *("pooled_auc", "catalogue_coverage"),
}
RESERVED_SUFFIXES = ("_low", "_high", "_gain")


@dataclass(frozen=True)
class MetricInput:
    """One strategy's answers to the requests of one period."""

    truth: GroundTruth
    k: int
    lists: Lists
    """The top `k` items of each request."""
    ranks: Ranks
    """Where each label stands in the whole final list."""
    candidate_ranks: Ranks
    candidate_counts: np.ndarray
    item_set_ranks: Ranks
    """Where each label that is `truth.in_item_set` stands among the scored items of that set."""

    @property
    def catalogue(self) -> Catalogue:
        return self.truth.requests.data.catalogue

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.lists.offsets)

    @cached_property
    def shown_shares(self) -> np.ndarray:
        """For each label, the share of the orders of its ties in which it is in the top `k`."""
        return np.clip(self.k - self.ranks.above, 0, self.ranks.tied) / self.ranks.tied.clip(1)

    def average_over_lists(self, item_values: np.ndarray) -> np.ndarray:
        """Return the mean of `item_values`, which are by item code, over each list, or 0."""
        return sum_by_request(self.lists, item_values[self.lists.items]) / self.lengths.clip(1)


@dataclass(frozen=True)
class MetricInfo:
    label: str
    description: str
    higher_is_better: bool = True
    has_interval: bool = True
    """False for a diagnostic, which cannot be compared, tuned for or guarded."""


Compute = Callable[[MetricInput], np.ndarray | pl.DataFrame]
"""Returns a value for each request, NaN where it is undefined. A plugin returns a frame."""


@dataclass(frozen=True)
class Metric:
    info: MetricInfo
    compute: Compute


METRICS: Registry[Metric] = Registry("metric", "travel_dagster.evaluation.metrics")


def register(
    name: str, label: str | None = None, higher_is_better: bool = True, has_interval: bool = True
) -> Callable[[Compute], Compute]:
    """Return a decorator that registers a function as the metric `name`.

    The first paragraph of the function's docstring describes the metric to users.
    """

    def register_function(compute: Compute) -> Compute:
        info = MetricInfo(
            label or name.replace("_", " "), read_summary(compute), higher_is_better, has_interval
        )
        METRICS.add(name, Metric(info, compute), compute)
        return compute

    return register_function


def describe_metrics(plugins: Plugins = NO_PLUGINS) -> dict[str, MetricInfo]:
    """Return the shipped metrics and those of `plugins`, by name."""
    metrics = METRICS.get_all(plugins)
    for name, plugin in metrics.items():
        if name in RESERVED_NAMES or name.endswith(RESERVED_SUFFIXES):
            raise plugin.build_error(
                "has a name that the leaderboard uses for another column. Rename it."
            )
    return {name: plugin.value.info for name, plugin in metrics.items()}


def get_comparable_metric(name: str, plugins: Plugins = NO_PLUGINS) -> MetricInfo:
    """Return the metric `name`, or raise a TravelError if it is unknown or has no interval."""
    comparable = {key: info for key, info in describe_metrics(plugins).items() if info.has_interval}
    if name not in comparable:
        hint = format_suggestion(name, list(comparable))
        raise TravelError(f"No metric {name!r} can be compared between strategies. {hint}")
    return comparable[name]


def compute_metrics(answers: MetricInput, plugins: Plugins) -> pl.DataFrame:
    """Return a column for each metric, and a row for each request of `answers`."""
    columns = {}
    for name, plugin in METRICS.get_all(plugins).items():
        with plugin.report_errors():
            values = plugin.value.compute(answers)
        if plugin.digest or not isinstance(values, np.ndarray):
            values = _align_with_requests(plugin, values, answers.truth.identities)
        columns[name] = values.astype(np.float32)
    return pl.DataFrame(columns, nan_to_null=True)


def _align_with_requests(
    plugin: Plugin[Metric], result: object, requests: pl.DataFrame
) -> np.ndarray:
    """Return the value of each of `requests` in the `result` of `plugin`, or 0 if it has none."""
    expected = "It must return a Polars frame with request_id and one column of numbers."
    if not isinstance(result, pl.DataFrame):
        raise plugin.build_error(f"returned {type(result).__name__}. {expected}")
    if result.width != 2 or "request_id" not in result:
        raise plugin.build_error(f"returned the columns {result.columns}. {expected}")
    numbers = plugin.to_numbers(result.drop("request_id"), result)
    if np.isinf(numbers).any():
        raise plugin.build_error("returned an infinite value. Return null where it is undefined.")
    request_ids = result["request_id"].cast(pl.String)
    rows = request_ids.cast(pl.Enum(requests["request_id"]), strict=False).to_physical()
    if rows.has_nulls() or rows.n_unique() < len(rows):
        raise plugin.build_error("returned a request_id that is unknown or occurs twice.")
    values = np.zeros(requests.height)
    values[rows.to_numpy()] = numbers
    return values
