"""Which of many strategies to ship, overall and in each segment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.summary import Summary
from travel_dagster.engine.strategy import INCOMING_ORDER
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.verdicts import NO_REQUESTS, Difference, Scores

MAX_NAMED_TIES = 4


@dataclass(frozen=True)
class Choice:
    """What to ship: the clear winner, else the baseline, or in a segment the overall winner."""

    winner: str | None
    over_baseline: Difference
    """Of the strategy to ship, or of the best challenger if that is the baseline."""
    over_rivals: list[Difference]
    """Of the same strategy over each other one, the strongest first."""
    wins_overall: bool = False
    """In a segment: that strategy won on all requests, and nothing clearly beats it here."""
    baseline_is_random: bool = False
    """The baseline is the order of randomized lists, so it cannot be the answer by default."""

    @classmethod
    def from_artifact(cls, stored: Mapping[str, Any]) -> "Choice":
        differences: dict[str, Any] = {
            "over_baseline": Difference(**stored["over_baseline"]),
            "over_rivals": [Difference(**rival) for rival in stored["over_rivals"]],
        }
        return cls(**{**stored, **differences})

    @property
    def ship(self) -> str:
        is_challenger = self.winner or self.wins_overall or self.baseline_is_random
        return self.over_baseline.a if is_challenger else self.over_baseline.b

    @property
    def tied(self) -> list[str]:
        """The strategies that the winner does not clearly beat."""
        rivals = self.over_rivals if self.winner else []
        return [rival.b for rival in rivals if rival.verdict != "better"]

    @property
    def sentence(self) -> str:
        gain = self.over_baseline
        if self.winner:
            opening = f"Ship {self.winner}. It beats {gain.b}: {gain.figures}."
            return f"{opening} {self.rivals_sentence}".strip()
        if self.wins_overall:
            opening = f"Stay with {gain.a}, the overall winner: nothing is clearly better here."
        elif self.baseline_is_random:
            opening = (
                f"These lists were in random order. {gain.a} ranks them best, but not clearly."
            )
        else:
            opening = f"No strategy clearly beats {gain.b}. The best of the others is {gain.a}."
        return f"{opening} {gain.sentence}"

    @property
    def rivals_sentence(self) -> str:
        """How the winner compares with the other challengers."""
        if self.tied:
            named, others = self.tied[:MAX_NAMED_TIES], self.tied[MAX_NAMED_TIES:]
            suffix = f" and {len(others)} more" if others else ""
            return f"It is not clearly ahead of {', '.join(named)}{suffix}."
        if not self.over_rivals:
            return ""
        second = self.over_rivals[0]
        return (
            f"It also beats every other strategy; the next, {second.b}, by {second.gain:.4f} "
            f"({second.low:+.4f} to {second.high:+.4f})."
        )


def choose_strategy(scores: Scores, baseline: str, prefer: str | None = None) -> Choice | None:
    """Return the choice of the leader, allowing for its having been picked from all challengers.

    `prefer` wins instead if it too beats `baseline` and is not clearly behind the leader. Without
    a challenger the result is None.
    """
    challengers = _rank_challengers(scores, baseline)
    if not challengers:
        return None
    if prefer in challengers[1:]:
        preferred = _assess_challenger(scores, prefer, baseline)
        if preferred.winner and preferred.over_rivals[0].verdict != "worse":
            return preferred
    return _assess_challenger(scores, challengers[0], baseline)


def choose_strategies(backtests: BacktestResults, prefer: str | None = None) -> dict[str, Choice]:
    """Return the choice for "all" requests and for each segment.

    A segment leaves the overall winner only on clear evidence.
    """
    scores, masks, baseline = Scores.from_results(backtests), backtests.segments, backtests.baseline
    overall = choose_strategy(scores, baseline, prefer)
    if overall is None:
        return {}
    segment_count = len(masks) - 1

    def choose_in_segment(segment: Scores) -> Choice:
        if overall.winner:
            choice = _assess_challenger(segment, overall.winner, baseline, segment_count)
            differences = (choice.over_baseline, *choice.over_rivals)
            if all(difference.verdict != "worse" for difference in differences):
                return replace(choice, wins_overall=True)
        leader = _rank_challengers(segment, baseline)[0]
        return _assess_challenger(segment, leader, baseline, segment_count)

    choices = {}
    for name, mask in masks.items():
        choice = overall if name == "all" else choose_in_segment(scores.select_requests(mask))
        is_random = _is_baseline_random(backtests, mask) and choice.over_baseline.verdict != "worse"
        choices[name] = replace(choice, baseline_is_random=is_random)
    return choices


def summarise_choices(
    by_track: Mapping[str, Mapping[str, Choice]], configured_segments: Iterable[str]
) -> Summary:
    rows = [
        {
            "track": track,
            "segment": segment,
            "requests": choice.over_baseline.requests,
            "ship": choice.ship,
            "clear_winner": choice.winner is not None,
            "baseline": choice.over_baseline.b,
            **{name: getattr(choice.over_baseline, name) for name in ("gain", "low", "high")},
            "verdict": choice.sentence,
        }
        for track, choices in by_track.items()
        for segment, choice in choices.items()
    ]
    if not rows:
        return NO_REQUESTS
    table = pl.DataFrame(rows)
    figures = {"verdict": table["verdict"][0]}
    trivial = [name for name in configured_segments if name not in table["segment"]]
    if trivial:
        figures["segments that hold no request, or every one"] = ", ".join(trivial)
    return Summary(table, figures)


def _rank_challengers(scores: Scores, baseline: str) -> list[str]:
    challengers = set(scores.names) - {baseline}
    return sorted(challengers, key=lambda name: (-scores.get_column(name).mean(), name))


def _assess_challenger(scores: Scores, name: str, baseline: str, segment_count: int = 1) -> Choice:
    challengers = _rank_challengers(scores, baseline)
    pairs = [(name, other) for other in (baseline, *challengers) if other != name]
    gain, *rivals = scores.compare_pairs(pairs, segment_count * len(challengers))
    return Choice(name if gain.verdict == "better" else None, gain, rivals)


def _is_baseline_random(backtests: BacktestResults, mask: np.ndarray) -> bool:
    if backtests.baseline != INCOMING_ORDER:
        return False
    return backtests.requests["is_shuffled"].filter(mask).all()
