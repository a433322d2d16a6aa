import shutil
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from tests.projects import cli, configure, create_small_project
from tests.service.servers import (
    LONG_TIMEOUTS,
    build_event,
    copy_releases,
    run_server,
    wait_until,
)
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release, read_live_name
from travel_dagster.service.journal import Journal

MARKER = "zq7x"
USER_ID = f"ana_{MARKER}@example.com"
"""Previews escape `_` and `@`, so files are searched for `MARKER`."""


def read_decoded(path):
    """Return the bytes of `path`, and of a Parquet or SQLite file its decoded content too."""
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        content += str(pl.read_parquet(path, glob=False).rows()).encode()
    elif content.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as connection:
            content += "\n".join(connection.iterdump()).encode()
    return content


def find_locations(directory, text=MARKER):
    """Return the top-level entries of `directory` under which some file contains `text`."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    matches = [path for path in paths if text.encode() in read_decoded(path)]
    return {path.relative_to(directory).parts[0] for path in matches}


def test_no_file_keeps_the_id_even_after_another_run(tmp_path, redis_server):
    service_settings = LONG_TIMEOUTS | {"redis": redis_server.url}
    project_directory = create_small_project(
        tmp_path, events=3000, service=service_settings, export={"out": "lists.csv"}
    )
    events_path, users_path = (tmp_path / "data" / name for name in ("events.csv", "users.csv"))
    original_id = pl.read_csv(events_path, infer_schema=False)["user_id"][0]
    for path in (events_path, users_path):
        table = pl.read_csv(path, infer_schema=False)
        table.with_columns(pl.col("user_id").replace(original_id, USER_ID)).write_csv(path)
    with events_path.open("a") as file:
        file.write(f"{USER_ID}{',too many fields' * 30}\n")
    cli("run", project_directory)
    assert MARKER in cli("show", project_directory, "quarantine", "--format", "csv").output
    releases = project_directory / "releases"
    shutil.copytree(releases / read_live_name(releases), releases / "older")

    with run_server(project_directory) as client:
        redis_client = client.service.recent_events.redis.client
        for user_id in (USER_ID, "bystander"):
            client.recommend(user_id=user_id)
            client.post_events(build_event(user_id, "beijing-1"))
            client.service.write_log()
            client.post_events(*[build_event(user_id, "beijing-2")] * 100)
        wait_until(lambda: len(redis_client.keys(f"*{MARKER}*")) == 2)
        assert find_locations(project_directory) >= {
            ".dagster",
            ".store",
            "lists.csv",
            "releases",
            "served",
        }

        output = cli("erase", project_directory, USER_ID).output
        assert "releases/older: 1 user" in output and "served: 112 rows" in output
        assert "Your input files" in output
        assert client.list_viewed_ids(USER_ID) == []
        assert client.post_events(build_event(USER_ID, "beijing-1"))["accepted"] == 0
        client.service.write_log()
        assert find_locations(project_directory) == set()
        assert redis_client.keys(f"*{MARKER}*") == []
        assert client.list_viewed_ids("bystander") == ["beijing-2", "beijing-1"]
        wait_until(lambda: USER_ID not in client.engine.catalogue.vocabularies["user"].codes)
        assert client.get("/health").json()["problems"] == []

    cli("run", project_directory)
    assert find_locations(project_directory) == set()
    assert find_locations(tmp_path) == {"data"}
    assert len(list(project_directory.glob(".dagster/history/runs/*-*.db"))) == 2


def test_a_release_loses_the_users_rows_and_still_answers(demo, tmp_path):
    project_directory = copy_releases(demo, tmp_path)
    before = Release.current(ProjectFolder(project_directory))
    engine, log = before.engine()
    user_ids = engine.catalogue.vocabularies["user"].values
    # This user is in the last profile group, and others are in the groups before it.
    code, other_code = engine.knowledge.sources["tlda"].model["users"][[-1, 0]].tolist()
    assert code in engine.knowledge.sources["user_cf"].model["users"].items
    event_count = log.offsets[code + 1] - log.offsets[code]

    assert f"1 user, {event_count} events" in cli("erase", project_directory, user_ids[code]).output
    after = Release.current(ProjectFolder(project_directory))
    for offers in ("places", "deals"):
        assert user_ids[code] not in after.engine(offers)[0].catalogue.vocabularies["user"].codes
    engine, erased_log = after.engine()
    assert len(erased_log.columns["time"]) == len(log.columns["time"]) - event_count
    assert code not in engine.catalogue.profiles["user"]
    user_cf, tlda = (engine.knowledge.sources[name].model for name in ("user_cf", "tlda"))
    assert code not in np.concatenate(
        [user_cf["items"].rows, user_cf["users"].items, tlda["users"]]
    )
    assert tlda["profile_offsets"][-1] == len(tlda["routes"]) == len(tlda["interests"])

    def recommend(release, strategy, user_id):
        request = {"time": [release.description["last_event"] + 1], "user_id": [user_id]}
        return release.answer(strategy, 10, request).lists.row(0)

    for strategy in ("default", "user_cf", "tlda", "deals"):
        assert recommend(after, strategy, user_ids[code]) == recommend(after, strategy, "unknown")
        assert len(recommend(after, strategy, user_ids[other_code])) == 10
    other_id = user_ids[other_code]
    assert recommend(after, "default", other_id) == recommend(before, "default", other_id)


def test_another_host_erases_its_own_journal(start_server, tmp_path):
    client = start_server(service={"journal": str(tmp_path / "other host" / "journal.sqlite")})
    client.post_events(build_event(None, "beijing-1", session_id=MARKER))
    assert find_locations(tmp_path / "other host")
    configure(client.project_directory, service={"journal": "served/.journal.sqlite"})
    cli("erase", client.project_directory, "--session", MARKER)
    wait_until(lambda: not find_locations(tmp_path / "other host"))
    client.service.write_log()
    assert not find_locations(client.project_directory)


@pytest.fixture
def empty_project(tmp_path):
    (tmp_path / "travel.toml").write_text('[tables.events]\npath = "events.csv"\n')
    return tmp_path


def test_free_pages_of_the_journal_are_purged(empty_project):
    path = empty_project / "served" / ".journal.sqlite"
    with closing(Journal(path, use_redis=False)) as journal:
        journal.add_rows("events", [build_event(USER_ID, "a", time=time) for time in range(500)])
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA secure_delete = OFF; DELETE FROM events")
    assert find_locations(empty_project) == {"served"}
    cli("erase", empty_project, USER_ID)
    assert find_locations(empty_project) == set()


def test_a_location_that_fails_is_named_and_the_others_are_erased(empty_project, redis_server):
    redis_server.stop()
    configure(empty_project, service={"redis": redis_server.url})
    (empty_project / "report.html").write_text(USER_ID)
    output = cli("erase", empty_project, USER_ID, succeeds=False).output
    assert "incomplete" in output and "Redis: " in output
    assert find_locations(empty_project) == set()


def test_a_placeholder_cannot_be_erased(empty_project):
    assert "placeholder" in cli("erase", empty_project, "guest", succeeds=False).output
    assert "at least one" in cli("erase", empty_project, succeeds=False).output
