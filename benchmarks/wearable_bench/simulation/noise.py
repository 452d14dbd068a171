"""Noise models, with magnitudes taken from `wearable bench tracking` and `wearable bench motion`."""

import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray

_BOX_DRIFT_TIME_CONSTANT_S = 0.3
_OUTLIER_PROBABILITY = 0.005
_OUTLIER_STD_FRACTION = 0.15
"""Standard deviation of an outlier, as a fraction of the box's extent."""


def generate_correlated_noise(rng: Generator, shape: tuple[int, ...], dt: float, time_constant_s: float) -> FloatArray:
    """Return unit-variance Gauss-Markov (AR(1)) noise of `shape`. Axis 0 is time, sampled every `dt` seconds."""
    correlation = np.exp(-dt / time_constant_s)
    noise = rng.standard_normal(shape)
    for index in range(1, shape[0]):
        noise[index] = correlation * noise[index - 1] + np.sqrt(1 - correlation**2) * noise[index]
    return noise


def add_box_noise(boxes: FloatArray, dt: float, rng: Generator) -> FloatArray:
    """Add white noise, correlated drift and rare outliers to each edge, as a detector would.

    `boxes` has shape (frames, 4): one object's x1, y1, x2, y2 in pixels, every `dt` seconds.
    """
    extents = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    std_px = 0.5 + 0.016 * np.maximum(extents, extents[:, 1:2])
    white_noise = rng.standard_normal(boxes.shape)
    drift = generate_correlated_noise(rng, boxes.shape, dt, _BOX_DRIFT_TIME_CONSTANT_S)
    is_outlier = rng.random(boxes.shape) < _OUTLIER_PROBABILITY
    outlier_errors = np.where(is_outlier, rng.normal(0, _OUTLIER_STD_FRACTION, boxes.shape) * extents, 0)
    return np.asarray(boxes + std_px * (0.8 * white_noise + 0.6 * drift) + outlier_errors)
