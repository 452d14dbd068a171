"""Render road markings into real backgrounds, as seen in the crosswalk network's ground view.

All maps are (rows, columns) of the ground view. A paint map is float32 coverage in 0..1.
A target is the five outputs that `CrosswalkNet` should give, with NaN for those that are not supervised.
"""

import math

import cv2
import numpy as np
from numpy.random import Generator

from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import FloatArray, ImageArray
from wearable.vision.crossing.crosswalk import (
    BEARING_UNIT_RAD,
    GROUND_VIEW_FOCAL_PX,
    GROUND_VIEW_PRINCIPAL_POINT,
    GROUND_VIEW_SIZE,
)
from wearable_models.augmentation.night import sample_log_uniform

_NEAR_RANGE_M = 4.8
_MAX_VISIBLE_RANGE_M = 9.0
_MIN_VISIBLE_PIXEL_COUNT = 110
_ROAD_WORDS = ["STOP", "SLOW", "BUS", "ONLY", "TAXI", "30", "LOOK", "<--", "ALTO", "V V"]
_NOISE_TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((256, 256), np.float32), (0, 0), 1.2) * 4.2


def _compute_pixel_rays() -> FloatArray:
    """Return float32 (rows, columns, 3): each pixel's ray as right, down and forward."""
    x, y = (
        (np.arange(size) - centre) / GROUND_VIEW_FOCAL_PX
        for size, centre in zip(GROUND_VIEW_SIZE, GROUND_VIEW_PRINCIPAL_POINT, strict=True)
    )
    return np.dstack([*np.meshgrid(x, y), np.ones(GROUND_VIEW_SIZE[::-1])]).astype(np.float32)


_PIXEL_RAYS = _compute_pixel_rays()


class _GroundPlane:
    """The intersection of each pixel's ray with the road, in metres across and along the direction `heading`."""

    def __init__(self, heading: float, rng: Generator, slope: float = 0) -> None:
        self._rng = rng
        focal_error = math.exp(rng.normal(0, 0.1))  # the configured field of view is never exact
        pose = make_rotation_matrix(-heading, rng.normal(-0.1, 0.14) - slope, rng.normal(0, 0.04)) * (1, focal_error, 1)
        right, down, forward = cv2.split(cv2.transform(_PIXEL_RAYS, pose))
        camera_height_m = np.float32(rng.uniform(1.1, 1.9))
        ray_scale = camera_height_m / np.maximum(down, 0.02)
        self.across_m = right * ray_scale
        self.along_m = forward * ray_scale
        self.range_m = cv2.magnitude(self.across_m, self.along_m)

    def sample_noise(self, feature_size_m: float) -> FloatArray:
        """Return smooth noise on the ground with a standard deviation of 1, fading with range to avoid aliasing."""
        x, y = (
            (coordinate_m * (3 / feature_size_m) + self._rng.uniform(0, 256)).astype(np.float32)
            for coordinate_m in (self.across_m, self.along_m)
        )
        noise = cv2.remap(_NOISE_TEXTURE, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        return np.asarray(noise * np.minimum(feature_size_m * 150 / (self.range_m**2 + 1), 1), np.float32)


def make_presence_target(is_present: bool) -> FloatArray:
    """Return a target that supervises only the presence output."""
    return np.array([is_present, *[np.nan] * 4], np.float32)


def render_view(
    background: ImageArray, texture: ImageArray, has_crosswalk: bool, coverage_mask: ImageArray, rng: Generator
) -> tuple[ImageArray, FloatArray]:
    """Return a view, and the target for the part of it inside `coverage_mask`."""
    heading = rng.normal(0, 0.3) if rng.random() < 0.7 else rng.uniform(-math.pi / 2, math.pi / 2)
    ground = _GroundPlane(heading, rng)
    start_m = rng.uniform(-6, 3) if rng.random() < 0.65 else rng.uniform(2, 8)
    end_m = max(start_m, 0) + rng.uniform(5, 20)
    centre_m = rng.normal(0, 1.2)
    if abs(heading) > 0.5 and rng.random() < 0.6:  # the view of someone walking along the pavement
        centre_m -= math.copysign(rng.uniform(2, 7), heading)
        start_m = rng.uniform(-3, 3)
    skew = rng.normal(0, 0.22)
    along_m = ground.along_m + np.float32(skew if rng.random() < 0.3 else 0) * ground.across_m

    paint = _render_zebra(ground, along_m, centre_m, start_m, end_m, rng) if has_crosswalk else np.zeros_like(along_m)
    is_visible_stripe = (paint > 0.5) & (ground.range_m < _MAX_VISIBLE_RANGE_M) & coverage_mask
    for _ in range(rng.integers(3 if has_crosswalk else 5)):
        paint = np.maximum(paint, _render_line_marking(ground, has_crosswalk, rng))
    if rng.random() < (0.1 if has_crosswalk else 0.35):
        paint = np.maximum(paint, _render_lettering(ground, centre_m + 5 if has_crosswalk else centre_m, rng))

    road = _render_road_surface(ground, texture, paint, rng)
    if rng.random() < 0.6:
        _draw_pavement(road, ground, along_m, start_m - rng.uniform(0.2, 1), rng)
    if rng.random() < 0.4:
        shadow_strength = rng.uniform(0.2, 0.65)
        shadow = ground.sample_noise(sample_log_uniform(rng, 0.5, 8)) * rng.uniform(0.5, 5) - rng.uniform(0, 2)
        road *= 1 - shadow_strength * shadow.clip(0, 1)
    is_road = (along_m < end_m + rng.uniform(0.5, 4)) & (ground.range_m < rng.uniform(15, 40))
    view = np.where(is_road, road, background).clip(0, 255).astype(np.uint8)
    if not has_crosswalk and rng.random() < 0.25:
        view = _overlay_stairs(view, rng)
    for _ in range(rng.poisson(0.8)):  # occlusion by people and cars
        x, y, width, height = rng.integers((0, 10, 4, 15), (GROUND_VIEW_SIZE[0], 50, 30, 60)).tolist()
        occluder = np.s_[y : y + height, x : x + width]
        view[occluder] = texture[occluder]
        is_visible_stripe[occluder] = False
    if not has_crosswalk:
        return view, make_presence_target(is_present=False)
    return view, _make_crosswalk_target(ground, is_visible_stripe, heading)


def _render_band(coordinate: FloatArray, low: float, high: float, period: float = 0) -> FloatArray:
    """Return each pixel's antialiased coverage of `low` < `coordinate` < `high`, repeated every `period` unless 0."""
    gradient_x = np.asarray(cv2.Sobel(coordinate, -1, 1, 0, ksize=1, scale=0.5))
    gradient_y = np.asarray(cv2.Sobel(coordinate, -1, 0, 1, ksize=1, scale=0.5))
    pixel_extent: FloatArray = np.abs(gradient_x) + np.abs(gradient_y) + 1e-4
    half_width = (high - low) / 2
    offset: FloatArray = coordinate - (low + high) / 2
    if period:
        period_index: FloatArray = np.rint(offset / period)
        offset = offset - period_index * period
    edge_distance: FloatArray = half_width - np.abs(offset)
    coverage: FloatArray = (edge_distance / pixel_extent + 0.5).clip(0, 1)
    if not period:
        max_coverage: FloatArray = np.minimum(2 * half_width / pixel_extent, 1)
        return np.asarray(coverage * max_coverage, np.float32)
    aliasing: FloatArray = (2 * pixel_extent / period - 0.5).clip(0, 1)
    mean_coverage = 2 * half_width / period
    return np.asarray(coverage + (mean_coverage - coverage) * aliasing, np.float32)


def _render_road_surface(ground: _GroundPlane, texture: ImageArray, paint: FloatArray, rng: Generator) -> FloatArray:
    """Return the grey levels of textured asphalt with worn `paint`."""
    base_level = rng.uniform(40, 130)
    road = base_level * (1 + rng.uniform(0, 0.1) * ground.sample_noise(sample_log_uniform(rng, 0.03, 2)))
    road += (texture - np.float32(texture.mean())) * rng.uniform(0, 0.35)
    intact_paint = (ground.sample_noise(sample_log_uniform(rng, 0.04, 0.6)) + rng.uniform(0.5, 4)) * rng.uniform(
        0.4, 1.5
    )
    road += paint * intact_paint.clip(0, 1) * rng.uniform(30, 150)
    return road


def _make_crosswalk_target(ground: _GroundPlane, is_visible_stripe: ImageArray, heading: float) -> FloatArray:
    if is_visible_stripe.sum() < _MIN_VISIBLE_PIXEL_COUNT:
        return np.full(5, np.nan, np.float32)
    bearing = math.atan(_PIXEL_RAYS[..., 0][is_visible_stripe].mean()) / BEARING_UNIT_RAD
    is_near = ground.range_m[is_visible_stripe].min() < _NEAR_RANGE_M
    return np.array([1, is_near, bearing, math.cos(2 * heading), math.sin(2 * heading)], np.float32)


def _render_zebra(
    ground: _GroundPlane, along_m: FloatArray, centre_m: float, start_m: float, end_m: float, rng: Generator
) -> FloatArray:
    half_width_m = rng.uniform(1.1, 3)
    period_m = rng.uniform(0.8, 1.4)
    paint = _render_band(along_m, start_m, start_m + period_m * rng.uniform(0.35, 0.62), period_m)
    paint *= _render_band(ground.across_m, centre_m - half_width_m, centre_m + half_width_m)
    style_selector = rng.random()
    if style_selector < 0.25:  # ladder style, with a border line on each side
        border_m = half_width_m + rng.uniform(0, 0.4)
        borders = _render_band(abs(ground.across_m - centre_m), border_m, border_m + rng.uniform(0.1, 0.3))
        paint = np.maximum(paint, borders)
    elif style_selector < 0.32:  # split into two lanes
        paint *= 1 - _render_band(ground.across_m, centre_m - 0.2, centre_m + 0.2)
    return np.asarray(paint * ((along_m > start_m) & (along_m < end_m)), np.float32)


def _render_line_marking(ground: _GroundPlane, has_crosswalk: bool, rng: Generator) -> FloatArray:
    """Render a lane line, stop line, dashed line, row of blocks or row of parking bays."""
    if rng.random() < 0.5:
        normal_m = ground.across_m
        tangent_m = ground.along_m
    else:
        normal_m = ground.along_m
        tangent_m = ground.across_m
    offset_m = rng.uniform(3.5, 7) * rng.choice((-1, 1)) if has_crosswalk else rng.uniform(-4, 8)
    is_parking_bays = not has_crosswalk and rng.random() < 0.25
    line_width_m = rng.uniform(0.08, 0.15 if is_parking_bays else 0.5)
    bay_width_m = rng.uniform(2.2, 3.6)
    paint = _render_band(normal_m, offset_m, offset_m + line_width_m, bay_width_m if is_parking_bays else 0)
    if rng.random() < 0.5:
        dash_period_m = sample_log_uniform(rng, 1, 9)
        paint *= _render_band(tangent_m, 0, dash_period_m * rng.uniform(0.3, 0.7), dash_period_m)
    return paint


def _render_lettering(ground: _GroundPlane, centre_m: float, rng: Generator) -> FloatArray:
    """Render a word or an arrow, elongated as road lettering is."""
    bitmap = np.zeros((48, 160), np.uint8)
    word = str(rng.choice(_ROAD_WORDS))
    cv2.putText(bitmap, word, (6, 41), cv2.FONT_HERSHEY_SIMPLEX, 1.75, (255,), int(rng.integers(2, 7)))
    along_m = ground.along_m - rng.uniform(2.5, 6)
    x = ((ground.across_m - centre_m) * rng.uniform(30, 70) + 70).astype(np.float32)
    y = (24 - along_m * rng.uniform(10, 35)).astype(np.float32)
    return np.asarray(cv2.remap(bitmap, x, y, cv2.INTER_LINEAR) / 255, np.float32)


def _overlay_stairs(view: ImageArray, rng: Generator) -> ImageArray:
    """Add ascending stairs as a hard negative: bright treads and dark risers on an inclined plane."""
    plane = _GroundPlane(heading=rng.normal(0, 0.3), rng=rng, slope=rng.uniform(0.45, 0.65))
    step_depth_m = rng.uniform(0.13, 0.36)
    bottom_m = rng.uniform(1, 2)
    riser_level = rng.uniform(30, 110)
    treads = _render_band(plane.along_m, 0, step_depth_m * rng.uniform(0.2, 0.8), step_depth_m)
    levels = riser_level + treads * rng.uniform(25, 110)
    is_stairs = (abs(plane.across_m - rng.normal(0, 0.4)) < rng.uniform(0.5, 2.5)) & (plane.along_m > bottom_m)
    is_stairs &= plane.along_m < bottom_m + rng.uniform(1.5, 6)
    return np.asarray(np.where(is_stairs, levels * (1 + 0.05 * plane.sample_noise(0.1)), view).clip(0, 255), np.uint8)


def _draw_pavement(road: FloatArray, ground: _GroundPlane, along_m: FloatArray, kerb_m: float, rng: Generator) -> None:
    """Draw paving slabs and a kerb into `road`, nearer than `kerb_m`."""
    slab_size_m = sample_log_uniform(rng, 0.2, 1.2)
    joints = np.maximum(
        _render_band(ground.across_m, 0, rng.uniform(0.01, 0.05), slab_size_m),
        _render_band(along_m, 0, rng.uniform(0.01, 0.05), slab_size_m),
    )
    pavement = rng.uniform(60, 190) * (1 - rng.uniform(0, 0.6) * joints + 0.05 * ground.sample_noise(0.3))
    pavement += _render_band(along_m, kerb_m - rng.uniform(0.1, 0.6), kerb_m) * rng.uniform(-30, 60)
    np.copyto(road, pavement, where=along_m < kerb_m)
