"""Keeping the page of the `release` asset current after `rollback` and `promote`."""

import dagster as dg

from travel_dagster.assets.instance import open_instance
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.publishing import describe_current_state


def build_release_events(
    project: ProjectFolder, instance: dg.DagsterInstance, key: dg.AssetKey
) -> list[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """Return the events that correct the asset `key`, if it names a release that is not live."""
    event = instance.get_latest_materialization_event(key)
    shown = event and event.asset_materialization
    if not shown:
        return []
    release, shown_live = (shown.metadata[name].value for name in ("release", "live"))
    figures = describe_current_state(project, str(release), str(shown_live))
    if not figures:
        return []
    # The other tags hold the provenance. A new data version marks the dependents as unsynced.
    tags = {**(shown.tags or {}), "dagster/data_version": figures["live"]}
    return [
        dg.AssetMaterialization(key, metadata={**shown.metadata, **figures}, tags=tags),
        dg.AssetCheckEvaluation(
            key,
            "went_live",
            passed=figures["live"] == release,
            severity=dg.AssetCheckSeverity.WARN,
            description=figures["decision"],
        ),
    ]


def record_live_release(project: ProjectFolder) -> None:
    """Correct the project's own run history. The sensor `live_release` does so in any other."""
    with open_instance(project) as instance:
        for event in build_release_events(project, instance, dg.AssetKey("release")):
            instance.report_runless_asset_event(event)
