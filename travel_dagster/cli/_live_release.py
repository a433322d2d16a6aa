"""What `promote` and `rollback` do once the live release has changed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from travel_dagster.project.folder import ProjectFolder


def show_live_release(project: "ProjectFolder") -> None:
    """Update report.html and the project's own Dagster UI."""
    from travel_dagster.report.file import refresh_release_status

    refresh_release_status(project)
    # A cluster's history needs PostgreSQL, which a rollback must not. The sensor updates that one.
    if project.dagster_directory.exists() and not project.config.cluster:
        from travel_dagster.assets.live_release import record_live_release

        record_live_release(project)
