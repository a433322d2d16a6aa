"""The same assets on Celery workers. Only this file can be imported without the `cluster` extra."""

import os
import re

from travel_dagster.config.cluster import BROKER_VARIABLE, POSTGRES_VARIABLE
from travel_dagster.errors import TravelError, require_extra

LIBRARIES = ("dagster_celery", "dagster_postgres", "redis")
URL_FORMATS = {
    BROKER_VARIABLE: (r"rediss?://", "redis://:PASSWORD@HOST:6379/0"),
    POSTGRES_VARIABLE: (
        r"postgres(ql)?(\+psycopg2)?://",
        "postgresql://USER:PASSWORD@HOST:5432/DATABASE",
    ),
}


def require_cluster() -> None:
    """Check the libraries and the servers' URLs, and complete the URLs in the environment."""
    require_extra("cluster", "[cluster]", *LIBRARIES)
    for variable, (scheme, example) in URL_FORMATS.items():
        if not re.match(scheme, os.environ.get(variable, "")):
            raise TravelError(
                f"[cluster] needs the environment variable {variable}, with a URL like {example}"
            )
    # Dagster's storage works only with this driver, which is not SQLAlchemy's default.
    address = os.environ[POSTGRES_VARIABLE].partition("://")[2]
    os.environ[POSTGRES_VARIABLE] = f"postgresql+psycopg2://{address}"
    # Without this option Kombu skips the verification of the server's certificate.
    broker_url = os.environ[BROKER_VARIABLE]
    if broker_url.startswith("rediss://") and "ssl_cert_reqs=" not in broker_url:
        separator = "&" if "?" in broker_url else "?"
        os.environ[BROKER_VARIABLE] = f"{broker_url}{separator}ssl_cert_reqs=required"
