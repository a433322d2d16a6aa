"""Outliers at the end of a log are deferred, and new bad rows fail a blocking check."""

import os
from datetime import datetime, timedelta

import pytest

HEADER = "user_id,item_id,timestamp,lat\n"
START = datetime(2023, 1, 1)


def make_rows(first_day, count, per_day=10, lat=1):
    times = (START + timedelta(first_day + index / per_day) for index in range(count))
    return "".join(f"u{index},i,{time:%F %T},{lat}\n" for index, time in enumerate(times))


HISTORY = HEADER + make_rows(0, 3000)  # Days 0 to 299.
UNDATED_ROWS = "u,i,soon,1\n" * 70


@pytest.mark.parametrize(
    "outliers",
    [
        make_rows(390, 20),
        make_rows(390, 60),
        make_rows(390, 60) + make_rows(480, 60),
        make_rows(365, 27, per_day=0.09),
        make_rows(310, 27, per_day=0.09),
        make_rows(27_700, 25),
        make_rows(27_700, 500),
        make_rows(-3000, 27),
    ],
    ids=["20", "60", "two groups", "next year", "scattered", "2098", "500 in 2098", "early"],
)
def test_outliers_leave_the_log_as_it_was(inputs, outliers):
    expected = inputs.read(events=HISTORY)["events"]
    tables = inputs.read(events=HISTORY + outliers)
    assert tables["events"].equals(expected)
    counts = tables["reading"].select("quarantined", "deferred").row(0)
    assert counts == (0, outliers.count("\n")) == (0, tables["quarantine"].height)


@pytest.mark.parametrize(
    "log",
    [
        HISTORY + make_rows(390, 100),
        HISTORY + make_rows(320, 5),
        HISTORY + make_rows(300, 60, per_day=0.5),
        HEADER + "".join(make_rows(91 * quarter, 50, per_day=50) for quarter in range(20)),
        HEADER + make_rows(0, 100, per_day=0.02),
        HEADER + make_rows(0, 10) + make_rows(390, 1),
    ],
    ids=["resumed", "short pause", "low season", "quarterly", "sparse", "too short"],
)
def test_a_log_that_continues_is_kept(inputs, log):
    assert inputs.read(events=log)["quarantine"].is_empty()


def get_new_rows_messages(inputs, files, **settings):
    for name, content in files.items():
        inputs.write(f"log/{name}", content)
    findings = inputs.read(events={"path": "log", **settings})["findings"]
    return findings.filter(check="new_rows")["message"].to_list()


@pytest.mark.parametrize("bad_rows", [make_rows(300, 10, lat=200), UNDATED_ROWS, "u,i\n" * 10])
def test_a_bad_file_blocks_until_a_valid_one_follows(inputs, bad_rows):
    files = {"history.csv": HISTORY, "day-9.csv": HEADER + bad_rows + make_rows(300, 2)}
    (message,) = get_new_rows_messages(inputs, files)
    assert "log/day-9.csv line 2" in message
    assert not get_new_rows_messages(inputs, files, max_quarantined=1)
    assert not get_new_rows_messages(inputs, {"day-10.csv": HEADER + make_rows(301, 10)})


def test_an_old_bad_file_does_not_block(inputs):
    files = {"history.csv": HISTORY, "import.csv": HEADER + make_rows(100, 30, lat=200)}
    assert not get_new_rows_messages(inputs, files)
    assert get_new_rows_messages(inputs, {"import.csv": HEADER + UNDATED_ROWS})
    os.utime(inputs.root / "log/import.csv", (0, 0))
    assert not get_new_rows_messages(inputs, {})


@pytest.mark.parametrize("bad_rows", [make_rows(300, 70, lat=200), UNDATED_ROWS])
def test_a_bad_last_week_blocks_until_valid_rows_follow(inputs, bad_rows):
    (message,) = get_new_rows_messages(inputs, {"a.csv": HISTORY + bad_rows})
    assert "70 bad and 71 valid rows" in message
    assert not get_new_rows_messages(inputs, {"a.csv": HISTORY + bad_rows + make_rows(307, 70)})


def test_scattered_bad_rows_do_not_block(inputs):
    bad_rows = make_rows(0, 60, per_day=0.2, lat=200) + "u,i,soon,1\n" * 20
    assert not get_new_rows_messages(inputs, {"a.csv": HISTORY + bad_rows})
