"""Find the hazards in a body-wide corridor of a path grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wearable.guidance.walkway.occupancy_map import (
    CENTRE_COLUMN,
    DILATION_COLUMN_COUNT,
    FORWARD_OFFSETS_M,
    FORWARD_STEP_M,
    LATERAL_OFFSETS_M,
    LATERAL_STEP_M,
    OccupancyLayer,
    PathGrid,
)
from wearable.walkway_messages import MapCell, PathMap, Surface, SurfaceClass, WalkwayLabel

_DILATION_M = DILATION_COLUMN_COUNT * LATERAL_STEP_M
_BODY_HALF_WIDTH_M = 0.33
_CENTRE_HALF_WIDTH_M = 0.06
_FRONT_ROW_COUNT = 4
"""The rows behind a hazard's nearest cell that count towards its width and class."""
_MIN_FLANK_LENGTH_M = 1.0
_MAX_POLE_WIDTH_M = 0.5
_MIN_WALL_WIDTH_M = 1.0
_MIN_GROUND_WEIGHT = 1.2
_ROAD_FRACTION = 0.7
_SIDEWALK_FRACTION = 0.35
_MIN_KERB_GROUND_WEIGHT = 3.5
"""Ground that only the first few scans saw differs from the rest by chance."""
_MIN_ROAD_FRACTION_STEP = 0.5
_SURFACE_ROW_COUNT = 8
_SIDE_COLUMN_COUNT = 6
_CENTRE_COLUMNS = slice(CENTRE_COLUMN - 3, CENTRE_COLUMN + 4)


@dataclass(frozen=True)
class EvidenceThresholds:
    min_hit_weight: float
    min_hit_fraction: float
    min_width_m: float = 0.0


OBSTACLE_THRESHOLDS = EvidenceThresholds(2.0, 0.5)
OVERHEAD_THRESHOLDS = EvidenceThresholds(2.8, 0.45, 0.15)
STAIRS_THRESHOLDS = EvidenceThresholds(2.5, 0.5, 0.5)
DROP_THRESHOLDS = EvidenceThresholds(2.5, 0.35, 0.6)


@dataclass(frozen=True)
class Finding:
    """The nearest occupied part of the corridor in one layer."""

    label: WalkwayLabel
    distance_m: float
    """Along the path."""
    left_m: float
    """With `right_m`, its lateral extent from the centre of the path, left negative."""
    right_m: float
    hit_weight: float
    slope: int = 0
    """For stairs: 1 up, -1 down, or 0 if unknown."""

    @property
    def clearance_m(self) -> float:
        return max(self.left_m, -self.right_m, 0.0)


def find_hazards(grid: PathGrid, underfoot: Surface | None, margin_m: float = 0.0) -> list[Finding]:
    """Return at most one finding for each layer, nearest first. `margin_m` widens the corridor for obstacles."""
    half_width_m = _BODY_HALF_WIDTH_M + margin_m
    obstacle = _find_obstacle(grid, half_width_m)
    stairs = _find_stairs(grid) if underfoot != "stairs" else None
    drop = _find_front(grid.drop, DROP_THRESHOLDS, _CENTRE_HALF_WIDTH_M)
    overhead = _find_front(grid.overhead, OVERHEAD_THRESHOLDS, _BODY_HALF_WIDTH_M)
    kerb = _find_kerb(grid) if underfoot != "road" else None
    findings = [obstacle, stairs, kerb]
    if drop is not None:
        findings.append(drop.make_finding("drop"))
    if overhead is not None:
        findings.append(overhead.make_finding("overhead"))
    return sorted((finding for finding in findings if finding is not None), key=lambda finding: finding.distance_m)


def classify_surface(grid: PathGrid, rows: slice) -> Surface | None:
    """Return the surface of the corridor over `rows`, or None if it was not seen or the scans disagree."""
    road_fraction = _compute_road_fraction(grid, rows, _CENTRE_COLUMNS)
    if road_fraction is None:
        return None
    if road_fraction >= _ROAD_FRACTION:
        return "road"
    return "sidewalk" if road_fraction <= _SIDEWALK_FRACTION else None


def find_far_kerb_m(grid: PathGrid) -> float | None:
    """Return the distance at which the road ends in a sidewalk along the centre of the path."""
    row = _find_surface_change(grid, "sidewalk")
    return None if row is None else row * FORWARD_STEP_M


def make_path_map(grid: PathGrid) -> PathMap:
    cells = np.where(2 * grid.road_weight > grid.ground_weight, MapCell.ROAD, MapCell.SIDEWALK).astype(np.uint8)
    cells[grid.ground_weight < _MIN_GROUND_WEIGHT] = MapCell.UNKNOWN
    for layer, thresholds, cell in (
        (grid.stairs, STAIRS_THRESHOLDS, MapCell.STAIRS),
        (grid.drop, DROP_THRESHOLDS, MapCell.DROP),
        (grid.overhead, OVERHEAD_THRESHOLDS, MapCell.OVERHEAD),
        (grid.obstacle, OBSTACLE_THRESHOLDS, MapCell.OBSTACLE),
    ):
        if layer is not None:
            cells[_find_occupied_cells(layer, thresholds)] = cell
    return PathMap(cells, len(FORWARD_OFFSETS_M) * FORWARD_STEP_M, len(LATERAL_OFFSETS_M) * LATERAL_STEP_M)


@dataclass(frozen=True)
class _Front:
    """The occupied cells that the wearer would reach first: a run of columns over a few rows."""

    rows: slice
    columns: slice
    distance_m: float
    hit_weight: float

    @property
    def width_m(self) -> float:
        return int(self.columns.stop - self.columns.start) * LATERAL_STEP_M - 2 * _DILATION_M

    def make_finding(self, label: WalkwayLabel, slope: int = 0) -> Finding:
        left_m = float(LATERAL_OFFSETS_M[self.columns.start]) + _DILATION_M
        right_m = float(LATERAL_OFFSETS_M[self.columns.stop - 1]) - _DILATION_M
        return Finding(
            label=label,
            distance_m=self.distance_m,
            left_m=min(left_m, right_m),
            right_m=max(left_m, right_m),
            hit_weight=self.hit_weight,
            slope=slope,
        )


def _find_occupied_cells(layer: OccupancyLayer, thresholds: EvidenceThresholds) -> NDArray[np.bool_]:
    return (layer.hit_weight >= thresholds.min_hit_weight) & (layer.hit_fraction >= thresholds.min_hit_fraction)


def _find_front(layer: OccupancyLayer | None, thresholds: EvidenceThresholds, half_width_m: float) -> _Front | None:
    if layer is None:
        return None
    is_occupied = _find_occupied_cells(layer, thresholds)
    is_in_corridor = np.abs(LATERAL_OFFSETS_M) <= max(half_width_m - _DILATION_M, 0.0) + 1e-3
    is_blocking = is_occupied & is_in_corridor
    for row in np.flatnonzero(is_blocking.any(axis=1)).tolist():
        rows = slice(row, row + _FRONT_ROW_COUNT)
        weights = layer.hit_weight[rows] * is_blocking[rows]
        row_offset, column = np.unravel_index(weights.argmax(), weights.shape)
        gap_columns = np.flatnonzero(~is_occupied[rows].any(axis=0))
        first_column = gap_columns[gap_columns < column].max(initial=-1) + 1
        end_column = gap_columns[gap_columns > column].min(initial=len(LATERAL_OFFSETS_M))
        peak_row = row + row_offset
        front = _Front(
            rows=rows,
            columns=slice(int(first_column), int(end_column)),
            distance_m=max(float(FORWARD_OFFSETS_M[peak_row] + layer.range_offset_m[peak_row, column]), 0.0),
            hit_weight=float(weights.max()),
        )
        if front.width_m >= thresholds.min_width_m or not thresholds.min_width_m:
            return front
    return None


def _find_obstacle(grid: PathGrid, half_width_m: float) -> Finding | None:
    front = _find_front(grid.obstacle, OBSTACLE_THRESHOLDS, half_width_m)
    if grid.obstacle is None or front is None:
        return None
    has_flank = _has_flank(_find_occupied_cells(grid.obstacle, OBSTACLE_THRESHOLDS), front)
    if has_flank:
        # A small error in the direction of travel makes a wall beside the path graze the corridor.
        front = _find_front(grid.obstacle, OBSTACLE_THRESHOLDS, _CENTRE_HALF_WIDTH_M)
        if front is None:
            return None
    weights = {name: values[front.rows, front.columns].sum() for name, values in grid.class_weights.items()}
    surface_class = max(weights, key=weights.__getitem__)
    if surface_class == SurfaceClass.STRUCTURE and (has_flank or front.width_m >= _MIN_WALL_WIDTH_M):
        return front.make_finding("wall")
    # The network labels a near pole as structure.
    is_pole = surface_class != SurfaceClass.OBJECT and front.width_m <= _MAX_POLE_WIDTH_M
    return front.make_finding("pole" if is_pole else "obstacle")


def _has_flank(is_occupied: NDArray[np.bool_], front: _Front) -> bool:
    """Whether `front` continues something that runs beside the corridor, nearer to the wearer."""
    is_left = front.columns.start + front.columns.stop - 1 < 2 * CENTRE_COLUMN
    side = is_occupied[:, :CENTRE_COLUMN] if is_left else is_occupied[:, CENTRE_COLUMN + 1 :]
    row_count = round(_MIN_FLANK_LENGTH_M / FORWARD_STEP_M)
    nearer_rows = side[max(front.rows.start - 2 * row_count, 0) : front.rows.start]
    return bool(nearer_rows.any(axis=1).sum() >= min(row_count, max(len(nearer_rows), 1)))


def _find_stairs(grid: PathGrid) -> Finding | None:
    front = _find_front(grid.stairs, STAIRS_THRESHOLDS, _BODY_HALF_WIDTH_M / 2)
    if front is None:
        return None
    mean_slope = float(grid.stairs_slope[front.rows, front.columns].mean())
    return front.make_finding("stairs", int(np.sign(mean_slope)) if abs(mean_slope) >= 0.5 else 0)


def _find_kerb(grid: PathGrid) -> Finding | None:
    row = _find_surface_change(grid, "road")
    if row is None:
        return None
    # If the path meets the road at a shallow angle, the road is already beside the rows before that.
    nearer_rows = slice(max(row - _SURFACE_ROW_COUNT, 0), row)
    left_fraction = _compute_road_fraction(grid, nearer_rows, slice(0, _SIDE_COLUMN_COUNT)) or 0.0
    right_fraction = _compute_road_fraction(grid, nearer_rows, slice(-_SIDE_COLUMN_COUNT, None)) or 0.0
    max_offset_m = float(LATERAL_OFFSETS_M[-1])
    left_m = _BODY_HALF_WIDTH_M if right_fraction - left_fraction > _ROAD_FRACTION else -max_offset_m
    right_m = -_BODY_HALF_WIDTH_M if left_fraction - right_fraction > _ROAD_FRACTION else max_offset_m
    return Finding(
        label="kerb",
        distance_m=row * FORWARD_STEP_M,
        left_m=left_m,
        right_m=right_m,
        hit_weight=float(grid.road_weight[row, CENTRE_COLUMN]),
    )


def _find_surface_change(grid: PathGrid, after: Surface) -> int | None:
    """Return the first row of `after`, if the centre of the path changes to it from the other of sidewalk and road."""
    road_excess = (2 * grid.road_weight - grid.ground_weight)[:, _CENTRE_COLUMNS].sum(axis=1)
    # The split that agrees with the most evidence.
    agreement = np.cumsum(-road_excess if after == "road" else road_excess)
    row = int(agreement.argmax()) + 1
    nearer_rows = slice(max(row - 1 - _SURFACE_ROW_COUNT, 0), max(row - 1, 1))
    nearer_fraction = _compute_road_fraction(grid, nearer_rows, _CENTRE_COLUMNS)
    farther_fraction = _compute_road_fraction(grid, slice(row + 1, row + 1 + _SURFACE_ROW_COUNT), _CENTRE_COLUMNS)
    if nearer_fraction is None or farther_fraction is None:
        return None
    if grid.ground_weight[nearer_rows, _CENTRE_COLUMNS].mean() < _MIN_KERB_GROUND_WEIGHT:
        return None
    step = farther_fraction - nearer_fraction if after == "road" else nearer_fraction - farther_fraction
    return row if step >= _MIN_ROAD_FRACTION_STEP else None


def _compute_road_fraction(grid: PathGrid, rows: slice, columns: slice) -> float | None:
    """Return None if too little of the ground there has been seen."""
    ground_weight = grid.ground_weight[rows, columns]
    if not ground_weight.size or ground_weight.mean() < _MIN_GROUND_WEIGHT:
        return None
    return float(grid.road_weight[rows, columns].sum() / ground_weight.sum())
