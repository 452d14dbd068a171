"""Run the image quality checks on one camera's video."""

import math
from dataclasses import dataclass, field

from wearable.messages import CameraModality, ImageArray, Impairment
from wearable.vision.quality.blank import BlankConfig, is_dark_or_covered, is_thermal_lens_covered
from wearable.vision.quality.freeze import FreezeConfig, FreezeDetector
from wearable.vision.quality.impairment import ImpairmentConfig, detect_impairment, is_saturated


@dataclass(frozen=True)
class ImageQualityConfig:
    blank: BlankConfig = field(default_factory=BlankConfig)
    freeze: FreezeConfig = field(default_factory=FreezeConfig)
    impairment: ImpairmentConfig = field(default_factory=ImpairmentConfig)
    impairment_interval_s: float = 0.12
    impairment_hold_s: float = 0.35
    """An impairment is reported for this long after it was last detected, which bridges a borderline frame."""


@dataclass(frozen=True)
class ImageQuality:
    """See the fields of `Observation` with the same names."""

    is_blank: bool
    frozen_s: float = 0.0
    impairment: Impairment | None = None
    is_repeated: bool = False


class ImageQualityMonitor:
    def __init__(self, modality: CameraModality, is_worn: bool, config: ImageQualityConfig | None = None) -> None:
        """The freeze and impairment checks assume a moving camera at a pedestrian's height, so they need `is_worn`."""
        self._config = config or ImageQualityConfig()
        self._is_thermal = modality == "thermal"
        self._is_worn = is_worn
        self._freeze_detector = FreezeDetector(self._config.freeze)
        self._impairment: Impairment | None = None
        self._last_impairment_check_t = -math.inf
        self._last_impaired_t = -math.inf

    def assess_thumbnail(self, thumbnail: ImageArray, t: float) -> ImageQuality:
        """Add the next (height, width) uint8 thumbnail."""
        config = self._config
        is_covered = is_thermal_lens_covered if self._is_thermal else is_dark_or_covered
        is_blank = is_covered(thumbnail, config.blank)
        if not self._is_worn:
            return ImageQuality(is_blank)
        frozen_s = self._freeze_detector.measure_frozen_duration(thumbnail, t)
        # A thermal image is soft and has few pixels, and its brightness is set by gain control, not by light.
        if self._is_thermal:
            return ImageQuality(is_blank, frozen_s, is_repeated=frozen_s > 0)
        # Darkness, saturation and fog also suppress the change between frames, so they take precedence over a freeze.
        # `frozen_s` is still reported, because it withdraws a walk reading.
        if is_blank:
            self._impairment = None
            return ImageQuality(is_blank, frozen_s, "glare" if is_saturated(thumbnail, config.impairment) else None)
        self._update_impairment(thumbnail, t)
        return ImageQuality(is_blank, frozen_s, self._impairment, is_repeated=frozen_s > 0 and not self._impairment)

    def _update_impairment(self, thumbnail: ImageArray, t: float) -> None:
        config = self._config
        if abs(t - self._last_impairment_check_t) < config.impairment_interval_s:
            return
        self._last_impairment_check_t = t
        if impairment := detect_impairment(thumbnail, config.impairment):
            self._impairment = impairment
            self._last_impaired_t = t
        elif abs(t - self._last_impaired_t) > config.impairment_hold_s:
            self._impairment = None
