import io
import os
from pathlib import Path

import polars as pl
import pytest

from travel_dagster.store.files import format_csv, write_atomically, write_json


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(path) as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("file", "old")]


def test_contents_are_synced_once_before_the_rename_and_new_parents_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "new/entry", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_ino, path.exists())))
    with write_atomically(path) as draft:
        write_json(draft / "nested/a.json", 1)
        (draft / "b").write_text("2")
    expected = [(entry.stat().st_ino, False) for entry in (*path.rglob("*"), path)]
    expected += [(Path(parent).stat().st_ino, True) for parent in (path.parent, tmp_path)]
    assert sorted(calls) == sorted(expected)


def test_ids_round_trip_through_csv():
    ids = ["-Nx3aQ", "+4412", "@home", "=1", "0870", "it's", "a (b)"]
    table = pl.DataFrame({"user_id": ids, "id": pl.Series(ids, dtype=pl.Categorical)})
    parsed = pl.read_csv(io.StringIO(format_csv(table)), infer_schema=False)
    assert parsed.equals(table.cast(pl.String))


@pytest.mark.parametrize("data_type", [pl.String, pl.Categorical])
def test_text_and_headers_are_no_formulas_in_a_spreadsheet(data_type):
    names = pl.Series(["=1+1", "-2+3", "@home", "-12", "a=b", None], dtype=data_type)
    header, *rows = format_csv(pl.DataFrame({"=name": names, "count": -1})).splitlines()
    assert header == "'=name,count"
    assert rows == [f"{cell},-1" for cell in ("'=1+1", "'-2+3", "'@home", "-12", "a=b", "")]


@pytest.mark.parametrize("item_id", ["=SUM(A1)", "-cmd|x", "@Sheet!A1"])
def test_an_id_that_calls_something_stays_text(item_id):
    assert format_csv(pl.DataFrame({"item_id": [item_id]})) == f"item_id\n'{item_id}\n"
