"""Estimate the sensor noise of one image, cheaply enough to run on every frame."""

from typing import NamedTuple

import numpy as np

from wearable.messages import ImageArray
from wearable.vision.quality.block_statistics import compute_quantile

_SECOND_DIFFERENCE_MEDIAN_PER_STD = 1.65


class NoiseEstimate(NamedTuple):
    """In grey levels of the green channel."""

    std: float
    mean_brightness: float

    def exceeds_fraction(self, fraction: float) -> bool:
        """Return whether the noise is greater than `fraction` of the mean brightness."""
        return self.std > fraction * self.mean_brightness


def estimate_noise(image: ImageArray) -> NoiseEstimate:
    """Use the median absolute second difference, which edges barely affect. `image` is BGR, 3 or more pixels wide."""
    rows = image[::16, :, 1].astype(np.int16)
    second_differences = rows[:, :-2:3] - 2 * rows[:, 1:-1:3] + rows[:, 2::3]
    std = compute_quantile(np.abs(second_differences), 0.5) / _SECOND_DIFFERENCE_MEDIAN_PER_STD
    return NoiseEstimate(std, float(rows.mean()))
