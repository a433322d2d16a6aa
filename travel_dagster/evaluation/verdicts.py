"""Which of two strategies is better, in numbers and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from travel_dagster.core.intervals import SIGNIFICANCE_LEVEL, compute_intervals
from travel_dagster.core.summary import Summary
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.metrics.base import MetricInfo, describe_metrics

MIN_USERS = 30
Verdict = Literal["better", "worse", "no clear difference", "identical", "too few users"]


def build_note(note: str) -> Summary:
    """Return the summary of a study that has no result, with `note` as the reason."""
    return Summary(pl.DataFrame({"note": [note]}))


NO_REQUESTS = build_note("Nothing could be measured: there is no request to replay.")


@dataclass(frozen=True)
class Difference:
    """Strategy `a` minus strategy `b` on the same requests.

    `low` and `high` bound the 95% interval, which is the same in every output. Only the verdict
    allows for the number of `comparisons`, by Bonferroni's correction.
    """

    a: str
    b: str
    metric: str
    requests: int
    users: int
    mean_a: float
    mean_b: float
    gain: float
    low: float
    high: float
    p_value: float
    comparisons: int
    label: str = "NDCG"
    higher_is_better: bool = True

    @property
    def verdict(self) -> Verdict:
        if self.users < MIN_USERS:
            return "too few users"
        if self.low == self.high == 0:
            return "identical"
        if self.p_value * self.comparisons >= SIGNIFICANCE_LEVEL:
            return "no clear difference"
        return "better" if (self.gain > 0) == self.higher_is_better else "worse"

    def is_loss(self, tolerance: float) -> bool:
        """Return whether the whole interval shows a loss of over `tolerance` × `mean_b`."""
        smallest_loss = -self.high if self.higher_is_better else self.low
        return self.verdict == "worse" and smallest_loss > tolerance * abs(self.mean_b)

    @property
    def figures(self) -> str:
        relative_gain = f", {self.gain / self.mean_b:+.1%}" if self.mean_b > 0 else ""
        return (
            f"{self.label} {self.mean_a:.4f} against {self.mean_b:.4f} "
            f"({self.gain:+.4f}{relative_gain}; 95% interval {self.low:+.4f} to {self.high:+.4f}) "
            f"on {self.requests:,} requests of {self.users:,} users"
        )

    @property
    def correction(self) -> str:
        """The clause that says for how many comparisons the verdict allows."""
        return f", allowing for {self.comparisons} comparisons" if self.comparisons > 1 else ""

    @property
    def sentence(self) -> str:
        a, b = self.a, self.b
        openings = {
            "better": f"{a} is better than {b}{self.correction}",
            "worse": f"{a} is worse than {b}{self.correction}",
            "no clear difference": (
                f"There is no clear difference between {a} and {b}{self.correction}"
            ),
            "identical": f"{a} and {b} score the same on every request",
            "too few users": f"It takes {MIN_USERS} users to tell {a} from {b}",
        }
        return f"{openings[self.verdict]}: {self.figures}."


@dataclass(frozen=True)
class Scores:
    """One metric of several strategies on the same requests."""

    names: list[str]
    values: np.ndarray
    """A row a request, a column a strategy. NaN where the metric is undefined."""
    users: pl.Series
    metric: str = "ndcg"
    info: MetricInfo | None = None
    """Required unless `metric` is a shipped one."""

    @classmethod
    def from_results(cls, backtests: BacktestResults, metric: str = "ndcg") -> "Scores":
        values, users = backtests.get_metric_values(metric), backtests.requests["traveller"]
        if np.isnan(values).all():
            raise TravelError(
                f"{metric} is undefined on every request, as the data lacks what it needs. "
                f"It measures this: {backtests.metrics[metric].description}"
            )
        return cls(backtests.strategies, values, users, metric, backtests.metrics[metric])

    def select_requests(self, mask: np.ndarray) -> "Scores":
        return replace(self, values=self.values[mask], users=self.users.filter(mask))

    def get_column(self, name: str) -> np.ndarray:
        if name not in self.names:
            suggestion = format_suggestion(name, self.names)
            raise TravelError(f"No strategy {name!r} was measured on these requests. {suggestion}")
        return self.values[:, self.names.index(name)]

    def compare_pairs(
        self, pairs: Sequence[tuple[str, str]], comparisons: int = 1
    ) -> list[Difference]:
        """Return the difference of each (a, b) of `pairs`. Verdicts allow for `comparisons`."""
        if not pairs:
            return []
        gains = np.column_stack([self.get_column(a) - self.get_column(b) for a, b in pairs])
        info, user_count = self.info or describe_metrics()[self.metric], self.users.n_unique()
        intervals, differences = compute_intervals(gains, self.users), []
        for pair, is_defined, interval in zip(pairs, ~np.isnan(gains.T), intervals, strict=True):
            request_count = int(is_defined.sum())
            users = user_count if is_defined.all() else self.users.filter(is_defined).n_unique()
            sums = [float(self.get_column(name)[is_defined].sum()) for name in pair]
            means = [total / max(request_count, 1) for total in sums]
            figures: list[Any] = [request_count, users, *means, *interval, comparisons]
            figures += [info.label, info.higher_is_better]
            differences.append(Difference(*pair, self.metric, *figures))
        return differences


@dataclass(frozen=True)
class Comparison:
    overall: Difference
    periods: dict[str, Difference]
    segments: dict[str, Difference]

    @property
    def table(self) -> pl.DataFrame:
        parts = {"all": {"all": self.overall}, "period": self.periods, "segment": self.segments}
        columns = ("requests", "users", "mean_a", "mean_b", "gain", "low", "high", "verdict")
        return pl.DataFrame(
            {"by": by, "part": part, **{column: getattr(difference, column) for column in columns}}
            for by, differences in parts.items()
            for part, difference in differences.items()
        )

    @property
    def sentence(self) -> str:
        """The overall verdict, and the periods and segments with a clear one that differs."""
        sentences, parts = [self.overall.sentence], [*self.periods.items(), *self.segments.items()]
        for verdict in sorted({"better", "worse"} - {self.overall.verdict}):
            names = [name for name, difference in parts if difference.verdict == verdict]
            if names:
                sentences.append(f"But {self.overall.a} is {verdict} in: {', '.join(names)}.")
        return " ".join(sentences)


def compare_strategies(
    backtests: BacktestResults, a: str, b: str, metric: str = "ndcg", comparisons: int = 1
) -> Comparison:
    """Compare `a` with `b` overall, by period and by segment.

    `comparisons` is how many pairs were tried. Periods and segments multiply it by their number.
    """
    scores, period_keys = Scores.from_results(backtests, metric), backtests.requests["period"]
    periods = {key: (period_keys == key).to_numpy() for key in period_keys.unique().sort()}
    segments = {name: mask for name, mask in backtests.segments.items() if name != "all"}
    part_comparisons = comparisons * (len(periods) + len(segments))

    def compare_parts(masks: Mapping[str, np.ndarray]) -> dict[str, Difference]:
        return {
            name: scores.select_requests(mask).compare_pairs([(a, b)], part_comparisons)[0]
            for name, mask in masks.items()
        }

    (overall,) = scores.compare_pairs([(a, b)], comparisons)
    return Comparison(overall, compare_parts(periods), compare_parts(segments))
