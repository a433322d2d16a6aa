"""The layout of the debug page's map, which is plain SVG and needs no tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from travel_dagster.dataset.geo import EARTH_RADIUS_KM

WIDTH, HEIGHT, MARGIN = 520, 340, 30
SCALE_BAR_PIXELS = 100
KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)


@dataclass(frozen=True)
class MapLayout:
    markers: list[dict[str, Any]]
    """x, y, rank, name and list_index, which is None for the user."""
    scale_km: float
    scale_length: float
    width: int = WIDTH
    height: int = HEIGHT


def compute_map_layout(
    lists: Sequence[Sequence[dict[str, Any]]], lat: float | None, lon: float | None
) -> MapLayout | None:
    """Return the map of `lists` and a user at `lat`, `lon`, or None if no item has coordinates."""
    markers = [
        item | {"list_index": list_index, "name": item["name"] or item["item_id"]}
        for list_index, items in enumerate(lists)
        for item in reversed(items)
        if item["lat"] is not None and item["lon"] is not None
    ]
    if not markers:
        return None
    if lat is not None:
        markers.append({"list_index": None, "name": "The user", "lat": lat, "lon": lon})
    origin = markers[0]
    longitude_scale = math.cos(math.radians(origin["lat"]))
    # Longitudes are wrapped around the first marker, so that the date line splits no map.
    xs = [
        ((marker["lon"] - origin["lon"] + 180) % 360 - 180) * longitude_scale for marker in markers
    ]
    ys = [marker["lat"] for marker in markers]
    degrees_per_pixel = max(
        (max(xs) - min(xs)) / (WIDTH - 2 * MARGIN),
        (max(ys) - min(ys)) / (HEIGHT - 2 * MARGIN),
        1e-5,
    )
    for marker, x, y in zip(markers, xs, ys, strict=True):
        marker["x"] = WIDTH / 2 + (x - (max(xs) + min(xs)) / 2) / degrees_per_pixel
        marker["y"] = HEIGHT / 2 - (y - (max(ys) + min(ys)) / 2) / degrees_per_pixel
    km_per_pixel = degrees_per_pixel * KM_PER_DEGREE
    scale_km = float(f"{SCALE_BAR_PIXELS * km_per_pixel:.1g}")
    return MapLayout(markers, scale_km, scale_km / km_per_pixel)
