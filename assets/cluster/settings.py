"""The Celery settings that the launcher and the workers share, and a check of the servers."""

import hashlib
import os
from pathlib import Path
from typing import Any

import redis
import sqlalchemy

from travel_dagster.config.cluster import BROKER_VARIABLE, POSTGRES_VARIABLE, ClusterConfig
from travel_dagster.errors import TravelError

CONNECT_TIMEOUT_SECONDS = 10
CACHE_ROOT, CACHE_VARIABLE = Path(".store", "workers"), "TRAVEL_DAGSTER_WORKER_CACHE"
"""With a bucket, each worker has a directory under the first, and names it in the second."""


def get_celery_settings(project_path: Path, cluster: ClusterConfig) -> dict[str, Any]:
    # A queue for each store, so that projects can share a Redis server.
    store_hash = hashlib.sha256(os.fsencode(cluster.store or project_path.resolve())).hexdigest()
    queue = f"travel-{store_hash[:16]}"
    return {
        "task_default_queue": queue,
        "control_exchange": queue,
        "task_track_started": True,
        "worker_disable_prefetch": True,
    }


def check_servers() -> None:
    """Raise TravelError unless Redis and PostgreSQL accept a connection."""
    try:
        url = os.environ[BROKER_VARIABLE]
        redis.Redis.from_url(url, socket_timeout=CONNECT_TIMEOUT_SECONDS).ping()
    except (redis.RedisError, ValueError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise TravelError(
                "The certificate of the Redis server cannot be verified. For a private authority, "
                f"append ?ssl_ca_certs=FILE to {BROKER_VARIABLE}."
            ) from None
        raise _build_connection_error("Redis", BROKER_VARIABLE, error) from None
    try:
        options = {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
        url = os.environ[POSTGRES_VARIABLE]
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=options)
        engine.connect().close()
    except (sqlalchemy.exc.SQLAlchemyError, ValueError) as error:
        raise _build_connection_error("PostgreSQL", POSTGRES_VARIABLE, error) from None


def _build_connection_error(server: str, variable: str, error: Exception) -> TravelError:
    # The libraries' own messages can quote a password from a malformed URL.
    return TravelError(
        f"Cannot connect to {server} ({type(error).__name__}). Check that it is up, and the host, "
        f"port and password in {variable}. Signs such as @ and / in a password must be "
        "percent-encoded."
    )
