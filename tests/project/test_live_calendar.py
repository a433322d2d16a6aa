"""How posted updates and published tables combine in the live calendar."""

from datetime import date

import polars as pl
import pytest

from tests.world import get_datetime, get_time, localize_table
from travel_dagster.dataset.availability import CLOSED, OPEN, UNSTATED, read_night
from travel_dagster.dataset.clock import EPOCH, NEVER
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.errors import DamagedFileError
from travel_dagster.project.live_calendar import (
    TABLE_FILE,
    LiveCalendar,
    publish_calendar,
    serialize_table,
)

DATE = date(2025, 7, 4)
NIGHT = (DATE - EPOCH.date()).days


def open_calendar(directory):
    return LiveCalendar(directory, Vocabulary(pl.DataFrame({"value": ["a"]})))


def publish_row(directory, **columns):
    table = localize_table(pl.DataFrame([{"item_id": "a", "date": DATE, **columns}]))
    publish_calendar(directory, serialize_table(table))


def read_cell(live_calendar, item_id="a", night=NIGHT, time=NEVER):
    calendar = live_calendar.load_calendar()
    return read_night(calendar.arrays, calendar.ids.codes[item_id], night, time)


def test_an_update_reaches_every_reader_and_keeps_what_it_does_not_state(tmp_path):
    publish_row(tmp_path, available=2, price=100)
    writer, reader = open_calendar(tmp_path), open_calendar(tmp_path)
    assert read_cell(reader) == (OPEN, 100)
    writer.updates.write([("a", NIGHT, 1, CLOSED, None)])
    assert read_cell(reader) == (CLOSED, 100)
    writer.updates.write([("a", NIGHT, 2, UNSTATED, 70), ("new", NIGHT + 900, 2, OPEN, 5)])
    for calendar in (reader, open_calendar(tmp_path)):
        assert read_cell(calendar) == (CLOSED, 70)
        assert read_cell(calendar, "new", NIGHT + 900) == (OPEN, 5)


def test_an_update_that_arrives_late_does_not_replace_a_newer_one(tmp_path):
    calendar = open_calendar(tmp_path)
    assert calendar.updates.write([("a", NIGHT, 9, CLOSED, 1), ("a", NIGHT, 8, OPEN, 2)]) == 1
    assert read_cell(calendar) == (CLOSED, 1)


def test_an_update_holds_for_a_request_of_any_time(tmp_path):
    publish_row(tmp_path, available=1, price=100, valid_from=get_datetime(5))
    calendar = open_calendar(tmp_path)
    calendar.updates.write([("a", NIGHT, get_time(9), CLOSED, 70)])
    assert read_cell(calendar, time=get_time(0)) == (CLOSED, 70)


@pytest.mark.parametrize(
    ("new_row", "expected"),
    [
        ({"available": 1, "price": 100}, (CLOSED, 70)),
        ({"available": 1, "price": 120}, (CLOSED, 120)),
        ({"available": 1, "price": 120, "valid_from": get_datetime(4)}, (CLOSED, 70)),
        ({"available": 1, "price": 100, "valid_from": get_datetime(6)}, (OPEN, 100)),
    ],
)
def test_a_table_replaces_only_the_updates_that_it_is_newer_than(tmp_path, new_row, expected):
    publish_row(tmp_path, available=1, price=100)
    open_calendar(tmp_path).updates.write([("a", NIGHT, get_time(5), CLOSED, 70)])
    publish_row(tmp_path, **new_row)
    assert read_cell(open_calendar(tmp_path)) == expected


def test_a_damaged_table_is_an_error_until_it_is_published_again(tmp_path):
    publish_row(tmp_path, available=0, price=1)
    (tmp_path / TABLE_FILE).write_bytes(b"damaged")
    with pytest.raises(DamagedFileError, match=TABLE_FILE):
        read_cell(open_calendar(tmp_path))
    publish_row(tmp_path, available=0, price=1)
    assert read_cell(open_calendar(tmp_path)) == (CLOSED, 1)
