"""Validation and hit testing of a crossing's polygon, in a camera's pixels."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import shapely

type Point = tuple[float, float]
type Polygon = Sequence[Point]
_MIN_AREA_PX = 16


@lru_cache(maxsize=64)
def _build_geometry(corners: tuple[Point, ...]) -> shapely.Polygon:
    geometry = shapely.Polygon(corners)
    shapely.prepare(geometry)
    return geometry


def contains_point(polygon: Polygon, x: float, y: float) -> bool:
    """Points on the boundary are inside. An empty polygon contains nothing."""
    return bool(shapely.intersects_xy(_build_geometry(tuple(polygon)), x, y))


def validate_polygon(polygon: Polygon) -> str | None:
    """Return the cause and the remedy if `polygon` is invalid, otherwise None."""
    corners = [corner for corner, _ in groupby(polygon)]
    if len(corners) > 1 and corners[0] == corners[-1]:  # Drawing tools repeat the first corner.
        corners.pop()
    if len(set(corners)) < 3:
        return "has fewer than three corners. Give them as [[x, y], [x, y], [x, y]], in pixels"
    if len(set(corners)) < len(corners):
        return "has the same corner twice. List each once, in order around the crossing"
    geometry = _build_geometry(tuple(corners))
    if shapely.make_valid(geometry).area < _MIN_AREA_PX:
        return f"encloses under {_MIN_AREA_PX} pixels. Give its corners in pixels, not as fractions or along one line"
    if not geometry.is_valid:
        return "crosses itself. List its corners in order around the crossing"
    return None


def validate_polygon_bounds(polygon: Polygon, image_size: tuple[int, int]) -> str | None:
    """Return the cause and the remedy if a corner is outside an image of (width, height), otherwise None."""
    width, height = image_size
    for x, y in polygon:
        if x > width or y > height:
            return f"has the corner [{x:g}, {y:g}] outside the {width} by {height} image. Move it inside"
    return None
