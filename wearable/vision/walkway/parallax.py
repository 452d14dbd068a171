"""Class-free geometry by plane sweep: which cells of the level view lie on, above or below the ground.

An earlier keyframe is warped onto the current one through each of a set of upright and horizontal planes. The plane
that matches a cell best gives its depth. Unlike corner tracking, this works on straight edges such as a beam or a step.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.geometry.ground_plane import RelativePose
from wearable.messages import FloatArray, ImageArray
from wearable.vision.walkway.keyframe_flow import MID_GREY
from wearable.vision.walkway.level_view import LevelView
from wearable.walkway_messages import PROFILE_COLUMN_COUNT

_PIXELS_PER_CELL = 2
_PIXELS_PER_COST_CELL = 2 * _PIXELS_PER_CELL
_INVERSE_DEPTHS_PER_M = np.array(
    [0.0, 0.04, 0.08, 0.12, 0.16, 0.2, 0.245, 0.295, 0.35, 0.415, 0.49, 0.58, 0.69, 0.83, 1.0, 1.25], np.float32
)
_DISTINCT_DEPTH_RATIO = 1.5
_FARTHER_PLANE_INDICES = (
    np.searchsorted(_INVERSE_DEPTHS_PER_M, _INVERSE_DEPTHS_PER_M / _DISTINCT_DEPTH_RATIO, "right") - 1
)
"""For each upright plane, the nearest one that is distinctly farther."""
_NEARER_PLANE_INDICES = np.searchsorted(_INVERSE_DEPTHS_PER_M, _INVERSE_DEPTHS_PER_M * _DISTINCT_DEPTH_RATIO).clip(
    max=len(_INVERSE_DEPTHS_PER_M) - 1
)
_GROUND_DEPTH_FACTORS = (0.92, 1.0, 1.12)
"""Horizontal planes, as multiples of the camera height below the camera. These allow for kerbs and slopes."""
_LOWER_DEPTH_FACTORS = (1.3, 1.55, 1.9, 2.4)
_DOWNHILL_GRADIENT = 0.06
"""A ramp, a road's camber or an error of pitch must not look like a drop."""
_UPRIGHT_PLANES = np.outer(_INVERSE_DEPTHS_PER_M, (0.0, 0.0, 1.0))
_HORIZONTAL_PLANES = np.array(
    [*((0, 1 / factor, 0) for factor in _GROUND_DEPTH_FACTORS + _LOWER_DEPTH_FACTORS), (0, 1, -_DOWNHILL_GRADIENT)]
)
"""For a camera height of 1 m: the ground planes, the lower planes, and last the downhill plane."""
_MIN_GROUND_SLOPE = 0.1
_MIN_RAISED_HEIGHT_FRACTION = 0.2
"""Of the camera height."""
_COST_RATIO = 1.4
_COST_MARGIN = 1.0
"""A hypothesis wins if its rival's mean absolute error exceeds _COST_RATIO times its own by this many grey levels."""
_MAX_COST_TO_CONTRAST = 0.75
_INVALID_COST = np.float32(255)


@dataclass(frozen=True)
class ParallaxMap:
    """Each array is (view.row_count, PROFILE_COLUMN_COUNT). A cell with too little texture or parallax is in no set."""

    raised_depth_m: FloatArray
    """Depth along the forward axis of what stands above the ground, and infinity elsewhere."""
    is_on_ground: NDArray[np.bool_]
    is_below_ground: NDArray[np.bool_]


def make_empty_parallax_map(view: LevelView) -> ParallaxMap:
    shape = (view.row_count, PROFILE_COLUMN_COUNT)
    return ParallaxMap(np.full(shape, np.inf, np.float32), np.zeros(shape, bool), np.zeros(shape, bool))


def compute_parallax_map(
    image: ImageArray, earlier_image: ImageArray, pose: RelativePose, view: LevelView, camera_height_m: float
) -> ParallaxMap:
    """Compare two high-pass keyframes. `pose` maps the camera of `image` to the camera of `earlier_image`."""
    reference = view.warp_image(image, view.level_to_camera, _PIXELS_PER_CELL, cv2.INTER_LINEAR, 0)
    rotation = pose.rotation @ view.level_to_camera
    cost_size = (PROFILE_COLUMN_COUNT // 2, view.row_count // 2)

    def compute_costs(planes: FloatArray, first_cost_row: int) -> FloatArray:
        """Return (N, cost rows, cost columns), invalid above `first_cost_row`.

        Each row of the (N, 3) `planes` is a unit normal divided by the distance from the camera.
        """
        costs = np.full((len(planes), *cost_size[::-1]), _INVALID_COST)
        if first_cost_row == cost_size[1]:
            return costs
        # The matching window reaches one cost row up.
        top_cost_row = max(first_cost_row - 1, 0)
        cropped_reference = reference[top_cost_row * _PIXELS_PER_COST_CELL :]
        ray_transforms = rotation + pose.translation_m[:, None] * planes[:, None]
        homographies = view.compute_homographies(
            earlier_image.shape, ray_transforms, _PIXELS_PER_CELL, 2 * top_cost_row
        )
        for homography, cost in zip(homographies, costs, strict=True):
            warped = cv2.warpPerspective(
                earlier_image, homography, cropped_reference.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            )
            cost[top_cost_row:] = _average_windows(cv2.absdiff(cropped_reference, warped))
        costs[:, :first_cost_row] = _INVALID_COST
        return costs

    slopes = view.row_slopes.reshape(-1, 2).mean(axis=1, keepdims=True)
    upright_costs = compute_costs(_UPRIGHT_PLANES, first_cost_row=0)
    first_ground_row = int(np.count_nonzero(slopes <= _MIN_GROUND_SLOPE))
    horizontal_costs = compute_costs(_HORIZONTAL_PLANES / camera_height_m, first_ground_row)
    ground_cost = horizontal_costs[: len(_GROUND_DEPTH_FACTORS)].min(axis=0)
    lower_cost = horizontal_costs[len(_GROUND_DEPTH_FACTORS) : -1].min(axis=0)
    downhill_cost = horizontal_costs[-1]
    min_raised_inverse_depth = slopes / (camera_height_m * (1 - _MIN_RAISED_HEIGHT_FRACTION))
    is_raised_plane = _INVERSE_DEPTHS_PER_M[:, None, None] > min_raised_inverse_depth
    raised_cost = np.where(is_raised_plane, upright_costs, _INVALID_COST).min(axis=0)
    inverse_depth, has_distinct_depth = _find_best_upright_plane(upright_costs)

    # A wrong plane can beat its rivals just by landing on a blank area, so the winner must also explain the texture.
    contrast = _average_windows(cv2.absdiff(reference, np.full_like(reference, MID_GREY)))
    is_matched = np.minimum(np.minimum(raised_cost, ground_cost), lower_cost) < _MAX_COST_TO_CONTRAST * contrast
    is_valid = is_matched & _find_shared_field_of_view(image, view, rotation, cost_size)
    is_raised = has_distinct_depth & (inverse_depth > min_raised_inverse_depth) & _is_better(raised_cost, ground_cost)
    is_on_ground = _is_better(ground_cost, np.minimum(raised_cost, lower_cost))
    is_below_ground = _is_better(lower_cost, np.minimum(np.minimum(raised_cost, ground_cost), downhill_cost))
    raised_depth_m = np.where(is_valid & is_raised, 1 / np.maximum(inverse_depth, 1e-3), np.inf)
    return ParallaxMap(
        raised_depth_m=_upsample_cells(raised_depth_m),
        is_on_ground=_upsample_cells(is_valid & is_on_ground),
        is_below_ground=_upsample_cells(is_valid & is_below_ground),
    )


def _average_windows(values: ImageArray) -> ImageArray:
    """Return the float32 mean of the 3 by 3 cost cells around each cost cell."""
    cost_size = (values.shape[1] // _PIXELS_PER_COST_CELL, values.shape[0] // _PIXELS_PER_COST_CELL)
    return cv2.boxFilter(cv2.resize(values, cost_size, interpolation=cv2.INTER_AREA), cv2.CV_32F, (3, 3))


def _is_better(cost: FloatArray, competitor_cost: FloatArray) -> NDArray[np.bool_]:
    return cost * _COST_RATIO + _COST_MARGIN < competitor_cost


def _find_best_upright_plane(costs: FloatArray) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return each cell's interpolated inverse depth, and whether it beats all distinctly nearer and farther planes."""
    last_index = len(costs) - 1
    best_index = costs.argmin(axis=0)
    rows = np.arange(best_index.shape[0])[:, None]
    columns = np.arange(best_index.shape[1])
    best_cost = costs[best_index, rows, columns]
    plane_indices = np.arange(len(costs))[:, None, None]
    is_competitor = (plane_indices <= _FARTHER_PLANE_INDICES[best_index]) | (
        plane_indices >= _NEARER_PLANE_INDICES[best_index]
    )
    is_distinct = _is_better(best_cost, np.where(is_competitor, costs, _INVALID_COST).min(axis=0))
    farther_cost = costs[(best_index - 1).clip(min=0), rows, columns]
    nearer_cost = costs[(best_index + 1).clip(max=last_index), rows, columns]
    # An absolute error is V-shaped around its minimum.
    offset = (farther_cost - nearer_cost) / (2 * (np.maximum(farther_cost, nearer_cost) - best_cost) + 1e-3)
    return np.interp(best_index + offset, np.arange(len(costs)), _INVERSE_DEPTHS_PER_M), is_distinct


def _find_shared_field_of_view(
    image: ImageArray, view: LevelView, earlier_rotation: FloatArray, cost_size: tuple[int, int]
) -> NDArray[np.bool_]:
    """Return the cost cells whose whole matching window is inside both keyframes."""
    filled_image = np.ones_like(image)
    coverage = view.warp_image(filled_image, view.level_to_camera, 1, cv2.INTER_NEAREST, 0)
    coverage &= view.warp_image(filled_image, earlier_rotation, 1, cv2.INTER_NEAREST, 0)
    coverage = cv2.erode(coverage, np.ones((5, 5), np.uint8))
    return np.asarray(cv2.resize(coverage, cost_size, interpolation=cv2.INTER_NEAREST) > 0)


def _upsample_cells[T: np.generic](cost_cells: NDArray[T]) -> NDArray[T]:
    return cost_cells.repeat(2, axis=0).repeat(2, axis=1)
