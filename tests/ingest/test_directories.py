"""Directories as Spark, Hive and Delta Lake write them, and exports that overlap."""

import json
import os

import polars as pl
import pytest

from travel_dagster.errors import TravelError
from travel_dagster.ingest import directories

HEADER = "user_id,item_id,timestamp\n"


def make_log(*users, date="2024-01-01"):
    return HEADER + "".join(f"{user},i,{date}\n" for user in users)


def read_users(inputs, path="log", **settings):
    return inputs.read(events={"path": path, **settings})["events"]["user_id"].to_list()


@pytest.mark.parametrize("path", ["log", "log/**/*"])
def test_auxiliary_and_incomplete_files_are_not_read(inputs, path):
    inputs.write("log/part-00000.csv", make_log("a"))
    inputs.write("log/000001_0", make_log("b"))
    for name in ("_temporary/0/part-00001.csv", "_SUCCESS", "_committed_12", "2.csv._COPYING_"):
        inputs.write(f"log/{name}", make_log("x"))
    assert read_users(inputs, path) == ["a", "b"]


def test_reading_waits_for_a_file_that_is_being_written(inputs, monkeypatch):
    path = inputs.write("log.csv", HEADER)
    pending_rows = ["b,i,2024-01-01\n", "a,i,2024-01-01\n"]

    def write_during_sleep(seconds):
        if pending_rows:
            path.write_text(path.read_text() + pending_rows.pop())
        else:
            os.utime(path, (0, 0))

    monkeypatch.setattr(directories, "QUIET_SECONDS", 3600)
    monkeypatch.setattr(directories.time, "sleep", write_during_sleep)
    directories.wait_until_written(lambda: [path])
    assert read_users(inputs, "log.csv") == ["a", "b"]
    path.touch()
    monkeypatch.setattr(directories, "WRITE_TIMEOUT_SECONDS", -1)
    with pytest.raises(TravelError, match=r"log.csv is still being written"):
        directories.wait_until_written(lambda: [path])


def test_skipped_files_are_reported(inputs):
    inputs.write("log/1.csv", make_log("a"))
    inputs.write("log/2.orc", "ORC")
    inputs.write("log/manifest.json", '{\n"files": 2\n}')
    (finding,) = inputs.read(events={"path": "log"})["findings"].iter_rows(named=True)
    assert finding["check"] == "files"
    assert "log/2.orc, log/manifest.json" in finding["message"]


def test_hive_partitions_are_columns(inputs):
    inputs.write("log/timestamp=2024-01-02/city=New%20York/0.csv", "user_id,item_id\na,i\n\n")
    path = inputs.write("log/timestamp=2024-01-03/city=__HIVE_DEFAULT_PARTITION__/0.parquet", "")
    pl.DataFrame({"user_id": ["b"], "item_id": ["i"]}).write_parquet(path)
    tables = inputs.read(events={"path": "log"})
    rows = tables["events"].select("user_id", pl.col("timestamp").dt.day(), "city").rows()
    assert rows == [("a", 2, "New York"), ("b", 3, None)]
    assert tables["quarantine"].is_empty()


def write_commit(inputs, version, *actions):
    inputs.write(f"log/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta_table(inputs):
    """Version 1 is a checkpoint of files a and b. Version 2 replaces a by `c d`."""
    for user in ("a", "b", "c d", "uncommitted"):
        pl.read_csv(make_log(user).encode()).write_parquet(inputs.write(f"log/{user}.parquet", ""))
    checkpoint = pl.DataFrame({"add": [{"path": "a.parquet"}, {"path": "b.parquet"}, None]})
    checkpoint.write_parquet(inputs.write(f"log/_delta_log/{1:020}.checkpoint.parquet", ""))
    write_commit(inputs, 2, {"add": {"path": "c%20d.parquet"}}, {"remove": {"path": "a.parquet"}})


@pytest.mark.parametrize("path", ["log", "log/*.parquet"])
def test_a_delta_table_is_read_at_its_newest_version(inputs, delta_table, path):
    assert read_users(inputs, path) == ["b", "c d"]


def test_delta_deletion_vectors_are_refused(inputs, delta_table):
    write_commit(inputs, 3, {"add": {"path": "b.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(TravelError, match="deletion vectors"):
        read_users(inputs)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.csv": "abxc", "b.csv": "dxef"}, "abcdefxx"),
        ({"part-00000.csv": "ax", "part-00001.csv": "xb"}, "abxx"),
        ({"a.csv": "abxy", "b.csv": "xycd"}, "abcdxy"),
        ({"a.csv": "abcd", "b.csv": "ab", "c.csv": "dcbae"}, "abcde"),
        ({"1/part-00000.csv": "ab", "2/part-00000.csv": "abc"}, "abc"),
    ],
    ids=["shards", "parts of one job", "overlapping ends", "cumulative exports", "two jobs"],
)
def test_equal_rows_are_merged_only_where_files_overlap(inputs, files, expected):
    for name, users in files.items():
        inputs.write(f"log/{name}", make_log(*users))
    assert "".join(read_users(inputs)) == expected


@pytest.mark.parametrize(("order_id", "expected"), [("1", ["a"]), ("2", ["a", "a"])])
def test_an_unmapped_id_distinguishes_equal_rows(inputs, order_id, expected):
    inputs.write("log/a.csv", f"order_id,{HEADER}1,a,i,2024-01-01\n")
    inputs.write("log/b.csv", f"order_id,{HEADER}{order_id},a,i,2024-01-01\n")
    assert read_users(inputs) == expected
