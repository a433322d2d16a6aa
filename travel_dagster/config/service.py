"""The HTTP service's settings."""

from pydantic import Field, PositiveFloat, PositiveInt

from travel_dagster.core.settings import Settings

REDIS_VARIABLE, TOKEN_VARIABLE = "TRAVEL_DAGSTER_REDIS", "TRAVEL_DAGSTER_TOKEN"


class ServiceConfig(Settings):
    """Read when the service starts."""

    log: str = "served"
    """The directory, relative to the project, for served lists and events in the input format."""
    log_minutes: PositiveFloat = 60
    """How often that directory is updated, besides at start and stop."""
    attribution_hours: PositiveFloat = 24
    """A purchase this soon after a list that showed its item counts for that list. For a click the
    window is one hour."""
    journal: str = "served/.journal.sqlite"
    """The SQLite file to which events and lists are written first. It must be on a local disk: with
    several hosts, give an absolute path."""
    redis: str | None = Field(default=None, pattern=r"^(rediss?|unix)://")
    """The URL of a Redis server through which several hosts share recent events.
    TRAVEL_DAGSTER_REDIS overrides it, which keeps a password out of travel.toml."""
    redis_prefix: str | None = None
    """The prefix of each key. By default `travel-` and the id in the project's `.project-id` file,
    so that projects on one server do not share users."""
    recent_days: PositiveFloat = 30
    """How long after its arrival a posted event affects lists, and a retry of it is recognised."""
    max_k: PositiveInt = 100
    """The longest list that a request may ask for."""
    max_body_bytes: PositiveInt = 1_000_000
    """A larger request is refused."""
    slow_ms: PositiveFloat = 250
    """A call of a source, the reranker or Redis that takes longer counts as a failure."""
    deadline_ms: PositiveFloat = 2000
    """A request that is not answered this long after its arrival gets best sellers, or its own
    candidates in their incoming order."""
    failures: PositiveInt = 5
    """This many consecutive failures open a circuit breaker."""
    retry_seconds: PositiveFloat = 10
    """How long an open breaker waits before it lets one call through."""
