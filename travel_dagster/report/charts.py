"""Charts as SVG. Text stays text, so the browser's fonts draw Chinese and Japanese."""

import io
import math
import re
import unicodedata
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart
from travel_dagster.report.rendering import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = [
    "#2563a8",
    "#e07b1a",
    "#2f8f5b",
    "#c8403a",
    "#7a56c2",
    "#1798a8",
    "#c2488f",
    "#8a6d1f",
    "#1f2937",
]
TEXT_COLOUR, SECONDARY_COLOUR, OTHERS_COLOUR, GRID_COLOUR = (
    "#1f2937",
    "#667085",
    "#c3cad4",
    "#eaedf1",
)
FONT_SIZE, WIDTH, PLOT_HEIGHT, BAR_HEIGHT, TOP, BOTTOM, LABEL_WIDTH = 9, 420, 190, 15, 30, 36, 170
"""In points."""
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "travel-dagster",
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "font.size": FONT_SIZE,
    "axes.labelcolor": SECONDARY_COLOUR,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID_COLOUR,
    "date.converter": "concise",
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    **{f"{axis}tick.color": SECONDARY_COLOUR for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}


class Plot(Chart):
    """A chart that shows itself in a notebook."""

    def _repr_svg_(self) -> str:
        return render_svg(self)

    def __repr__(self) -> str:
        return f"<Plot: {self.title}>"

    def save(self, path: Path | str) -> None:
        """Write the chart to `path` as an SVG file."""
        Path(path).write_text(render_svg(self), encoding="utf-8")


def render_svg(chart: Chart) -> str:
    import matplotlib

    text = io.StringIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _draw_chart(chart).savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = text.getvalue()
    # The groups' ids would clash where several charts share a page.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return re.sub(r"'DejaVu Sans',[^;\"<]*sans-serif", "system-ui, sans-serif", svg)


def _draw_chart(chart: Chart) -> "Figure":
    groups = _split_series(chart)
    legend = {_truncate(name, 120): colour for name, colour, _ in groups if name}
    right = 14 + (max(map(_measure_text, legend)) + 22 if legend else 0)
    if chart.kind == "bars":
        labels = [_truncate(label, LABEL_WIDTH) for label in chart.data[chart.x]]
        left = max(map(_measure_text, labels), default=0) + 14
        figure, axes = _create_axes(left, right + 30, BAR_HEIGHT * max(len(labels), len(legend), 1))
        _draw_bars(axes, chart, groups, labels)
    else:
        figure, axes = _create_axes(54, right, PLOT_HEIGHT * (1.3 if chart.to_scale else 1))
        (_draw_lines if chart.kind == "lines" else _draw_points)(axes, chart, groups)
    _draw_text(
        axes,
        _truncate(chart.title, WIDTH - 10),
        (4, figure.get_figheight() * 72 - 12),
        weight="bold",
        size=FONT_SIZE + 0.5,
    )
    for row, (name, colour) in enumerate(legend.items()):
        x, y = WIDTH - right + 12, figure.get_figheight() * 72 - TOP - 7 - 14 * row
        _draw_text(axes, "●", (x, y), color=colour)
        _draw_text(axes, name, (x + 12, y))
    return figure


def _create_axes(left: float, right: float, height: float) -> tuple["Figure", "Axes"]:
    """Take explicit margins, because Matplotlib's own layouts draw everything twice."""
    from matplotlib.figure import Figure

    total_height = TOP + height + BOTTOM
    figure = Figure(figsize=(WIDTH / 72, total_height / 72), dpi=72)
    axes = figure.add_axes(
        (left / WIDTH, BOTTOM / total_height, 1 - (left + right) / WIDTH, height / total_height)
    )
    axes.set_title("", y=1)
    return figure, axes


Groups = list[tuple[str, str, pl.DataFrame]]


def _split_series(chart: Chart) -> Groups:
    """Return the name, colour and rows of each series. Rows beyond the palette are grey."""
    data = chart.data.with_row_index("_index")
    if not chart.series:
        return [("", COLOURS[0], data)]
    series = pl.col(chart.series).cast(pl.String)
    sizes = data.drop_nulls(chart.series).group_by(series, maintain_order=True).len("_rows")
    largest = set(
        sizes.sort("_rows", descending=True, maintain_order=True).head(len(COLOURS))[chart.series]
    )
    names = [name for name in sizes[chart.series] if name in largest]
    other_rows = data.filter(~series.is_in(names).fill_null(False))
    named = [
        (name, colour, data.filter(series == name))
        for name, colour in zip(names, COLOURS, strict=False)
    ]
    return named + [("others" * (sizes.height > len(names)), OTHERS_COLOUR, other_rows)] * (
        other_rows.height > 0
    )


def _draw_bars(axes: "Axes", chart: Chart, groups: Groups, labels: list[str]) -> None:
    for _, colour, rows in groups:
        axes.hlines(
            rows["_index"],
            0,
            _to_floats(rows[chart.y]),
            colour,
            linewidth=BAR_HEIGHT - 4.5,
            capstyle="butt",
        )
    values = ends = _to_floats(chart.data[chart.y])
    if chart.interval:
        low, ends = (_to_floats(chart.data[end]) for end in chart.interval)
        axes.hlines(range(len(labels)), low, ends, TEXT_COLOUR, linewidth=1)
    axes.set(yticks=[], ylim=(max(len(labels), 1) - 0.4, -0.6), xlabel=_format_column_name(chart.y))
    axes.margins(x=0.01)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")
    axes.autoscale_view(scaley=False)
    for index, (label, value, end) in enumerate(zip(labels, values, ends, strict=True)):
        x, y = axes.transData.transform((np.nanmax([0, value, end]), index))
        _draw_text(axes, label, (axes.bbox.x0 - 5, y), ha="right")
        _draw_text(
            axes, format_number(value), (x + 4, y), color=SECONDARY_COLOUR, size=FONT_SIZE - 1
        )


def _draw_lines(axes: "Axes", chart: Chart, groups: Groups) -> None:
    for _, colour, rows in groups:
        x = rows[chart.x].to_numpy()
        axes.plot(
            x,
            _to_floats(rows[chart.y]),
            color=colour,
            marker="o" if rows.height < 20 else None,
            markersize=3.5,
        )
        if chart.interval:
            low, high = (_to_floats(rows[end]) for end in chart.interval)
            axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    if chart.data[chart.x].dtype == pl.String:
        names = chart.data[chart.x].unique(maintain_order=True).to_list()
        axes.set_xticks(
            names[
                :: max(
                    1, math.ceil(sum(_measure_text(name) + 8 for name in names) / axes.bbox.width)
                )
            ]
        )
    _format_axes(axes, chart, "y")
    if chart.label:
        axes.margins(0.1)
        axes.autoscale_view()
        _label_points(axes, chart)


def _draw_points(axes: "Axes", chart: Chart, groups: Groups) -> None:
    for _, colour, rows in groups:
        size: float = 4 if chart.data.height > 100 and not chart.label else 6
        if colour == OTHERS_COLOUR or rows.height > 100:
            size = 2.5
        x, y = _to_floats(rows[chart.x]), _to_floats(rows[chart.y])
        axes.plot(
            x,
            y,
            "o",
            color=colour,
            markersize=size,
            markeredgewidth=0,
            zorder=2 + (colour != OTHERS_COLOUR),
        )
    axes.margins(0.08)
    _format_axes(axes, chart, "both")
    if chart.to_scale:
        # Degrees of longitude shrink towards the poles.
        latitude = _to_floats(chart.data[chart.y]) if chart.y == "lat" else np.zeros(0)
        latitude = latitude[np.isfinite(latitude)]
        middle = float(np.median(latitude)) if len(latitude) else 0
        axes.set_aspect(1 / max(math.cos(math.radians(middle)), 0.1), "datalim")
    axes.autoscale_view()
    axes.apply_aspect()
    if chart.y == "lat" and max(map(abs, axes.get_ylim())) > 90:
        axes.set_yticks(
            [degrees for degrees in range(-90, 91, 30) if axes.viewLim.containsy(degrees)]
        )
    if chart.label:
        _label_points(axes, chart)


def _label_points(axes: "Axes", chart: Chart) -> None:
    """Draw each label on the first free side of its point, and omit it if there is none."""
    from matplotlib.transforms import Bbox

    points = chart.data.select(chart.x, chart.y, chart.label).drop_nulls().rows()
    anchors = [(axes.transData.transform((x, y)), _truncate(label, 120)) for x, y, label in points]
    occupied = [Bbox.from_bounds(x - 2, y - 2, 4, 4) for (x, y), _ in anchors]
    for (x, y), label in anchors:
        width = _measure_text(label) * 0.9
        label_offsets = [
            (5, 0),
            (-5 - width, 0),
            (-width / 2, 8),
            (-width / 2, -8),
            (4, 7),
            (4, -7),
            (-4 - width, -7),
        ]
        for box in (Bbox.from_bounds(x + dx, y + dy - 4, width, 8) for dx, dy in label_offsets):
            if (
                box.x0 >= axes.bbox.x0
                and box.x1 <= axes.bbox.x1 + 10
                and not box.count_overlaps(occupied)
            ):
                side = "left" if box.x0 > x else "right" if box.x1 < x else "center"
                anchor_x = {"left": box.x0, "right": box.x1, "center": x}[side]
                _draw_text(axes, label, (anchor_x, box.y0 + 4), ha=side, size=FONT_SIZE - 1)
                occupied.append(box)
                break


def _format_axes(axes: "Axes", chart: Chart, grid: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    if (chart.x, chart.y) == ("x", "y"):
        axes.set(xticks=[], yticks=[])
        return
    for axis, column in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        axis.set_label_text(_format_column_name(column))
        dtype = chart.data[column].dtype
        if dtype.is_numeric():
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=dtype.is_integer()))
    axes.grid(axis=grid)


def _draw_text(axes: "Axes", text: str, position: tuple[float, float], **style: Any) -> None:
    """`position` is in points from the figure's lower left corner."""
    from matplotlib.transforms import IdentityTransform

    axes.figure.text(*position, text, transform=IdentityTransform(), va="center_baseline", **style)


def _to_floats(column: pl.Series) -> np.ndarray:
    return column.cast(pl.Float64).to_numpy()


def _format_column_name(column: str) -> str:
    return re.sub(r"\b(ndcg|auc|mrr)\b", lambda match: match[0].upper(), column.replace("_", " "))


def _measure_text(text: str) -> float:
    return FONT_SIZE * sum(
        1 if unicodedata.east_asian_width(character) in "WF" else 0.58 for character in text
    )


def _truncate(value: Any, width: float) -> str:
    # XML cannot hold control characters.
    text = "".join(character if character.isprintable() else " " for character in str(value)[:120])
    prefix = next(
        text[:end] for end in range(len(text), -1, -1) if _measure_text(text[:end]) <= width
    )
    return text if prefix == text else f"{prefix[:-1]}…"
