"""Detect motion by frame differencing, cheaply enough to run on every captured frame."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import Frame, ImageArray
from wearable.vision.preprocessing import resize_long_side
from wearable.vision.quality.block_statistics import compute_quantile

_THUMBNAIL_SIZE_PX = 160
_GRADIENT_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MotionDetectorConfig:
    reference_interval_s: float = 0.15
    """The age of the reference frame. A pedestrian moves too little between consecutive frames."""
    min_change_levels: float = 8
    """For 8-bit images."""
    min_change_counts: float = 30
    """For raw counts."""
    min_change_to_noise_ratio: float = 6
    min_changed_pixel_count: int = 3
    hold_s: float = 0.5
    """Motion is reported for this long after it is detected, without comparing the frames."""


def _subsample_image(image: ImageArray) -> ImageArray:
    """Reduce a large image to twice the thumbnail's size in one step, which reads only four pixels for each output."""
    scale = 2 * _THUMBNAIL_SIZE_PX / max(image.shape[:2])
    if scale >= 0.5:
        return image
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


class MotionDetector:
    def __init__(self, config: MotionDetectorConfig | None = None) -> None:
        self._config = config or MotionDetectorConfig()
        self._reference: ImageArray | None = None
        self._reference_t = -math.inf
        self._last_motion_t = -math.inf

    def detect_motion(self, frame: Frame) -> bool:
        """Return whether `frame` differs from the reference. It does if there is no comparable reference."""
        config = self._config
        if 0 <= frame.t - self._last_motion_t < config.hold_s:
            self._reference = None
            return True
        thumbnail = resize_long_side(_subsample_image(frame.image), _THUMBNAIL_SIZE_PX)
        if thumbnail.ndim == 3:
            thumbnail = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY)
        thumbnail = cv2.GaussianBlur(thumbnail, (3, 3), 0)
        reference = self._reference
        if reference is None or frame.t - self._reference_t >= config.reference_interval_s:
            self._reference = thumbnail
            self._reference_t = frame.t
        if reference is None or (reference.shape, reference.dtype) != (thumbnail.shape, thumbnail.dtype):
            return True

        # A standing wearer's head sways, so a pixel may change by as much as it differs from its neighbours.
        difference = cv2.absdiff(thumbnail, reference)
        change = cv2.subtract(difference, cv2.morphologyEx(reference, cv2.MORPH_GRADIENT, _GRADIENT_KERNEL))
        noise_level = compute_quantile(difference[::4, ::4], 0.25)
        min_change = config.min_change_levels if thumbnail.itemsize == 1 else config.min_change_counts
        threshold = max(min_change, config.min_change_to_noise_ratio * noise_level)
        has_motion = bool(np.count_nonzero(change[2:-2, 2:-2] > threshold) >= config.min_changed_pixel_count)
        if has_motion:
            self._last_motion_t = frame.t
        return has_motion
