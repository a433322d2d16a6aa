"""Dates, numbers and ids in locale formats."""

from datetime import UTC, datetime

import polars as pl
import pytest

from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers.cells import AmbiguousError, to_flags, to_ids, to_weekdays
from travel_dagster.ingest.readers.numbers import to_numbers
from travel_dagster.ingest.readers.times import to_times

ONE_EVENT = "user_id,item_id,timestamp\nu,i,2024-01-01\n"


def parse_wall_times(*texts, zone="Asia/Shanghai", **options):
    return to_times(pl.Series(texts), zone, **options).dt.replace_time_zone(None).to_list()


TIME_FORMATS = [
    "Mon Mar 25 07:30:00 +0000 2024",
    *(
        "2024-03-25 15:30:00",
        "2024-03-25T15:30",
        "2024/3/25 15:30",
        "2024.03.25 15:30:00.000",
        "20240325153000",
    ),
    *(
        "2024-03-25T07:30:00Z",
        "2024-03-25 16:30:00+09:00",
        "2024/3/25 2:00 -0530",
        "2024-03-25 07:30:00 UTC",
    ),
    *(
        "2024年3月25日 15:30",
        "2024年03月25日15时30分",
        "2024/3/25 下午3:30:00",
        "２０２４－０３－２５ １５：３０",
    ),
    *("25/03/2024 15:30", "3/25/2024 3:30 PM", "3/25/24 15:30", "25.03.2024 15:30"),
    *("25 Mar 2024 15:30", "March 25, 2024 3:30 pm", "Mon, 25 Mar 2024 07:30:00 GMT"),
    *(
        "1711351800",
        "1711351800.0",
        "1711351800000",
        1711351800,
        1711351800000.0,
        1711351800000000000,
        "45376.645833",
    ),
]


@pytest.mark.parametrize("text", TIME_FORMATS)
def test_times(text):
    assert parse_wall_times(text) == [datetime(2024, 3, 25, 15, 30)]


def test_one_column_may_mix_ways_of_writing_dates():
    assert set(
        parse_wall_times(
            "2024-03-05",
            "2024/3/5",
            "2024年3月5日",
            "20240305",
            "45356",
            "5 Mar 2024",
            "05.03.2024",
        )
    ) == {datetime(2024, 3, 5)}


def test_what_is_no_date_is_null():
    assert parse_wall_times("2024-02-30", "soon", "0", "2024-03-05 25:00", "12") == [None] * 5


def test_a_day_above_twelve_settles_the_order_for_its_column():
    assert parse_wall_times("03/04/2024", "13/04/2024")[0] == datetime(2024, 4, 3)
    assert parse_wall_times("03/04/2024", "04/13/2024")[0] == datetime(2024, 3, 4)


@pytest.mark.parametrize(
    "texts", [["03/04/2024", "05/04/2024"], ["24/03/05"], ["13/04/2024", "04/13/2024"]]
)
def test_an_order_that_nothing_settles_is_not_guessed(texts):
    with pytest.raises(AmbiguousError):
        parse_wall_times(*texts)


def test_an_ambiguous_date_names_the_line_and_a_setting_that_works(inputs):
    log = "user_id,item_id,timestamp\nu,i,03/04/2024 10:00\nu,j,2024-04-05\nu,k,05/04/2024 10:00\n"
    with pytest.raises(
        TravelError, match=r'events.csv line 2, column timestamp.*date_format = "%d/%m/%Y %H:%M"'
    ):
        inputs.read(events=log)
    events = inputs.read(events={"csv": log, "date_format": "%d/%m/%Y %H:%M"})["events"]
    assert events["timestamp"].dt.day().to_list() == [3, 5, 5]


def test_a_clock_change_loses_no_time():
    times = to_times(pl.Series(["2024-03-31 02:30:00", "2024-10-27 02:30:00"]), "Europe/Berlin")
    assert times.dt.convert_time_zone("UTC").to_list() == [
        datetime(2024, 3, 31, 1, 30, tzinfo=UTC),
        datetime(2024, 10, 27, 0, 30, tzinfo=UTC),
    ]


NUMBERS = {
    "¥1,280": 1280,
    "￥１，２８０起": 1280,
    "US$ 1,280.50": 1280.5,
    "1.280,50 €": 1280.5,
    "€1.280": 1280,
    "1\u00a0280,5": 1280.5,
    "1'280": 1280,
    "12,5": 12.5,
    "−3.5": -3.5,
    "18.2万": 182_000,
    "4.2万人": 42_000,
    "4 A": 4,
    "1.5e3": 1500,
    "12 Main Street": None,
    "1,2,3": None,
    "100-200": None,
    "inf": None,
}


@pytest.mark.parametrize(("text", "number"), NUMBERS.items())
def test_numbers(text, number):
    assert to_numbers(pl.Series([text])).to_list() == [number]


def test_a_mark_before_three_digits_is_read_as_its_neighbours_show():
    assert to_numbers(pl.Series(["1,280", "12,5"]), semicolons=True).to_list() == [1.28, 12.5]
    assert to_numbers(pl.Series(["1.280", "12,5"]), semicolons=True).to_list() == [1280, 12.5]
    assert to_numbers(pl.Series(["42,668"]), semicolons=True, small=True).to_list() == [42.668]


def test_an_ambiguous_number_names_the_line_and_a_setting_that_works(inputs):
    log = "user_id;item_id;timestamp;price\nu;i;2024-03-05;80\nu;j;2024-03-06;1.280\n"
    with pytest.raises(TravelError, match=r"line 3, column price: '1.280'.*decimal ="):
        inputs.read(events=log)
    assert inputs.read(events={"csv": log, "decimal": ","})["events"]["price"].to_list() == [
        80,
        1280,
    ]


def test_ids_keep_their_digits_or_are_refused():
    assert to_ids(pl.Series(["0870", "123.0", "1.50", "12e34", "1.23457E+18"])).to_list() == [
        *("0870", "123", "1.50", "12e34", None)
    ]
    assert to_ids(pl.Series([123.0, 1e15, 1234567890123456789.0])).to_list() == [
        "123",
        "1000000000000000",
        None,
    ]


def test_flags():
    assert to_flags(pl.Series(["1", "0.0", "TRUE", "no", "是", "2", "perhaps"])).to_list() == [
        *(True, False, True, False, True, True, None)
    ]


def test_weekdays():
    text = pl.Series(
        ["567", "7, 5, 6", "Fri-Sun", "周五至周日", "Friday and weekends", "Sat-Mon", "8"]
    )
    assert to_weekdays(text).to_list() == [*["567"] * 5, "167", None]


def test_only_a_refund_may_have_a_negative_price(inputs):
    rows = "".join(
        f"u,i,2024-01-01,{row}\n" for row in ("refund,-80", "purchase,-80", "purchase,免费")
    )
    tables = inputs.read(events="user_id,item_id,timestamp,event_type,price\n" + rows)
    assert tables["events"].select("event_type", "price").rows() == [
        ("purchase", 0),
        ("refund", 80),
    ]
    assert tables["quarantine"]["line"].to_list() == [3]


def test_an_hour_without_minutes():
    assert parse_wall_times("2014-12-06 02") == [datetime(2014, 12, 6, 2)]


def test_a_month_is_its_first_day():
    assert set(parse_wall_times("2019-03", "March 2019", "2019年3月")) == {datetime(2019, 3, 1)}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2025-07-01", datetime(2025, 7, 1, 23, 59, 59, 999_999)),
        ("20250701", datetime(2025, 7, 1, 23, 59, 59, 999_999)),
        ("2025-03-30", datetime(2025, 3, 30, 23, 59, 59, 999_999)),  # A day of 23 hours.
        ("2025-07", datetime(2025, 7, 31, 23, 59, 59, 999_999)),
        ("2025-07-01 00:00", datetime(2025, 7, 1)),
        ("1751320800", datetime(2025, 7, 1)),
    ],
)
def test_a_date_in_available_until_includes_that_day(inputs, cell, expected):
    items = f"item_id,available_from,available_until\ni,2025-01-01,{cell}\nj,,9999-12-31\n"
    items = inputs.read("Europe/Berlin", events=ONE_EVENT, items=items)["items"]
    assert items["available_until"].dt.replace_time_zone(None).to_list() == [expected, None]
    assert items["available_from"].dt.replace_time_zone(None)[0] == datetime(2025, 1, 1)


def test_the_position_zero_zero_is_missing(inputs):
    positions = {"a": "0,0.0", "b": "0,32.5", "c": "51.5,0"}
    tables = inputs.read(
        events="user_id,item_id,timestamp,lat,lon\n"
        + "".join(f"u,{item},2024-01-01,{position}\n" for item, position in positions.items()),
        items="item_id,lat,lon\n"
        + "".join(f"{item},{position}\n" for item, position in positions.items()),
    )
    for name in ("events", "items"):
        assert tables[name].select("lat", "lon").rows() == [(None, None), (0, 32.5), (51.5, 0)]


@pytest.mark.parametrize(
    ("items", "currencies"),
    [
        ("item_id,price\na,€40\nb,\nc,₩5000\n", r"€ \(items.csv line 2\), ₩ \(items.csv line 4\)"),
        ("item_id,price\na,US$40\nb,HK$40\n", r"US\$ .*HK\$"),
        ("item_id,price,Currency\na,40,eur\nb,5000,KRW\n", "EUR .*KRW"),
    ],
)
def test_several_currencies_are_refused(inputs, items, currencies):
    with pytest.raises(TravelError, match=f"several currencies: {currencies}"):
        inputs.read(events=ONE_EVENT, items=items)
    tables = inputs.read(events=ONE_EVENT, items={"csv": items, "ignore": ["price"]})
    assert "price" not in tables["items"]


def test_the_currencies_of_all_files_are_compared(inputs):
    inputs.write("items/fr.csv", "item_id;price\na;40 €\n")
    inputs.write("items/uk.csv", "item_id,price\nb,£40\n")
    with pytest.raises(TravelError, match="several currencies"):
        inputs.read(events=ONE_EVENT, items={"path": "items"})


@pytest.mark.parametrize(
    ("items", "columns"),
    [
        ("item_id,price\na,￥40\nb,40元\nc,CNY 40\ni,40\n", {}),
        ("item_id,price,currency\ni,40,EUR\nb,,USD\n", {}),
        ("item_id,price_usd,currency\ni,40,EUR\nb,40,KRW\n", {"price": "price_usd"}),
    ],
)
def test_one_currency_may_have_several_spellings(inputs, items, columns):
    tables = inputs.read(events=ONE_EVENT, items={"csv": items, "columns": columns})
    assert set(tables["items"]["price"].drop_nulls()) == {40}
