"""One project, run in one process and on two workers that share its directory or a bucket."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import dagster as dg
import pytest
from celery import Celery
from kombu import Connection

from tests.cluster.machines import (
    PASSWORD,
    Workers,
    find_free_port,
    find_program,
    postgres_server,
    redis_server,
    s3_server,
)
from tests.projects import cli, configure, create_small_project
from travel_dagster.assets.cluster import require_cluster
from travel_dagster.assets.cluster.settings import check_servers
from travel_dagster.assets.instance import open_instance
from travel_dagster.config.cluster import BROKER_VARIABLE, POSTGRES_VARIABLE
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.bucket import Bucket

FATAL_STEP, STORE = "evaluation__shard_1", "s3://travel/some/prefix"
EXPORT = ("users", "-k", 1000, "--at", "2026-03-01T09:00")
"""So long a list makes several chunks of a few hundred users."""
LOCAL_ASSETS = {"ab_test", "experiments", "release", "report"}
"""Assets that the launching machine computes after the workers have finished."""


def read_entries(project):
    return {
        entry.key: (entry.fingerprint, entry.digest)
        for entry in ProjectFolder(project).store.list_entries()
        if "__shard_" not in entry.asset
    }


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    programs = "redis-server", "initdb", "pg_ctl", "pg_dump"
    missing = [name for name in programs if not find_program(name)]
    if missing:
        pytest.skip(f"not installed: {', '.join(missing)}")
    with (
        redis_server(tmp_path_factory.mktemp("redis")) as broker,
        postgres_server() as postgres,
        s3_server(),
        pytest.MonkeyPatch.context() as environment,
    ):
        environment.setattr("dagster_celery.core_execution_loop.TICK_SECONDS", 0.1)
        environment.setenv(BROKER_VARIABLE, broker)
        environment.setenv(POSTGRES_VARIABLE, postgres)
        yield {BROKER_VARIABLE: broker, POSTGRES_VARIABLE: postgres}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alone")
    project = create_small_project(
        directory, events=12_000, tables=("events", "items", "users", "impressions")
    )
    cli("run", project)
    cli("export", project, *EXPORT, "--out", directory / "users.parquet")
    return SimpleNamespace(
        project=project,
        entries=read_entries(project),
        export=(directory / "users.parquet").read_bytes(),
    )


@contextmanager
def run_on_workers(alone, directory, fatal_step=None, **cluster):
    """With a bucket, each worker has its own directory, without the input files."""
    project, workers = directory / "project", Workers()
    worker_directories = (
        [directory / "far" / name for name in ("one", "two")] if cluster else [project, project]
    )
    shutil.copytree(alone.project.parent / "data", directory / "data")
    for worker_directory in {project, *worker_directories}:
        worker_directory.mkdir(parents=True)
        shutil.copy(alone.project / "travel.toml", worker_directory)
        configure(worker_directory, cluster={"lost_seconds": 10, **cluster})
    try:
        workers.start(*worker_directories)
        workers.wait_until_ready(2)
        workers.fatal_step = fatal_step
        output = cli("run", project).output
        workers.wait_until_ready(1 if fatal_step else 0)
        yield SimpleNamespace(
            directory=directory,
            project=project,
            worker_directories=worker_directories,
            workers=workers,
            output=output,
        )
    finally:
        workers.stop()


@pytest.fixture(scope="module")
def on_bucket(servers, alone, tmp_path_factory):
    with run_on_workers(
        alone, tmp_path_factory.mktemp("bucket"), FATAL_STEP, store=STORE
    ) as cluster_run:
        yield cluster_run


@pytest.fixture(scope="module")
def on_directory(servers, alone, tmp_path_factory):
    with run_on_workers(alone, tmp_path_factory.mktemp("directory")) as cluster_run:
        yield cluster_run


@pytest.fixture(params=["on_bucket", pytest.param("on_directory", marks=pytest.mark.slow)])
def cluster_run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def idle(servers, tmp_path):
    """A project that no worker serves."""
    return create_small_project(tmp_path, events=1000, cluster={"wait_seconds": 0.1})


def test_workers_give_the_digests_and_fingerprints_of_one_process(cluster_run, alone):
    assert read_entries(cluster_run.project) == alone.entries
    assert (cluster_run.project / "report.html").read_bytes() == (
        alone.project / "report.html"
    ).read_bytes()
    assert "training_samples, 4 of 4 periods" in cluster_run.output
    assert len({pid for pid, line in cluster_run.workers.lines if "__shard_" in line}) > 1
    assert cluster_run.workers.list_pids("training_samples__shard_1")


def test_the_step_of_a_killed_worker_is_repeated_in_a_second_run(on_bucket):
    killed, successor = on_bucket.workers.list_pids(FATAL_STEP)
    assert killed != successor
    with open_instance(ProjectFolder(on_bucket.project)) as instance:
        records = instance.get_run_records(dg.RunsFilter(job_name="on_workers"), ascending=True)
    assert [record.dagster_run.status.value for record in records[:2]] == ["FAILURE", "SUCCESS"]


def test_a_run_fails_and_releases_the_lock_when_its_only_worker_is_killed(servers, alone, tmp_path):
    project = shutil.copytree(alone.project.parent, tmp_path / "copy") / "project"
    configure(project, cluster={"lost_seconds": 3, "wait_seconds": 5})
    workers = Workers()
    workers.fatal_step, workers.restarts = "users_shard_0", False
    try:
        workers.start(project)
        workers.wait_until_ready(1)
        result = cli("export", project, *EXPORT, "--out", tmp_path / "no.csv", succeeds=False)
    finally:
        workers.stop()
    assert workers.list_pids("users_shard_0") and "No worker has been up" in result.output
    assert not ProjectFolder(project).is_locked()


def test_the_certificate_of_redis_is_verified(servers, tmp_path, monkeypatch):
    certificate = tmp_path / "certificate.pem"
    with redis_server(tmp_path, certificate) as url:
        monkeypatch.setenv(BROKER_VARIABLE, url)
        require_cluster()
        with pytest.raises(TravelError, match="cannot be verified"):
            check_servers()
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
            Connection(os.environ[BROKER_VARIABLE]).channel()
        monkeypatch.setenv(BROKER_VARIABLE, f"{url}?ssl_ca_certs={certificate}")
        require_cluster()
        check_servers()
        url = os.environ[BROKER_VARIABLE]
        app = Celery(broker=url, backend=url, set_as_current=False)
        assert app.control.ping(timeout=0.1) == []
        assert app.backend.get_state("unknown") == "PENDING"


def test_a_sharded_export_is_the_same_file(cluster_run, alone):
    cli("export", cluster_run.project, *EXPORT, "--out", cluster_run.directory / "sharded.parquet")
    assert cluster_run.workers.list_pids("users_shard_0") and cluster_run.workers.list_pids(
        "users_shard_1"
    )
    assert (cluster_run.directory / "sharded.parquet").read_bytes() == alone.export


def test_the_bucket_holds_the_entries_and_workers_hold_only_a_cache(on_bucket, alone):
    bucket = Bucket(STORE)
    assert {key for key in bucket.list_keys("assets") if "__shard_" not in key} == {
        f"assets/{key}/{hashes[0]}.zip"
        for key, hashes in alone.entries.items()
        if key.partition("/")[0] not in LOCAL_ASSETS
    }
    assert not bucket.list_keys("runs")
    for worker_directory in on_bucket.worker_directories:
        assert {path.name for path in worker_directory.iterdir()} <= {
            "travel.toml",
            ".store",
            ".lock",
        }
        assert [path.name for path in (worker_directory / ".store").iterdir()] == ["workers"]


def test_the_machine_of_the_run_needs_no_bucket_afterwards(on_bucket, alone, tmp_path, monkeypatch):
    def get_answers(project):
        cli("recommend", project, "--requests", requests, "--out", tmp_path / "lists.csv")
        return (tmp_path / "lists.csv").read_text(), cli(
            "show", project, "training_samples", "--format", "csv"
        ).output

    requests = tmp_path / "requests.csv"
    requests.write_text("request_id,timestamp\n1,2030-01-01T09:00\n")
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert get_answers(on_bucket.project) == get_answers(alone.project)


def test_a_mistake_found_on_a_worker_reads_as_it_would_here(cluster_run):
    result = cli(
        "export",
        cluster_run.project,
        "users",
        "--city",
        "Atlantis",
        "--out",
        cluster_run.directory / "no.csv",
        succeeds=False,
    )
    assert "knows no city 'Atlantis'" in result.output
    assert not (cluster_run.directory / "no.csv").exists()


def test_passwords_reach_no_file_log_or_history(cluster_run, servers):
    history = subprocess.run(
        [find_program("pg_dump"), servers[POSTGRES_VARIABLE]], capture_output=True, check=True
    ).stdout
    assert FATAL_STEP.encode() in history
    files = [path.read_bytes() for path in cluster_run.directory.rglob("*") if path.is_file()]
    for text in (
        history,
        cluster_run.output.encode(),
        str(cluster_run.workers.lines).encode(),
        *files,
    ):
        assert PASSWORD.encode() not in text


def test_a_run_without_workers_says_how_to_start_one(idle):
    assert f"travel-dagster worker {idle}" in cli("run", idle, succeeds=False).output


@pytest.mark.parametrize("variable", [BROKER_VARIABLE, POSTGRES_VARIABLE])
def test_a_bad_url_is_named_but_not_quoted(idle, servers, variable, monkeypatch):
    url = servers[variable]
    closed = f"{url.rpartition(':')[0]}:{find_free_port()}/0"
    for bad in ("", url.replace(PASSWORD, f"{PASSWORD}-not"), closed):
        monkeypatch.setenv(variable, bad)
        output = cli("run", idle, succeeds=False).output
        assert variable in output and PASSWORD not in output


def test_a_missing_extra_names_its_install_command(idle, monkeypatch):
    monkeypatch.setattr("travel_dagster.assets.cluster.LIBRARIES", ("not_installed",))
    for command in ("run", "worker"):
        assert 'pip install ".[cluster]"' in cli(command, idle, succeeds=False).output


def test_a_worker_needs_a_cluster_section(tmp_path):
    assert (
        "has no [cluster] section"
        in cli("worker", create_small_project(tmp_path, events=1000), succeeds=False).output
    )
