"""Running on several machines."""

import re

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from travel_dagster.core.settings import Settings

BROKER_VARIABLE, POSTGRES_VARIABLE = "TRAVEL_DAGSTER_BROKER", "TRAVEL_DAGSTER_POSTGRES"


class ClusterConfig(Settings):
    """None of these changes a result. The servers' URLs come from the environment."""

    store: str | None = None
    """s3://BUCKET/PREFIX, for machines that share no file system. The keys and the server come
    from AWS_ variables."""
    project_id: str | None = None
    """The owner of `store`. By default the content of the project's `.project-id` file."""
    shards: int | None = Field(default=None, ge=1, le=256)
    """Into how many steps samples, backtests and exports are divided. By default the number of
    workers that are up."""
    retries: NonNegativeInt = 2
    """How often the unfinished steps are launched again after a worker has died."""
    lost_seconds: float = Field(default=30, ge=3)
    """A worker that has answered no ping for this long counts as dead."""
    wait_seconds: PositiveFloat = 120
    """A run fails when it has had no worker at all for this long."""

    @field_validator("store")
    @classmethod
    def _validate_bucket_url(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"s3://[\w.-]+(/\w[\w.=-]*)*/?", url, re.ASCII):
            raise ValueError(
                "it is s3://BUCKET/PREFIX, in letters, digits, dots and dashes. "
                "Keys do not belong here"
            )
        return url and url.rstrip("/")
