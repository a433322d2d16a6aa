"""Erasure of users from a project's store, releases, report and run history."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from filelock import FileLock

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.ingest.database import is_database_url
from travel_dagster.ingest.suites import DATA_DOCS_DIRECTORY
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release_files import read_description, rewrite_release
from travel_dagster.release.erasure_content import ReleaseEraser
from travel_dagster.release.erasure_sqlite import redact_run_history
from travel_dagster.store.files import DRAFT_PREFIX, is_csv, remove_path, write_table, write_text
from travel_dagster.store.mirror import clear_bucket


@dataclass
class ErasureReport:
    removed: dict[str, str] = field(default_factory=dict)
    """What was removed from each location."""
    failed: dict[str, str] = field(default_factory=dict)
    """The error of each location that may still hold the users."""
    not_reached: list[str] = field(default_factory=list)
    """Where the users' data can remain, outside the control of this command."""

    @contextmanager
    def record_failure(self, location: str) -> Iterator[None]:
        """Record an error at `location` and continue, so that the other locations are erased."""
        try:
            yield
        except Exception as error:
            self.failed[location] = str(error)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def erase_from_project(project: ProjectFolder, visitor_ids: Collection[str]) -> ErasureReport:
    """Erase `visitor_ids`, and keep them out of later runs. The caller holds `project.lock()`.

    Every step is idempotent, so an interrupted erasure is completed by repeating it.
    """
    ErasedUsers.load(project.path).add_users(visitor_ids).save(project.path)
    report = ErasureReport()
    if project.releases.exists():
        with FileLock(project.releases / ".lock"):
            _erase_from_releases(project.releases, visitor_ids, report)
    # Nearly every asset depends on the events, so the next run would recompute it anyway.
    for path in (project.store.directory, project.report, project.path / DATA_DOCS_DIRECTORY):
        if path.exists():
            with report.record_failure(path.name):
                _delete_path(path)
                report.removed[path.name] = "deleted; the next `run` rebuilds it"
    if project.dagster_directory.exists():
        with report.record_failure(project.dagster_directory.name):
            report.removed[project.dagster_directory.name] = _erase_from_history(
                project.dagster_directory, visitor_ids
            )
    report.not_reached += [
        "Your input files and databases. Later runs skip these rows, but they are still there.",
        "Files that the commands `export` and `recommend` wrote, notebook outputs, and backups.",
        "The run history of your own Dagster deployment, if it runs these assets.",
        "Aggregates in existing releases and results, such as item popularity and trained weights.",
    ]
    _erase_from_export(project, visitor_ids, report)
    _erase_from_cluster(project, report)
    return report


def _erase_from_export(
    project: ProjectFolder, visitor_ids: Collection[str], report: ErasureReport
) -> None:
    """Filter the file that the asset `recommendations` wrote."""
    destination = project.config.export and project.config.export.out
    if not destination:
        return
    if is_database_url(destination):
        report.not_reached.append("The database table of [export], until the next run replaces it.")
        return
    path = project.path / destination
    if not path.exists():
        return
    with report.record_failure(destination):
        # In CSV, an id that looks like a formula has a leading apostrophe.
        spellings = [prefix + visitor_id for visitor_id in visitor_ids for prefix in ("", "'")]
        is_erased = pl.col("user_id").is_in(spellings if is_csv(path) else list(visitor_ids))
        if is_csv(path):
            rows = pl.read_csv(path, infer_schema=False, glob=False)
            write_text(path, rows.remove(is_erased).write_csv())
        else:
            rows = pl.read_parquet(path, glob=False)
            write_table(rows.remove(is_erased), path)
        report.removed[destination] = format_count(rows.filter(is_erased).height, "row")


def _erase_from_cluster(project: ProjectFolder, report: ErasureReport) -> None:
    cluster = project.config.cluster
    if cluster is None:
        return
    report.not_reached += [
        "Previews in the run history in PostgreSQL. Delete those runs in the Dagster UI.",
        "The workers' caches, until each worker takes part in another run.",
    ]
    if cluster.store:
        with report.record_failure(cluster.store):
            project_id = cluster.project_id or project.project_id
            clear_bucket(cluster.store, project_id, project.path.resolve().name)
            report.removed[cluster.store] = "emptied; the next `run` rebuilds it"


def _erase_from_releases(
    releases_directory: Path, visitor_ids: Collection[str], report: ErasureReport
) -> None:
    for directory in sorted(path for path in releases_directory.iterdir() if path.is_dir()):
        location = f"{releases_directory.name}/{directory.name}"
        with report.record_failure(location):
            if directory.name.startswith(DRAFT_PREFIX):
                _delete_path(directory)
            else:
                report.removed[location] = _erase_from_release(directory, visitor_ids)


def _erase_from_release(directory: Path, visitor_ids: Collection[str]) -> str:
    eraser = ReleaseEraser(visitor_ids, read_description(directory))
    rewrite_release(directory, eraser.erase_users)
    return f"{format_count(eraser.user_count, 'user')}, {format_count(eraser.event_count, 'event')}"


def _erase_from_history(dagster_home: Path, visitor_ids: Collection[str]) -> str:
    for name in ("storage", "logs"):  # the captured output of runs and daemons
        _delete_path(dagster_home / name)
    databases = sorted(dagster_home.rglob("*.db"))
    record_count = sum(redact_run_history(path, visitor_ids) for path in databases)
    return f"preview rows and messages in {format_count(record_count, 'record')}"


def _delete_path(path: Path) -> None:
    """Delete `path`, or its contents if it is a link to a directory. Raise if any of it remains."""
    for entry in list(path.iterdir()) if path.is_dir() else [path]:
        remove_path(entry)
        if entry.exists():
            raise OSError(f"Cannot delete {entry}. Check its permissions.")
    if path.is_dir() and not path.is_symlink():
        path.rmdir()
