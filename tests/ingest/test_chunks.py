"""A file that is read in many chunks gives the same rows as in one chunk."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from travel_dagster.dataset.compact import flag_possible_duplicates, map_distinct, sort_table
from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers import decoding, delimited, files

HEADER = "user_id,item_id,timestamp,event_type,price,query\n"


def make_rows(count, event="view", price="1.280", query="lake"):
    return "".join(
        f"u{n % 9},i{n % 5},01/{1 + n % 12:02}/2024,{event},{price},{query}\n" for n in range(count)
    )


@pytest.fixture
def use_small_chunks(monkeypatch):
    def patch_sizes():
        monkeypatch.setattr(decoding, "CHUNK_CHARACTERS", 64)
        monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 256)

    return patch_sizes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_last_rows_explain_the_first(inputs, use_small_chunks, encoding, line_end):
    last_rows = 'u1,i1\nu1,i1,25/12/2024,view,"2,5","杭州西湖风景名胜区的门票价格"\n'
    text = HEADER + make_rows(40) + make_rows(9, query='"two\nlines"') + last_rows
    content = text.replace("\n", line_end).encode(encoding)
    settings = {"csv": content, "encoding": "gbk"}
    expected = inputs.read(events=settings)
    use_small_chunks()
    for name, table in inputs.read(events=settings).items():
        assert_frame_equal(table, expected[name])
    events = expected["events"]
    assert events["timestamp"].dt.month().n_unique() == 12
    assert set(events["price"]) == {1280, 2.5}
    assert events["query"][-1] == "杭州西湖风景名胜区的门票价格"
    assert expected["quarantine"]["line"].to_list() == [60]


def test_a_wrong_byte_is_named_by_its_line(inputs, use_small_chunks):
    use_small_chunks()
    with pytest.raises(TravelError, match="line 42 is not utf-8"):
        inputs.read(
            events={"csv": (HEADER + make_rows(40)).encode() + b"\xff\n", "encoding": "utf-8"}
        )


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_top_reads_whole_rows_and_reports_the_cut(inputs, monkeypatch, use_small_chunks, name):
    table = pl.read_csv((HEADER + make_rows(100)).encode(), infer_schema=False)
    path = inputs.root / name
    writers = {".csv": table.write_csv, ".jsonl": table.write_ndjson}
    writers.get(path.suffix, table.write_parquet)(path)
    assert not files.read_sheet(path, {"userid"}, top=True).is_truncated
    use_small_chunks()
    monkeypatch.setattr(files, "TOP_ROWS", 20)
    monkeypatch.setattr(files, "TOP_BYTES", 500)
    sheet = files.read_sheet(path, {"userid"}, top=True)
    assert sheet.is_truncated and sheet.malformed.is_empty()
    assert 0 < sheet.rows.height <= 20
    assert sheet.rows.select(table.columns).rows() == table.head(sheet.rows.height).rows()


def test_categories_behave_as_their_text():
    text = pl.DataFrame({"a": ["b", None, "é", "B", "b", "b"], "n": [2, 1, 1, 1, 1, 2]})
    table = text.cast({"a": pl.Categorical})
    assert sort_table(table, ["a", "n"]).rows() == text.sort("a", "n").rows()
    assert map_distinct(table["a"], lambda texts: texts.fill_null("?") + "!").to_list()[:3] == [
        "b!",
        "?!",
        "é!",
    ]
    assert flag_possible_duplicates(table).to_list() == text.is_duplicated().to_list()
