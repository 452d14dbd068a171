"""The measurements of `wearable doctor`. Each returns results; `session.py` announces them."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from wearable.config import Settings
from wearable.errors import UserError
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.io.frame_source import FrameSource
from wearable.io.images import convert_to_bgr
from wearable.messages import MAX_SHUTTER_PAUSE_S, Frame, ImageArray, Observation
from wearable.runtime.camera_inputs import CameraInput
from wearable.vision.camera_kind import infer_camera_kind
from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline, iterate_frame_windows
from wearable.vision.quality.orientation import rotate_image
from wearable.vision.rotation_calibration import CameraCalibration, calibrate_from_full_turn
from wearable.vision.thermal.conversion import ThermalConverter
from wearable.vision.walkway.segmenter import WalkwaySegmenter

MIN_FPS = 5
ROTATION_TIMEOUT_S = 40
TARGET_USABLE_FRAME_COUNT = 12
_MIN_FRAME_COUNT = 3
_CAMERA_TIMEOUT_S = MAX_SHUTTER_PAUSE_S + 1
"""Long enough to outlast a thermal camera's shutter."""
_ROTATION_SAMPLE_FPS = 20
_MAX_TILT_DEG = 8
_UPSIDE_DOWN_ROLL_DEG = 135
_MIN_HFOV_DEG = 50


@dataclass(frozen=True)
class CheckResult:
    message: DiagnosticMessage
    detail: str = ""
    """Figures or an error message. It is printed, not spoken."""
    passed: bool = False


def check_models(settings: Settings) -> CheckResult:
    """Load every configured model, which verifies its checksum and runs it once."""
    model_names = [settings.detector.model]
    if settings.thermal.source is not None:
        model_names.append(settings.thermal.model)
    try:
        for name in model_names:
            Detector(name, settings.detector.threads, provider=settings.detector.provider).require_person_class(name)
        CrossingDetector(settings.crossing)
        WalkwaySegmenter(settings.walkway.model)
    except UserError as error:
        return CheckResult(DiagnosticMessage.MODEL_FAILED, str(error))
    return CheckResult(DiagnosticMessage.MODEL_OK, passed=True)


def check_camera_and_speed(camera: CameraInput, pipeline: PerceptionPipeline) -> list[CheckResult]:
    """Run frames through the perception pipeline of `wearable run`. The first result is the camera's."""
    observations: list[Observation] = []
    usable_timestamps: list[float] = []
    latencies_s: list[float] = []
    try:
        for window in iterate_frame_windows(_read_frames(camera.source, _CAMERA_TIMEOUT_S)):
            start_t = time.monotonic()
            observation = pipeline(window)[0]
            observations.append(observation)
            if not observation.is_repeated:
                latencies_s.append(time.monotonic() - start_t)
            if not (observation.is_blank or observation.is_repeated):
                usable_timestamps.append(observation.t)
            if len(usable_timestamps) == TARGET_USABLE_FRAME_COUNT:
                break
    except UserError as error:
        return [CheckResult(DiagnosticMessage.CAMERA_UNAVAILABLE, str(error))]
    if len(observations) < _MIN_FRAME_COUNT:
        return [CheckResult(DiagnosticMessage.CAMERA_UNAVAILABLE)]
    height, width = window[-1].image.shape[:2]
    resolution = f"{width} by {height} pixels."
    if len(usable_timestamps) < _MIN_FRAME_COUNT:
        message = DiagnosticMessage.CAMERA_BLANK if observations[-1].is_blank else DiagnosticMessage.CAMERA_FROZEN
        return [CheckResult(message, resolution)]
    impaired_count = sum(observation.impairment is not None for observation in observations)
    if impaired_count > len(observations) / 2:
        return [CheckResult(DiagnosticMessage.CAMERA_IMPAIRED, resolution)]
    model_modality = camera.detector.info.camera
    if all(infer_camera_kind(frame.image) not in (None, model_modality) for frame in window):
        return [CheckResult(DiagnosticMessage.MODEL_MISMATCHED, f"The model is for a {model_modality} camera.")]
    camera_result = CheckResult(DiagnosticMessage.CAMERA_OK, resolution, passed=True)
    return [camera_result, _check_frame_rate(usable_timestamps, latencies_s)]


def check_mounting(camera: CameraInput, rotation_deg: int = 0) -> tuple[list[CheckResult], float | None]:
    """Measure pitch, roll and field of view while the wearer turns a full circle.

    Also returns the measured field of view in degrees, or None. It overrides the value that the camera reports, which
    assumes the stock lens. `rotation_deg` is the setting of that name.
    """
    thermal_converter = ThermalConverter() if camera.detector.info.camera == "thermal" else None
    reported_hfov_deg = None
    sensor_width_ratio = 1.0

    def generate_thumbnails() -> Iterator[ImageArray]:
        nonlocal reported_hfov_deg, sensor_width_ratio
        last_sample_t = -math.inf
        for frame in _read_frames(camera.source, ROTATION_TIMEOUT_S):
            if frame.t - last_sample_t >= 1 / _ROTATION_SAMPLE_FPS:
                last_sample_t = frame.t
                reported_hfov_deg = frame.hfov_deg
                image = thermal_converter(frame.image, frame.t) if thermal_converter else convert_to_bgr(frame.image)
                thumbnail = make_thumbnail(image)
                upright_thumbnail = rotate_image(thumbnail, rotation_deg)
                sensor_width_ratio = thumbnail.shape[1] / upright_thumbnail.shape[1]
                yield upright_thumbnail

    try:
        calibration = calibrate_from_full_turn(generate_thumbnails())
    except UserError as error:
        return [CheckResult(DiagnosticMessage.CAMERA_UNAVAILABLE, str(error))], None
    if calibration is None:
        return [CheckResult(DiagnosticMessage.ROTATION_NOT_DETECTED)], None
    # The setting hfov_deg spans the sensor's width, which is vertical if the camera is on its side.
    hfov_deg = math.degrees(2 * math.atan(sensor_width_ratio * math.tan(math.radians(calibration.hfov_deg) / 2)))
    results = [*_check_orientation(calibration), _check_field_of_view(hfov_deg, reported_hfov_deg)]
    return results, float(round(hfov_deg))


def _check_frame_rate(timestamps: list[float], latencies_s: list[float]) -> CheckResult:
    """The slower of the camera and the processor limits the frame rate."""
    frame_interval_s = median(later - earlier for earlier, later in pairwise(timestamps))
    latency_s = median(latencies_s)
    fps = 1 / max(latency_s, frame_interval_s)
    detail = f"{fps:.1f} frames a second, where {MIN_FPS} are needed. Each takes {1000 * latency_s:.0f} ms to process."
    if fps < MIN_FPS:
        return CheckResult(DiagnosticMessage.FRAME_RATE_LOW, detail)
    return CheckResult(DiagnosticMessage.FRAME_RATE_OK, detail, passed=True)


def _check_orientation(calibration: CameraCalibration) -> list[CheckResult]:
    pitch_deg = calibration.pitch_deg
    roll_deg = calibration.roll_deg
    if abs(roll_deg) > _UPSIDE_DOWN_ROLL_DEG:
        return [CheckResult(DiagnosticMessage.UPSIDE_DOWN)]
    pitch_detail = f"It points {abs(pitch_deg):.0f} degrees {'up' if pitch_deg > 0 else 'down'}."
    roll_detail = f"It leans {abs(roll_deg):.0f} degrees {'right' if roll_deg > 0 else 'left'}."
    failures = []
    if abs(pitch_deg) > _MAX_TILT_DEG:
        message = DiagnosticMessage.PITCH_TOO_HIGH if pitch_deg > 0 else DiagnosticMessage.PITCH_TOO_LOW
        failures.append(CheckResult(message, pitch_detail))
    if abs(roll_deg) > _MAX_TILT_DEG:
        message = DiagnosticMessage.ROLLED_RIGHT if roll_deg > 0 else DiagnosticMessage.ROLLED_LEFT
        failures.append(CheckResult(message, roll_detail))
    return failures or [CheckResult(DiagnosticMessage.ORIENTATION_OK, f"{pitch_detail} {roll_detail}", passed=True)]


def _check_field_of_view(measured_deg: float, reported_deg: float | None) -> CheckResult:
    detail = f"{measured_deg:.0f} degrees across."
    if reported_deg:
        detail += f" The camera itself reports {reported_deg:.0f}."
    if measured_deg < _MIN_HFOV_DEG:
        return CheckResult(DiagnosticMessage.FOV_NARROW, detail)
    return CheckResult(DiagnosticMessage.FOV_MEASURED, detail, passed=True)


def _read_frames(source: FrameSource, duration_s: float) -> Iterator[Frame]:
    """Yield frames for `duration_s`, timestamping those of a live camera on arrival."""
    first_t = math.inf
    for frame in source.read_frames():
        if source.is_live:
            frame = replace(frame, t=time.monotonic())
        first_t = min(first_t, frame.t)
        if frame.t - first_t > duration_s:
            return
        yield frame
