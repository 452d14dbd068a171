"""Moving averages that describe how reliable a track's recent boxes were."""

import math

from wearable.guidance.tracking.angular_detection import AngularDetection

_TIME_CONSTANT_S = 1.0


class BoxQuality:
    """An occlusion or a truncation distorts the estimated rates for a second or more after it has ended."""

    def __init__(self, detection: AngularDetection) -> None:
        self.overlap_fraction = detection.overlap_fraction
        self.height_truncated_fraction = float(not detection.has_full_height)
        """The fraction of recent boxes that the top or the bottom of the image truncated."""
        self.width_truncated_fraction = float(not detection.has_full_width)

    def update(self, detection: AngularDetection, dt: float) -> None:
        """Add `detection`, which was matched `dt` seconds after the previous one."""
        gain = 1 - math.exp(-min(dt, 0.2) / _TIME_CONSTANT_S)
        self.overlap_fraction += gain * (detection.overlap_fraction - self.overlap_fraction)
        self.height_truncated_fraction += gain * (float(not detection.has_full_height) - self.height_truncated_fraction)
        self.width_truncated_fraction += gain * (float(not detection.has_full_width) - self.width_truncated_fraction)
