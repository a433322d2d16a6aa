"""The release that answered, or would have answered, a request in the past."""

from datetime import datetime

from travel_dagster.dataset.clock import to_datetime, to_time
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.log import ReleaseLog


def find_release_name(project: ProjectFolder, time: int) -> str | None:
    """Return the name of the release that was live at `time`, or None if none was yet."""
    names = [
        decision.release
        for decision in ReleaseLog(project).read_decisions()
        if decision.outcome == "live"
        and to_time(datetime.fromisoformat(decision.at), "UTC") <= time
    ]
    return names[-1] if names else None


def load_past_release(live: Release, name: str | None, time: int) -> tuple[Release, list[str]]:
    """Return the release `name`, or `live` if that is None or deleted, with warnings that say so.

    Args:
        live: The live release, whose blacklist and suspended routes apply to the other too.
        name: The release that was live at `time`.
        time: The time of the request.
    """
    release, warnings = live, []
    if name is None:
        warnings.append(f"No release was live at that time, so today's answers: {live.name}.")
    elif name != live.name and not live.directory.with_name(name).is_dir():
        warnings.append(
            f"Release {name} was live at that time, but promotion.keep has deleted it since, so "
            f"today's answers: {live.name}."
        )
    elif name != live.name:
        release = Release(live.directory.with_name(name), live.rules)
        release.suspended_routes = live.suspended_routes
        warnings.append(
            f"Release {name} answers, because it was live at that time. The blacklist, the "
            "scenarios and what is on sale are today's."
        )
    last_event = release.description["last_event"]
    if time <= last_event:
        last_day = to_datetime(last_event, release.places.timezone).date()
        warnings.append(f"Its models have seen later events, until {last_day}.")
    return release, warnings
