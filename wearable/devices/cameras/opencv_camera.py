"""USB cameras, visible or thermal, and network streams, through OpenCV."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import cv2
import numpy as np

from wearable.devices.cameras.thermal_models import (
    ThermalCameraModel,
    find_model_by_shape,
    find_model_by_usb_id,
    list_connected_models,
)
from wearable.errors import UserError
from wearable.io.images import convert_to_bgr
from wearable.messages import CameraModality, Frame, ImageArray

DEVICE_BACKEND = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
"""By default OpenCV opens a device path through FFmpeg, which ignores format requests and so never gives raw counts."""
STREAM_TIMEOUT_MS = 4000
STREAM_CONTENT_TIMEOUT_S = 2.0
"""A stream that is joined between keyframes may decode to uniform grey until the next one."""
MIN_CONTENT_STD = 5
MIN_READ_TIMEOUT_S = 0.5
"""A read that fails sooner than this did not time out: the camera was unplugged."""
PREFERRED_WIDTH = 1280
"""The range at which signals can be read is proportional to the width, and OpenCV opens every camera at 640x480."""
PREFERRED_HEIGHTS = (960, 720)
"""4:3 comes first, since it keeps the field of view of 640x480."""
MJPEG_FOURCC = cv2.VideoWriter.fourcc(*"MJPG")
MIN_FPS_RATIO = 0.95


class OpenCvCamera:
    is_live = True
    skipped_frame_count = 0

    def __init__(self, address: int | str, expected_modality: CameraModality | None = None) -> None:
        """`address` is a camera index, a device path or a stream URL."""
        self._address = address
        self._expected_modality = expected_modality
        self._has_raw_counts = False
        self.thermal_model: ThermalCameraModel | None = None
        """None unless the camera is one of THERMAL_CAMERA_MODELS."""
        self._first_image: ImageArray = np.zeros((1, 1, 3), np.uint8)
        self._unread_capture: cv2.VideoCapture | None = self._open_capture(address)

    def read_first_image(self) -> ImageArray:
        """For a stream, skip uniform images for at most STREAM_CONTENT_TIMEOUT_S: they do not show its modality."""
        capture = self._unread_capture if _is_stream_url(self._address) else None
        deadline_t = time.monotonic() + STREAM_CONTENT_TIMEOUT_S
        while capture and self._first_image[::8, ::8].std() < MIN_CONTENT_STD and time.monotonic() < deadline_t:
            if (image := _read_buffer(capture, None)) is None:
                break
            self._first_image = image
        return self._first_image

    def read_frames(self) -> Iterator[Frame]:
        capture = self._unread_capture or self._reopen_capture()
        self._unread_capture = None
        try:
            while (buffer := _read_buffer(capture, self.thermal_model)) is not None:
                if self.thermal_model is None:
                    yield Frame(t=0.0, image=convert_to_bgr(buffer))
                elif frame := self.thermal_model.decode_frame(buffer, is_raw=self._has_raw_counts):
                    yield frame
        finally:
            capture.release()

    def close(self) -> None:
        """Release a camera on which `read_frames` was never called."""
        if self._unread_capture:
            self._unread_capture.release()

    def _reopen_capture(self) -> cv2.VideoCapture:
        """A thermal camera that is plugged in again may get another index."""
        if self.thermal_model and find_model_by_usb_id(self._address) != self.thermal_model:
            for index, model in list_connected_models().items():
                if model == self.thermal_model:
                    with suppress(UserError):
                        return self._open_capture(index)
        return self._open_capture(self._address)

    def _open_capture(self, address: int | str) -> cv2.VideoCapture:
        if _is_stream_url(address):
            capture, self._first_image = _open_stream(str(address))
            return capture
        model = find_model_by_usb_id(address)
        self._check_modality(model)
        capture = cv2.VideoCapture(address, DEVICE_BACKEND)
        with ExitStack() as on_failure:
            on_failure.callback(capture.release)
            self._first_image = _read_required_buffer(capture, model, address)
            has_raw_counts = False
            if candidate_model := model or find_model_by_shape(self._first_image.shape):
                has_raw_counts = _enable_raw_counts(capture, candidate_model, address)
                # An old webcam may have a Lepton's frame size, but it has no raw counts.
                if has_raw_counts or candidate_model.has_stacked_frames:
                    model = candidate_model
            else:
                _select_preferred_mode(capture)
            self._check_modality(model)
            if self.thermal_model and not model:
                raise UserError(f"Camera {address} is no longer the thermal one. Plug that in again.")
            on_failure.pop_all()
        self.thermal_model = model
        self._has_raw_counts = has_raw_counts
        return capture

    def _check_modality(self, model: ThermalCameraModel | None) -> None:
        if model and self._expected_modality == "visible":
            raise UserError(
                f"Camera {self._address} is a thermal {model.name}, and the model is for visible light. "
                "Use the thermal model, or give that camera as --thermal beside a visible one."
            )


def _enable_raw_counts(capture: cv2.VideoCapture, model: ThermalCameraModel, address: int | str) -> bool:
    """Return whether the camera now sends raw counts. If not, it is left sending BGR images."""
    model.request_raw_counts(capture)
    if model.contains_raw_counts(capture, _read_required_buffer(capture, model, address)):
        return True
    capture.set(cv2.CAP_PROP_CONVERT_RGB, 1)
    return False


def _select_preferred_mode(capture: cv2.VideoCapture) -> None:
    """Switch to PREFERRED_WIDTH if the camera streams that at its current frame rate. Otherwise restore its mode.

    USB 2 carries uncompressed video of that width at about 10 frames per second, so most cameras need MJPEG.
    """
    original_fourcc = capture.get(cv2.CAP_PROP_FOURCC)
    original_width = capture.get(cv2.CAP_PROP_FRAME_WIDTH)
    original_height = capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
    original_fps = capture.get(cv2.CAP_PROP_FPS)
    if original_width >= PREFERRED_WIDTH or original_fps <= 0:
        return
    for height in PREFERRED_HEIGHTS:
        for fourcc in (original_fourcc, MJPEG_FOURCC):
            _request_mode(capture, fourcc=fourcc, width=PREFERRED_WIDTH, height=height, fps=original_fps)
            # The driver answers with its nearest mode, and reports a lack of USB bandwidth only when streaming starts.
            has_preferred_width = capture.get(cv2.CAP_PROP_FRAME_WIDTH) == PREFERRED_WIDTH
            keeps_frame_rate = capture.get(cv2.CAP_PROP_FPS) >= MIN_FPS_RATIO * original_fps
            if has_preferred_width and keeps_frame_rate and _read_buffer(capture, None) is not None:
                return
    _request_mode(capture, fourcc=original_fourcc, width=original_width, height=original_height, fps=original_fps)


def _request_mode(capture: cv2.VideoCapture, *, fourcc: float, width: float, height: float, fps: float) -> None:
    capture.set(cv2.CAP_PROP_FOURCC, fourcc)
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    capture.set(cv2.CAP_PROP_FPS, fps)  # last, since OpenCV carries over the frame rate of the previous mode


def _is_stream_url(address: int | str) -> bool:
    return "://" in str(address)


def _open_stream(url: str) -> tuple[cv2.VideoCapture, ImageArray]:
    """Return the capture and its first image."""
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, STREAM_TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, timeouts)
    if not capture.isOpened() or (first_image := _read_buffer(capture, None)) is None:
        capture.release()
        redacted_url = re.sub(r"(?<=://).*@|\?.*", "", url)  # passwords and tokens must stay out of logs
        raise UserError(f"Cannot open the stream {redacted_url}. Check the address, and that the camera is on.")
    return capture, first_image


def _read_required_buffer(
    capture: cv2.VideoCapture, model: ThermalCameraModel | None, address: int | str
) -> ImageArray:
    if not capture.isOpened() or (buffer := _read_buffer(capture, model)) is None:
        raise UserError(f"Cannot open camera {address}. Plug it in and close other programs that use it.")
    return buffer


def _read_buffer(capture: cv2.VideoCapture, model: ThermalCameraModel | None) -> ImageArray | None:
    """A shutter pause can outlast the driver's timeout, so a thermal camera's read is retried once after a timeout."""
    start_t = time.monotonic()
    succeeded, buffer = capture.read()
    if not succeeded and model and MIN_READ_TIMEOUT_S < time.monotonic() - start_t < model.max_shutter_pause_s:
        succeeded, buffer = capture.read()
    return buffer if succeeded else None
