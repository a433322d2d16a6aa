import subprocess
import sys

import pytest

from tests.assets.helpers import (
    add_broken_file,
    add_day,
    get_live_release,
    materialize,
    run_and_count_computed,
)
from tests.projects import cli, configure
from travel_dagster.assets import travel_definitions
from travel_dagster.assets.instance import open_instance
from travel_dagster.assets.launch import get_failure_cause
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder


def list_stale_assets(project):
    """Return the assets whose latest materialization used other code or other input data.

    The tests of the daemon ask the UI itself, for every partition.
    """
    specs = travel_definitions(project).resolve_all_asset_specs()
    with open_instance(ProjectFolder(project)) as instance:
        records = {r.asset_entry.asset_key: r.asset_entry for r in instance.get_asset_records()}
        events = {key: entry.last_materialization_record for key, entry in records.items()}

        def has_new_data(key, storage_id):
            history = instance.fetch_materializations(key, limit=100).records
            used = next(record for record in history if record.storage_id < storage_id)
            versions = (
                r.asset_materialization.tags["dagster/data_version"] for r in (used, history[0])
            )
            return len(set(versions)) > 1

        def is_stale(spec):
            event = events[spec.key]
            newer = [
                d.asset_key for d in spec.deps if events[d.asset_key].storage_id > event.storage_id
            ]
            has_new_code = (
                event.asset_materialization.tags["dagster/code_version"] != spec.code_version
            )
            return has_new_code or any(has_new_data(key, event.storage_id) for key in newer)

        return {spec.key.to_user_string() for spec in specs if is_stale(spec)}


def count_computed_partitions(project):
    """Run `project`, and return the counts of its partitioned assets besides `history`."""
    counts = run_and_count_computed(project)
    store = ProjectFolder(project).store
    return {
        asset: count
        for asset, count in counts.items()
        if asset != "history" and not store.get_current(asset)
    }


def test_a_run_with_nothing_to_do_does_not_import_dagster(project):
    program = (
        "import sys; from travel_dagster.cli import main; main(standalone_mode=False); "
        "print(list(sys.modules))"
    )
    process = subprocess.run(
        [sys.executable, "-c", program, "run", project], capture_output=True, text=True, check=True
    )
    assert "Everything is up to date" in process.stderr and "Leaderboard" in process.stdout
    assert "'polars'" in process.stdout and "'dagster'" not in process.stdout


def test_a_setting_recomputes_only_its_dependents_and_leaves_nothing_stale(project):
    assert list_stale_assets(project) == set()
    original = (project / "travel.toml").read_bytes()
    configure(project, strategies={"default": {"ranker": {"ridge": 3}}})
    assert "reranker" in list_stale_assets(project)
    assert set(count_computed_partitions(project)) == {"reranker", "evaluation"}
    assert list_stale_assets(project) == set()
    assert materialize(project, "item_cf", period="2026-02-01", record=True).success
    assert list_stale_assets(project) == set()
    (project / "travel.toml").write_bytes(original)
    assert count_computed_partitions(project) == {}


def test_new_rows_refresh_only_the_periods_that_they_touch(project):
    add_day(project, "2026-02-21")
    with (project / "data/items.csv").open("a", encoding="utf-8") as items:
        items.write("brand-new,a new category,a new city,30.0,120.0\n")
    assert set(count_computed_partitions(project).values()) == {1}
    add_day(project, "2026-01-15", "late")
    assert set(count_computed_partitions(project).values()) == {2}


@pytest.mark.slow
def test_every_asset_can_be_materialized_alone(project):
    store, definitions = ProjectFolder(project).store, travel_definitions(project)

    def read_digests():
        # These two also depend on the log of releases, which the first run has changed.
        entries = store.list_entries()
        return [entry.digest for entry in entries if entry.asset not in ("release", "report")]

    digests = read_digests()
    for asset in definitions.assets:
        name = asset.key.path[-1]
        for entry in store.list_entries(name):
            store.get_path(entry).rename(project / f"{entry.asset}-{entry.period}")
        assert materialize(project, name, definitions=definitions).success, name
    assert read_digests() == digests


def test_each_partition_has_its_own_metadata_and_a_failure_names_its_step(project, monkeypatch):
    configure(project, sources={name: {"enabled": True} for name in ("als", "ease")})
    monkeypatch.setattr("travel_dagster.recall.ease.EASE.fit", lambda *_: 1 / 0)
    assert materialize(project, "als", period="2026-01-01").success
    result = materialize(project, "history", "als", "ease")
    assert [event.step_key for event in result.get_step_failure_events()] == ["ease"]
    computed = {
        event.partition: event.metadata["computed"].value
        for event in result.asset_materializations_for_node("als")
    }
    assert [key for key, is_computed in computed.items() if not is_computed] == ["2026-01-01"]
    histories = result.asset_materializations_for_node("history")
    event_counts = [event.metadata["events"].value for event in histories]
    previews = {event.metadata["preview"].value for event in histories}
    assert len(previews) == 4
    assert len(computed) == 4 and event_counts == sorted(set(event_counts))


def test_an_asset_refuses_stale_input(project):
    add_day(project, "2026-02-21")
    assert materialize(project, "input_files", "events").success
    (failure,) = materialize(project, "history").get_step_failure_events()
    assert "dataset is stale, because events/all has changed" in str(get_failure_cause(failure))


def test_a_failed_input_check_stops_later_runs_until_it_is_fixed(project):
    release, broken = get_live_release(project), add_broken_file(project)
    message = cli("run", project, succeeds=False).output
    assert "broken.csv" in message and "timestamp" in message
    assert "events failed its quarantine check" in message
    assert "user_id" in cli("show", project, "events").output
    for name in ("dataset", "history", "item_cf", "reranker", "leaderboard", "release"):
        (failure,) = materialize(project, name).get_step_failure_events()
        assert "events failed its quarantine check" in str(get_failure_cause(failure)), name
    assert get_live_release(project) == release
    broken.unlink()
    assert count_computed_partitions(project) == {}
    assert get_live_release(project) == release and list_stale_assets(project) == set()


def test_a_file_that_grows_while_it_is_read_is_not_stored(project, monkeypatch):
    from travel_dagster.ingest import readers as reading

    add_day(project, "2026-02-21")
    read = reading.read_tables
    monkeypatch.setattr(
        reading,
        "read_tables",
        lambda *arguments: (read(*arguments), add_day(project, "2026-02-22"))[0],
    )
    before = ProjectFolder(project).get_entry("input_files")
    with pytest.raises(TravelError, match="changed while it was read"):
        run_and_count_computed(project)
    assert ProjectFolder(project).get_entry("input_files") == before
