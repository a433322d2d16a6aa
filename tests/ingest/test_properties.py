"""Properties that hold for any file."""

import csv
import io
from datetime import datetime

import polars as pl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers.cells import MISSING
from travel_dagster.ingest.readers.numbers import to_numbers
from travel_dagster.ingest.readers.read_report import OUTCOMES

fast_settings = settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
HEADER = ["user_id", "item_id", "timestamp", "query", "price"]
ids = st.from_regex(r"[0-9a-z]{1,19}", fullmatch=True).filter(lambda text: text not in MISSING)
texts = st.text("ab ,;\t|\"'\n北é😀", min_size=1, max_size=12).map(lambda text: f"<{text}>")
times = st.datetimes(datetime(1980, 1, 1), datetime(2090, 1, 1))
events = st.lists(
    st.tuples(ids, ids, times, texts, st.integers(0, 10**6).map(lambda cents: cents / 100)),
    min_size=1,
    max_size=12,
)


def format_csv(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows([HEADER, *rows])
    return stream.getvalue()


@fast_settings
@given(
    events,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_is_written_is_read(inputs, rows, delimiter, quoting, encoding):
    table = inputs.read(
        "UTC", events=format_csv(rows, delimiter=delimiter, quoting=quoting).encode(encoding)
    )["events"]
    assert sorted(
        table.select(HEADER).with_columns(pl.col("timestamp").dt.replace_time_zone(None)).rows()
    ) == sorted(rows)


@fast_settings
@given(events, st.data())
def test_neither_order_nor_overlapping_splits_matter(inputs, rows, data):
    rows = data.draw(st.permutations(list(dict.fromkeys(rows))))
    end = data.draw(st.integers(0, len(rows)))
    inputs.write("log/a.csv", format_csv(rows[:end]))
    inputs.write("log/b.csv", format_csv(rows[data.draw(st.integers(0, end)) :], delimiter=";"))
    assert_frame_equal(
        inputs.read(events={"path": "log"})["events"],
        inputs.read(events=format_csv(sorted(rows)))["events"],
    )


cells = st.sampled_from(
    [
        "",
        "u",
        "1",
        "2024-03-05",
        "13/01/2024",
        "1,5",
        "-1",
        "NULL",
        " ",
        "1e999",
        "9" * 30,
        "²",
        "٣",
    ]
)


@fast_settings
@given(st.lists(st.lists(cells | texts, min_size=4, max_size=6), max_size=10))
def test_every_row_is_accounted_for(inputs, rows):
    tables = inputs.read(events=format_csv(rows))
    counts = tables["reading"].row(0, named=True)
    assert counts["rows"] == len(rows) == sum(counts[outcome] for outcome in OUTCOMES)
    assert (counts["kept"], counts["quarantined"]) == (
        tables["events"].height,
        tables["quarantine"].height,
    )


@fast_settings
@given(
    st.sampled_from(["csv", "jsonl", "parquet", "xlsx", "csv.gz"]),
    st.sampled_from([b"", format_csv([]).encode()]),
    st.binary(max_size=40) | texts.map(str.encode),
)
def test_any_bytes_give_tables_or_a_plain_message(inputs, suffix, start, content):
    path = inputs.write(f"log.{suffix}", start + content)
    try:
        assert inputs.read(events={"path": path.name})["events"].height <= len(content)
    except TravelError as error:
        assert path.name in str(error)


@fast_settings
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers(cents, marks):
    amounts = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert to_numbers(pl.Series(amounts), semicolons=True).to_list() == [
        amount / 100 for amount in cents
    ]
