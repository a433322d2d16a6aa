"""Every row is accounted for, and the checks report the bad ones."""

from datetime import date, timedelta

import polars as pl
import pytest

from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers import read_table, read_text_table
from travel_dagster.ingest.suites import CHECKS, check_table

HEADER = "user_id,item_id,timestamp,event_type,lat,query\n"


def make_log(count=300, start=date(2024, 1, 1)):
    return "".join(
        f"u{n % 7},i{n % 5},{start + timedelta(n // 3)},view,35.5,\n" for n in range(count)
    )


def get_failures(inputs, tables, name="events"):
    checks = check_table(name, tables, inputs.config)
    assert {check.name: check.blocking for check in checks} == CHECKS[name]
    return {check.name: check.message for check in checks if not check.passed}


BAD_ROWS = [
    ("u1,i1,1864-03-05,view,,", "timestamp", "1864-03-05", "years", "dates"),
    ("u1,i1,yesterday,view,,", "timestamp", "yesterday", "not a date", "dates"),
    (
        "u1,i1,2024-09-01 00:00:00,view,,",
        "timestamp",
        "2024-09-01 00:00:00",
        "far from the rest",
        "dates",
    ),
    (
        "u1,i1,2004-01-01 00:00:00,view,,",
        "timestamp",
        "2004-01-01 00:00:00",
        "far from the rest",
        "dates",
    ),
    ("u1,i1,2024-01-05,view,200,", "lat", "200", "-90 and 90", "ranges"),
    ("u1,i1,2024-01-05,shared,,", "event_type", "shared", "values.event_type", "ranges"),
    ("u1,1.23457E+18,2024-01-05,view,,", "item_id", "1.23457E+18", "lost digits", "ranges"),
    (",i1,2024-01-05,view,,", "user_id", None, "missing", "nulls"),
    ("u1,,2024-01-05,view,,lake", "item_id", None, "missing", "nulls"),
    ("u1,i1,2024-01-05", None, "u1,i1,2024-01-05", "has 3 fields", "lines"),
    ("u1,i1,2024-01-05,view,,a,b", None, "u1,i1,2024-01-05,view,,a,b", "has 7 fields", "lines"),
]


@pytest.mark.parametrize(("row", "column", "value", "reason", "check"), BAD_ROWS)
def test_a_bad_row_is_quarantined_with_its_line_and_warns(
    inputs, row, column, value, reason, check
):
    preamble = f'A title\n{HEADER}\nu1,,2024-01-02,search,,"two\nlines"\n'
    tables = inputs.read(events=f"{preamble}{row}\n{make_log()}")
    (entry,) = tables["quarantine"].rows()
    assert entry[:5] == ("events", "events.csv", 6, column, value)
    assert reason in entry[5]
    assert tables["events"].height == 301
    rejected_count = pl.col("quarantined") + pl.col("deferred")
    assert tables["reading"].select("rows", "kept", rejected_count, "empty").row(0) == (
        303,
        301,
        1,
        1,
    )
    failures = get_failures(inputs, tables)
    assert list(failures) == [check]
    assert "events.csv line 6" in failures[check]
    assert not CHECKS["events"][check]


def test_too_many_bad_rows_block_unless_the_share_allows_them(inputs):
    content = HEADER + make_log(90) + "u1,i1,2024-01-05,view,200,\n" * 10
    message = get_failures(inputs, inputs.read(events=content))["quarantine"]
    assert "10.0%" in message
    assert "events.csv line 92, column lat: '200'" in message
    assert "quarantine" not in get_failures(
        inputs, inputs.read(events={"csv": content, "max_quarantined": 0.1})
    )


def test_a_new_bad_file_blocks_although_the_history_is_valid(inputs):
    inputs.write("log/1.csv", HEADER + make_log())
    inputs.write("log/2.csv", HEADER + "u1,i1,yesterday,view,,\n" * 5)
    failures = get_failures(inputs, inputs.read(events={"path": "log"}))
    assert [check for check in failures if CHECKS["events"][check]] == ["new_rows"]


def test_deferred_rows_do_not_block(inputs):
    tables = inputs.read(events=HEADER + make_log() + make_log(30, date(2024, 12, 1)))
    assert list(get_failures(inputs, tables)) == ["dates"]


def test_an_empty_table_blocks(inputs):
    assert "rows" in get_failures(inputs, inputs.read(events=HEADER))


def test_rows_that_share_a_key(inputs):
    items = "item_id,price\ni0,1\ni1,2\ni0,1\ni1,3\n"
    tables = inputs.read(events=HEADER + make_log(2), items=items)
    assert "items.csv line 5, column item_id: 'i1'" in get_failures(inputs, tables, "items")["keys"]
    for choice, price, line in (("first", 2, 5), ("last", 3, 3)):
        tables = inputs.read(
            events=HEADER + make_log(2), items={"csv": items, "duplicates": choice}
        )
        assert tables["items"]["price"].to_list() == [1, price]
        assert tables["quarantine"]["line"].to_list() == [line]


def test_a_later_export_of_the_catalogue_wins(inputs):
    inputs.write("items/items_9.csv", "item_id,price\ni0,1\ni1,2\n")
    inputs.write("items/items_10.csv", "item_id,price\ni1,3\n")
    tables = inputs.read(events=HEADER + make_log(2), items={"path": "items"})
    assert tables["items"]["price"].to_list() == [1, 3]
    assert not get_failures(inputs, tables, "items")


def test_unlisted_items_are_counted_and_kept(inputs):
    tables = inputs.read(
        events=HEADER + make_log(), items="item_id,price\ni0,1\ni1,2\ni2,3\ni3,4\n"
    )
    assert tables["items"].row(-1) == ("i4", None)
    assert list(failures := get_failures(inputs, tables)) == ["references"]
    assert "60 of 300 rows" in failures["references"]
    assert "line 6" in failures["references"]
    assert "catalogue" in get_failures(
        inputs, inputs.read(events=HEADER + make_log(), items="item_id\nother\n")
    )


def test_a_logged_outcome_warns(inputs):
    rows = "".join(
        f"r{n // 4},i{n % 4},2024-01-01,{n % 4},{'1,99' if n % 4 == 0 else '0,'}\n"
        for n in range(100)
    )
    tables = inputs.read(
        impressions="request_id,item_id,timestamp,position,clicked,revenue\n" + rows
    )
    assert "revenue" in get_failures(inputs, tables, "impressions")["outcomes"]


def test_the_suite_validates_the_table_itself(inputs):
    tables = inputs.read(events=HEADER + make_log())
    tables["items"] = pl.DataFrame(
        {
            "item_id": ["a", "a", None],
            "lat": [0.0, 200.0, None],
            "available_from": [date(1864, 1, 1), None, None],
        }
    )
    assert set(get_failures(inputs, tables, "items")) == {"keys", "nulls", "ranges", "dates"}


def test_a_file_of_requests_keeps_its_order_and_takes_the_projects_types(inputs):
    path = inputs.write(
        "r.csv", "request_id,timestamp,companions,nights\nb,2024-03-05,2,3\na,2024-03-04,1,\n"
    )
    requests = read_table(path, "requests", "UTC", like={"companions": pl.String()})
    assert requests.drop("timestamp").rows() == [("b", "2", 3.0), ("a", "1", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "request_id,timestamp\na,2024-03-05\nb,never\n",
            "line 3, column timestamp: 'never' is not a date",
        ),
        (
            "request_id,timestamp\na,2024-03-05\na,2024-03-06\n",
            "line 3, column request_id: 'a' is the id of an",
        ),
        (
            "request_id,when\na,2024-03-05\n",
            "no column for timestamp. Its columns are: request_id, when",
        ),
    ],
)
def test_a_bad_request_is_an_error(inputs, content, cause):
    with pytest.raises(TravelError, match=f"r.csv.*{cause}"):
        read_table(inputs.write("r.csv", content), "requests", "UTC")


def test_recent_events_may_be_none(inputs):
    recent = read_table(inputs.write("r.csv", "user_id,item_id,timestamp\n"), "events", "UTC")
    assert recent.schema["timestamp"] == pl.Datetime("us", "UTC")
    assert recent.is_empty()


def test_a_text_table_keeps_the_row_order(inputs):
    names = read_text_table(inputs.write("n.csv", 'name\n007\n""\n NULL \n\n"a, b"\n'))
    assert names["name"].to_list() == ["007", None, "NULL", "a, b"]
