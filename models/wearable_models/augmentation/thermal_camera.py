"""Simulate other thermal cameras by varying polarity, gain control, contrast, sharpness and noise.

`image` arguments are uint8 BGR (height, width, 3). `grey` is uint8 and `levels` is float32, both (height, width).
"""

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray
from wearable_models.augmentation.night import apply_jpeg_compression, apply_motion_blur, sample_log_uniform

_IDENTITY_CURVE = np.linspace(0, 1, 256)
_BLACK_HOT_PROBABILITY = 0.2


def convert_photo_to_thermal(image: ImageArray, rng: Generator) -> ImageArray:
    """Keep a photo's shapes, but randomise its shading and remove fine texture: neither follows temperature."""
    # The bias towards red makes skin bright, as it is in thermal images.
    channel_weights = rng.dirichlet((1, 2, 3)) + rng.uniform(0, 1.5) * np.array([-0.6, -0.4, 1])
    grey = cv2.transform(image, channel_weights[None])
    if rng.random() < 0.6:
        grey = cv2.medianBlur(grey, int(rng.choice((3, 5))))
    if rng.random() < 0.3:
        curve = np.interp(_IDENTITY_CURVE, np.linspace(0, 1, 4), rng.permutation(4) / 3)
    else:
        curve = 1 - _IDENTITY_CURVE if rng.random() < 0.5 else _IDENTITY_CURVE
    return cv2.cvtColor(_apply_tone_curve(grey, curve * rng.uniform(0.35, 1)), cv2.COLOR_GRAY2BGR)


def simulate_thermal_camera(image: ImageArray, rng: Generator) -> ImageArray:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if rng.random() < 0.15:
        grey = apply_motion_blur(grey, rng)
    # A low-resolution sensor's image is upscaled only after its noise and processing.
    if rng.random() < 0.3:
        scale = 1 / rng.uniform(1.2, 4.2)
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if rng.random() < 0.8:
        levels = _simulate_gain_control(grey, rng).astype(np.float32)
        grey = _add_sensor_artifacts(_vary_sharpness(levels, rng), rng)
    if rng.random() < _BLACK_HOT_PROBABILITY:
        grey = cv2.bitwise_not(grey)
    grey = cv2.resize(grey, image.shape[1::-1])
    return apply_jpeg_compression(grey, rng) if rng.random() < 0.25 else cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)


def _apply_tone_curve(grey: ImageArray, curve: FloatArray) -> ImageArray:
    """`curve` gives an output in 0..1 for each of the 256 grey levels."""
    return cv2.LUT(grey, (255 * curve.clip(0, 1)).round().astype(np.uint8))


def _simulate_gain_control(grey: ImageArray, rng: Generator) -> ImageArray:
    """Manufacturers' gain controls range from a linear map to global or tiled histogram equalisation."""
    histogram = np.bincount(grey[::2, ::2].ravel(), minlength=256)
    cumulative = np.cumsum(np.minimum(histogram, histogram.sum() * sample_log_uniform(rng, 0.004, 0.1)))
    equalization_weight = rng.random() if rng.random() < 0.6 else 0
    gamma_curve = _IDENTITY_CURVE ** sample_log_uniform(rng, 0.4, 1.3)
    curve = equalization_weight * cumulative / cumulative[-1] + (1 - equalization_weight) * gamma_curve
    grey = _apply_tone_curve(grey, curve)
    if rng.random() < 0.2:
        grey = cv2.createCLAHE(rng.uniform(1.5, 5), (int(rng.integers(2, 6)),) * 2).apply(grey)
    gain = sample_log_uniform(rng, 0.4, 1.25)
    return _apply_tone_curve(grey, _IDENTITY_CURVE * gain + rng.uniform(-0.05, max(1 - gain, 0.1)))


def _vary_sharpness(levels: FloatArray, rng: Generator) -> FloatArray:
    """Apply lens blur, or an unsharp mask whose halos imitate detail enhancement, or neither."""
    selector = rng.random()
    if selector < 0.25:
        return np.asarray(cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.5, 1.8)), np.float32)
    if selector < 0.55:
        amount = sample_log_uniform(rng, 0.3, 2)
        kernel_size = int(rng.choice((3, 5, 9, 17, 33)))
        blurred = cv2.blur(levels, (kernel_size, kernel_size))
        return np.asarray(cv2.addWeighted(levels, 1 + amount, blurred, -amount, 0), np.float32)
    return levels


def _add_sensor_artifacts(levels: FloatArray, rng: Generator) -> ImageArray:
    """Add low-frequency non-uniformity, column fixed-pattern noise and pixel noise."""
    if rng.random() < 0.5:
        offsets = rng.normal(0.3, 1, rng.integers(2, 7, 2).tolist()) * rng.uniform(5, 30)
        levels += cv2.resize(np.asarray(offsets, np.float32), levels.shape[::-1], interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.5:
        levels += sample_log_uniform(rng, 0.3, 4) * rng.standard_normal(int(levels.shape[1]), np.float32)
        levels += sample_log_uniform(rng, 1, 9) * rng.standard_normal(levels.shape, np.float32)
    return cv2.convertScaleAbs(levels.clip(0))
