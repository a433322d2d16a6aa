"""Erasure of users from what the service stores: the journal, the served log and Redis."""

from collections.abc import Collection

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.erasure import ErasureReport, format_count
from travel_dagster.service.journal import Journal
from travel_dagster.service.recent_events import connect_redis, get_redis_url
from travel_dagster.service.served_log import ServedLog

REDIS_TIMEOUT_SECONDS = 30


def erase_from_service(
    project: ProjectFolder, visitor_ids: Collection[str], report: ErasureReport
) -> None:
    """Delete the rows of `visitor_ids`, whether or not the service is running."""
    config = project.config.service
    use_redis = bool(get_redis_url(config))
    # The journal comes first, because a running service copies its rows to the other two.
    journal_path = project.path / config.journal
    if journal_path.exists():
        with report.record_failure(config.journal):
            journal = Journal(journal_path, use_redis)
            try:
                row_count = journal.erase_visitors(visitor_ids)
            finally:
                journal.close()
            report.removed[config.journal] = format_count(row_count, "row")
    log = ServedLog(project)
    if log.directory.exists():
        with report.record_failure(config.log):
            row_count = log.erase_users(ErasedUsers.load(project.path))
            report.removed[config.log] = format_count(row_count, "row")
    if use_redis:
        with report.record_failure("Redis"):
            redis = connect_redis(project, REDIS_TIMEOUT_SECONDS)
            assert redis is not None
            report.removed["Redis"] = format_count(redis.erase_visitors(visitor_ids), "row")
        report.not_reached += [
            "Redis's snapshots and append-only file, until it rewrites them.",
            "The journal of another host, until the service runs there and erases it.",
        ]
