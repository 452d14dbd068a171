"""A virtual camera with no pitch or roll: each column has one bearing, and each row one depth on the ground."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import FloatArray, ImageArray
from wearable.walkway_messages import PROFILE_COLUMN_COUNT, EgoMotion

_MAX_HALF_WIDTH_TAN = 0.9
_MIN_HALF_WIDTH_TAN = 0.45
_TOP_SLOPE = -0.3
"""Slopes are tangents below the horizon. This one reaches head height at 1 m."""
_BOTTOM_SLOPE = 1.1
_MIN_ROW_COUNT = 8


def make_camera_matrix(image_shape: tuple[int, ...], half_extent_tan: tuple[float, float]) -> FloatArray:
    """Return the (3, 3) intrinsics of an image whose right and bottom edges are at `half_extent_tan`."""
    height, width = image_shape[:2]
    return np.array(
        [
            [width / 2 / half_extent_tan[0], 0, (width - 1) / 2],
            [0, height / 2 / half_extent_tan[1], (height - 1) / 2],
            [0, 0, 1],
        ]
    )


class LevelView:
    """A grid of `row_count` x PROFILE_COLUMN_COUNT square cells that covers what the real camera sees."""

    def __init__(self, half_extent_tan: tuple[float, float], ego_motion: EgoMotion) -> None:
        """`half_extent_tan` is the tangent of half the real camera's horizontal and vertical field of view."""
        self._half_extent_tan = half_extent_tan
        self.level_to_camera = make_rotation_matrix(0.0, ego_motion.pitch_rad, ego_motion.roll_rad).T
        self.half_width_tan = min(max(half_extent_tan[0], _MIN_HALF_WIDTH_TAN), _MAX_HALF_WIDTH_TAN)
        self.cell_size_tan = 2 * self.half_width_tan / PROFILE_COLUMN_COUNT
        half_fov_rad = math.atan(half_extent_tan[1])
        top_rad = np.clip(-ego_motion.pitch_rad - half_fov_rad, math.atan(_TOP_SLOPE), math.atan(_BOTTOM_SLOPE))
        bottom_rad = np.clip(-ego_motion.pitch_rad + half_fov_rad, top_rad, math.atan(_BOTTOM_SLOPE))
        self._top_slope = math.tan(top_rad)
        slope_span = math.tan(bottom_rad) - self._top_slope
        self.row_count = max(2 * int(slope_span / self.cell_size_tan / 2), _MIN_ROW_COUNT)
        self.row_slopes = self._top_slope + (np.arange(self.row_count) + 0.5) * self.cell_size_tan
        column_tangents = (np.arange(PROFILE_COLUMN_COUNT) + 0.5) * self.cell_size_tan - self.half_width_tan
        self.range_per_depth = np.hypot(1, column_tangents)

    def sample_cells(self, cells: NDArray[np.bool_], points: FloatArray) -> NDArray[np.bool_]:
        """Return the value of `cells` at (N, 2) tangents of the real camera, or that of the nearest cell."""
        right, down, forward = (np.column_stack([points, np.ones(len(points))]) @ self.level_to_camera).T
        forward = np.maximum(forward, 0.1)
        rows = ((down / forward - self._top_slope) / self.cell_size_tan).clip(0, self.row_count - 1)
        columns = ((right / forward + self.half_width_tan) / self.cell_size_tan).clip(0, PROFILE_COLUMN_COUNT - 1)
        return np.asarray(cells[rows.astype(int), columns.astype(int)])

    def warp_image(
        self, image: ImageArray, ray_transform: FloatArray, pixels_per_cell: int, interpolation: int, fill_value: int
    ) -> ImageArray:
        """Resample `image` into this view. The (3, 3) `ray_transform` maps level rays to rays of the image's camera."""
        homography = self.compute_homographies(image.shape, ray_transform, pixels_per_cell)
        return cv2.warpPerspective(
            image,
            homography,
            (PROFILE_COLUMN_COUNT * pixels_per_cell, self.row_count * pixels_per_cell),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderValue=(fill_value,),
        )

    def compute_homographies(
        self, image_shape: tuple[int, ...], ray_transforms: FloatArray, pixels_per_cell: int, first_row: int = 0
    ) -> FloatArray:
        """Return (..., 3, 3) maps from this view's pixels, starting at cell row `first_row`, to an image's."""
        pixel_size = self.cell_size_tan / pixels_per_cell
        top_slope = self._top_slope + first_row * self.cell_size_tan
        pixel_to_ray = np.array(
            [
                [pixel_size, 0, pixel_size / 2 - self.half_width_tan],
                [0, pixel_size, pixel_size / 2 + top_slope],
                [0, 0, 1],
            ]
        )
        return np.asarray(make_camera_matrix(image_shape, self._half_extent_tan) @ ray_transforms @ pixel_to_ray)
