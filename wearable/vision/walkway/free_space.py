"""Reduce a class mask and a parallax map, both in the level view, to one range per column for each kind of hazard.

Two-dimensional arrays here are (view.row_count, PROFILE_COLUMN_COUNT), with the nearest ground in the last row.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import FloatArray
from wearable.vision.walkway.level_view import LevelView
from wearable.vision.walkway.parallax import ParallaxMap
from wearable.walkway_messages import MAX_RANGE_M, ClassMask, ColumnValues, FreeSpaceProfile, SurfaceClass

BoolArray = NDArray[np.bool_]
RowIndices = NDArray[np.intp]
"""(PROFILE_COLUMN_COUNT,) one row for each column, or -1 for none."""

OUT_OF_VIEW = 255
"""The mask value of level-view cells that the camera does not see."""

_MIN_OBSTACLE_HEIGHT_M = 0.25
_INSPECTED_HEIGHT_M = 1.2
"""Parallax and classes are counted up to this height above an obstacle's foot."""
_MIN_OVERHEAD_HEIGHT_M = 1.25
_MIN_HEAD_CLEARANCE_M = 1.95
_CLEARANCE_ABOVE_CAMERA_M = 0.35
_MIN_VOTE_COUNT = 4
_MIN_PARALLAX_ONLY_VOTE_COUNT = 6
_DEPTH_AGREEMENT_RATIO = 1.3
_MASK_ONLY_WEIGHT = 0.6
_PARALLAX_ONLY_WEIGHT = 0.5
_MATCHING_WINDOW = np.ones((5, 5), np.uint8)
_EDGE_FATTENING_COLUMN_COUNT = 5
"""A near edge lends its parallax to the background for this many columns to either side."""
_NEAR_ROAD_USER_SLOPE = 0.14
"""Road users that reach this far below the horizon are within about 11 m."""
_SHADOW_KERNEL = np.ones((1, 21), np.uint8)
_MAX_DROP_GAP_FRACTION = 0.25
_MIN_ROAD_ROW_COUNT = 2
_MIN_STAIRS_ROW_COUNT = 6


def compute_free_space_profile(
    mask: ClassMask, parallax: ParallaxMap, view: LevelView, camera_height_m: float
) -> FreeSpaceProfile:
    return _ProfileBuilder(mask, parallax, view, camera_height_m).build_profile()


class _ProfileBuilder:
    """Distances are depths along the forward axis until `build_profile` converts them to ranges."""

    def __init__(self, mask: ClassMask, parallax: ParallaxMap, view: LevelView, camera_height_m: float) -> None:
        self._mask = mask
        self._view = view
        self._camera_height_m = camera_height_m
        self._rows = np.arange(view.row_count)[:, None]
        self._slopes = view.row_slopes[:, None]
        # The depth of the ground at the lower edge of each row. Index -1 gives infinity.
        lower_edge_slopes = np.maximum(view.row_slopes + view.cell_size_tan / 2, 1e-3)
        self._ground_depths_m = np.append(camera_height_m / lower_edge_slopes, np.inf)
        self._is_road_user = mask == SurfaceClass.ROAD_USER
        # Parallax assumes a static scene, so it is void on and next to anything that may move.
        is_static = cv2.dilate(self._is_road_user.view(np.uint8), np.ones((7, 7), np.uint8)) == 0
        # A passer-by's shadow or reflection moves over the ground towards the wearer, which looks like height.
        has_road_user = self._is_road_user[view.row_slopes > _NEAR_ROAD_USER_SLOPE].any(axis=0, keepdims=True)
        is_shadow_column = cv2.dilate(has_road_user.view(np.uint8), _SHADOW_KERNEL) > 0
        may_be_shadow = is_shadow_column & (mask <= SurfaceClass.TERRAIN)
        self._raised_depth_m = np.where(is_static & ~may_be_shadow, parallax.raised_depth_m, np.inf)
        self._is_on_ground = parallax.is_on_ground & is_static
        self._is_below_ground = parallax.is_below_ground & is_static
        self._bottom_row = _find_lowest_row(mask != OUT_OF_VIEW)
        self._road_user_row = _find_lowest_run(self._is_road_user, 2)

    def build_profile(self) -> FreeSpaceProfile:
        foot_row, mask_depth_m, obstacle_class, weight = self._find_mask_obstacles()
        low_depth_m, overhead_depth_m = self._find_parallax_obstacles(mask_depth_m, foot_row)
        stairs_row, stairs_slope = self._find_stairs(foot_row)
        stairs_depth_m = self._get_edge_depths(stairs_row)
        # Rising steps have parallax too, but they are reported as stairs.
        is_parallax_only = np.isfinite(low_depth_m) & (stairs_row < 0)
        obstacle_depth_m = np.where(is_parallax_only, low_depth_m, mask_depth_m)
        is_tall = self._is_tall(low_depth_m)
        parallax_class = np.where(is_tall, SurfaceClass.STRUCTURE, SurfaceClass.OBJECT)
        drop_row = self._find_drop(foot_row)
        last_ground_row = np.max([foot_row, self._road_user_row, drop_row, stairs_row], axis=0)
        road_from_row, road_to_row = self._find_road(last_ground_row)
        visible_to_depth_m = np.minimum(self._ground_depths_m[last_ground_row], obstacle_depth_m)
        return FreeSpaceProfile(
            half_width_tan=self._view.half_width_tan,
            visible_from_m=self._convert_to_ranges(self._ground_depths_m[self._bottom_row]),
            visible_to_m=self._convert_to_ranges(np.minimum(visible_to_depth_m, self._ground_depths_m[0])),
            obstacle_m=self._convert_to_ranges(obstacle_depth_m),
            obstacle_class=np.where(is_parallax_only, parallax_class, obstacle_class).astype(np.uint8),
            obstacle_weight=np.where(is_parallax_only, _PARALLAX_ONLY_WEIGHT, weight).astype(np.float16),
            overhead_m=self._convert_to_ranges(overhead_depth_m),
            stairs_m=self._convert_to_ranges(stairs_depth_m),
            stairs_slope=stairs_slope.astype(np.float16),
            drop_m=self._convert_to_ranges(self._get_edge_depths(drop_row)),
            road_from_m=self._convert_to_ranges(self._ground_depths_m[road_from_row]),
            road_to_m=self._convert_to_ranges(self._ground_depths_m[road_to_row]),
        )

    def _convert_to_ranges(self, depths_m: FloatArray) -> ColumnValues:
        ranges_m = depths_m * self._view.range_per_depth
        return np.where(ranges_m <= MAX_RANGE_M, ranges_m, np.inf).astype(np.float16)

    def _get_edge_depths(self, rows: RowIndices) -> FloatArray:
        """A region that touches the bottom of the image starts at an unknown depth, given as infinity."""
        return np.asarray(np.where(rows < self._bottom_row - 1, self._ground_depths_m[rows], np.inf))

    def _find_mask_obstacles(self) -> tuple[RowIndices, FloatArray, NDArray[np.intp], FloatArray]:
        """Return the foot row, depth, class and weight of the lowest obstacle that the mask shows in each column."""
        is_obstacle = (self._mask >= SurfaceClass.STRUCTURE) & (self._mask <= SurfaceClass.OBJECT)
        min_row_counts = _MIN_OBSTACLE_HEIGHT_M / self._ground_depths_m[:-1, None] / self._view.cell_size_tan
        run_lengths = _compute_run_lengths(is_obstacle)
        foot_row = _find_lowest_row(run_lengths >= np.maximum(min_row_counts, 2))
        foot_row = np.where(foot_row > self._road_user_row, foot_row, -1)
        foot_depth_m = self._ground_depths_m[foot_row]
        is_foot_visible = foot_row < self._bottom_row - 1

        columns = np.arange(len(foot_row))
        is_in_run = (self._rows <= foot_row) & (self._rows > foot_row - run_lengths[foot_row, columns])
        heights_m = self._camera_height_m - self._slopes * np.minimum(foot_depth_m, 1e3)
        is_inspected = is_in_run & (heights_m < _INSPECTED_HEIGHT_M)
        classes = np.arange(SurfaceClass.STRUCTURE, SurfaceClass.OBJECT + 1)
        obstacle_class = classes[((self._mask == classes[:, None, None]) & is_inspected).sum(axis=1).argmax(axis=0)]

        is_near = self._raised_depth_m < foot_depth_m * _DEPTH_AGREEMENT_RATIO
        is_agreeing = is_near & (self._raised_depth_m > foot_depth_m / _DEPTH_AGREEMENT_RATIO)
        is_supporting = is_in_run & np.where(is_foot_visible, is_agreeing, is_near)
        support_count = is_supporting.sum(axis=0)
        # The matching window of a thin pole is mostly background, so only interior cells can refute an obstacle.
        is_interior = cv2.erode(is_obstacle.view(np.uint8), _MATCHING_WINDOW) > 0
        is_flat = (self._is_on_ground | self._is_below_ground) & (heights_m > _MIN_OBSTACLE_HEIGHT_M)
        refuting_count = (is_inspected & is_interior & is_flat).sum(axis=0)
        is_refuted = refuting_count >= _MIN_VOTE_COUNT + 2 * support_count
        is_confirmed = support_count >= _MIN_VOTE_COUNT

        parallax_depth_m = np.where(is_confirmed, _compute_column_medians(self._raised_depth_m, is_supporting), np.inf)
        depth_m = np.where(is_foot_visible, foot_depth_m, parallax_depth_m)
        weight = np.where(is_confirmed, 1.0, _MASK_ONLY_WEIGHT)
        return np.where(is_refuted, -1, foot_row), np.where(is_refuted, np.inf, depth_m), obstacle_class, weight

    def _find_parallax_obstacles(self, mask_depth_m: FloatArray, foot_row: RowIndices) -> tuple[FloatArray, FloatArray]:
        """Return the depths of what parallax alone finds in each column: below the chest, and at head height."""
        # An obstacle with a hidden foot and no parallax depth may be at any depth up to the nearest visible ground.
        explained_depth_m = np.where(np.isinf(mask_depth_m) & (foot_row >= 0), 0.0, mask_depth_m)
        kernel = np.ones((1, 2 * _EDGE_FATTENING_COLUMN_COUNT + 1), np.uint8)
        nearby_depth_m = cv2.erode(explained_depth_m.clip(max=1e3).astype(np.float32)[None], kernel)
        is_unexplained = self._raised_depth_m < np.minimum(nearby_depth_m / _DEPTH_AGREEMENT_RATIO, MAX_RANGE_M)
        heights_m = self._camera_height_m - self._slopes * np.minimum(self._raised_depth_m, 1e3)
        clearance_m = max(_MIN_HEAD_CLEARANCE_M, self._camera_height_m + _CLEARANCE_ABOVE_CAMERA_M)
        is_low = is_unexplained & (heights_m < _MIN_OVERHEAD_HEIGHT_M)
        is_overhead = is_unexplained & ~is_low & (heights_m < clearance_m)
        low_depth_m = self._find_consistent_depths(is_low, _MIN_PARALLAX_ONLY_VOTE_COUNT)
        overhead_depth_m = self._find_consistent_depths(is_overhead, _MIN_VOTE_COUNT)
        return low_depth_m, np.where(low_depth_m < overhead_depth_m * _DEPTH_AGREEMENT_RATIO, np.inf, overhead_depth_m)

    def _find_consistent_depths(self, is_candidate: BoolArray, min_vote_count: int) -> FloatArray:
        """Return each column's median depth if `min_vote_count` candidate cells agree with it, or else infinity."""
        median_m = _compute_column_medians(self._raised_depth_m, is_candidate)
        is_agreeing = (self._raised_depth_m < median_m * 1.15) & (self._raised_depth_m > median_m / 1.15)
        return np.where((is_candidate & is_agreeing).sum(axis=0) >= min_vote_count, median_m, np.inf)

    def _is_tall(self, depth_m: FloatArray) -> BoolArray:
        """Return the columns in which parallax shows a surface at `depth_m` that reaches above the chest."""
        is_near = self._raised_depth_m < depth_m * _DEPTH_AGREEMENT_RATIO
        heights_m = self._camera_height_m - self._slopes * np.minimum(depth_m, 1e3)
        return np.asarray((is_near & (heights_m > _MIN_OVERHEAD_HEIGHT_M)).sum(axis=0) >= _MIN_VOTE_COUNT)

    def _find_stairs(self, foot_row: RowIndices) -> tuple[RowIndices, FloatArray]:
        """Return the row where stairs begin, and their slope. Stripes that parallax shows to be flat are excluded."""
        is_stairs = (self._mask == SurfaceClass.STAIRS) & (self._rows > np.maximum(foot_row, self._road_user_row))
        first_row = _find_lowest_run(is_stairs, _MIN_STAIRS_ROW_COUNT)
        rising_count = (is_stairs & np.isfinite(self._raised_depth_m)).sum(axis=0)
        descending_count = (is_stairs & self._is_below_ground).sum(axis=0)
        # The first step is within the tolerance of the ground plane.
        is_beyond_first_step = self._ground_depths_m[:-1, None] > self._ground_depths_m[first_row] * 1.2
        flat_count = (is_stairs & is_beyond_first_step & self._is_on_ground).sum(axis=0)
        is_flat = flat_count >= 2 + 2 * (rising_count + descending_count)
        net_count = rising_count - descending_count
        slope = np.where(np.abs(net_count) >= _MIN_VOTE_COUNT, np.sign(net_count), 0.0)
        return np.where(is_flat, -1, first_row), slope

    def _find_drop(self, foot_row: RowIndices) -> RowIndices:
        """Return the row of the edge before a region below the ground plane, with no ground beyond it."""
        is_below = self._is_below_ground & (self._rows > np.maximum(foot_row, self._road_user_row))
        # A reflection in a wet or polished floor also lies below the plane, but the floor's own texture surrounds it.
        scores = np.cumsum(is_below.astype(np.int16) - 2 * self._is_on_ground, axis=0)
        below_row = scores.argmax(axis=0)
        # Just beyond the edge lies a strip that the earlier keyframe could not see, so no plane matches there.
        is_nearer_ground = self._is_on_ground & (self._rows > below_row)
        ground_row = np.where(is_nearer_ground, self._rows, len(self._rows) - 1).min(axis=0)
        max_gap_row_count = _MAX_DROP_GAP_FRACTION * self._view.row_slopes[below_row] / self._view.cell_size_tan
        edge_row = np.minimum(ground_row, below_row + max_gap_row_count.clip(min=0).astype(np.intp))
        return np.where(scores.max(axis=0) >= _MIN_VOTE_COUNT, edge_row, -1)

    def _find_road(self, last_ground_row: RowIndices) -> tuple[RowIndices, RowIndices]:
        """Return the first row of the best road interval in each column, and the first row beyond that interval."""
        is_ground = (self._rows > last_ground_row) & (self._ground_depths_m[:-1, None] < 2 * MAX_RANGE_M)
        is_road = is_ground & (self._mask == SurfaceClass.ROAD)
        is_off_road = is_ground & ((self._mask == SurfaceClass.SIDEWALK) | (self._mask == SurfaceClass.TERRAIN))
        # The maximum subarray of the scores. The small cost per row keeps neutral rows out of its ends.
        sums = np.cumsum(is_road.astype(np.float32) - is_off_road - 0.01, axis=0)
        gains = sums - np.minimum.accumulate(sums, axis=0)
        from_row = gains.argmax(axis=0)
        to_row = np.where(self._rows <= from_row, sums, np.inf).argmin(axis=0)
        has_road = gains.max(axis=0) >= _MIN_ROAD_ROW_COUNT
        return np.where(has_road, from_row, -1), np.where(has_road, to_row, -1)


def _find_lowest_row(is_set: BoolArray) -> RowIndices:
    return np.where(is_set.any(axis=0), len(is_set) - 1 - is_set[::-1].argmax(axis=0), -1)


def _find_lowest_run(is_set: BoolArray, min_row_count: int) -> RowIndices:
    return _find_lowest_row(_compute_run_lengths(is_set) >= min_row_count)


def _compute_run_lengths(is_set: BoolArray) -> NDArray[np.int16]:
    """Return, for each cell, how many consecutive set cells end there when counting down its column."""
    rows = np.arange(len(is_set), dtype=np.int16)[:, None]
    return np.asarray(rows - np.maximum.accumulate(np.where(is_set, np.int16(-1), rows), axis=0))


def _compute_column_medians(values: FloatArray, is_included: BoolArray) -> FloatArray:
    """A column with no included cell gives infinity."""
    sorted_values = np.sort(np.where(is_included, values, np.inf), axis=0)
    return np.asarray(sorted_values[is_included.sum(axis=0) // 2, np.arange(values.shape[1])])
