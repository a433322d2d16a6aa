"""The report as one HTML page that needs no script, font or network."""

import re
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

from travel_dagster.core.summary import Chart
from travel_dagster.evaluation.online.summary import format_test_tables
from travel_dagster.evaluation.trade_offs import build_trade_off_charts
from travel_dagster.report.breakdowns import build_importance_chart
from travel_dagster.report.charts import render_svg
from travel_dagster.report.rendering import create_environment


@dataclass(frozen=True)
class Page:
    html: str
    """Without the release status, which `file.write_report` adds."""
    answer: str
    sections: list[str]


def render_page(answer: str, executor: Executor, **variables: Any) -> Page:
    """Render templates/report.html, which uses `variables`. `executor` draws the charts."""
    from markupsafe import Markup

    svgs: list[Future[str]] = []

    def submit_chart(chart: Chart | None) -> str:
        if not (chart and chart.data.height):
            return ""
        svgs.append(executor.submit(render_svg, chart))
        return Markup(f"<!--chart {len(svgs) - 1}-->")

    environment = create_environment()
    environment.filters |= {
        "svg": submit_chart,
        "by_group": build_importance_chart,
        "trade_off_charts": build_trade_off_charts,
        "test_tables": format_test_tables,
        "headings": _find_headings,
    }
    html = environment.get_template("report.html").render(**variables)
    # Matplotlib escapes the text in a chart, and Jinja any user's text that resembles the marker.
    html = re.sub(r"<!--chart (\d+)-->", lambda marker: svgs[int(marker[1])].result(), html)
    return Page(html, answer, [title for _, title in _find_headings(html)])


def _find_headings(html: str) -> list[tuple[str, str]]:
    """Return the id and the title, still escaped, of each section of `html` that has one."""
    return re.findall(r'<section id="([^"]+)">\s*<header><h2>(.*?)</h2>', html)
