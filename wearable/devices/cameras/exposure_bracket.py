"""Exposure bracketing: every other frame gets a short exposure, in which a signal lamp keeps its shape and does not
bloom into a disc."""

from typing import Any

from wearable.messages import ImageArray

SHORT_EXPOSURE_US = 10_000
"""One flicker period of an LED on 50 Hz mains. A shorter exposure could fall in its dark phase."""
SHORT_EXPOSURE_TOLERANCE = 1.3
SHORT_GAIN_RATIO = 1 / 3
MIN_NIGHT_EXPOSURE_US = 20_000
"""Bracketing starts only if auto-exposure has reached this."""
MIN_LONG_GAIN = 0.8
"""The sensor's gain cannot go below 1, so a scene that needs less needs a shorter exposure time."""
DISPLAY_GAMMA = 2.2
GAIN_SMOOTHING_EXPONENT = 0.3
CONTROL_LATENCY_FRAMES = 12
"""An upper bound on the frames that controls take to reach the sensor."""
AUTO_EXPOSURE_CONTROLS = {"ExposureTime": 0, "AnalogueGain": 0}


class ExposureBracket:
    """Auto-exposure is off while bracketing, so this also regulates the brightness of the long frames."""

    def __init__(self, max_gain: float) -> None:
        self._max_gain = max_gain
        self._is_active = False
        self._long_exposure_us = 0
        self._long_gain = 0.0
        self._target_brightness = 0.0
        self._is_next_short = True
        self._frames_in_flight = 0
        """After bracketing stops, how many more frames may still have a short exposure."""

    def is_short_exposure(self, metadata: dict[str, Any]) -> bool:
        return self._frames_in_flight > 0 and metadata["ExposureTime"] < SHORT_EXPOSURE_TOLERANCE * SHORT_EXPOSURE_US

    def compute_controls(
        self, is_requested: bool, image: ImageArray, metadata: dict[str, Any]
    ) -> dict[str, float] | None:
        """Return the libcamera controls to set after the frame `image`, or None for no change."""
        if not self._is_active:
            self._frames_in_flight = max(self._frames_in_flight - 1, 0)
            is_night = metadata.get("ExposureTime", 0) >= MIN_NIGHT_EXPOSURE_US
            if not (is_requested and is_night and self._frames_in_flight == 0):
                return None
            self._start_bracketing(image, metadata)
        elif not self.is_short_exposure(metadata):
            self._update_long_gain(image, metadata)
        if not is_requested or self._long_gain < MIN_LONG_GAIN:
            self._is_active = False
            return dict(AUTO_EXPOSURE_CONTROLS)
        is_short = self._is_next_short
        self._is_next_short = not is_short
        if is_short:
            return {"ExposureTime": SHORT_EXPOSURE_US, "AnalogueGain": max(self._long_gain * SHORT_GAIN_RATIO, 1)}
        return {"ExposureTime": self._long_exposure_us, "AnalogueGain": max(self._long_gain, 1)}

    def _start_bracketing(self, image: ImageArray, metadata: dict[str, Any]) -> None:
        self._is_active = True
        self._long_exposure_us = metadata["ExposureTime"]
        self._long_gain = metadata["AnalogueGain"]
        self._target_brightness = _measure_brightness(image)
        self._frames_in_flight = CONTROL_LATENCY_FRAMES

    def _update_long_gain(self, image: ImageArray, metadata: dict[str, Any]) -> None:
        brightness_ratio = self._target_brightness / _measure_brightness(image)
        required_gain = metadata["AnalogueGain"] * brightness_ratio**DISPLAY_GAMMA
        smoothed_gain = self._long_gain * (required_gain / self._long_gain) ** GAIN_SMOOTHING_EXPONENT
        self._long_gain = min(smoothed_gain, self._max_gain)


def _measure_brightness(image: ImageArray) -> float:
    """The mean level plus 1, so that it can be a divisor."""
    return float(image[::16, ::16].mean()) + 1
