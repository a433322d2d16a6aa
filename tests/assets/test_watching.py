import os

import dagster as dg
import pytest

from tests.assets.helpers import (
    add_broken_file,
    add_day,
    get_live_release,
    materialize,
    run_and_count_computed,
)
from tests.projects import configure
from travel_dagster.assets import travel_definitions
from travel_dagster.assets.instance import PROJECT_VARIABLE, open_instance
from travel_dagster.config.automation import AutomationConfig
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release import arrivals
from travel_dagster.release.arrivals import WatchState


def list_launch_times(ticks):
    """Return the times of the (time, stamp, succeeded) `ticks` that launch a run."""
    state, times = WatchState("old", 0, is_done=True), []
    for now, stamp, succeeded in ticks:
        state, reason = state.advance(
            stamp, now, succeeded, AutomationConfig(settle_seconds=30, retry_seconds=100)
        )
        times += [] if reason else [now]
    return times


def test_a_file_is_left_alone_until_it_stops_growing_and_is_then_run_once():
    growing = [(now, f"{now} bytes", False) for now in range(0, 200, 40)]
    assert list_launch_times(
        [*growing, (180, "160 bytes", False), (200, "160 bytes", False), (900, "160 bytes", True)]
    ) == [200]


def test_a_failed_run_is_tried_again_at_growing_intervals_and_then_left():
    assert list_launch_times([(now, "broken", False) for now in range(0, 5000, 10)]) == [
        30,
        140,
        350,
    ]


def test_the_sensor_sees_old_dates_and_missing_files_but_not_what_a_run_has_handled(project):
    configure(project, automation={"settle_seconds": 0})
    sensor = travel_definitions(project).resolve_sensor_def("new_files")
    context = dg.build_sensor_context(instance=dg.DagsterInstance.ephemeral())
    late = add_day(project, "2026-02-21")
    os.utime(late, (0, 0))
    run_and_count_computed(project)
    assert isinstance(sensor(context), dg.SkipReason)
    late.write_bytes(late.read_bytes().replace(b"2026-02-21", b"2026-02-22"))
    os.utime(late, (0, 0))
    assert isinstance(sensor(context), dg.RunRequest)
    (project / "data/items.csv").unlink()
    assert isinstance(sensor(context), dg.RunRequest)


def test_the_sensor_waits_for_a_live_run_but_not_for_a_killed_one(project, monkeypatch):
    monkeypatch.setenv(PROJECT_VARIABLE, str(project))
    configure(project, automation={"settle_seconds": 0})
    definitions, instance = (
        travel_definitions(project),
        dg.DagsterInstance.ephemeral(),
    )
    sensor, context = (
        definitions.resolve_sensor_def("new_files"),
        dg.build_sensor_context(instance=instance),
    )
    run = instance.create_run_for_job(
        definitions.resolve_job_def("refresh"), status=dg.DagsterRunStatus.STARTED
    )
    add_day(project, "2026-02-21")
    assert isinstance(sensor(context), dg.SkipReason)
    monkeypatch.setattr("travel_dagster.assets.automation.START_TIMEOUT_SECONDS", -1)
    with ProjectFolder(project).lock():
        assert isinstance(sensor(context), dg.SkipReason)
    assert isinstance(sensor(context), dg.RunRequest)
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_scheduled_run_waits_for_a_file_that_is_being_written(project, monkeypatch):
    days = ["2026-02-21", "2026-02-22"]
    monkeypatch.setattr(arrivals.time, "sleep", lambda _: days and add_day(project, days.pop()))
    arrivals.wait_until_settled(ProjectFolder(project))
    assert not days


def test_the_schedule_and_freshness_follow_the_settings(project):
    configure(project, automation={"daily_at": "5:30", "fresh_hours": 6, "enabled": False})
    definitions = travel_definitions(project)
    daily = definitions.resolve_schedule_def("daily")
    assert (daily.cron_schedule, daily.execution_timezone) == ("30 5 * * *", "Asia/Shanghai")
    assert daily.default_status == dg.DefaultScheduleStatus.STOPPED
    policy = definitions.resolve_asset_graph().get(dg.AssetKey("release")).freshness_policy
    assert policy.warn_window.to_timedelta().total_seconds() == 6 * 3600


def run_status_sensor(project, name, result):
    """Evaluate the sensor `name` on the last event of the recorded run of `result`."""
    with open_instance(ProjectFolder(project)) as instance:
        run = instance.get_run_by_id(result.run_id)
        event = result.get_run_success_event() if result.success else result.get_run_failure_event()
        context = dg.build_run_status_sensor_context(name, event, instance, run)
        sensor = travel_definitions(project).resolve_sensor_def(name)
        sensor(context if result.success else context.for_run_failure())


def test_the_alert_for_a_run_from_the_ui_names_the_failed_check(project, webhook):
    address, posts = webhook
    configure(project, automation={"webhook": address})
    add_broken_file(project)
    result = materialize(project, "input_files", "events", record=True)
    run_status_sensor(project, "failed_runs", result)
    assert "events failed its quarantine check" in posts[0]["cause"]


@pytest.mark.slow
def test_a_refresh_that_finds_a_new_period_is_completed_after_a_reload(project):
    def launch_refresh(**tags):
        job = travel_definitions(project).resolve_job_def("refresh")
        with open_instance(ProjectFolder(project)) as instance:
            result = job.execute_in_process(instance=instance, tags=tags)
        run_status_sensor(project, "finished_runs", result)

    def evaluate_schedule():
        return travel_definitions(project).resolve_schedule_def("daily")()

    configure(project, automation={"settle_seconds": 0})
    release = get_live_release(project)
    add_day(project, "2026-03-02")
    launch_refresh(**evaluate_schedule().tags)
    assert get_live_release(project) == release
    launch_refresh(**evaluate_schedule().tags)
    assert get_live_release(project).startswith("2026-03-02")
    assert ProjectFolder(project).is_up_to_date()
    assert isinstance(evaluate_schedule(), dg.SkipReason)
