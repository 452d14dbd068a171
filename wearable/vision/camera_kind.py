"""Check that frames come from the modality that the model was trained for. The wrong model misses people silently."""

import logging
import math
from collections import deque

from wearable.messages import CameraModality, Frame, ImageArray
from wearable.raw_counts import has_thermal_distribution
from wearable.vision.thermal import palettes
from wearable.vision.thermal.stacked_frames import is_stacked_frame

log = logging.getLogger(__name__)

MISMATCH_MESSAGES: dict[CameraModality, str] = {
    "visible": "This looks like a thermal image, and the model is for visible light. Use --model thermal.",
    "thermal": "This looks like a visible-light image, and the model is for thermal ones. Use --model lowlight.",
}
"""By the model's modality."""
AMBIGUOUS_GREY_MESSAGE = (
    "This image is grey, so it may be thermal or visible light, and the model is for visible light. "
    "Use --model thermal if it is thermal, or --model lowlight if it is not."
)
_MIN_CONTENT_STD = 5
_CHECK_INTERVAL_S = 0.5
_HISTORY_LENGTH = 6
_MIN_MISMATCH_COUNT = 4


def infer_camera_kind(pixels: ImageArray) -> CameraModality | None:
    """Classify a BGR image or raw counts. Return None if that is ambiguous, as 8-bit grey is."""
    if _is_thermal_image(pixels):
        return "thermal"
    return "visible" if pixels.ndim == 3 and palettes.is_ordinary_colour(pixels) else None


def _is_thermal_image(pixels: ImageArray) -> bool:
    if is_stacked_frame(pixels):
        return True
    if pixels.ndim == 2:
        return pixels.itemsize > 1 and has_thermal_distribution(pixels)
    return palettes.is_false_colour(pixels)


def is_ambiguous_grey(pixels: ImageArray) -> bool:
    """Check for an 8-bit grey image that is not blank. Thermal and monochrome cameras both give those."""
    if pixels.itemsize > 1 or pixels[::8, ::8].std() < _MIN_CONTENT_STD:
        return False
    return pixels.ndim == 2 or palettes.is_grey(pixels)


class CameraMismatchDetector:
    def __init__(self, model_modality: CameraModality) -> None:
        self._model_modality = model_modality
        self._mismatch_history: deque[bool] = deque(maxlen=_HISTORY_LENGTH)
        self._last_check_t = -math.inf
        self._is_confirmed = False

    @property
    def is_mismatch_suspected(self) -> bool:
        """At least one recent frame had the other modality."""
        return any(self._mismatch_history)

    def check_mismatch(self, frame: Frame) -> bool:
        """Return whether a mismatch is confirmed. The result latches, and is logged once."""
        if abs(frame.t - self._last_check_t) >= _CHECK_INTERVAL_S:
            self._last_check_t = frame.t
            self._mismatch_history.append(self._has_other_modality(frame.image))
            if not self._is_confirmed and sum(self._mismatch_history) >= _MIN_MISMATCH_COUNT:
                self._is_confirmed = True
                log.warning("%s", MISMATCH_MESSAGES[self._model_modality])
        return self._is_confirmed

    def _has_other_modality(self, pixels: ImageArray) -> bool:
        if self._model_modality == "visible":
            return _is_thermal_image(pixels)  # Confirming ordinary colour would take ten times as long.
        return infer_camera_kind(pixels) == "visible"
