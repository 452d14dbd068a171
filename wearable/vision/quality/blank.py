"""Detect an image that shows no scene. The checks use block means, which suppress noise but keep a single lamp."""

from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import ImageArray
from wearable.vision.preprocessing import resize_image
from wearable.vision.quality.block_statistics import compute_quantile

_STRUCTURE_SIZE = (80, 60)
_STRUCTURE_BORDER_PX = 4
_GRID_SIZE = (20, 15)
_GRID_X, _GRID_Y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, side) for side in _GRID_SIZE)))
_IS_CENTRAL_BLOCK = _GRID_X * _GRID_X + _GRID_Y * _GRID_Y < 0.7
_QUADRATIC_BASIS = np.linalg.qr(
    np.column_stack([np.ones_like(_GRID_X), _GRID_X, _GRID_Y, _GRID_X**2, _GRID_X * _GRID_Y, _GRID_Y**2])
)[0]
"""(blocks, 6) orthonormal columns that span all quadratic shading."""


@dataclass(frozen=True)
class BlankConfig:
    """Ranges and differences are in grey levels."""

    min_brightness_range: float = 5
    min_residual_range: float = 5
    min_residual_fraction: float = 0.25
    min_vignetting_fraction: float = 0.05
    """Both fractions are of the brightness range."""
    min_corner_strength: float = 1.3
    """One corner that is stronger than this, and well above the noise, is evidence of a scene."""
    min_corner_to_median_ratio: float = 3.5
    max_noise_corner_strength: float = 3.0
    """Stronger corners are a scene even if they are uniform, as on gravel."""
    min_noise_difference: float = 12
    min_noise_to_std_ratio: float = 0.8


_DEFAULT_CONFIG = BlankConfig()


def _compute_grid_means(thumbnail: ImageArray) -> ImageArray:
    return cv2.resize(thumbnail, _GRID_SIZE, interpolation=cv2.INTER_AREA).ravel()


def _compute_residual_range(grid_means: ImageArray) -> float:
    """Return the peak-to-peak residual of a quadratic fit."""
    return float(np.ptp(grid_means - _QUADRATIC_BASIS @ (grid_means @ _QUADRATIC_BASIS)))


def is_dark_or_covered(thumbnail: ImageArray, config: BlankConfig = _DEFAULT_CONFIG) -> bool:
    """Check a (height, width) uint8 thumbnail for black, or for the glow, gradient or banding of a covered lens."""
    small_thumbnail = resize_image(thumbnail, _STRUCTURE_SIZE)
    return _is_black_or_glow(small_thumbnail, config) or not _has_corners(small_thumbnail, config)


def _has_corners(small_thumbnail: ImageArray, config: BlankConfig) -> bool:
    """The structure tensor's smaller eigenvalue is zero for bands in any direction. The band-pass removes shading."""
    smoothed = cv2.GaussianBlur(small_thumbnail.astype(np.float32), (3, 3), 0)
    band_pass = cv2.subtract(smoothed, cv2.blur(smoothed, (5, 5)))
    border = _STRUCTURE_BORDER_PX
    eigenvalues = cv2.cornerMinEigenVal(band_pass, 5)[border:-border, border:-border]
    median_eigenvalue = compute_quantile(eigenvalues[::4, ::4], 0.5)
    noise_limit = min(config.min_corner_to_median_ratio**2 * median_eigenvalue, config.max_noise_corner_strength**2)
    return bool(eigenvalues.max() > max(config.min_corner_strength**2, noise_limit))


def _is_black_or_glow(thumbnail: ImageArray, config: BlankConfig) -> bool:
    """The glow through a finger or cloth is vignetted, unlike a bare road that is lit from one side."""
    grid_means = _compute_grid_means(thumbnail)
    brightness_range = float(np.ptp(grid_means))
    if brightness_range < config.min_brightness_range:
        return True
    vignetting = grid_means[_IS_CENTRAL_BLOCK].mean() - grid_means[~_IS_CENTRAL_BLOCK].mean()
    is_vignetted = bool(vignetting > config.min_vignetting_fraction * brightness_range)
    min_residual_range = max(config.min_residual_range, config.min_residual_fraction * brightness_range)
    return is_vignetted and _compute_residual_range(grid_means) < min_residual_range


def is_thermal_lens_covered(thumbnail: ImageArray, config: BlankConfig = _DEFAULT_CONFIG) -> bool:
    """Gain control amplifies the smooth shading of a lens cap or a hand, so only the residual counts."""
    return _compute_residual_range(_compute_grid_means(thumbnail)) < config.min_residual_range


def is_sensor_noise(image: ImageArray, config: BlankConfig = _DEFAULT_CONFIG) -> bool:
    """Check a BGR image for a thermal camera's start-up noise: adjacent pixels differ as much as any two pixels."""
    rows = image[::16, :, 1].astype(np.float32)
    if rows.shape[1] < 2:
        return False
    adjacent_difference = float(np.abs(np.diff(rows)).mean())
    return adjacent_difference > max(config.min_noise_difference, config.min_noise_to_std_ratio * float(rows.std()))
