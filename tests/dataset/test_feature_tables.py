"""Tables under `[tables.features]` join point-in-time."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.world import ZONE, build_batch, get_time
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.schema import Tables
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import read_tables
from travel_dagster.ingest.suites import check_table
from travel_dagster.project.starter import init_project
from travel_dagster.rank.features import GROUPS, FittedModels
from travel_dagster.release.erasure_content import ReleaseEraser
from travel_dagster.store.artifact import compute_digest

EVENTS = "user_id,item_id,timestamp\nann,a,2025-03-03\nbob,b,2025-03-03\nann,b,2025-03-20\n"
FILES = {
    "events.csv": EVENTS,
    "user_features.csv": "customer_id,as_of,value,tier\n"
    "ann,1900-01-01,1,silver\nann,2025-03-05,2,gold\nnew,2025-03-04,7,\nann,,9,gold\n",
    "item_features.csv": "item_id,valid_from,margin\na,2025-03-04,0.5\ngone,2025-03-04,1\n",
    "pair_features.csv": "user_id,item_id,valid_from,affinity\nann,b,2025-03-04,3\n",
}


def read_project(root, files):
    (root / "data").mkdir()
    for name, text in files.items():
        (root / "data" / name).write_text(text)
    config = init_project(root / "project", root / "data", ZONE).tables
    tables = read_tables(config, root / "project", ZONE)
    inputs = Tables(**{name: tables[name] for name in ("events", "items", "users", "features")})
    return config, tables, encode(inputs, ZONE, "purchase")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return read_project(tmp_path_factory.mktemp("features"), FILES)


@pytest.mark.parametrize(
    ("user_id", "days", "item_id", "expected"),
    [
        ("ann", 1, "a", [np.nan, np.nan, 0, 1]),
        ("ann", 2, "a", [0.5, np.nan, 0, 1]),  # A row is not known at its own instant.
        ("ann", 3, "b", [np.nan, 3, 1, 2]),
        ("new", 3, "b", [np.nan, np.nan, np.nan, 7]),
        ("stranger", 3, "a", [0.5, np.nan, np.nan, np.nan]),
    ],
)
def test_a_request_reads_the_latest_earlier_row(project, user_id, days, item_id, expected):
    data = project[2]
    batch = build_batch(data, {"user_id": user_id, "time": get_time(days)})
    pairs = Pairs(batch, np.array([0, 1]), data.catalogue.ids.encode([item_id]))
    context = SimpleNamespace(knowledge=FittedModels(data.catalogue, {}, {}), pairs=pairs)
    values = {
        name: value
        for block in GROUPS["feature_tables"].compute(context)
        for name, value in zip(block.names, block.values[block.rows[0]], strict=True)
    }
    has_rows = [values.pop(f"table_{name}_features") for name in ("item", "pair", "user")]
    assert has_rows == [not np.isnan(expected[index]) for index in (0, 1, 3)]
    assert list(values) == [
        "table_item_features.margin",
        "table_pair_features.affinity",
        "table_user_features.tier",
        "table_user_features.value",
    ]
    np.testing.assert_array_equal(list(values.values()), expected)


def test_later_rows_do_not_change_an_earlier_period(project, tmp_path):
    later_rows = "ann,2025-03-12,5,bronze\nzoe,2025-03-12,5,amber\n"
    files = FILES | {"user_features.csv": FILES["user_features.csv"] + later_rows}
    datasets = project[2], read_project(tmp_path, files)[2]
    digests = {compute_digest(data.until(get_time(7)).to_artifact()) for data in datasets}
    assert len(digests) == 1


def test_erasure_removes_the_rows_of_a_user(project):
    data = project[2]
    log = {"offsets": data.log.offsets, "columns": data.log.columns}
    content = {"places": {"dataset": data.to_artifact(), "log": log}, "sources": {}}
    erased = ReleaseEraser(["ann"], {"sources": {}}).erase_users(content)["places"]["dataset"]
    row_counts = {name: rows.height for name, rows in erased["feature_tables"].items()}
    assert row_counts == {"item_features": 1, "pair_features": 0, "user_features": 1}


def test_each_table_is_checked_and_adds_no_item(project):
    config, tables, data = project
    assert data.catalogue.ids.values == ["a", "b"]
    checks = {check.name: check for check in check_table("features", tables, config)}
    assert "user_features.csv line 5, column valid_from" in checks["nulls"].message
    assert "under [tables.features.user_features]" in checks["quarantine"].message
    assert checks["keys"].passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,value\nann,1\n", r"\[tables.features.crm.columns\].*valid_from"),
        ("who,valid_from\nann,2025-01-01\n", "neither user_id nor item_id"),
    ],
)
def test_a_table_needs_a_key_and_a_date(tmp_path, text, message):
    (tmp_path / "events.csv").write_text(EVENTS)
    (tmp_path / "crm.csv").write_text(text)
    config = TablesConfig(events={"path": "events.csv"}, features={"crm": {"path": "crm.csv"}})
    with pytest.raises(TravelError, match=message):
        read_tables(config, tmp_path, ZONE)
