"""A table gives the same rows in every format and dialect."""

import gzip
import io
import json
import zipfile
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from travel_dagster.errors import TravelError

CLEAN = """user_id,item_id,timestamp,event_type,city,price
007,1234567890123456789,2024-03-05 10:00:00,view,東京,1280.5
008,102,2024-03-15 15:30:10,purchase,大阪,80
u9,102,2024-04-25 09:05:00,view,京都市の東山,
"""
HEADER, *ROWS = CLEAN.splitlines()
TIMES = [datetime(2024, 3, 5, 10), datetime(2024, 3, 15, 15, 30, 10), datetime(2024, 4, 25, 9, 5)]
EXPECTED = pl.DataFrame(
    {
        "user_id": ["007", "008", "u9"],
        "item_id": ["1234567890123456789", "102", "102"],
        "timestamp": [time.replace(tzinfo=ZoneInfo("Asia/Shanghai")) for time in TIMES],
        "event_type": ["view", "purchase", "view"],
        "city": ["東京", "大阪", "京都市の東山"],
        "price": [1280.5, 80, None],
    }
)
TYPED = EXPECTED.with_columns(timestamp=pl.Series(TIMES), item_id=pl.col("item_id").cast(pl.Int64))


def join_lines(*rows):
    return "\n".join(rows) + "\n"


DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "double colons": CLEAN.replace(",", "::"),
    "hive separator": CLEAN.replace(",", "\x01"),
    "separator in a column name": join_lines(HEADER + ",a|b", *(row + ",x" for row in ROWS)),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no final newline": CLEAN.rstrip(),
    "title": "Bookings, March 2024\n\nExported by:,sales\n" + CLEAN,
    "excel's separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": join_lines(HEADER, "", ROWS[0], ",,,,,", "  ", *ROWS[1:], ",,"),
    "repeated header": join_lines(HEADER, ROWS[0], HEADER, *ROWS[1:]),
    "stray spaces": CLEAN.replace(",", " ,\u3000"),
    "quoted after a space": join_lines(
        *(", ".join(f'"{cell}"' for cell in row.split(",")) for row in [HEADER, *ROWS])
    ),
    "header in words": join_lines("User ID,Item Id,TIMESTAMP,event-type,City,Price", *ROWS),
    "unsorted": join_lines(HEADER, *reversed(ROWS)),
    "columns reversed": join_lines(
        *(",".join(reversed(row.split(","))) for row in [HEADER, *ROWS])
    ),
    "pandas index": join_lines(
        "," + HEADER, *(f"{number},{row}" for number, row in enumerate(ROWS))
    ),
    "ids as floats": CLEAN.replace(",102,", ",102.0,"),
    "ids guarded for excel": CLEAN.replace("007", '"=""007"""'),
    "currency": CLEAN.replace("1280.5", '"¥1,280.50"').replace(",80\n", ",80元\n"),
    "null words": CLEAN.replace("東山,", "東山,NULL"),
    "event words": CLEAN.replace("view", "浏览").replace("purchase", "Booked"),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_text_files(inputs, content):
    tables = inputs.read(events=content)
    assert_frame_equal(tables["events"], EXPECTED)
    assert tables["quarantine"].is_empty()


def make_workbook(*sheets):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy/m/d h:mm"}) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return stream.getvalue()


def make_parquet(table):
    table.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


def make_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


RECBOLE_HEADER = HEADER.replace(",", ":token,") + ":float"
GRID = [EXPECTED.columns, *EXPECTED.with_columns(timestamp=pl.Series(TIMES)).rows()]
FILES = {
    "log.csv.gz": gzip.compress(CLEAN.encode()),
    "log [copy].CSV": CLEAN,
    "log.jsonl": TYPED.write_ndjson(),
    "log.json": TYPED.write_ndjson(),
    "array.json": json.dumps(json.loads(TYPED.write_json()), indent=2),
    "log.inter": join_lines(RECBOLE_HEADER, *ROWS).replace(",", "\t"),
    "log.zip": make_zip(
        {"a/1.csv": join_lines(HEADER, ROWS[0]), "a/2.parquet": make_parquet(TYPED[1:])}
    ),
    "000000_0": make_parquet(TYPED),
    "part-00000": TYPED.write_ndjson(),
    "log.parquet": make_parquet(TYPED.with_columns(pl.col("city").cast(pl.Categorical))),
    "utc.parquet": make_parquet(
        EXPECTED.with_columns(pl.col("timestamp").dt.convert_time_zone("UTC"))
    ),
    "log.xlsx": make_workbook([["Notes"]], [["March"], [], *GRID]),
}


@pytest.mark.parametrize("name", FILES)
def test_other_formats(inputs, name):
    inputs.write(name, FILES[name])
    assert_frame_equal(inputs.read(events={"path": name})["events"], EXPECTED)


@pytest.mark.parametrize("path", ["a.zip/data/log.csv", "*.zip/data/l*.csv", "a.zip/data"])
def test_path_selects_members_of_an_archive(inputs, path):
    members = {"data/log.csv": CLEAN, "items.csv": "item_id\n1\n", "__MACOSX/data/log.csv": "x"}
    archive = inputs.write("a.zip", make_zip(members))
    assert_frame_equal(inputs.read(events={"path": path})["events"], EXPECTED)
    assert inputs.config.list_files(inputs.root) == [archive]


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16-le"])
def test_a_legacy_encoding_needs_the_setting(inputs, encoding):
    content = CLEAN.encode(encoding)
    with pytest.raises(TravelError, match=r"events.csv line [12] is not utf-8 .*`encoding`"):
        inputs.read(events=content)
    events = inputs.read(events={"csv": content, "encoding": encoding})["events"]
    assert_frame_equal(events, EXPECTED)


def test_the_encoding_applies_to_the_header_but_yields_to_a_bom(inputs):
    text = CLEAN.replace("city", "城市")
    inputs.write("log/1.csv", text.encode("gbk"))
    inputs.write("log/2.csv", text.encode("utf-8-sig"))
    tables = inputs.read(events={"path": "log", "encoding": "gbk", "columns": {"city": "城市"}})
    assert_frame_equal(tables["events"], EXPECTED)


@pytest.mark.parametrize("separator", ["\t", "::", "<>"])
def test_a_headerless_file_keeps_its_first_row(inputs, separator):
    settings = {
        "csv": join_lines(*ROWS).replace(",", separator),
        "header": False,
        "separator": separator if separator == "<>" else None,
        "columns": {name: f"column_{number}" for number, name in enumerate(EXPECTED.columns, 1)},
    }
    assert_frame_equal(inputs.read(events=settings)["events"], EXPECTED)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([r'"say \"hi\", ok"', r'"a\\b,"', r"c\d"], ['say "hi", ok', "a\\b,", "c\\d"]),
        ([r'"5\", wide"', "x", r'"12\""'], ['5", wide', "x", '12"']),
        ([r'"C:\dir\"', r'"a\""b"', '"x"'], ["C:\\dir\\", 'a\\"b', "x"]),
        (['"a" b', '"c\nd"', '5" e'], ["a b", "c\nd", '5" e']),
    ],
    ids=["spark", "spark inches", "rfc 4180", "stray quotes"],
)
def test_quote_escapes(inputs, cells, expected):
    rows = [f"u{index},{cell},i,2024-03-05" for index, cell in enumerate(cells)]
    events = inputs.read(events=join_lines("user_id,query,item_id,timestamp", *rows))["events"]
    assert events["query"].to_list() == expected


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_nested_fields_are_dotted_columns(inputs, name):
    table = TYPED.with_columns(properties=pl.struct(product=pl.struct(id="item_id"))).drop(
        "item_id"
    )
    inputs.write(name, table.write_ndjson() if name == "log.jsonl" else make_parquet(table))
    tables = inputs.read(events={"path": name, "columns": {"item_id": "properties.product.id"}})
    assert_frame_equal(tables["events"], EXPECTED)


def test_files_of_one_table_may_differ_and_overlap(inputs):
    inputs.write("log/a.csv", join_lines(HEADER, *ROWS[:2]))
    inputs.write("log/deeper/b.parquet", make_parquet(TYPED[1:, ::-1]))
    inputs.write("log/c.csv", "")
    inputs.write("log/.hidden.csv", "junk")
    (inputs.root / "incoming").mkdir()
    tables = inputs.read(events={"path": ["log", "incoming"]})
    assert_frame_equal(tables["events"], EXPECTED)
    assert tables["reading"]["repeated"].sum() == 1


@pytest.mark.parametrize(("overlap", "count"), [(True, 3), (False, 5)])
def test_a_repeat_within_one_file_is_a_second_event(inputs, overlap, count):
    inputs.write("a.csv", join_lines(HEADER, *[ROWS[0]] * 2))
    inputs.write("b.csv", join_lines(HEADER, *[ROWS[0]] * 3))
    assert inputs.read(events={"path": "*.csv", "files_overlap": overlap})["events"].height == count


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.parquet", make_parquet(TYPED)[:-20], "cannot be read"),
        ("a.xlsx", b"not a workbook", "cannot be read"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        ("a.zip", b"not an archive", "cannot be read"),
        ("a.json", '[{"a": 1},', "is not valid JSON"),
        ("a.xls", b"old", "Save it as"),
        ("a.jsonl", "[1, 2]", "line 1 is not a JSON object"),
        ("a.csv", "", "is empty"),
        (
            "a.csv",
            join_lines(HEADER, ROWS[0], ROWS[1].replace(",80", ',"80'), ROWS[2]),
            "line 3 opens a quote",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_file_that_cannot_be_read_is_named(inputs, name, content, cause):
    inputs.write(name, content)
    with pytest.raises(TravelError, match=f"{name}.*{cause}"):
        inputs.read(events={"path": name})
