from datetime import datetime

import polars as pl

from travel_dagster.report.preview_charts import build_table_chart
from travel_dagster.report.previews import format_preview_table


def format_preview_lines(asset, table):
    return format_preview_table(asset, table, table.height).splitlines()


def test_a_short_table_is_complete_and_has_no_note():
    lines = format_preview_lines("items", pl.DataFrame({"item_id": range(25)}))
    assert len(lines) == 2 + 25


def test_the_note_names_the_rows_columns_and_cells_that_were_cut():
    table = pl.DataFrame({f"c{index}": ["x" * 300] * 1000 for index in range(20)})
    note, _, _, _, first_row, *_ = format_preview_lines("items", table)
    assert "10 of 1,000 rows" in note and "16 of 20 columns" in note and "200 characters" in note
    assert first_row.count("…") == 16


def test_the_bad_file_and_the_baseline_come_first():
    names = [f"n{index}" for index in range(100)]
    files = pl.DataFrame({"file": names, "quarantined": [0] * 99 + [7]})
    assert format_preview_lines("input_files", files)[4] == "| n99 | 7 |"
    leaderboard = pl.DataFrame({"strategy": [*names, "default"], "ndcg": 0.1, "baseline": "n70"})
    rows = format_preview_lines("leaderboard", leaderboard)[4:7]
    assert [row.split()[1] for row in rows] == ["n70", "default", "n0"]


def test_the_plot_of_events_shows_a_week_without_rows():
    times = [datetime(2026, 1, day) for day in (5, 6, 19)]
    chart = build_table_chart("events", pl.DataFrame({"timestamp": times, "event_type": "view"}))
    assert chart.data.select("event_type", "rows").rows() == [("view", 2), ("view", 0), ("view", 1)]
    chart = build_table_chart("impressions", pl.DataFrame({"timestamp": times}))
    assert chart.data["rows"].to_list() == [2, 0, 1]
