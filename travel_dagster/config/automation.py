"""How a project keeps itself fresh, and when a release goes live."""

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from travel_dagster.core.settings import Settings


class AutomationConfig(Settings):
    enabled: bool = True
    """Whether the file sensor and the daily schedule start switched on. They work while
    `travel-dagster ui` runs."""
    poll_seconds: PositiveInt = 30
    """The interval between the sensors' ticks."""
    settle_seconds: NonNegativeFloat = 30
    """Input files are read only once none has changed for this long."""
    daily_at: str = Field(default="04:00", pattern=r"^([01]?\d|2[0-3]):[0-5]\d$")
    """The time of the daily run, in the project's zone."""
    retries: NonNegativeInt = 2
    """How many times the sensor retries files whose run failed."""
    retry_seconds: NonNegativeFloat = 300
    """The delay before the first retry. It doubles each time."""
    webhook: str | None = Field(default=None, pattern=r"^(https?://|\$)")
    """A URL to post to when a run fails or a release is held back. `$NAME` takes it from the
    environment."""
    fresh_hours: float = Field(default=48, ge=1, le=100_000)
    """The UI warns when the log, the leaderboard or the release is older than this, and fails them
    at twice this age."""
    volume_factor: float = Field(default=2, gt=1)
    """The `volume` check warns when the last seven days hold this many times more, or fewer, events
    than usual."""
    drift_limit: PositiveFloat = 0.25
    """The `drift` check warns above this population stability index of event types, cities or
    categories."""
    quality_drop: float = Field(default=0.25, gt=0, le=1)
    """The `quality` check warns when the newest period's NDCG is significantly below earlier ones
    by more than this share. The same drop from the live release's NDCG holds a release back."""


class Guard(Settings):
    tolerance: NonNegativeFloat = 0
    """The share of the metric that a strategy may lose against the one that it replaces."""
    limit: FiniteFloat | None = None
    """The worst acceptable value of the metric for the strategy that serves by default."""


class PromotionConfig(Settings):
    automatic: bool = True
    """Turn off to hold every release after the first until you `promote` it."""
    min_requests: NonNegativeInt = 50
    """The gate judges a strategy only on this many walk-forward requests or more. With fewer, a
    changed recipe is held back."""
    tolerance: float = Field(default=0, ge=0, le=1)
    """The share of NDCG that a strategy may lose. The release is held back only if the whole 95%
    interval lies below that."""
    guards: dict[str, Guard] = {}  # noqa: RUF012 (Pydantic copies defaults)
    """Further metrics that can hold a release back, such as `revenue = { tolerance = 0.02 }`."""
    must_pass: tuple[str, ...] = ()
    """Checks that otherwise only warn, such as `volume`, `drift` and `quality`, whose failure holds
    a release back."""
    max_hold_days: PositiveInt = 14
    """A check on the data stops holding releases back once it has failed while the log grew by this
    many days."""
    keep: PositiveInt = 5
    """How many of the newest releases stay on disk, besides the live one and the one that
    `rollback` would restore."""
