"""An occupancy map around the wearer, which remembers what has left the image.

The map stores recent free-space profiles with their poses, and is rasterised on demand onto a grid along the path.
Unlike a fixed grid, this needs no resampling as the wearer moves, and keeps each measurement's own range tolerance.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wearable.guidance.walkway.odometry import GroundPose
from wearable.messages import FloatArray
from wearable.walkway_messages import MAX_RANGE_M, PROFILE_COLUMN_COUNT, FreeSpaceProfile, SurfaceClass

FORWARD_STEP_M = 0.2
LATERAL_STEP_M = 0.05
FORWARD_OFFSETS_M = np.arange(36, dtype=np.float32) * FORWARD_STEP_M
"""The rows of a path grid."""
LATERAL_OFFSETS_M = np.arange(-16, 17, dtype=np.float32) * LATERAL_STEP_M
"""The columns of a path grid, left negative."""
CENTRE_COLUMN = len(LATERAL_OFFSETS_M) // 2
DILATION_COLUMN_COUNT = 2
"""Measurements are widened by this many columns to each side, to allow for odometry drift."""

_MAX_SCAN_COUNT = 28
_UNTHINNED_SCAN_COUNT = 6
_MIN_SCAN_SPACING_M = 0.2
"""Older scans are thinned to this spacing, so that standing still does not erase the memory of the approach."""
_FULL_WEIGHT_RANGE_M = 5.0
_BASE_TOLERANCE_M = 0.12
_RELATIVE_TOLERANCE = 0.08
_SCAN_AGE_DECAY = 0.9
_MASK_ONLY_STAIRS_WEIGHT = 0.5
_TOP_VISIBLE_RANGE_FRACTION = 0.72
"""At this fraction of the nearest visible ground's range, the top of a knee-high obstacle is still in view."""
_MAX_OVERHEAD_MISS_RANGE_M = 4.5
"""Beyond this range, head height has too little parallax for its absence to count."""

# The rows of a scan's table.
_VISIBLE_FROM, _VISIBLE_TO, _ROAD_FROM, _ROAD_TO, _OBSTACLE, _OVERHEAD, _STAIRS, _DROP = range(8)
_OBSTACLE_WEIGHT, _OBSTACLE_CLASS, _STAIRS_SLOPE = range(8, 11)


@dataclass(frozen=True)
class OccupancyLayer:
    """Evidence for one kind of hazard. Each array is (len(FORWARD_OFFSETS_M), len(LATERAL_OFFSETS_M))."""

    hit_weight: FloatArray
    """The summed weight of the scans that found the hazard in each cell."""
    hit_fraction: FloatArray
    """The share of hits among the scans that had the cell in view, with recent scans weighted more."""
    range_offset_m: FloatArray
    """The mean measured range minus the cell's range."""


@dataclass(frozen=True)
class PathGrid:
    """Each array is (len(FORWARD_OFFSETS_M), len(LATERAL_OFFSETS_M)). A layer with no hit is None."""

    obstacle: OccupancyLayer | None
    overhead: OccupancyLayer | None
    stairs: OccupancyLayer | None
    drop: OccupancyLayer | None
    class_weights: dict[SurfaceClass, FloatArray]
    """The obstacle layer's hits, by class."""
    stairs_slope: FloatArray
    """The sum of the slope votes."""
    ground_weight: FloatArray
    """The summed weight of the scans that saw ground in each cell."""
    road_weight: FloatArray
    """The part of `ground_weight` that was road."""


class OccupancyMap:
    def __init__(self) -> None:
        self._poses: list[GroundPose] = []
        self._half_width_tans: list[float] = []
        self._tables: list[NDArray[np.float16]] = []

    def add_scan(self, head_pose: GroundPose, profile: FreeSpaceProfile) -> None:
        ranges = (profile.visible_from_m, profile.visible_to_m, profile.road_from_m, profile.road_to_m)
        hazard_ranges = (profile.obstacle_m, profile.overhead_m, profile.stairs_m, profile.drop_m)
        attributes = (profile.obstacle_weight, profile.obstacle_class, profile.stairs_slope)
        self._tables.append(np.array([*ranges, *hazard_ranges, *attributes], np.float16))
        self._poses.append(head_pose)
        self._half_width_tans.append(profile.half_width_tan)
        index = len(self._poses) - 1 - _UNTHINNED_SCAN_COUNT
        if index > 0 and self._poses[index].compute_distance_m(self._poses[index - 1]) < _MIN_SCAN_SPACING_M:
            self._remove_scan(index)
        if len(self._poses) > _MAX_SCAN_COUNT:
            self._remove_scan(0)

    def _remove_scan(self, index: int) -> None:
        del self._poses[index], self._half_width_tans[index], self._tables[index]

    def rasterise_path(self, path_pose: GroundPose) -> PathGrid:
        """Return the evidence on a grid that starts at `path_pose` and follows its azimuth. Needs at least one scan."""
        samples = _ScanSamples(path_pose, self._poses, self._half_width_tans, self._tables)
        ranges_m = samples.ranges_m
        visible_from_m = samples.sample_table(_VISIBLE_FROM)
        visible_to_m = samples.sample_table(_VISIBLE_TO)
        is_past_near_limit = samples.is_in_view & (ranges_m > visible_from_m)
        is_ground = is_past_near_limit & (ranges_m < visible_to_m)
        is_unoccluded = samples.is_in_view & (ranges_m < visible_to_m - samples.tolerances_m)
        is_free = is_past_near_limit & is_unoccluded
        road_from_m = samples.sample_table(_ROAD_FROM)
        is_road = is_ground & (ranges_m >= road_from_m) & (ranges_m < samples.sample_table(_ROAD_TO))

        obstacle_weights = samples.sample_table(_OBSTACLE_WEIGHT)
        is_free_above = is_unoccluded & (ranges_m > _TOP_VISIBLE_RANGE_FRACTION * visible_from_m)
        obstacle, is_obstacle = samples.accumulate_hits(
            samples.sample_table(_OBSTACLE), is_free_above, obstacle_weights
        )
        slopes = samples.sample_table(_STAIRS_SLOPE)
        stairs_weights = np.where(slopes == 0, np.float32(_MASK_ONLY_STAIRS_WEIGHT), np.float32(1))
        stairs, is_stairs = samples.accumulate_hits(samples.sample_table(_STAIRS), is_free, stairs_weights)
        class_weights = {}
        if obstacle is not None:
            classes = samples.sample_table(_OBSTACLE_CLASS)
            for surface_class in (SurfaceClass.STRUCTURE, SurfaceClass.POLE):
                class_weights[surface_class] = (is_obstacle & (classes == surface_class)).sum(axis=0, dtype=np.float32)
            class_weights[SurfaceClass.OBJECT] = is_obstacle.sum(axis=0) - sum(class_weights.values())
        stairs_slope = np.zeros(ranges_m.shape[1:], np.float32)
        if stairs is not None:
            stairs_slope = (slopes * is_stairs).sum(axis=0)
        # Distant road is often labelled sidewalk, so near views count for much more.
        surface_weights = samples.weights**2
        return PathGrid(
            obstacle=obstacle,
            overhead=samples.accumulate_hits(
                samples.sample_table(_OVERHEAD), is_unoccluded & (ranges_m < _MAX_OVERHEAD_MISS_RANGE_M)
            )[0],
            stairs=stairs,
            drop=samples.accumulate_hits(samples.sample_table(_DROP), is_free)[0],
            class_weights=class_weights,
            stairs_slope=stairs_slope,
            ground_weight=(is_ground * surface_weights).sum(axis=0),
            road_weight=(is_road * surface_weights).sum(axis=0),
        )


class _ScanSamples:
    """Each cell of a path grid as each scan saw it. Arrays are (scan count, grid rows, grid columns)."""

    def __init__(
        self,
        path_pose: GroundPose,
        poses: list[GroundPose],
        half_width_tans: list[float],
        tables: list[NDArray[np.float16]],
    ) -> None:
        transforms = []
        for pose, half_width_tan in zip(poses, half_width_tans, strict=True):
            turn_rad = path_pose.azimuth_rad - pose.azimuth_rad
            origin_m = pose.convert_to_local(path_pose.x_m, path_pose.z_m)
            transforms.append((*origin_m, math.sin(turn_rad), math.cos(turn_rad), half_width_tan))
        right_m, forward_m, sine, cosine, half_width = np.array(transforms, np.float32).T[:, :, None, None]
        rights_m = right_m + sine * FORWARD_OFFSETS_M[:, None] + cosine * LATERAL_OFFSETS_M
        forwards_m = forward_m + cosine * FORWARD_OFFSETS_M[:, None] - sine * LATERAL_OFFSETS_M
        self.ranges_m = np.sqrt(rights_m * rights_m + forwards_m * forwards_m)
        self.tolerances_m = _BASE_TOLERANCE_M + _RELATIVE_TOLERANCE * self.ranges_m
        self.weights = _FULL_WEIGHT_RANGE_M / np.maximum(self.ranges_m, _FULL_WEIGHT_RANGE_M)
        positions = rights_m / (np.maximum(forwards_m, 1e-3) * half_width)
        self.is_in_view = (np.abs(positions) < 1) & (forwards_m > 0.1) & (self.ranges_m < MAX_RANGE_M)
        columns = ((positions.clip(-1, 0.999) + 1) * (PROFILE_COLUMN_COUNT / 2)).astype(np.intp)
        self._indices = columns + np.arange(len(poses))[:, None, None] * PROFILE_COLUMN_COUNT
        self._tables = np.stack(tables, axis=1).astype(np.float32)
        self._recency = (_SCAN_AGE_DECAY ** np.arange(len(poses), dtype=np.float32))[::-1, None, None]

    def sample_table(self, row: int) -> FloatArray:
        return np.asarray(self._tables[row].take(self._indices))

    def accumulate_hits(
        self, measured_m: FloatArray, is_free: NDArray[np.bool_], hit_weights: FloatArray | float = 1.0
    ) -> tuple[OccupancyLayer | None, NDArray[np.bool_]]:
        """Return the layer for the ranges `measured_m`, and which samples were hits."""
        offsets_m = measured_m - self.ranges_m
        is_hit = self.is_in_view & (np.abs(offsets_m) < self.tolerances_m)
        if not is_hit.any():
            return None, is_hit
        weights = is_hit * self.weights * hit_weights
        dilated_weights = _dilate_laterally(weights)
        recent_hits = ((dilated_weights > 0) * self.weights * self._recency).sum(axis=0)
        recent_misses = ((is_free & (dilated_weights == 0)) * self.weights * self._recency).sum(axis=0)
        # The range error grows with the square of the range.
        precisions = weights / self.tolerances_m**4
        offset_sums_m = _dilate_sum((np.where(is_hit, offsets_m, 0) * precisions).sum(axis=0))
        layer = OccupancyLayer(
            hit_weight=dilated_weights.sum(axis=0),
            hit_fraction=recent_hits / (recent_hits + recent_misses + 1e-6),
            range_offset_m=offset_sums_m / (_dilate_sum(precisions.sum(axis=0)) + 1e-6),
        )
        return layer, is_hit


def _dilate_laterally(values: FloatArray, combine: np.ufunc = np.maximum) -> FloatArray:
    dilated = values.copy()
    for shift in range(1, DILATION_COLUMN_COUNT + 1):
        combine(dilated[..., shift:], values[..., :-shift], out=dilated[..., shift:])
        combine(dilated[..., :-shift], values[..., shift:], out=dilated[..., :-shift])
    return dilated


def _dilate_sum(values: FloatArray) -> FloatArray:
    return _dilate_laterally(values, np.add)
