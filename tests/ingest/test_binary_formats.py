"""The types of Parquet, and the layouts of workbooks."""

from datetime import UTC, date, datetime
from uuid import UUID

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from travel_dagster.errors import TravelError

INSTANT = datetime(2024, 3, 5, 10, tzinfo=UTC)
USER_ID = UUID("0191e2f4-7b3c-7c11-8a55-3f9d2b6e4a10")
HEADER = ["user_id", "item_id", "timestamp"]


def read_parquet_event(inputs, columns, **options):
    table = pa.table({"user_id": ["u"], "item_id": ["i"], "timestamp": [INSTANT]} | columns)
    parquet.write_table(table, inputs.root / "log.parquet", **options)
    return inputs.read(events={"path": "log.parquet"})["events"].row(0, named=True)


@pytest.mark.parametrize("arrow_type", [pa.uuid(), pa.binary(16)], ids=str)
def test_parquet_uuids(inputs, arrow_type):
    columns = {"user_id": pa.array([USER_ID.bytes], arrow_type), "item_id": [b"sixteen-byte-txt"]}
    event = read_parquet_event(inputs, columns)
    assert (event["user_id"], event["item_id"]) == (str(USER_ID), "sixteen-byte-txt")


def test_a_parquet_list_of_objects_is_json(inputs):
    event = read_parquet_event(inputs, {"query": [[{"id": "é", "price": None}]]})
    assert event["query"] == '[{"id": "é", "price": null}]'


def test_parquet_time_with_a_fixed_offset(inputs):
    columns = {"timestamp": pa.array([INSTANT], pa.timestamp("ms", "+05:30"))}
    assert read_parquet_event(inputs, columns)["timestamp"] == INSTANT


def test_parquet_int96_time_is_utc(inputs):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert read_parquet_event(inputs, {}, **options)["timestamp"] == INSTANT


def test_parquet_index_is_no_attribute_and_a_date_is_a_whole_day(inputs):
    items = {"item_id": ["i"], "available_until": [date(2025, 7, 1)], "__index_level_0__": [7]}
    parquet.write_table(pa.table(items), inputs.root / "items.parquet")
    events = "user_id,item_id,timestamp\nu,i,2024-01-01\n"
    items = inputs.read(events=events, items={"path": "items.parquet"})["items"]
    assert items.columns == ["item_id", "available_until"]
    assert items["available_until"][0].hour == 23


@pytest.fixture
def workbook(inputs):
    return xlsxwriter.Workbook(inputs.root / "book.xlsx", {"default_date_format": "yyyy-mm-dd"})


def add_sheet(workbook, name, *rows):
    sheet = workbook.add_worksheet(name)
    for index, row in enumerate(rows):
        sheet.write_row(index, 0, row)
    return sheet


def read_workbook(inputs, workbook, *tables):
    workbook.close()
    return inputs.read(**{name: {"path": "book.xlsx"} for name in ("events", *tables)})


def test_each_table_takes_its_visible_sheets(inputs, workbook):
    add_sheet(workbook, "Notes", ["Exported in March"]).activate()
    add_sheet(workbook, "Draft", HEADER, ["hidden", "i", "2024-01-01"]).hide()
    catalogue = [["item_id", "city", "lat", "lon", "price"], ["i", "Porto", 41.1, -8.6, 40]]
    add_sheet(workbook, "Sights", *catalogue)
    add_sheet(workbook, "Jan", HEADER, ["a", "i", date(2024, 1, 5)], ["b", "i", date(2024, 1, 6)])
    add_sheet(workbook, "Feb", [*HEADER, "note"], ["c", "i", date(2024, 2, 5)], ["d", "i", "soon"])
    tables = read_workbook(inputs, workbook, "items")
    assert tables["events"]["user_id"].to_list() == ["a", "b", "c"]
    assert tables["items"].rows() == [tuple(catalogue[1])]
    assert tables["quarantine"].select("file", "line").rows() == [("book.xlsx[Feb]", 3)]


def test_a_sheet_that_repeats_another_adds_no_events(inputs, workbook):
    rows = [[user, "i", "2024-01-05"] for user in "abc"]
    add_sheet(workbook, "All", HEADER, *rows)
    add_sheet(workbook, "Selection", HEADER, rows[1])
    assert read_workbook(inputs, workbook)["events"]["user_id"].to_list() == ["a", "b", "c"]


def test_merged_cells_apply_to_all_their_rows(inputs, workbook):
    sheet = add_sheet(workbook, "Log", [], HEADER, *([None, item, "2024-01-05"] for item in "ij"))
    sheet.merge_range("A1:C1", "Bookings")
    sheet.merge_range("A3:A4", "u")
    events = read_workbook(inputs, workbook)["events"]
    assert events.select("user_id", "item_id").rows() == [("u", "i"), ("u", "j")]


def test_a_numeric_id_above_15_digits_is_quarantined(inputs, workbook):
    ids = [123456789012345, 1234567890123450, 1234567890123456789, "1234567890123456789"]
    add_sheet(workbook, "Log", HEADER, *(["u", item, "2024-01-05"] for item in ids))
    tables = read_workbook(inputs, workbook)
    assert tables["events"]["item_id"].to_list() == ["123456789012345", "1234567890123456789"]
    assert tables["quarantine"]["reason"].str.contains("lost digits").to_list() == [True, True]


def test_a_distant_cell_is_refused_before_it_is_allocated(inputs, workbook):
    add_sheet(workbook, "Log", HEADER, ["u", "i", "2024-01-05"]).write("ZZ1048576", "x")
    with pytest.raises(TravelError, match="extends to ZZ1048576 but has only 7 values"):
        read_workbook(inputs, workbook)


def test_a_distant_format_without_a_value_is_harmless(inputs, workbook):
    sheet = add_sheet(workbook, "Log", HEADER, ["u", "i", "2024-01-05"])
    sheet.write_blank("ZZ1048576", None, workbook.add_format({"bold": True}))
    assert read_workbook(inputs, workbook)["events"].height == 1
