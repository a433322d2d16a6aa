"""report.html on disk. Its release status follows `rollback` and `promote` without a run."""

import re
from html import unescape

from travel_dagster.engine.scenarios import resolve_scenarios
from travel_dagster.project import release_files
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.log import ReleaseLog
from travel_dagster.release.routes import drop_suspended_routes
from travel_dagster.report.rendering import create_environment
from travel_dagster.report.routing import TRACK_SCENARIOS, resolve_routing
from travel_dagster.store.files import write_text

STATUS = re.compile(
    r'(?P<start><div id="status" data-release="(?P<release>[^"]*)"'
    r' data-routing="(?P<routing>[^"]*)" data-tracks="(?P<tracks>[^"]*)">).*?</div>',
    re.DOTALL,
)
"""The element that states what is live. Its attributes say what the rest of the page measures."""
BADGE = re.compile(r'<span class="pill role[^"]*">\w*</span>')
"""Marks the strategies of the measured release throughout the page."""
ROLES = {"held": "proposed", "withdrawn": "withdrawn"}


def write_report(project: ProjectFolder, page: str) -> None:
    """Write `page` to report.html, with its status and badges as the release log has them now."""
    status = STATUS.search(page)
    if status is None:
        return
    log, measured, proposed = ReleaseLog(project), status["release"], unescape(status["routing"])
    decision = log.read_latest_decisions().get(measured)
    scenario_names = [TRACK_SCENARIOS[track] for track in status["tracks"].split()]
    live_routes = _describe_live_routes(project, log, scenario_names)
    if measured == log.live:
        # An edit of a route in travel.toml takes effect without a run.
        role = "served" if live_routes[scenario_names[0]] == proposed else "measured"
    else:
        role = ROLES.get(decision.outcome if decision else "", "measured")
    content = (
        create_environment()
        .get_template("status.html")
        .render(
            live=log.live,
            live_routes=live_routes,
            measured=measured,
            proposed=proposed,
            role=role,
            reason=decision.reason if decision else "",
        )
    )
    page = f"{page[: status.start()]}{status['start']}{content}</div>{page[status.end() :]}"
    write_text(project.report, BADGE.sub(f'<span class="pill role {role}">{role}</span>', page))


def refresh_release_status(project: ProjectFolder) -> None:
    """Update report.html without the store or the project's lock, so that no run delays it."""
    if project.report.exists():
        write_report(project, project.report.read_text(encoding="utf-8"))


def _describe_live_routes(
    project: ProjectFolder, log: ReleaseLog, scenario_names: list[str]
) -> dict[str, str]:
    """Return the live routing of `scenario_names`, and of each other scenario with a route."""
    description = log.live and log.read_description(log.live)
    if not description:
        return {}
    suspended_routes = release_files.read_pointer(project.releases).get("suspended_routes", [])
    configured = drop_suspended_routes(project.config.scenarios, suspended_routes)
    scenarios = resolve_scenarios(configured)
    routed_names = [name for name, scenario in configured.items() if scenario.routed_strategies]
    return {
        name: resolve_routing(name, scenarios[name], description, description["strategies"]).label
        for name in [*scenario_names, *routed_names]
    }
