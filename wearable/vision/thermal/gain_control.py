"""Automatic gain control: map a thermal sensor's raw counts to 8-bit grey."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.raw_counts import RawCounts

_SAMPLE_COUNT = 5000
_WINDOW_LOW_LEVEL = 20.0
_WINDOW_HIGH_LEVEL = 180.0
"""The grey levels of the gain window's ends. The levels outside are reserved for colder and hotter pixels."""


@dataclass(frozen=True)
class GainControlConfig:
    outlier_mad_factor: float = 9.0
    """Pixels this many median absolute deviations from the median, such as sky or an exhaust, do not set the window."""
    min_window_to_noise_ratio: float = 50.0
    """A wall or a lens cap must be rendered flat, not as noise at full contrast."""
    time_constant_s: float = 1.0
    reset_shift_ratio: float = 1.5
    """A window that shifts by this many times its width is adopted at once, as after start-up noise or a shutter
    calibration. Smoothing such a shift would leave the detector without contrast until it settles."""


class AutomaticGainControl:
    """Linear within a gain window, with soft knees outside it, so that outliers neither clip nor set the scale."""

    def __init__(self, config: GainControlConfig | None = None) -> None:
        self._config = config or GainControlConfig()
        self._window: FloatArray | None = None
        self._last_t = 0.0

    def __call__(self, counts: RawCounts, t: float = 0.0) -> ImageArray:
        """Return (height, width) uint8. The gain window is smoothed over the timestamps `t`, in seconds."""
        median_counts = cv2.medianBlur(counts, 3)
        deviations = cv2.absdiff(counts, median_counts)
        window = self._measure_window(median_counts, deviations)
        if self._window is not None and self._is_gradual_shift(window, self._window):
            window += (self._window - window) * math.exp(min(self._last_t - t, 0) / self._config.time_constant_s)
        self._window = window
        self._last_t = t

        low, high = window.tolist()
        # A single pixel that differs from its neighbours by a whole window is dead or stuck.
        repaired_counts = np.where(deviations > min(round(high - low), 65535), median_counts, counts)
        min_count = int(repaired_counts.min())
        max_count = int(repaired_counts.max())
        lookup_table = np.empty(max_count + 1, np.uint8)
        window_positions = (np.arange(min_count, max_count + 1, dtype=np.float32) - low) / (high - low)
        lookup_table[min_count:] = _apply_tone_curve(window_positions)
        return np.asarray(lookup_table.take(repaired_counts))

    def _measure_window(self, median_counts: ImageArray, deviations: ImageArray) -> FloatArray:
        """Return the low and the high count of the scene, without outliers."""
        step = max(round(math.sqrt(median_counts.size / _SAMPLE_COUNT)), 1)
        sample = median_counts[::step, ::step].astype(np.float32)
        # The sky may fill half of the image, but not half of its lower two thirds.
        lower_sample = sample[len(sample) // 3 :]
        median = np.median(lower_sample)
        inlier_radius = self._config.outlier_mad_factor * max(float(np.median(np.abs(lower_sample - median))), 1)
        distances = np.abs(sample - median)

        # The largest quarter of the deviations is at edges, and is not noise.
        sorted_deviations = np.sort(deviations[::step, ::step][distances <= inlier_radius])
        noise_level = max(2 * float(sorted_deviations[: 1 + 3 * len(sorted_deviations) // 4].mean()), 0.5)
        min_width = self._config.min_window_to_noise_ratio * noise_level

        low, high = np.percentile(sample[distances <= max(inlier_radius, min_width / 2)], (1, 99))
        padding = max(min_width - (high - low), 0)
        return np.array([low - padding / 3, high + 2 * padding / 3], float)

    def _is_gradual_shift(self, window: FloatArray, previous_window: FloatArray) -> bool:
        max_shift = self._config.reset_shift_ratio * min(np.ptp(window), np.ptp(previous_window))
        return bool(np.abs(window - previous_window).max() < max_shift)


def _apply_tone_curve(window_positions: FloatArray) -> FloatArray:
    """Map positions, 0 and 1 at the window's ends, to grey levels. Adding 0.5 makes a later truncation round."""
    level_range = _WINDOW_HIGH_LEVEL - _WINDOW_LOW_LEVEL
    undershoot = (-window_positions * level_range).clip(0)
    overshoot = ((window_positions - 1) * level_range).clip(0)
    linear_levels = _WINDOW_LOW_LEVEL + window_positions.clip(0, 1) * level_range
    low_knee = undershoot / (1 + undershoot / _WINDOW_LOW_LEVEL)
    high_knee = overshoot / (1 + overshoot / (255 - _WINDOW_HIGH_LEVEL))
    return np.asarray(linear_levels - low_knee + high_knee + 0.5)
