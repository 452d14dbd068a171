"""The demo street: a lamp-lit sidewalk between houses on the right and a road on the left, and a side street."""

import cv2
import numpy as np

from wearable.demo.canvas import Canvas
from wearable.messages import FloatArray, ImageArray

_PX_PER_M = 24
_LENGTH_M = 100
_WALL_X_M = (-12.0, 2.8)
_HOUSE_HEIGHT_M = 10
_KERB_X_M = -2.4
_LAMP_SPACING_M = 13
SIDE_STREET_Z_RANGE_M = (27.0, 36.0)
_SKY_BGR = (16, 10, 8)
_LAMPLIGHT_BGR_GAINS = np.array([0.55, 0.8, 1.0], np.float32)


def compute_illumination(z: FloatArray) -> FloatArray:
    """Return the relative brightness at street position `z`: 0.45 between lamps, 1 below a lamp."""
    return np.asarray(0.45 + 0.55 * np.cos(np.pi * z / _LAMP_SPACING_M) ** 4, np.float32)


class Street:
    def __init__(self, rng: np.random.Generator) -> None:
        self._ground = self._apply_lighting(self._make_ground_texture(rng), rng, 1.0)
        self._facades = [self._make_facade_texture(rng) for _ in _WALL_X_M]
        gap_start, gap_end = (round(z * _PX_PER_M) for z in SIDE_STREET_Z_RANGE_M)
        self._facades[1][:, gap_start:gap_end] = _SKY_BGR

    def draw_background(self, canvas: Canvas) -> None:
        canvas.image[:] = _SKY_BGR
        texel_size_m = 1 / _PX_PER_M
        # Clip the textures at the camera: a homography would project texels behind it upside down.
        first_column = round((canvas.camera_position[2] + 1) * _PX_PER_M)
        canvas.draw_texture(
            self._ground[:, first_column:],
            (_WALL_X_M[0], 0, first_column * texel_size_m),
            (0, 0, texel_size_m),
            (texel_size_m, 0, 0),
        )
        for x, facade in zip(_WALL_X_M, self._facades, strict=True):
            canvas.draw_texture(
                facade[:, first_column:],
                (x, -_HOUSE_HEIGHT_M, first_column * texel_size_m),
                (0, 0, texel_size_m),
                (0, texel_size_m, 0),
            )
        for z in range(_LENGTH_M // _LAMP_SPACING_M * _LAMP_SPACING_M, 0, -_LAMP_SPACING_M):
            x = _KERB_X_M + 0.15
            canvas.draw_polygon(
                [(x - 0.06, 0, z), (x + 0.06, 0, z), (x + 0.03, -5, z), (x - 0.03, -5, z)], (28, 34, 40)
            )
            canvas.draw_ellipse((x, -5, z), 0.24, 0.13, (190, 240, 255))

    @staticmethod
    def _make_ground_texture(rng: np.random.Generator) -> FloatArray:
        """Return grey levels, with rows along x and columns along z."""
        row_count = round((_WALL_X_M[1] - _WALL_X_M[0]) * _PX_PER_M)
        column_count = _LENGTH_M * _PX_PER_M
        kerb_row = round((_KERB_X_M - _WALL_X_M[0]) * _PX_PER_M)
        slab_px = 15
        slab_levels = rng.uniform(82, 102, (row_count // slab_px + 1, column_count // slab_px + 1))
        ground = slab_levels.repeat(slab_px, 0).repeat(slab_px, 1)[:row_count, :column_count]
        ground[::slab_px] = 66
        ground[:, ::slab_px] = 70
        ground[:kerb_row] = 46
        ground[kerb_row - 4 : kerb_row] = 125
        ground[kerb_row // 2 : kerb_row // 2 + 3, np.arange(column_count) // (3 * _PX_PER_M) % 2 == 0] = (
            170  # the dashed centre line
        )
        # The side street with its kerbs, and then its crosswalk.
        near_column, far_column = (round(z * _PX_PER_M) for z in SIDE_STREET_Z_RANGE_M)
        ground[kerb_row - 4 :, near_column - 4 : far_column + 4] = 125
        ground[kerb_row - 4 :, near_column:far_column] = 46
        left_row, right_row = (round((x - _WALL_X_M[0]) * _PX_PER_M) for x in (-1.5, 1.5))
        for stripe_column in range(near_column + _PX_PER_M // 2, far_column - _PX_PER_M // 2, _PX_PER_M):
            ground[left_row:right_row, stripe_column : stripe_column + _PX_PER_M // 2] = 185
        return ground

    @classmethod
    def _make_facade_texture(cls, rng: np.random.Generator) -> ImageArray:
        px_per_m = _PX_PER_M
        wall = np.tile(rng.uniform(45, 100, _LENGTH_M // 10).repeat(10 * px_per_m), (_HOUSE_HEIGHT_M * px_per_m, 1))
        wall[::8] *= 0.85
        wall[-px_per_m // 2 :] *= 0.6
        facade = cls._apply_lighting(wall * np.linspace(0.3, 1, len(wall))[:, None], rng, 0.9)
        for x in range(px_per_m, _LENGTH_M * px_per_m - 2 * px_per_m, 5 * px_per_m // 2):
            for y in (px_per_m, 4 * px_per_m, 7 * px_per_m + px_per_m // 3):
                glow = rng.uniform(110, 220) if rng.random() < 0.3 else rng.uniform(10, 20)
                facade[y : y + 3 * px_per_m // 2, x : x + px_per_m] = glow * _LAMPLIGHT_BGR_GAINS
                cv2.rectangle(facade, (x, y, px_per_m + 1, 3 * px_per_m // 2 + 1), (40, 52, 60), 2)
                facade[y + px_per_m // 2, x : x + px_per_m] = (30, 38, 44)
        return facade

    @staticmethod
    def _apply_lighting(surface: FloatArray, rng: np.random.Generator, strength: float) -> ImageArray:
        mottling = cv2.resize(rng.normal(1, 0.06, (len(surface) // 6, surface.shape[1] // 6)), surface.shape[::-1])
        grey = surface * mottling * strength * compute_illumination(np.arange(surface.shape[1]) / _PX_PER_M)
        return np.asarray(cv2.GaussianBlur((grey[..., None] * _LAMPLIGHT_BGR_GAINS).astype(np.uint8), (0, 0), 0.7))
