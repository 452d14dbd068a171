"""Opens a site's cameras and converts their frames to camera results. No message contains a stream URL."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wearable.config import CameraSettings
from wearable.devices.cameras.discovery import open_frame_source
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.frame_source import FrameSource
from wearable.messages import Frame, ImageArray, Observation
from wearable.roadside.messages import CameraResult
from wearable.roadside.polygon import Polygon, validate_polygon_bounds
from wearable.roadside.site import SiteCameraConfig, SiteConfig
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline


@dataclass(frozen=True)
class SiteCamera:
    """One camera of the site."""

    label: str
    polygon: Polygon
    settings: CameraSettings
    recording: FrameSource | None
    """None for a live camera, which is opened on its capture thread so that its failure cannot block the others."""

    def open_source(self) -> FrameSource:
        return self.recording or open_frame_source(self.settings)

    def read_first_frame(self) -> Frame:
        try:
            for frame in self.open_source().read_frames():
                return frame
        except UserError as error:
            if "://" not in str(self.settings.source):
                raise UserError(f"{self.label}: {error}") from error
        raise UserError(f"{self.label} gives no image. Check its source, and that the camera is on.")

    def check_polygon_bounds(self, frame: Frame) -> None:
        if problem := validate_polygon_bounds(self.polygon, get_frame_size(frame)):
            raise UserError(f"The polygon of {self.label} {problem}.")


def create_site_cameras(site: SiteConfig, base_directory: Path) -> list[SiteCamera]:
    """Relative source paths are resolved against `base_directory`."""
    cameras = [
        (crossing.format_camera_label(index), camera)
        for crossing in site.crossing
        for index, camera in enumerate(crossing.camera)
    ]
    return [_create_site_camera(label, camera, base_directory) for label, camera in cameras]


def _create_site_camera(label: str, camera: SiteCameraConfig, base_directory: Path) -> SiteCamera:
    source = str(camera.source)
    if "://" in source or re.fullmatch(r"picamera|\d{1,3}|/dev/(video|v4l/).*", source):
        return SiteCamera(label, camera.polygon, CameraSettings(source), None)
    path = base_directory.absolute() / expand_path(source)
    settings = CameraSettings(str(path), folder_fps=camera.folder_fps)
    if path.is_char_device():
        return SiteCamera(label, camera.polygon, settings, None)
    if not path.exists():
        printable_path = "" if re.search("[:@=?]", source) else f", {path},"  # it may be a mistyped URL with a password
        raise UserError(
            f"The source of {label}{printable_path} is not a file or directory. "
            "Give a video, a directory, a camera number, a device or an address such as rtsp://HOST/PATH."
        )
    return SiteCamera(label, camera.polygon, settings, open_frame_source(settings))


def get_frame_size(frame: Frame) -> tuple[int, int]:
    return frame.image.shape[1], frame.image.shape[0]


class FrameProcessor:
    """Runs one camera's frames through the perception pipeline, with the shared detector."""

    def __init__(self, polygon: Polygon, detector: Detector) -> None:
        self._polygon = polygon
        # No denoising: round-robin processing skips frames, so successive inputs are not temporal neighbours.
        self._pipeline = PerceptionPipeline(detector, CameraSettings(denoise="off"), is_worn=False)
        self._frame_size: tuple[int, int] | None = None

    def observe_frame(self, frame: Frame) -> tuple[Observation, ImageArray]:
        """Return the observation, with boxes in the frame's own pixels, and the detector's input image."""
        observation, image = self._pipeline([frame])
        scale = np.tile(np.divide(get_frame_size(frame), observation.image_size), 2)
        detections = replace(observation.detections, boxes=observation.detections.boxes * scale)
        return replace(observation, detections=detections), image

    def __call__(self, frame: Frame) -> CameraResult:
        size = get_frame_size(frame)
        has_size_changed = self._frame_size not in (None, size)
        if validate_polygon_bounds(self._polygon, size) or has_size_changed:
            return CameraResult(frame.t, "wrong_size")
        self._frame_size = size
        observation, _ = self.observe_frame(frame)
        if observation.has_model_mismatch:
            return CameraResult(frame.t, "wrong_model")
        if observation.is_blank:
            return CameraResult(frame.t, "blank")
        if observation.is_repeated:
            return CameraResult(frame.t, "frozen")
        return CameraResult(frame.t, observation.detections, observation.max_shutter_pause_s)
