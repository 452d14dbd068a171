"""The perception pipeline for one camera: a window of consecutive frames in, one observation out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wearable.config import DEFAULT_FOV_DEG, CameraSettings
from wearable.geometry.intrinsics import compute_focal_length
from wearable.io.images import convert_to_bgr
from wearable.messages import Detections, Frame, ImageArray, Observation, PerceptionRequest
from wearable.vision import camera_motion
from wearable.vision.camera_kind import CameraMismatchDetector
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.denoising import TemporalDenoiser, average_frames
from wearable.vision.inference.model_file import ModelInfo
from wearable.vision.preprocessing import resize_long_side
from wearable.vision.quality.blank import is_sensor_noise
from wearable.vision.quality.monitor import ImageQualityMonitor
from wearable.vision.quality.orientation import OrientationEstimator, rotate_image
from wearable.vision.thermal.conversion import ThermalConverter
from wearable.vision.thermal.stacked_frames import STACKED_CAMERA_HFOV_DEG
from wearable.vision.walkway.perception import WalkwayPerception
from wearable.walkway_messages import ClassMask

FRAME_WINDOW_SIZE = 3
_MIN_MOVING_OBJECT_SCORE = 0.3
"""Boxes with at least this score are excluded from the estimate of camera motion."""
NO_DETECTIONS = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), ())


class ObjectDetector(Protocol):
    """The part of `wearable.Detector` that the pipeline uses."""

    info: ModelInfo

    def __call__(self, image: ImageArray, /) -> Detections: ...


@dataclass(frozen=True)
class _ResizedFrame:
    image: ImageArray
    """BGR at the detector's input size, before denoising."""
    thumbnail: ImageArray

    def has_same_pixels(self, other: "_ResizedFrame") -> bool:
        return np.array_equal(self.thumbnail, other.thumbnail) and np.array_equal(self.image, other.image)


def iterate_frame_windows(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Yield a sliding window of up to `FRAME_WINDOW_SIZE` frames that ends with each frame."""
    window: list[Frame] = []
    for frame in frames:
        window = [*window[1 - FRAME_WINDOW_SIZE :], frame]
        yield window


class PerceptionPipeline:
    def __init__(
        self,
        detector: ObjectDetector,
        settings: CameraSettings,
        crossing_detector: CrossingDetector | None = None,
        walkway: WalkwayPerception | None = None,
        *,
        is_worn: bool = True,
    ) -> None:
        """Without `is_worn`, the camera is fixed: a still image is normal, and only an identical frame is frozen."""
        self._detector = detector
        self._settings = settings
        self._crossing_detector = crossing_detector
        self._walkway = walkway
        self._is_thermal = detector.info.camera == "thermal"
        self._denoise_method = "off" if self._is_thermal else settings.denoise
        self._denoiser = TemporalDenoiser()
        self._mismatch_detector = CameraMismatchDetector(detector.info.camera)
        self._thermal_converter = ThermalConverter()
        self._quality_monitor = ImageQualityMonitor(detector.info.camera, is_worn)
        # The orientation classifier is trained on visible-light images from a pedestrian's height.
        estimates_orientation = settings.auto_rotate and is_worn and not self._is_thermal
        self._orientation_estimator = OrientationEstimator(detector) if estimates_orientation else None
        self._previous: _ResizedFrame | None = None
        self._detections = NO_DETECTIONS

    @property
    def class_mask(self) -> ClassMask | None:
        """The walkway mask of the latest keyframe, if there is one."""
        return self._walkway.class_mask if self._walkway else None

    def __call__(
        self, window: Sequence[Frame], request: PerceptionRequest | None = None
    ) -> tuple[Observation, ImageArray]:
        """Process the newest frame of `window`. Return its observation, and the image that the boxes refer to."""
        window = [frame for frame in window[-FRAME_WINDOW_SIZE:] if frame.image.shape == window[-1].image.shape]
        # An unaligned average represents the time of its middle frame.
        frame = window[(len(window) - 1) // 2] if self._denoise_method == "average" else window[-1]
        has_model_mismatch = self._mismatch_detector.check_mismatch(frame)
        correction_deg = self._orientation_estimator.correction_deg if self._orientation_estimator else 0
        rotation_deg = (self._settings.rotation_deg + correction_deg) % 360
        frame = self._convert_frame(frame, rotation_deg)

        image = resize_long_side(frame.image, self._detector.info.input_size)
        height, width = image.shape[:2]
        focal_px = self._compute_focal_length(frame, width, height, rotation_deg)
        current = _ResizedFrame(image, camera_motion.make_thumbnail(image))
        quality = self._quality_monitor.assess_thumbnail(current.thumbnail, frame.t)
        previous = self._previous
        self._previous = current
        rotation_rad = None
        is_identical = False
        if previous and previous.image.shape == image.shape:
            is_identical = current.has_same_pixels(previous)
            moving_boxes = self._detections.boxes[self._detections.scores >= _MIN_MOVING_OBJECT_SCORE]
            rotation_rad = camera_motion.estimate_rotation(
                previous.thumbnail, current.thumbnail, width, focal_px, moving_boxes
            )

        image = self._denoise_image(image, window, rotation_deg)
        is_noise = self._is_thermal and is_sensor_noise(frame.image)
        # Some thermal cameras send each image three times.
        if not (is_identical and self._is_thermal):
            self._detections = NO_DETECTIONS if is_noise else self._detect_objects(image)
        observation = Observation(
            t=frame.t,
            image_size=(width, height),
            focal_px=focal_px,
            detections=self._detections,
            rotation_rad=rotation_rad,
            is_blank=is_noise or quality.is_blank,
            is_repeated=is_identical or quality.is_repeated,
            has_model_mismatch=has_model_mismatch,
            frozen_s=quality.frozen_s,
            impairment=quality.impairment,
            orientation_correction_deg=correction_deg,
        )
        self._update_orientation(observation, image, current.thumbnail)
        if self._walkway and not self._is_thermal and not has_model_mismatch:
            walkway = self._walkway.process_frame(image, current.thumbnail, observation)
            observation = replace(observation, walkway=walkway)
        return self._add_modality_results(observation, frame, current.thumbnail, request), image

    def _detect_objects(self, image: ImageArray) -> Detections:
        """Drop the image that a `DetectionResult` carries, since an observation must hold no pixels."""
        result = self._detector(image)
        return Detections(result.boxes, result.scores, result.labels)

    def _convert_frame(self, frame: Frame, rotation_deg: int) -> Frame:
        """Return `frame` with an 8-bit BGR image, rotated clockwise by `rotation_deg`."""
        image = self._thermal_converter(frame.image, frame.t) if self._is_thermal else convert_to_bgr(frame.image)
        short_exposure_image = frame.short_exposure_image
        if short_exposure_image is not None:
            short_exposure_image = rotate_image(short_exposure_image, rotation_deg)
        return replace(frame, image=rotate_image(image, rotation_deg), short_exposure_image=short_exposure_image)

    def _update_orientation(self, observation: Observation, image: ImageArray, thumbnail: ImageArray) -> None:
        is_usable = observation.is_usable and not self._mismatch_detector.is_mismatch_suspected
        if self._orientation_estimator is None or not is_usable:
            return
        self._orientation_estimator.update_correction(image, thumbnail, observation.detections, observation.t)
        if self._orientation_estimator.correction_deg != observation.orientation_correction_deg:
            self._previous = None  # The next frame is rotated, so optical flow from this one would be meaningless.

    def _compute_focal_length(self, frame: Frame, width: int, height: int, rotation_deg: int) -> float:
        hfov_deg = self._settings.hfov_deg or frame.hfov_deg
        if not hfov_deg and self._thermal_converter.has_stacked_frames:
            hfov_deg = STACKED_CAMERA_HFOV_DEG
        if hfov_deg:
            sensor_width = height if rotation_deg % 180 else width
            return compute_focal_length(sensor_width, hfov_deg)
        # A phone in portrait orientation has its usual field of view along the longer side.
        return compute_focal_length(max(width, height), DEFAULT_FOV_DEG)

    def _denoise_image(self, image: ImageArray, window: Sequence[Frame], rotation_deg: int) -> ImageArray:
        if self._denoise_method == "aligned":
            return self._denoiser(image)
        if self._denoise_method == "average":
            input_size = self._detector.info.input_size
            images = [resize_long_side(convert_to_bgr(frame.image), input_size) for frame in window]
            return rotate_image(average_frames(images), rotation_deg)
        return image

    def _add_modality_results(
        self, observation: Observation, frame: Frame, thumbnail: ImageArray, request: PerceptionRequest | None
    ) -> Observation:
        """Add the shutter pause of a thermal camera, or the signals and crosswalk of a visible one."""
        if self._is_thermal:
            return replace(
                observation, is_monochrome=True, camera="thermal", max_shutter_pause_s=frame.max_shutter_pause_s
            )
        # A green area in a false-colour image must never be read as a walk signal.
        if self._mismatch_detector.is_mismatch_suspected:
            return replace(observation, is_monochrome=True)
        if self._crossing_detector:
            return self._crossing_detector(frame, thumbnail, observation, request, self.class_mask)
        return observation
