"""The summary of a dataset or model, as the Dagster UI and the report display it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

Kind = Literal["bars", "lines", "points"]


@dataclass(frozen=True)
class Chart:
    kind: Kind
    title: str
    data: pl.DataFrame
    x: str
    """The x column. For bars, which are horizontal, it holds the labels."""
    y: str
    series: str | None = None
    """A column that sets the colour. Rows with a null are grey."""
    interval: tuple[str, str] | None = None
    """Columns with the low and high ends of y."""
    label: str | None = None
    """A column of text to write beside points."""

    @property
    def to_scale(self) -> bool:
        """Whether both axes need one scale: a map (lon, lat) or a projection (x, y)."""
        return self.kind == "points" and (self.x, self.y) in (("lon", "lat"), ("x", "y"))


@dataclass(frozen=True)
class Summary:
    table: pl.DataFrame
    """The content in readable form, with external ids. `show` prints it and the UI previews it."""
    figures: dict[str, float | int | str] = field(default_factory=dict)
    chart: Chart | None = None
    row_count: int | None = None
    """The number of rows of the whole content, if `table` holds only the first."""

    def to_artifact(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "figures": self.figures,
            "chart": self.chart and dict(vars(self.chart)),
        }

    @classmethod
    def from_artifact(cls, artifact: dict[str, Any]) -> "Summary":
        chart = artifact.get("chart")
        return cls(artifact["table"], artifact.get("figures", {}), chart and Chart(**chart))
