"""A store and its workers' caches, which share nothing but a bucket."""

import sys
import uuid
from urllib.request import Request, urlopen

import numpy as np
import pytest

from tests.cluster.machines import PASSWORD, find_free_port, s3_server
from tests.store.test_store import save_current
from travel_dagster.config.cluster import ClusterConfig
from travel_dagster.config.project import validate_settings
from travel_dagster.errors import TravelError
from travel_dagster.store.bucket import Bucket
from travel_dagster.store.mirror import (
    MARKER_KEY,
    BucketStore,
    claim_bucket,
    clear_bucket,
    delete_run_objects,
    delete_unused_entries,
    download_entries,
    upload_entries,
)
from travel_dagster.store.store import Store, delete_directory

pytest.importorskip("obstore", reason="the s3 extra is not installed")
RUN, OLD, NEW = str(uuid.UUID(int=1)), "0" * 32, "1" * 32


@pytest.fixture(scope="module")
def endpoint():
    with s3_server() as url:
        yield url


@pytest.fixture
def bucket(endpoint):
    return Bucket(f"s3://travel/{uuid.uuid4()}")


def test_entries_travel_from_the_launcher_through_workers_and_back(bucket, tmp_path):
    launcher, large = Store(tmp_path / "launcher"), np.arange(2**20)
    one, two = (BucketStore(tmp_path / name, bucket, RUN) for name in ("one", "two"))
    save_current(launcher, "a", OLD, {"value": "from the launcher"})
    outdated = save_current(launcher, "b", OLD, {"value": 1})
    upload_entries(launcher, bucket, RUN, current=["a"])
    assert one.load(one.get_current("a")) == {"value": "from the launcher"}
    assert one.get_current("b") is None and one.find_entry("b", "all", OLD) == outdated
    assert two.find_entry("b", "all", NEW) is None
    entry = save_current(one, "b", NEW, {"value": large})
    assert two.list_entries("b") == [entry]
    download_entries(launcher, bucket, RUN)
    assert (launcher.load(launcher.get_current("b"))["value"] == large).all()


def test_an_entry_that_the_bucket_lacks_is_not_used_and_leaves_the_cache(bucket, tmp_path):
    entry = save_current(Store(tmp_path), "a", OLD, {"value": 1})
    worker = BucketStore(tmp_path, bucket, RUN)
    assert worker.find_entry("a", "all", OLD) is None
    worker.prune_cache()
    assert not Store(tmp_path).get_path(entry).exists()


def test_a_damaged_or_deleted_object_leaves_nothing_in_the_cache(bucket, tmp_path):
    bucket.write_json("damaged.zip", "no archive")
    for fault in ("damaged", "deleted"):
        with pytest.raises(TravelError, match=f"(is|been) {fault}"):
            bucket.download(f"{fault}.zip", tmp_path / "entry")
    assert not any(tmp_path.iterdir())


def test_pruning_deletes_only_what_the_project_wrote_and_no_longer_needs(bucket, tmp_path):
    store = Store(tmp_path)
    claim_bucket(bucket, "id", "project")
    old = save_current(store, "a", OLD, {"value": 1})
    upload_entries(store, bucket, RUN, ["a"])
    save_current(store, "a", NEW, {"value": 2})
    upload_entries(store, bucket, RUN, ["a"])
    delete_directory(store.get_path(old))
    foreign_keys = {
        "assets/logo.zip",
        f"assets/a/all/{OLD}.zip.bak",
        f"runs/{RUN}/notes.txt",
        "runs/mine/model.json",
    }
    neighbour = Bucket(f"{bucket.url}-other")
    neighbour.write_json(f"assets/a/all/{OLD}.zip", "foreign")
    for key in foreign_keys:
        bucket.write_json(key, "foreign")
    delete_unused_entries(bucket, store)
    delete_run_objects(bucket)
    assert bucket.list_keys("") == {MARKER_KEY, f"assets/a/all/{NEW}.zip", *foreign_keys}
    clear_bucket(bucket.url, "id", "project")
    assert bucket.list_keys("") == {MARKER_KEY, *foreign_keys}
    assert not neighbour.is_empty()


def test_a_bucket_belongs_to_a_project_id_whatever_the_directory_is_called(bucket, endpoint):
    urlopen(Request(f"{bucket.url.replace('s3:/', endpoint)}/", method="PUT")).close()
    claim_bucket(bucket, "first", "project")
    claim_bucket(bucket, "first", "renamed")
    with pytest.raises(TravelError, match="store of the project 'first'"):
        claim_bucket(bucket, "second", "project")
    with pytest.raises(TravelError, match="holds other files"):
        claim_bucket(Bucket("s3://travel"), "first", "project")


def test_a_marker_with_only_a_directory_name_is_upgraded_by_its_project(bucket):
    bucket.write_json(MARKER_KEY, {"format": 1, "project": "tokyo"})
    with pytest.raises(TravelError, match="store of the project 'tokyo'"):
        claim_bucket(bucket, "second", "kyoto")
    claim_bucket(bucket, "first", "tokyo")
    assert bucket.read_json(MARKER_KEY)["project_id"] == "first"


def test_a_missing_bucket_is_not_taken_for_an_empty_one(endpoint):
    for request in (Bucket.is_empty, lambda bucket: bucket.read_json("a.json")):
        with pytest.raises(TravelError, match=r"s3://absent/x\. There is no such bucket"):
            request(Bucket("s3://absent/x"))


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "", "needs AWS_SECRET_ACCESS_KEY"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{}", "must be a URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{}", "does not answer"),
    ],
)
def test_a_bad_variable_is_named(endpoint, monkeypatch, variable, value, message):
    monkeypatch.setattr("travel_dagster.store.bucket.RETRIES", 0)
    monkeypatch.setenv(variable, value.format(find_free_port()))
    with pytest.raises(TravelError, match=message) as raised:
        Bucket("s3://travel").is_empty()
    assert variable in str(raised.value)


def test_refused_keys_are_named_and_the_answer_is_not_passed_on(bucket, endpoint):
    def check_keys_after(requests):
        urlopen(
            Request(f"{endpoint}/moto-api/reset-auth", requests, {"Content-Type": "text/plain"})
        ).close()

    check_keys_after(b"0")
    try:
        with pytest.raises(TravelError, match="refuses the keys") as raised:
            bucket.is_empty()
    finally:
        check_keys_after(b"inf")
    assert raised.value.__context__ is None
    assert PASSWORD not in str(raised.value)


def test_keys_in_the_url_are_refused_unquoted():
    with pytest.raises(TravelError, match=r"cluster\.store.*Keys do not belong") as raised:
        validate_settings(ClusterConfig, {"store": f"s3://id:{PASSWORD}@travel/x"}, "cluster")
    assert PASSWORD not in str(raised.value)


def test_a_missing_extra_names_its_install_command(endpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(TravelError, match=r'pip install "\.\[s3\]"'):
        Bucket("s3://travel")
