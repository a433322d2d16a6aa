"""Input beyond the stated limits is refused by name."""

import gzip

import pytest

from travel_dagster.dataset.compact import sort_table
from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers import files, limits

HEADER = "user_id,item_id,timestamp,query\n"
ROW = "u,i,2024-01-01,{}\n"


def test_long_cells_are_kept_up_to_the_limit(inputs):
    rows = ROW.format("q" * limits.MAX_CELL_BYTES) + ROW.format("q" * (limits.MAX_CELL_BYTES + 1))
    tables = inputs.read(events=HEADER + rows + "u" * limits.MAX_ID_BYTES + ROW.format(""))
    assert tables["events"].height == 1
    assert tables["quarantine"]["column"].to_list() == ["query", "user_id"]
    assert tables["quarantine"]["value"].str.len_chars().max() <= 200


@pytest.mark.parametrize("preceding_count", [0, 100])
def test_a_line_above_the_limit(inputs, preceding_count):
    with pytest.raises(TravelError, match="longer than the limit of 8 MiB"):
        inputs.read(
            events=HEADER
            + ROW.format("") * preceding_count
            + ROW.format("q" * 3 * limits.MAX_LINE_BYTES)
        )


def test_a_file_may_have_more_than_1000_columns(inputs):
    path = inputs.write("wide.csv", "item_id" + ",c" * 1000 + "\ni" + ",1" * 1000)
    rows = files.read_sheet(path, {"itemid"}).rows
    assert sort_table(rows, rows.columns).row(0) == ("i", *["1"] * 1000, 2)


def test_too_many_columns(inputs):
    with pytest.raises(TravelError, match="the limit is 2,000"):
        inputs.read(
            events=HEADER.strip() + "".join(f",c{number}" for number in range(limits.MAX_COLUMNS))
        )


def test_a_file_above_the_compression_ratio(inputs):
    megabyte = gzip.compress(b"0" * 2**20)
    inputs.write("log.csv.gz", megabyte * 1000)
    with pytest.raises(TravelError, match="more than the limit"):
        inputs.read(events={"path": "log.csv.gz"})
