"""Open the frame sources of a run, each with a detector for its modality."""

import logging
from contextlib import suppress
from typing import NamedTuple

from wearable.config import DEFAULT_FOV_DEG, CameraSettings, DetectorSettings, Settings
from wearable.devices.cameras.discovery import DisconnectedCamera, is_camera_source, open_frame_source
from wearable.devices.cameras.opencv_camera import OpenCvCamera
from wearable.errors import UserError
from wearable.feedback.phrases import list_cue_fragments
from wearable.io.frame_source import FrameSource, TimeShiftedSource
from wearable.messages import CameraModality
from wearable.vision.camera_kind import AMBIGUOUS_GREY_MESSAGE, infer_camera_kind, is_ambiguous_grey
from wearable.vision.inference.detector import Detector

log = logging.getLogger(__name__)


class CameraInput(NamedTuple):
    source: FrameSource
    detector: Detector


def open_cameras(settings: Settings, is_model_explicit: bool = False) -> list[CameraInput]:
    """Return one camera, or the visible camera and then the thermal one.

    `is_model_explicit` is whether --model was given. If not, the default model gives way to one that suits the source.
    """
    if settings.thermal.source is None:
        return [open_single_camera(settings, is_model_explicit)]
    return list(open_camera_pair(settings))


def open_single_camera(settings: Settings, is_model_explicit: bool) -> CameraInput:
    model = settings.detector.model
    if is_model_explicit or model != DetectorSettings().model:
        detector = _load_detector(model, settings.detector)
        return CameraInput(_open_source(settings.camera, detector.info.camera), detector)
    source = _open_source(settings.camera, expected_modality=None)
    if _is_thermal_source(source):
        model = settings.thermal.model
        print(f"This source is thermal, so the model is {model}. --model chooses another.", flush=True)
    return CameraInput(source, _load_detector(model, settings.detector))


def open_camera_pair(settings: Settings) -> tuple[CameraInput, CameraInput]:
    """Return the visible camera and the thermal one. One of them may be disconnected, since the other works alone."""
    visible_settings = settings.camera
    thermal_settings = settings.thermal_camera
    is_same_source = str(visible_settings.source) == str(thermal_settings.source) != "auto"
    if is_same_source and is_camera_source(visible_settings.source):
        raise UserError("The visible and the thermal source are the same camera. For one camera, give only --source.")
    visible_detector = _load_detector(settings.detector.model, settings.detector, "visible")
    thermal_detector = _load_detector(settings.thermal.model, settings.detector, "thermal")
    sources: list[FrameSource] = []
    open_errors = []
    for camera_settings, detector in ((visible_settings, visible_detector), (thermal_settings, thermal_detector)):
        try:
            sources.append(_open_source(camera_settings, detector.info.camera))
        except UserError as error:
            if not is_camera_source(camera_settings.source):
                raise
            sources.append(DisconnectedCamera(camera_settings, detector.info.camera))
            open_errors.append(str(error))
    if len(open_errors) == len(sources):
        raise UserError(" ".join(open_errors))
    for message in open_errors:
        log.warning("%s Meanwhile the other camera works alone.", message)
    visible_source, thermal_source = sources
    if settings.thermal.start_s and not thermal_source.is_live:
        thermal_source = TimeShiftedSource(thermal_source, settings.thermal.start_s)
    return CameraInput(visible_source, visible_detector), CameraInput(thermal_source, thermal_detector)


def _load_detector(model: str, settings: DetectorSettings, expected_modality: CameraModality | None = None) -> Detector:
    detector = Detector(model, settings.threads, provider=settings.provider, imgsz=settings.input_size)
    detector.require_person_class(model)
    if expected_modality not in (None, detector.info.camera):
        raise UserError(
            f"{model} is not a {expected_modality} model. With two cameras, --model is the visible camera's, "
            "and the setting thermal.model is the thermal camera's."
        )
    definitions = detector.info.class_definitions
    if labels := [
        item.name for item in definitions if not item.speech_wav and item.spoken_name not in list_cue_fragments()
    ]:
        log.warning(
            "These classes have no spoken name, and get their group's, such as obstacle: %s.", ", ".join(labels)
        )
    return detector


def _open_source(settings: CameraSettings, expected_modality: CameraModality | None) -> FrameSource:
    source = open_frame_source(settings, expected_modality)
    thermal_model = source.thermal_model if isinstance(source, OpenCvCamera) else None
    if thermal_model and not (thermal_model.hfov_deg or settings.hfov_deg):
        log.warning(
            "A %s does not say which lens it has, so distances assume %g degrees. Give its field of view.",
            thermal_model.name,
            DEFAULT_FOV_DEG,
        )
    return source


def _is_thermal_source(source: FrameSource) -> bool:
    """Warn if the first frame is grey, which leaves that ambiguous."""
    if isinstance(source, OpenCvCamera) and source.thermal_model:
        return True
    with suppress(UserError):  # The run itself reports an unreadable frame.
        if read_first_image := getattr(source, "read_first_image", None):
            first_image = read_first_image()
            if infer_camera_kind(first_image) == "thermal":
                return True
            if is_ambiguous_grey(first_image):
                log.warning("%s", AMBIGUOUS_GREY_MESSAGE)
    return False
