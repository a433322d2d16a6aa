"""What the run history tells the Dagster UI after a command."""

import shutil

import dagster as dg
import polars as pl

from tests.assets.helpers import add_broken_file, add_day, get_live_release, materialize
from tests.projects import cli
from travel_dagster.assets import travel_definitions
from travel_dagster.assets.instance import open_instance, prune_run_history
from travel_dagster.assets.launch import get_failure_cause
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.log import ReleaseLog


def read_latest_materialization(project, asset):
    with open_instance(ProjectFolder(project)) as instance:
        return instance.get_latest_materialization_event(dg.AssetKey(asset)).asset_materialization


def read_latest_check(project, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    with open_instance(ProjectFolder(project)) as instance:
        return instance.get_latest_asset_check_evaluation_record(key).evaluation


def test_a_table_that_is_materialized_alone_reads_a_new_file(project):
    row_count = read_latest_materialization(project, "events").metadata["dagster/row_count"].value
    added_count = pl.read_csv(add_day(project, "2026-02-21"), infer_schema=False).height
    assert materialize(project, "events", record=True).success
    events, files = (
        read_latest_materialization(project, name) for name in ("events", "input_files")
    )
    assert events.metadata["dagster/row_count"].value == row_count + added_count
    assert "2026-02-21" in events.metadata["preview"].value.splitlines()[4]
    assert "2026-02-21.csv" in files.metadata["preview"].value
    input_version = events.tags["dagster/input_data_version/input_files"]
    assert input_version == files.tags["dagster/data_version"]


def test_a_file_without_a_column_fails_a_check_of_its_table(project):
    (project / "data/events/new.csv").write_text("user_id,item_id\nu1,p1\n")
    cli("run", project, succeeds=False)
    check = read_latest_check(project, "events", "readable")
    assert not check.passed and "new.csv" in check.description and "timestamp" in check.description
    assert read_latest_check(project, "items", "readable").passed
    (project / "data/events/new.csv").unlink()
    assert not ProjectFolder(project).is_up_to_date()
    assert materialize(project, "events", record=True).success
    assert read_latest_check(project, "events", "readable").passed
    (project / "data/items.csv").unlink()
    cli("run", project, succeeds=False)
    assert "does not exist" in read_latest_check(project, "items", "readable").description


def test_the_error_of_a_failed_step_is_the_message_of_its_check(project):
    add_broken_file(project)
    (failure,) = materialize(project, "events").get_step_failure_events()
    assert "broken.csv line 3" in failure.step_failure_data.error.message
    assert "failed its quarantine check" in str(get_failure_cause(failure))


def test_the_release_asset_names_the_live_release_after_a_rollback(project):
    withdrawn, log = get_live_release(project), ReleaseLog(ProjectFolder(project))
    restored = add_older_release(project)
    cli("rollback", project)
    assert log.live == restored
    metadata = read_latest_materialization(project, "release").metadata
    assert metadata["live"].value == restored
    assert f"{withdrawn}, which the last run built, is not live" in metadata["decision"].value
    assert not read_latest_check(project, "release", "went_live").passed
    assert f"live: {restored}" in cli("show", project, "release").output

    log.promote(withdrawn)
    sensor = travel_definitions(project).resolve_sensor_def("live_release")
    with open_instance(ProjectFolder(project)) as instance:
        materialization, check = sensor(dg.build_sensor_context(instance=instance)).asset_events
    assert materialization.metadata["live"].value == withdrawn and check.passed


def add_older_release(project):
    """Record a copy of the live release as its predecessor, and return the copy's name."""
    live, name, log = (
        get_live_release(project),
        "2026-01-01-00000000",
        ReleaseLog(ProjectFolder(project)),
    )
    shutil.copytree(project / "releases" / live, project / "releases" / name)
    log.publish(name, "live", "The first release.")
    log.promote(live)
    return name


def test_old_runs_are_deleted_unless_an_asset_still_shows_them(project, monkeypatch):
    monkeypatch.setattr("travel_dagster.assets.instance.KEPT_RUNS", 1)
    definitions = travel_definitions(project)
    old, new = (materialize(project, "auc", record=True, definitions=definitions) for _ in range(2))
    with open_instance(ProjectFolder(project)) as instance:
        prune_run_history(instance, ProjectFolder(project))
        run_ids = [record.dagster_run.run_id for record in instance.get_run_records()]
    assert len(run_ids) == 2 and run_ids[0] == new.run_id  # And the first run, of all assets.
    assert not list((project / ".dagster").rglob(f"{old.run_id}*"))
