"""Splitting a log into the click sessions that listing vectors are trained on."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import Field

from travel_dagster.core.settings import Settings
from travel_dagster.dataset.clock import SECOND
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import Event
from travel_dagster.embeddings.kernel import Corpus

MINUTES_PER_DAY = 24 * 60
CLICK_GAP_MINUTES = 30
VISIT_GAP_QUANTILE = 0.9


class SessionConfig(Settings):
    session_gap_minutes: float | None = Field(None, gt=0)
    """A longer pause starts a new session. Unset: 30; a day in a log of dates only; and in a log
    without views, the 90th percentile of the pauses between a user's visits.
    """
    min_dwell_seconds: float = Field(30, ge=0)
    """Shorter views are dropped as accidents. A view of unknown length is kept."""
    max_sessions: int = Field(1_000_000, ge=1)
    """The maximum number of sessions to train on. The latest are kept."""


@dataclass(frozen=True)
class Sessions:
    corpus: Corpus
    """Its tokens are item codes, and a booked session ends with the booked item."""
    user: np.ndarray
    gap_minutes: float
    excluded_count: int = 0
    """The number of earlier sessions that `max_sessions` excluded."""


def select_session_steps(data: Dataset) -> pl.DataFrame:
    """Return a row per view or purchase: user, item, dwell, second and is_booking."""
    kind = pl.col("kind")
    steps = data.visits.select("user", "item", "dwell", second=pl.col("time") / SECOND, kind=kind)
    steps = steps.filter(kind.is_in([Event.view.value, Event.purchase.value]))
    return steps.with_columns(is_booking=kind == Event.purchase.value).drop("kind")


def infer_gap_minutes(steps: pl.DataFrame) -> float:
    """Return the default of `session_gap_minutes` for `steps`."""
    pauses = steps.select(_compute_pause_minutes().alias("minutes")).filter(pl.col("minutes") > 0)[
        "minutes"
    ]
    if pauses.is_empty():
        return CLICK_GAP_MINUTES
    if steps["is_booking"].all():
        return max(MINUTES_PER_DAY, float(np.quantile(pauses, VISIT_GAP_QUANTILE)))
    # A day is an hour shorter or longer when the clocks change.
    return MINUTES_PER_DAY + 60 if (pauses >= MINUTES_PER_DAY - 60).all() else CLICK_GAP_MINUTES


def _compute_pause_minutes() -> pl.Expr:
    return pl.when(pl.col("user").diff() == 0).then(pl.col("second").diff() / 60)


def split_into_sessions(steps: pl.DataFrame, config: SessionConfig, seed: int = 0) -> Sessions:
    """Split `steps`, the result of `select_session_steps`, into sessions.

    In a log without views every step is a booking, and the sessions count as not booked.
    """
    too_short = (pl.col("dwell") < config.min_dwell_seconds).fill_null(False) & ~pl.col(
        "is_booking"
    )
    steps = _sort_steps(steps.with_columns(dropped=too_short).drop("dwell"), seed)
    gap = config.session_gap_minutes or infer_gap_minutes(steps)
    pause, item, session = _compute_pause_minutes(), pl.col("item"), pl.col("session")
    is_first, is_last = session.ne_missing(session.shift()), session.ne_missing(session.shift(-1))
    steps = (
        steps.with_columns(pl.col("is_booking") & ~pl.col("is_booking").all())
        .with_columns(
            session=((pause > gap) | (pl.col("is_booking").shift() & (pause > 0)))
            .fill_null(True)
            .cum_sum()
        )
        .filter(~pl.col("dropped"))
        .filter(item.ne_missing(item.shift(-1)) | is_last)
        .filter(~(is_first & is_last))
    )
    ends = steps.filter(is_last)
    if ends.height > config.max_sessions:
        latest = ends.top_k(config.max_sessions, by=["second", "session"])["session"]
        steps = steps.filter(session.is_in(latest.implode()))
    last_steps = steps.with_row_index("end", offset=1).filter(is_last)
    corpus = Corpus(
        tokens=steps["item"].to_numpy().astype(np.int32),
        starts=np.concatenate([[0], last_steps["end"]]).astype(np.int64),
        booked=np.where(last_steps["is_booking"], last_steps["item"], -1).astype(np.int32),
        rejected=np.zeros(last_steps.height, dtype=bool),
    )
    return Sessions(corpus, last_steps["user"].to_numpy(), gap, ends.height - last_steps.height)


def _sort_steps(steps: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Sort `steps` by user and time, without duplicates. Only ties need a multi-column sort."""
    steps = steps if steps["second"].is_sorted() else steps.sort("second")
    # Sorting packed (user, row) keys is a fast stable sort by user.
    keys = steps["user"].to_numpy().astype(np.int64) << 32 | np.arange(steps.height)
    steps = steps[np.sort(keys) & 0xFFFFFFFF]
    is_new_instant = (_compute_pause_minutes() != 0).fill_null(True)
    steps = steps.with_columns(
        instant=is_new_instant.cum_sum(),
        is_untied=is_new_instant & is_new_instant.shift(-1, fill_value=True),
    )
    key = ["instant", "is_booking", "item"]
    tied = (
        steps.filter(~pl.col("is_untied"))
        .sort(*key, "dropped")
        .unique(key, keep="first", maintain_order=True)
    )
    # Simultaneous steps are shuffled; sorting them would make items with similar ids neighbours.
    tied = tied.sort(
        "instant", "is_booking", pl.Series(np.random.default_rng(seed).random(tied.height))
    )
    return steps.filter("is_untied").merge_sorted(tied, "instant").drop("instant", "is_untied")
