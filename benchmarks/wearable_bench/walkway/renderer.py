"""A perspective renderer for textured rectangles. World axes are right, down from the ground, and along the street."""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.walkway_messages import ClassMask, SurfaceClass

Vector = tuple[float, float, float]

_DEPTH_BAND_EDGES_M = (200.0, 20.0, 11.0, 6.5, 4.0, 0.15)
"""A receding rectangle is drawn in bands, each from a texture filtered for its depth, to avoid aliasing."""
_UNIT_SQUARE = np.array([[0.0, 0.0, 1.0], [1.0, 0.0, 1.0], [1.0, 1.0, 1.0], [0.0, 1.0, 1.0]])
_MAX_FILTER_LEVEL = 5


class Rectangle:
    def __init__(
        self, texture: ImageArray, corner: Vector, across: Vector, down: Vector, surface_class: SurfaceClass
    ) -> None:
        """The top left of `texture` is at `corner`, and its width and height span the vectors `across` and `down`."""
        self.corner = np.array(corner)
        self.edges = np.array([across, down]).T
        self.surface_class = surface_class
        self.texture_size = np.array(texture.shape[1::-1])
        self._filtered_textures = {(0, 0): texture}

    def get_filtered_texture(self, levels: tuple[int, int]) -> ImageArray:
        """Return the texture with its width and its height each halved `levels` times."""
        if levels not in self._filtered_textures:
            size = np.maximum(self.texture_size >> np.array(levels), 4).tolist()
            texture = self._filtered_textures[0, 0]
            self._filtered_textures[levels] = cv2.resize(texture, size, interpolation=cv2.INTER_AREA)
        return self._filtered_textures[levels]


class Camera:
    def __init__(self, image_size: tuple[int, int], focal_px: float, position_m: FloatArray, rotation: FloatArray):
        """`rotation` maps the camera's axes to the world's."""
        self._image_size = image_size
        self._position_m = position_m
        width, height = image_size
        intrinsics = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
        self._projection = intrinsics @ rotation.T

    def render_image(self, rectangles: Sequence[Rectangle], sky_colour: Sequence[float]) -> ImageArray:
        """Draw `rectangles` in order, so the farthest must come first."""
        image = np.empty((*self._image_size[::-1], 3), np.uint8)
        cv2.rectangle(image, (0, 0), self._image_size, tuple(sky_colour), cv2.FILLED)
        for rectangle in rectangles:
            homography = self._compute_homography(rectangle)
            for far_m, near_m in pairwise(_DEPTH_BAND_EDGES_M):
                polygon = self._clip_polygon(homography, near_m, far_m)
                if len(polygon):
                    self._draw_band(image, rectangle, homography, polygon)
        return image

    def render_mask(self, rectangles: Sequence[Rectangle]) -> ClassMask:
        mask = np.full(self._image_size[::-1], SurfaceClass.SKY, np.uint8)
        for rectangle in rectangles:
            homography = self._compute_homography(rectangle)
            polygon = self._clip_polygon(homography, _DEPTH_BAND_EDGES_M[-1], _DEPTH_BAND_EDGES_M[0])
            if len(polygon):
                pixels = (polygon[:, :2] / polygon[:, 2:]).round().astype(np.int32)
                cv2.fillConvexPoly(mask, pixels, (int(rectangle.surface_class),))
        return mask

    def _compute_homography(self, rectangle: Rectangle) -> FloatArray:
        """From the unit square to homogeneous pixels, whose last coordinate is the depth in metres."""
        return np.asarray(self._projection @ np.column_stack([rectangle.edges, rectangle.corner - self._position_m]))

    def _clip_polygon(self, homography: FloatArray, near_m: float, far_m: float) -> FloatArray:
        """Return the (N, 3) homogeneous pixels of the part of a rectangle that is in view between two depths."""
        polygon = (_UNIT_SQUARE @ homography.T).tolist()
        width, height = self._image_size
        half_spaces = ((0, 0, 1, -near_m), (0, 0, -1, far_m), (1, 0, 1, 0), (-1, 0, width, 0))
        for a, b, c, d in (*half_spaces, (0, 1, 1, 0), (0, -1, height, 0)):
            distances = [a * x + b * y + c * z + d for x, y, z in polygon]
            clipped = []
            for index, (point, distance) in enumerate(zip(polygon, distances, strict=True)):
                if (distance >= 0) != (distances[index - 1] >= 0):
                    fraction = distance / (distance - distances[index - 1])
                    clipped.append([p + fraction * (q - p) for p, q in zip(point, polygon[index - 1], strict=True)])
                if distance >= 0:
                    clipped.append(point)
            polygon = clipped
        return np.array(polygon)

    def _draw_band(self, image: ImageArray, rectangle: Rectangle, homography: FloatArray, polygon: FloatArray) -> None:
        pixels = polygon[:, :2] / polygon[:, 2:]
        left, top = np.floor(pixels.min(axis=0)).clip(min=0).astype(int)
        right, bottom = np.ceil(pixels.max(axis=0)).astype(int) + 1
        region = image[top:bottom, left:right]
        if not region.size:
            return
        centre = polygon.mean(axis=0)
        pixels_per_edge = np.hypot(*(homography[:2, :2] - np.outer(centre[:2] / centre[2], homography[2, :2])))
        texels_per_pixel = rectangle.texture_size * centre[2] / (pixels_per_edge + 1e-9)
        width_level, height_level = (min(max(round(math.log2(x)), 0), _MAX_FILTER_LEVEL) for x in texels_per_pixel)
        texture = rectangle.get_filtered_texture((width_level, height_level))
        texel_to_unit = np.diag([1 / (texture.shape[1] - 1), 1 / (texture.shape[0] - 1), 1])
        to_region = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ homography @ texel_to_unit
        cv2.warpPerspective(texture, to_region, region.shape[1::-1], dst=region, borderMode=cv2.BORDER_TRANSPARENT)
