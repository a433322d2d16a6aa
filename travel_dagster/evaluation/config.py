"""How much is trained on and measured."""

from pydantic import PositiveInt

from travel_dagster.core.settings import Settings


class TrainingConfig(Settings):
    periods: PositiveInt = 5
    """A reranker learns from the requests of this many periods, up to its own."""
    requests: PositiveInt = 6000
    """At most this many a period, spread over as many users as possible."""
    negatives: PositiveInt = 25
    """The expected number of negatives that are sampled from a replayed request's candidates."""


class EvaluationConfig(Settings):
    k: PositiveInt = 10
    """The length of the lists that are measured."""
    requests: PositiveInt = 2000
    """At most this many a period, taking whole users by hash."""
    scenarios: bool = True
    """Backtest the item-based scenarios. Without their backtests, the gate cannot judge them."""
