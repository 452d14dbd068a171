"""Detect an image that shows a scene, but too poorly for the detector: defocus, fog, drops on the lens, or glare."""

from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray, Impairment
from wearable.vision.preprocessing import resize_long_side
from wearable.vision.quality.block_statistics import compute_block_means, compute_quantile

_ANALYSIS_SIZE_PX = 160
_BLOCK_SIZE_PX = 8


@dataclass(frozen=True)
class ImpairmentConfig:
    saturated_level: int = 240
    max_saturated_fraction: float = 0.5
    max_veil_ratio: float = 0.58
    """The darkest block's brightness over the brightest block's. Scattered light lifts every shadow."""
    min_veil_level: float = 40.0
    """Clipped sensor noise lifts the shadows of a dark street too, but not this far."""
    min_relative_contrast: float = 0.008
    max_featureless_fraction: float = 0.75
    """Of blocks whose contrast, relative to their brightness, is below `min_relative_contrast`."""
    min_sharpness: float = 0.38
    """Fine detail over coarse detail. A Gaussian blur of 6 pixels at a width of 640 gives about 0.3; a street, 0.8."""
    sharpness_quantile: float = 0.15
    """Drops blur only a part of the image, so a low quantile over the blocks decides."""
    min_coarse_energy: float = 0.5
    min_signal_to_noise: float = 6.0
    """A block's sharpness is measured only if its coarse energy exceeds both of these."""
    min_measured_block_count: int = 6
    min_peak_coarse_energy: float = 3.0
    """With fewer measured blocks, the image is blurred unless one of them, such as a lamp, exceeds this."""


def is_saturated(thumbnail: ImageArray, config: ImpairmentConfig) -> bool:
    """Check the central quarter, where objects on a collision course are. An overexposed sky lies above it."""
    height, width = thumbnail.shape
    centre = thumbnail[height // 3 : height * 5 // 6, width // 4 : width * 3 // 4]
    return bool(np.count_nonzero(centre > config.saturated_level) > config.max_saturated_fraction * centre.size)


def detect_impairment(thumbnail: ImageArray, config: ImpairmentConfig) -> Impairment | None:
    """Classify a (height, width) uint8 thumbnail from a visible-light camera."""
    if is_saturated(thumbnail, config):
        return "glare"
    levels = resize_long_side(thumbnail, _ANALYSIS_SIZE_PX).astype(np.float32)
    brightness = compute_block_means(levels, _BLOCK_SIZE_PX)
    shadow_level = compute_quantile(brightness, 0.02)
    if shadow_level > max(config.min_veil_level, config.max_veil_ratio * compute_quantile(brightness, 0.98)):
        return "blur"
    fine_energy, coarse_energy = _compute_band_energies(levels)
    featureless_count = np.count_nonzero(np.sqrt(coarse_energy) < config.min_relative_contrast * brightness)
    if featureless_count > config.max_featureless_fraction * brightness.size:
        return "blur"
    return "blur" if _is_blurred(fine_energy, coarse_energy, config) else None


def _compute_band_energies(levels: ImageArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean square of two difference-of-Gaussian bands in each block: the fine band, then the coarse."""
    smoothed = cv2.GaussianBlur(levels, (3, 3), 0)
    fine_band = cv2.subtract(levels, smoothed)
    coarse_band = cv2.subtract(smoothed, cv2.GaussianBlur(smoothed, (7, 7), 1.5))
    return (
        compute_block_means(fine_band * fine_band, _BLOCK_SIZE_PX),
        compute_block_means(coarse_band * coarse_band, _BLOCK_SIZE_PX),
    )


def _is_blurred(fine_energy: FloatArray, coarse_energy: FloatArray, config: ImpairmentConfig) -> bool:
    """Sharpness is a ratio, so exposure does not affect it. Sensor noise is subtracted, since it resembles detail."""
    noise_energy = compute_quantile(fine_energy, 0.1)
    is_measurable = coarse_energy > max(config.min_coarse_energy, config.min_signal_to_noise * noise_energy)
    if np.count_nonzero(is_measurable) < config.min_measured_block_count:
        return bool(coarse_energy.max() < config.min_peak_coarse_energy)
    squared_sharpness = (fine_energy[is_measurable] - noise_energy) / coarse_energy[is_measurable]
    return compute_quantile(squared_sharpness, config.sharpness_quantile) < config.min_sharpness**2
