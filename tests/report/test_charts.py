from xml.etree import ElementTree

import polars as pl
import pytest

from travel_dagster.core.summary import Chart
from travel_dagster.report.charts import render_svg

SVG = "{http://www.w3.org/2000/svg}"


def extract_texts(chart):
    return [text.text for text in ElementTree.fromstring(render_svg(chart)).iter(f"{SVG}text")]


@pytest.mark.parametrize("kind", ["bars", "lines", "points"])
def test_any_text_and_any_number_make_valid_svg(kind):
    names = ["<b>&</b>", "$x^$", "_東尋坊", "a\x00b"]
    data = pl.DataFrame(
        {"name": names, "index": [1, 2, 3, 4], "value": [-1.0, 2.0, None, float("nan")]}
    )
    chart = Chart(
        kind, "<title>", data, "name" if kind == "bars" else "index", "value", "name", label="name"
    )
    assert {"<title>", "<b>&</b>", "$x^$", "_東尋坊", "a b"} <= set(extract_texts(chart))
    assert render_svg(chart) == render_svg(chart)


def test_series_too_many_to_tell_apart_become_others():
    cities = [f"city {number}" for number in range(12)] + ["city 11"] * 3
    data = pl.DataFrame({"city": cities, "x": range(15), "y": range(15)})
    legend = [
        text
        for text in extract_texts(Chart("points", "Map", data, "x", "y", "city"))
        if text not in ("●", "Map")
    ]
    assert legend == [*cities[:8], "city 11", "others"]


def test_a_map_keeps_distances():
    # At 60° north, two degrees of longitude are as long as one of latitude.
    corners = pl.DataFrame({"lon": [10.0, 12.0, 10.0], "lat": [60.0, 60.0, 61.0]})
    dots = ElementTree.fromstring(render_svg(Chart("points", "Map", corners, "lon", "lat"))).iter(
        f"{SVG}use"
    )
    origin, east, north = ((float(dot.get("x")), float(dot.get("y"))) for dot in dots)
    assert east[0] - origin[0] == pytest.approx(origin[1] - north[1], rel=0.01)
