"""`travel-dagster worker`."""

import json
import os
import sys
from pathlib import Path

import click

from travel_dagster.cli import PROJECT
from travel_dagster.errors import TravelError


@click.command()
@PROJECT
def worker(project: Path) -> None:
    """Compute the steps of a project with a [cluster] section, one at a time, until stopped."""
    from travel_dagster.assets.cluster import require_cluster
    from travel_dagster.config.project import FILE_NAME, load_config

    cluster = load_config(project).cluster
    if cluster is None:
        raise TravelError(
            f"{project / FILE_NAME} has no [cluster] section, so no run would use a worker. "
            "Add one."
        )
    require_cluster()
    from travel_dagster.assets.cluster import settings

    settings.check_servers()
    arguments = [json.dumps(settings.get_celery_settings(project, cluster))]
    if cluster.store:
        from travel_dagster.store.bucket import Bucket

        Bucket(cluster.store).is_empty()  # Raises if this machine cannot use it.
        arguments.append(str(project.resolve() / settings.CACHE_ROOT))
    module = "travel_dagster.assets.cluster.worker"
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
