"""Reading through the cache of parsed files equals reading from scratch."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import parsing, read_tables
from travel_dagster.store.artifact import load_artifact

HEADER = "user_id,item_id,timestamp,order_id\n"
CONTENTS = [
    HEADER + "ann,a,2024-03-01,1\nbob,b,2024-03-02,2\n",
    HEADER + "bob,b,2024-03-02,2\nbob,b,2024-03-02,3\ncy,a,soon,4\nshort,line\n",  # overlaps
    HEADER + "cy,c,04/03/2024,5\n",  # ambiguous without the next one
    HEADER + "cy,c,25/03/2024,6\n",
    "Item ID;User ID;Timestamp;price\nd;dee;2024-03-05;1,5\n",
    "user_id,item_id,timestamp,city\n",
    "",
]
CONFIGS = [
    TablesConfig(events={"path": "log", **settings})
    for settings in ({}, {"columns": {"session_id": {"row_id": True}}})
]


def read_or_fail(config, root, cache_directory=None):
    try:
        return read_tables(config, root, "UTC", cache_directory)
    except TravelError as error:
        return str(error)


# Each step writes files (late, new or corrected), or deletes those whose content is None.
changes = st.dictionaries(st.integers(1, 4), st.sampled_from([*CONTENTS, None]), min_size=1)


@settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.sampled_from(CONFIGS), st.lists(changes, min_size=2, max_size=3))
def test_the_history_of_reads_does_not_matter(tmp_path, config, steps):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    (root / "log").mkdir()
    for step in steps:
        for number, content in step.items():
            path = root / "log" / f"{number}.csv"
            path.unlink(missing_ok=True) if content is None else path.write_text(content)
        cached, expected = read_or_fail(config, root, root / "cache"), read_or_fail(config, root)
        if isinstance(expected, str):
            assert cached == expected
        else:
            for name in expected:
                assert_frame_equal(cached[name], expected[name])


@pytest.fixture
def list_parsed_files(inputs, monkeypatch):
    """Return a function that reads `log/` through the cache, and lists the files that it parsed."""
    names, read_sheets = [], parsing.read_sheets

    def record_name(source, *arguments, **options):
        names.append(source.name)
        return read_sheets(source, *arguments, **options)

    def read_log(config=CONFIGS[0]):
        names.clear()
        read_tables(config, inputs.root, "UTC", inputs.root / "cache")
        return names

    monkeypatch.setattr(parsing, "read_sheets", record_name)
    inputs.write("log/2.csv", CONTENTS[0])
    inputs.write("log/3.csv", CONTENTS[1])
    assert read_log() == ["2.csv", "3.csv"]
    return read_log


def test_only_new_changed_and_damaged_files_are_parsed(inputs, list_parsed_files):
    assert list_parsed_files() == []
    inputs.write("log/1.csv", CONTENTS[3])
    inputs.write("log/3.csv", CONTENTS[4])
    assert list_parsed_files() == ["1.csv", "3.csv"]
    assert list_parsed_files() == []
    for path in inputs.root.glob("cache/events/*/*.parquet"):
        path.write_bytes(b"damaged")
    assert len(list_parsed_files()) == 3
    assert len(list_parsed_files(CONFIGS[1])) == 3


def test_the_cache_holds_no_erased_user(inputs, list_parsed_files):
    ErasedUsers().add_users(["bob", "short"]).save(inputs.root)
    list_parsed_files()
    (segment,) = map(load_artifact, inputs.root.glob("cache/events/*"))
    text = str([segment["sheets"], *(rows.rows() for rows in segment["frames"].values())])
    assert "ann" in text
    assert "bob" not in text
    assert "short" not in text
