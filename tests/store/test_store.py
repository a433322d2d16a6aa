import numpy as np
import polars as pl
import pytest

from travel_dagster.core.checks import Check
from travel_dagster.errors import TravelError
from travel_dagster.lists import Lists
from travel_dagster.store.artifact import compute_digest
from travel_dagster.store.store import SPARE_VERSIONS, Store, create_entry


def save_current(store, asset, fingerprint, result, inputs=None, period="all"):
    entry, artifact = create_entry(asset, period, fingerprint, inputs or {}, result)
    store.save(entry, artifact)
    store.make_current(entry)
    return entry


def test_every_type_of_value_round_trips(tmp_path):
    artifact = {
        "table": pl.DataFrame(schema={"id": pl.String}),
        "../名": {
            "array": np.eye(2),
            "lists": Lists.empty(3),
            "bytes": b"\0",
            "json": [1, None, "x"],
        },
    }
    store = Store(tmp_path)
    entry = save_current(store, "a", "f", artifact)
    assert compute_digest(store.load(entry)) == compute_digest(artifact)
    assert store.find_entry("a", "all", "f") == store.get_current("a") == entry
    assert store.find_entry("a", "all", "g") is None


def test_a_failed_blocking_check_is_refused_and_a_changed_input_is_detected(tmp_path):
    store = Store(tmp_path)
    valid = save_current(store, "a", "1", {"n": 1})
    dependent = save_current(store, "b", "2", {}, {valid.key: valid.digest})
    assert store.find_stale_input(dependent) is None
    failed_check = Check("keys", False, "twice", blocking=True)
    invalid = save_current(store, "a", "3", ({"n": 2}, [failed_check]))
    assert store.find_stale_input(dependent) == "a/all"
    with pytest.raises(TravelError, match="a failed its keys check: twice"):
        store.load(invalid)
    assert store.load_unchecked(invalid) == {"n": 2}


def test_a_lazy_load_gives_the_same_tables(tmp_path):
    store, table = Store(tmp_path), pl.DataFrame({"id": ["0870"]})
    entry = save_current(store, "items", "f", {"nested": {"table": table}, "rows": 1})
    artifact = store.load(entry, lazy=True)
    assert artifact["nested"]["table"].collect().equals(table)
    assert artifact["rows"] == 1


def test_pruning_keeps_the_current_entry_and_the_spares_of_current_periods(tmp_path):
    store = Store(tmp_path)
    entries = [save_current(store, "a", str(number), {"n": number}) for number in range(6)]
    store.make_current(entries[0])
    save_current(store, "b", "1", {}, period="2020-01-01")
    save_current(store, "removed", "1", {})
    store.prune({"a", "b"}, {"2025-01-01"})
    assert store.list_entries() == [entries[0]]
    assert sum(store.get_path(entry).exists() for entry in entries) == 1 + SPARE_VERSIONS
