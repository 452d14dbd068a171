"""Training patches for the signal network: heads composited into street backgrounds, through a simulated camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray
from wearable_models.augmentation import night
from wearable_models.augmentation.night import blur_along_line, sample_log_uniform
from wearable_models.crossing.photos import HeadPhoto
from wearable_models.crossing.signal_heads import HEAD_PX, SPRITE_SIZE_PX, Sprite

PATCH_PX = 80
_MAX_HEAD_SIZE_PX = 60
_MIN_HEAD_SIZE_PX = {"walk": 20, "dont_walk": 17}
_DEFAULT_MIN_HEAD_SIZE_PX = 16
"""The other kinds can be smaller, so that a lamp too small to show its shape is never classified as "walk"."""
_BLOB_MIN_SOLIDITY = 0.77
_BLOB_MAX_HEIGHT_PX = 13
_MIN_GLARE_HEAD_PX = 26
_WASHED_OUT_PROBABILITY = 0.06
_OVEREXPOSURE_PROBABILITY = 0.45
_LENS_GLOW_FRACTION = 0.1
_FIGURE_MAX_SOLIDITY = 0.9
_NEIGHBOUR_DIRECTIONS = [(0, -1), (0, -1), (0.7, -0.2), (-0.7, -0.2)]
_CHANNEL_CROSSTALK = np.array([[0, 1, 0.3], [1, 0, 1], [0.2, 0.6, 0]])
_NOISE_TEXTURE = np.random.default_rng(0).standard_normal((512, 512, 3), np.float32)


@dataclass(frozen=True)
class Patch:
    image: ImageArray
    """uint8 BGR (PATCH_PX, PATCH_PX, 3)."""
    regions: FloatArray
    """(heads, 3): centre x, centre y and longer side, in pixels."""
    kinds: tuple[str, ...]


def sample_background(scene: ImageArray, rng: Generator) -> ImageArray:
    """Crop a random patch, more often from the upper part of `scene`, where signals are."""
    centre = rng.random() * scene.shape[1], rng.random() ** 1.5 * scene.shape[0]
    return cv2.getRectSubPix(scene, (PATCH_PX, PATCH_PX), centre)


def composite_sprites(
    sprites: Sequence[Sprite], background: ImageArray, is_night_background: bool, rng: Generator
) -> Patch:
    """Place the first sprite near the centre, and each further one beside the previous."""
    can_relight = all(not sprite.is_photo or sprite.emission.any() for sprite in sprites)
    is_night = can_relight and sprites[0].kind != "dark" and (is_night_background or rng.random() < 0.25)
    ambient = sample_log_uniform(rng, 0.004, 0.25) if is_night else sample_log_uniform(rng, 0.4, 1.4)
    tint = np.exp(rng.normal(0, 0.3 if is_night else 0.06) * np.array([-1, 0, 1], np.float32))
    lamp_gain_range = (0.45, 14) if is_night else (0.3, 2.5)
    radiance = night.to_linear_light(background) * (1 if is_night_background else ambient)
    emission = np.zeros_like(radiance)
    regions: list[FloatArray] = []
    kinds = [sprite.kind for sprite in sprites]
    size_px = _sample_head_size(sprites[0].kind, rng)
    centre = _sample_head_centre(size_px, rng)
    for index, sprite in enumerate(sprites):
        surface, sprite_emission = _warp_sprite(sprite, centre, size_px, rng)
        radiance *= 1 - surface[..., 3:] / np.float32(255)
        radiance += night.to_linear_light(surface[..., :3]) * (tint * ambient)
        if is_night or not sprite.is_photo:
            emission += sprite_emission * np.float32(sample_log_uniform(rng, *lamp_gain_range) / 255)
        regions.append(np.array([*centre, size_px]))
        if index == 0 and sprite.kind == "walk" and emission.any() and _is_shapeless_blob(emission):
            kinds[0] = "vehicle"
        next_size_px = size_px * rng.uniform(0.8, 1.7)
        direction = np.array(_NEIGHBOUR_DIRECTIONS[rng.integers(4)]) + rng.normal(0, 0.06, 2)
        centre = centre + direction * (size_px + next_size_px) * rng.uniform(0.56, 0.7)
        size_px = next_size_px
    if is_night and kinds[0] == sprites[0].kind and emission.any() and rng.random() < _OVEREXPOSURE_PROBABILITY:
        overexposed = _overexpose_lamps(emission, regions[0][2], rng)
        if kinds[0] != "walk" or _has_limbs(overexposed):
            emission = overexposed
    elif is_night and regions[0][2] > _MIN_GLARE_HEAD_PX and rng.random() < 0.4:
        # Glare thickens a saturated symbol. The spread is too small to close the gap between the legs.
        glare_sigma_px = regions[0][2] * rng.uniform(0.008, 0.022)
        emission = np.asarray(cv2.GaussianBlur(emission, (0, 0), glare_sigma_px), np.float32)
    radiance += _apply_bloom(emission, regions[0][2], is_night, rng)
    if rng.random() < 0.3:
        radiance += rng.uniform(0, 0.07) * ambient  # haze
    image = simulate_camera(radiance, is_night, rng, blur_strength=rng.uniform(0.3, 1))
    return Patch(image, np.array(regions), tuple(kinds))


def crop_photo_patch(photo: HeadPhoto, rng: Generator) -> Patch:
    """Return a real head in its own surroundings, at a random size and pose."""
    size_px = _sample_head_size(photo.kind, rng)
    centre = _sample_head_centre(size_px, rng)
    scale = size_px / float(photo.size.max())
    image = _warp_to_patch(photo.image, photo.centre, scale, centre, cv2.BORDER_REPLICATE, _sample_pose(rng))
    return Patch(resimulate_camera(image, rng), np.array([[*centre, size_px]]), (photo.kind,))


def resimulate_camera(image: ImageArray, rng: Generator) -> ImageArray:
    """Apply a random exposure and the camera simulation to a real image."""
    radiance = night.to_linear_light(image) * sample_log_uniform(rng, 0.4, 1.8)
    return simulate_camera(radiance, is_night=False, rng=rng, blur_strength=0.5)


def simulate_camera(radiance: FloatArray, is_night: bool, rng: Generator, blur_strength: float) -> ImageArray:
    """Convert linear light to uint8 through a lens, a sensor, sharpening and compression."""
    if rng.random() < 0.25 * blur_strength:
        motion_kernel = np.zeros((5, 5), np.float32)
        dx, dy = rng.integers(-2, 3, 2).tolist()
        cv2.line(motion_kernel, (2 - dx // 2, 2 - dy // 2), (2 + dx, 2 + dy), (1.0,))
        radiance = np.asarray(cv2.filter2D(radiance, -1, motion_kernel / motion_kernel.sum()), np.float32)
    blurred = cv2.GaussianBlur(radiance, (5, 5), rng.uniform(0.25, 0.3 + 0.5 * blur_strength))
    saturation = rng.uniform(0.75, 1.35)
    if rng.random() < _WASHED_OUT_PROBABILITY:
        saturation = rng.uniform(0.1, 0.6)
    colour_matrix = (np.eye(3) * saturation + (1 - saturation) / 3) * np.exp(rng.normal(0, 0.08, 3))
    levels = cv2.pow(cv2.max(cv2.transform(blurred, colour_matrix), 0.0), 1 / rng.uniform(1.7, 2.5))
    x, y = rng.integers(len(_NOISE_TEXTURE) - PATCH_PX, size=2)
    noise = _NOISE_TEXTURE[y : y + PATCH_PX, x : x + PATCH_PX]
    noise_std = sample_log_uniform(rng, 0.5, 14 if is_night else 8)
    image = cv2.addWeighted(levels, 255, noise, noise_std, 0, dtype=cv2.CV_8U)
    if rng.random() < 0.1 and not is_night:
        image = night.simulate_exposure(image, rng, sample_log_uniform(rng, 12, 80), white=rng.uniform(110, 220))
    if rng.random() < 0.4:
        sharpening = rng.uniform(0.3, 1.5)
        image = cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (5, 5), 1.1), -sharpening, 0)
    return night.apply_jpeg_compression(image, rng) if rng.random() < 0.7 else image


def _is_shapeless_blob(emission: FloatArray) -> bool:
    """Return whether a camera would resolve no limbs. Colour is then the only cue, and it must not imply "walk"."""
    brightness = np.sqrt(cv2.GaussianBlur(emission[..., 1], (5, 5), 0.5).clip(0, 1.5))
    lit_mask = (brightness > 0.62 * brightness.max()).astype(np.uint8)
    contours, _ = cv2.findContours(lit_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    points = np.vstack(contours)
    hull_mask = np.zeros(brightness.shape, np.uint8)
    cv2.fillConvexPoly(hull_mask, cv2.convexHull(points), (1,))
    is_solid = bool(brightness[hull_mask > 0].mean() > _BLOB_MIN_SOLIDITY * brightness.max())
    return is_solid and cv2.boundingRect(points)[3] < _BLOB_MAX_HEIGHT_PX


def _overexpose_lamps(emission: FloatArray, head_size_px: float, rng: Generator) -> FloatArray:
    """Imitate a camera that exposes for a dark street: each symbol clips to a thickened, smeared silhouette.

    The spread is proportional to `head_size_px`, so that a figure keeps the outline of its head and limbs.
    """
    dx, dy = (rng.normal(0, (0.035, 0.018)) * head_size_px).round().clip(-4, 4).astype(int).tolist()
    symbols = (emission - _LENS_GLOW_FRACTION * emission.max(axis=(0, 1))).clip(0)
    smeared = blur_along_line(symbols, dx, dy)
    spread = cv2.GaussianBlur(smeared, (0, 0), head_size_px * rng.uniform(0.008, 0.024))
    spread = spread * (sample_log_uniform(rng, 3, 25) / spread.max())
    # The excess over the clipping level feeds a close halo, which keeps the lamp's colour around its whitened core.
    halo = cv2.GaussianBlur(spread, (0, 0), head_size_px * rng.uniform(0.06, 0.14)) * rng.uniform(0.02, 0.15)
    core = cv2.transform(spread, np.eye(3) + sample_log_uniform(rng, 0.01, 0.1))
    return np.asarray(np.minimum(core, 2.5) + halo, np.float32)


def _has_limbs(emission: FloatArray) -> bool:
    """Return whether every clipped silhouette is concave, unlike a disc or a lit rectangle."""
    contours, _ = cv2.findContours((emission[..., 1] > 1).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return bool(contours) and all(
        cv2.contourArea(contour) < _FIGURE_MAX_SOLIDITY * cv2.contourArea(cv2.convexHull(contour))
        for contour in contours
    )


def _apply_bloom(emission: FloatArray, head_size_px: float, is_night: bool, rng: Generator) -> FloatArray:
    """Spread a bright lamp into its surroundings and into the other colour channels, which whitens its core."""
    downscaled = cv2.resize(emission, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    halo_sigma = head_size_px * rng.uniform(0.015, 0.07)
    halo = cv2.resize(cv2.GaussianBlur(downscaled, (0, 0), halo_sigma), emission.shape[1::-1])
    colour_matrix = np.eye(3) + _CHANNEL_CROSSTALK * rng.uniform(0, 0.2 if is_night else 0.05)
    halo_gain = rng.random() ** 2 * (0.7 if is_night else 0.12)
    bloomed = np.asarray(cv2.transform(emission, colour_matrix), np.float32)
    bloomed += np.asarray(halo, np.float32) * halo_gain
    return bloomed


def _sample_head_size(kind: str, rng: Generator) -> float:
    return sample_log_uniform(rng, _MIN_HEAD_SIZE_PX.get(kind, _DEFAULT_MIN_HEAD_SIZE_PX), _MAX_HEAD_SIZE_PX)


def _sample_head_centre(size_px: float, rng: Generator) -> FloatArray:
    return PATCH_PX / 2 + rng.uniform(-0.3, 0.3, 2) * (PATCH_PX - size_px)


def _sample_pose(rng: Generator) -> FloatArray:
    """Return a 2x2 matrix of random roll, foreshortening, shear and mirroring."""
    roll = rng.normal(0, 0.08)
    scale_x = (1.1 - 0.45 * rng.random() ** 2) * (1 if rng.random() < 0.5 else -1)
    rotation = np.array([[math.cos(roll), -math.sin(roll)], [math.sin(roll), math.cos(roll)]])
    return np.asarray(rotation @ [[scale_x, 0], [rng.normal(0, 0.08), 1]])


def _warp_sprite(sprite: Sprite, centre: FloatArray, size_px: float, rng: Generator) -> tuple[ImageArray, ImageArray]:
    """Return the sprite's surface and emission in patch coordinates."""
    pose = _sample_pose(rng)
    sprite_centre = np.full(2, SPRITE_SIZE_PX / 2)
    surface, emission = (
        _warp_to_patch(layer, sprite_centre, size_px / HEAD_PX, centre, cv2.BORDER_CONSTANT, pose)
        for layer in (sprite.surface, sprite.emission)
    )
    return surface, emission


def _warp_to_patch(
    image: ImageArray,
    source_centre: FloatArray,
    scale: float,
    target_centre: FloatArray,
    border_mode: int,
    pose: FloatArray,
) -> ImageArray:
    while scale < 0.62 and min(image.shape[:2]) > 3:  # halve first, to avoid aliasing
        image = cv2.resize(image, None, fx=0.5, fy=0.5)
        source_centre = source_centre / 2
        scale *= 2
    transform = np.column_stack([pose * scale, target_centre - 0.5 - pose @ (source_centre - 0.5) * scale])
    return cv2.warpAffine(image, transform, (PATCH_PX, PATCH_PX), borderMode=border_mode)
