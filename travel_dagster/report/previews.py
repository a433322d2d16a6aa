"""The preview of an asset that the Dagster UI shows: some of its rows, its figures and a chart."""

import re
from typing import Any

import polars as pl

from travel_dagster.config.plan import DEFAULT
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.schema import INPUT_TABLES, LOGS
from travel_dagster.project.folder import INPUT_FILES
from travel_dagster.project.stored import AssetLoader
from travel_dagster.report.preview_charts import build_model_chart, build_table_chart
from travel_dagster.report.views import load_unchecked, summarise_value
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.code_version import compute_code_version
from travel_dagster.store.store import UNPARTITIONED, Entry

PREVIEW_ROWS, PREVIEW_COLUMNS, MAX_CELL_LENGTH = 10, 16, 200
MAX_COMPLETE_ROWS = 30
"""A table with up to this many rows is shown in full."""


def get_preview_version() -> str:
    """Return the version of the code that builds a preview. No asset's fingerprint covers it."""
    return compute_code_version(build_preview, "report.charts")


def build_preview(
    loader: AssetLoader, entry: Entry, artifact: Artifact | None = None, with_chart: bool = True
) -> tuple[dict[str, Any], Chart | None]:
    """Return the JSON that is stored beside `entry`, and the chart to render as its "chart".

    Without `artifact` it loads the value.
    """
    asset = entry.asset
    value = load_unchecked(loader, entry) if artifact is None else loader.decode(asset, artifact)
    if asset in INPUT_TABLES:
        summary = Summary(value["table"])  # Without casting every id to a string.
    else:
        summary = summarise_value(loader, entry, value, MAX_COMPLETE_ROWS)
    table, chart = summary.table, summary.chart if with_chart else None
    if with_chart and chart is None:
        is_source = asset in loader.project.plan.sources
        chart = build_model_chart(table) if is_source else build_table_chart(asset, table)
    row_count = summary.row_count or table.height
    preview = {
        "version": get_preview_version(),
        "rows": row_count,
        "schema": {name: _format_type(dtype) for name, dtype in table.schema.items()},
        "table": format_preview_table(asset, table, row_count, entry.period),
        "figures": {name: _round_small_float(value, 5) for name, value in summary.figures.items()},
        "chart": None,
    }
    return preview, chart if chart and chart.data.height else None


def format_preview_table(
    asset: str, table: pl.DataFrame, row_count: int, period: str = UNPARTITIONED
) -> str:
    """Return Markdown with the rows of `table` that matter most, after a note on what is cut."""
    shown_count = row_count if row_count <= MAX_COMPLETE_ROWS else PREVIEW_ROWS
    rows, order = _select_rows(asset, table, shown_count)
    rows = rows[:, :PREVIEW_COLUMNS]
    cuts = []
    if rows.height < row_count:
        cuts.append(f"{rows.height} of {row_count:,} rows ({order})")
    if rows.width < table.width:
        cuts.append(f"the first {rows.width} of {table.width} columns")
    if any(len(_format_text(value)) > MAX_CELL_LENGTH for row in rows.rows() for value in row):
        cuts.append(f"the first {MAX_CELL_LENGTH} characters of a cell")
    if not cuts:
        return format_markdown_table(rows)
    option = "" if period == UNPARTITIONED else f" --period {period}"
    command = f"`travel-dagster show PROJECT {asset}{option} --format csv`"
    note = f"This shows {' and '.join(cuts)}. {command} prints everything."
    return f"{note}\n\n{format_markdown_table(rows)}"


def _select_rows(asset: str, table: pl.DataFrame, count: int) -> tuple[pl.DataFrame, str]:
    """Return the `count` rows of `table` that matter most, and a description of their order."""
    if asset in (*LOGS, "weekly_activity"):
        return table.tail(count).reverse(), "newest first"
    if asset == INPUT_FILES:
        priority, order = -pl.col("quarantined"), "files with the most bad rows first"
    elif asset == "quarantine":
        priority = pl.int_range(pl.len()).over("file", "column", "reason")
        order = "one of each file and reason first"
    elif {"strategy", "ndcg"} <= set(table.columns) or asset == "auc":
        baselines = table["baseline"].drop_nulls().unique().to_list() if "baseline" in table else []
        priority = ~pl.col("strategy").is_in([DEFAULT, "best_sellers", *baselines])
        if "segment" in table:
            priority = pl.col("strategy") != DEFAULT
        order = "the default strategy and the baselines first"
    else:
        return table.head(count), "in stored order"
    return table.sort(priority, maintain_order=True).head(count), order


def format_markdown_table(table: pl.DataFrame) -> str:
    rows = [map(_format_cell, table.columns), ["---"] * table.width]
    rows += [map(_format_cell, row) for row in table.rows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _format_type(dtype: pl.DataType) -> str:
    return "String" if dtype in (pl.Categorical, pl.Enum) else str(dtype)


def _round_small_float(value: Any, digits: int) -> Any:
    is_small_float = isinstance(value, float) and abs(value) < 1000
    return float(f"{value:.{digits}g}") if is_small_float else value


def _format_text(value: Any) -> str:
    return "" if value is None else " ".join(str(_round_small_float(value, 4)).split())


def _format_cell(value: Any) -> str:
    text = _format_text(value)
    if len(text) > MAX_CELL_LENGTH:
        text = f"{text[:MAX_CELL_LENGTH]}…"
    return re.sub(r"([\\`*_\[\]<>|!~&:@])", r"\\\1", text)
