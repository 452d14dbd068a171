"""Perspective rasteriser. World coordinates are metres: x right, y down from the ground, z along the street."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import FloatArray, ImageArray

Color = tuple[float, ...]
"""BGR, where 255 is full scale."""
Points = Sequence[Sequence[float]] | FloatArray
_SUBPIXEL_BITS = 4
_NEAR_PLANE_M = 0.3


class Canvas:
    def __init__(
        self, size: tuple[int, int], focal_px: float, camera_position: FloatArray, orientation: FloatArray
    ) -> None:
        """`size` is width and height. `camera_position` is (3,), and `orientation` (3, 3) camera-to-world."""
        self.image: ImageArray = np.zeros((size[1], size[0], 3), np.uint8)
        self.camera_position = camera_position
        self._orientation = orientation
        self._focal_px = focal_px
        self._centre = (np.array(size) - 1) / 2

    def _project_points(self, points: Points) -> tuple[NDArray[np.int32], FloatArray] | None:
        """Return (N, 2) fixed-point pixel coordinates and (N,) pixels per metre, or None if any point is too near."""
        camera_points = (np.asarray(points) - self.camera_position) @ self._orientation
        if camera_points[:, 2].min() < _NEAR_PLANE_M:
            return None
        scale = self._focal_px / camera_points[:, 2]
        pixels = camera_points[:, :2] * scale[:, None] + self._centre
        return (pixels * 2**_SUBPIXEL_BITS).round().astype(np.int32), scale

    def draw_polygon(self, points: Points, colour: Color) -> None:
        if projected := self._project_points(points):
            corners, _ = projected
            cv2.fillPoly(self.image, [corners], colour, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_ellipse(self, centre: Sequence[float], radius_x_m: float, radius_y_m: float, colour: Color) -> None:
        if projected := self._project_points([centre]):
            centres, px_per_m = projected
            axes = [round(radius * px_per_m[0] * 2**_SUBPIXEL_BITS) for radius in (radius_x_m, radius_y_m)]
            cv2.ellipse(self.image, centres[0].tolist(), axes, 0, 0, 360, colour, -1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_texture(
        self, texture: ImageArray, corner: Sequence[float], column_step: Sequence[float], row_step: Sequence[float]
    ) -> None:
        """Warp `texture` onto the plane through `corner`. `column_step` and `row_step` are world vectors per texel."""
        intrinsic_matrix = np.array(
            [[self._focal_px, 0, self._centre[0]], [0, self._focal_px, self._centre[1]], [0, 0, 1]]
        )
        homography = (
            intrinsic_matrix
            @ self._orientation.T
            @ np.column_stack([column_step, row_step, np.array(corner) - self.camera_position])
        )
        size = self.image.shape[1::-1]
        cv2.warpPerspective(texture, homography, size, dst=self.image, borderMode=cv2.BORDER_TRANSPARENT)


def scale_brightness(colour: Color, brightness: float) -> Color:
    return tuple(channel * brightness for channel in colour)
