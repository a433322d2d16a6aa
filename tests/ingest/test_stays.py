"""Dates of stays, parties, budgets and the availability table."""

from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl
import pytest

from tests.world import build_batch, build_dataset
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import read_table, read_tables
from travel_dagster.ingest.readers.times import to_dates
from travel_dagster.ingest.suites import check_table

EVENTS = """user_id,item_id,timestamp,check_in,check_out,guests
u1,007,2024-05-01,2024-06-01,2024-06-03,2
u2,007,2024-05-02,2024-06-03,2024-06-01,2
u3,007,2024-05-03,2024-06-01,2027-06-03,2
u4,007,2024-05-04,2024-06-01,2024-06-01,0
u5,007,2024-05-05,soon,,1
"""
CALENDAR = """item_id,date,available,price,valid_from,minimum_nights
7,2024-06-02,f,,,1
7,2024-06-01,3,"$1,200.00",2024-05-02,1
7,2024-06-01,t,$90.00,,1
7,2024-06-03,-1,90,,1
7,2024-06-04,perhaps,90,,1
8,2024-06-01,t,90,,1
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("stays")
    files = {"events": EVENTS, "availability": CALENDAR, "items": "item_id\n007\n"}
    for name, text in files.items():
        (root / f"{name}.csv").write_text(text)
    config = TablesConfig(**{name: {"path": f"{name}.csv"} for name in files})
    return config, read_tables(config, root, "America/New_York")


def test_impossible_stays_are_quarantined(project):
    _, tables = project
    assert tables["events"].select("check_in", "check_out", "guests").rows() == [
        (date(2024, 6, 1), date(2024, 6, 3), 2),
        (date(2024, 6, 1), date(2024, 6, 1), None),
    ]
    assert tables["quarantine"].filter(table="events").select("line", "reason").rows() == [
        (3, "is before check_in"),
        (4, "is more than 365 days after check_in"),
        (6, "is not a date"),
    ]


def test_stay_columns_that_are_declared_as_context_lose_no_row(inputs):
    log = EVENTS + "u6,007,2024-05-06,,,family\n"
    context = ["check_in", "check_out", "guests"]
    tables = inputs.read(events={"csv": log, "context": context, "max_quarantined": 0.2})
    assert tables["reading"]["quarantined"].sum() == 0
    assert "1 values of guests are taken as missing" in " ".join(tables["findings"]["message"])
    assert tables["events"]["guests"].to_list() == [2, 2, 2, None, 1, None]
    assert tables["events"]["check_out"].count() == 2


def test_text_in_a_stay_column_of_context_is_refused_with_the_fix(inputs):
    log = "user_id,item_id,timestamp,guests\nu,a,2024-05-01,family\n"
    with pytest.raises(TravelError, match=r"line 2, column guests: 'family' is not.*guests_text ="):
        inputs.read(events={"csv": log, "context": ["guests"]})
    settings = {"context": ["guests_text"], "columns": {"guests_text": "guests"}}
    events = inputs.read(events={"csv": log, **settings})["events"]
    assert events["guests_text"].to_list() == ["family"]
    assert "guests" not in events


@pytest.mark.parametrize(
    ("check_name", "column", "value"),
    [
        ("nulls", "item_id", None),
        ("ranges", "price", -1),
        ("dates", "date", date(2200, 1, 1)),
        ("keys", "date", date(2024, 6, 2)),
    ],
)
def test_one_bad_row_of_a_large_table_fails_its_check(
    project, monkeypatch, check_name, column, value
):
    monkeypatch.setattr("travel_dagster.ingest.suites._MAX_VALIDATED_ROWS", 2)
    config, tables = project
    is_changed = pl.int_range(pl.len()) == 3
    rows = tables["availability"].with_columns(
        pl.when(is_changed).then(pl.lit(value)).otherwise(column).alias(column)
    )
    no_reports = {name: tables[name].clear() for name in ("findings", "quarantine")}
    checks = check_table("availability", tables | no_reports | {"availability": rows}, config)
    assert [check.name for check in checks if not check.passed] == [check_name]


def test_a_calendar_is_sorted_by_item_and_date(inputs):
    calendar = "item_id,date,available\nb,2024-06-02,4\na,2024-06-02,2\nb,2024-06-01,3\n"
    tables = inputs.read(events=EVENTS, availability=calendar + "a,2024-06-01,1\n")
    assert tables["availability"]["available"].to_list() == [1, 2, 3, 4]


def test_a_model_with_guests_as_context_still_reads_them():
    data = build_dataset([("u", "a", 0, "purchase", {"party": 2})])
    data = replace(data, events=data.events.rename({"context.party": "context.guests"}))
    assert build_batch(data, {"guests": 3.0}).context["guests"].tolist() == [3]


def test_availability_holds_units_in_the_order_of_its_key(project):
    config, tables = project
    assert tables["availability"].drop("valid_from").rows() == [
        ("007", date(2024, 6, 1), 1, 90),
        ("007", date(2024, 6, 1), 3, 1200),
        ("007", date(2024, 6, 2), 0, None),
        ("007", date(2024, 6, 3), 0, 90),
        ("8", date(2024, 6, 1), 1, 90),
    ]
    assert tables["items"]["item_id"].to_list() == ["007"]
    checks = {check.name: check for check in check_table("availability", tables, config)}
    assert checks["keys"].passed
    assert "line 6, column available: 'perhaps' is neither" in checks["ranges"].message


@pytest.mark.parametrize("timezone", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "cell",
    [
        "2024-06-01T00:00:00Z",
        "2024-06-01T00:00:00+09:00",
        "1 June 2024",
        1717200000,
        datetime(2024, 6, 1, tzinfo=UTC),
    ],
)
def test_a_time_zone_does_not_move_a_date(cell, timezone):
    assert to_dates(pl.Series([cell]), timezone).to_list() == [date(2024, 6, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("2024-06-03,2024-06-01,,", "line 2, column check_out: '2024-06-01' is before check_in"),
        (",,200,100", "line 2, column max_price: '100' is below min_price"),
    ],
)
def test_an_impossible_request_is_refused(tmp_path, cells, message):
    path = tmp_path / "requests.csv"
    header = "request_id,timestamp,check_in,check_out,min_price,max_price"
    path.write_text(f"{header}\nr1,2024-05-01,{cells}\n")
    with pytest.raises(TravelError, match=message):
        read_table(path, "requests", "UTC")
