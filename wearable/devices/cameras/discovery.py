"""Opens the frame source that `camera.source` names, or finds a camera if it names none."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wearable.config import CameraSettings
from wearable.devices.cameras.opencv_camera import OpenCvCamera
from wearable.devices.cameras.pi_camera import PiCamera, Picamera2ImportError
from wearable.devices.cameras.thermal_models import list_connected_models
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.frame_directory import FrameDirectory
from wearable.io.frame_source import FrameSource
from wearable.messages import CameraModality, Frame

PROBED_CAMERA_INDICES = range(4)
MAX_CAMERA_INDEX_DIGITS = 3
"""A longer number is the name of a file or directory."""
BOARD_MODEL_PATH = Path("/proc/device-tree/model")


def open_frame_source(settings: CameraSettings, expected_modality: CameraModality | None = None) -> FrameSource:
    """A camera known to differ from `expected_modality` is skipped by discovery, and rejected if it was named."""
    if settings.source in (None, "auto"):
        return _discover_camera(expected_modality)
    name = str(settings.source)
    if name == "picamera":
        if expected_modality == "thermal":
            raise UserError("A Raspberry Pi camera is not thermal. Use the lowlight model, or a thermal camera.")
        return PiCamera()
    if is_camera_source(name):
        return OpenCvCamera(int(name) if name.isdecimal() else name, expected_modality)
    path = expand_path(name)
    if name and path.is_dir():
        return FrameDirectory(path, settings.folder_fps)
    if not path.is_file():
        raise UserError(
            f"There is no file or directory '{name}'. Give a video, a directory, a camera number or picamera."
        )
    from wearable.io.video import VideoFile  # a camera run need not load a second copy of FFmpeg

    return VideoFile(path, keep_raw_counts=True, fallback_fps=settings.folder_fps)


def is_camera_source(source: str | int | None) -> bool:
    """Whether `source` denotes a live camera, connected or not, as opposed to a recording."""
    if source in (None, "auto", "picamera"):
        return True
    name = str(source)
    is_index = name.isdecimal() and len(name) <= MAX_CAMERA_INDEX_DIGITS
    is_url = "://" in name
    return is_index or is_url or name.startswith(("/dev/video", "/dev/v4l/")) or expand_path(name).is_char_device()


def _discover_camera(expected_modality: CameraModality | None) -> FrameSource:
    """Try a Raspberry Pi camera, then visible USB cameras, then thermal ones."""
    import_error = None
    if expected_modality != "thermal":
        try:
            return PiCamera()
        except Picamera2ImportError as error:
            import_error = error
        except UserError:
            pass
        for index in PROBED_CAMERA_INDICES:
            with suppress(UserError):
                return OpenCvCamera(index, expected_modality="visible")
    if expected_modality != "visible" and (thermal_camera := _discover_thermal_camera()):
        return thermal_camera
    if import_error and _is_raspberry_pi():
        raise import_error
    if expected_modality == "thermal":
        raise UserError("No Lepton, Boson or InfiRay camera was found. Plug one in, or give another by its number.")
    if expected_modality == "visible" and list_connected_models():
        raise UserError("No camera was found but a thermal one. Plug in a visible one, or use the thermal model alone.")
    raise UserError("No camera was found. Plug one in, or give --source with a video file.")


def _discover_thermal_camera() -> OpenCvCamera | None:
    for index in dict.fromkeys([*list_connected_models(), *PROBED_CAMERA_INDICES]):
        with suppress(UserError):
            camera = OpenCvCamera(index)
            if camera.thermal_model:
                return camera
            camera.close()
    return None


def _is_raspberry_pi() -> bool:
    try:
        return BOARD_MODEL_PATH.read_bytes().startswith(b"Raspberry Pi")
    except OSError:
        return False


class DisconnectedCamera:
    """One of two cameras that could not be opened at startup. Each `read_frames` call tries to open it again."""

    is_live = True
    skipped_frame_count = 0

    def __init__(self, settings: CameraSettings, expected_modality: CameraModality) -> None:
        self._settings = settings
        self._expected_modality = expected_modality

    def read_frames(self) -> Iterator[Frame]:
        return open_frame_source(self._settings, self._expected_modality).read_frames()
