import sys

import cv2
import pytest

from wearable.config import CameraSettings
from wearable.devices.cameras import discovery

RealVideoCapture = cv2.VideoCapture


@pytest.fixture(autouse=True)
def remove_cameras(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: RealVideoCapture())
    monkeypatch.setattr(discovery, "BOARD_MODEL_PATH", tmp_path / "model")


def test_usb_camera_is_found_by_probing_indices(monkeypatch, passerby_video):
    def open_capture(index, _backend):
        return RealVideoCapture(str(passerby_video)) if index == 2 else RealVideoCapture()

    monkeypatch.setattr(cv2, "VideoCapture", open_capture)
    source = discovery.open_frame_source(CameraSettings())
    assert source.is_live
    assert next(source.read_frames()).image.shape == (480, 640, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "No camera"),
        (("--source", "0"), "camera 0"),
        (("--source", "picamera"), "python3-picamera2"),
        (("--source", "rtsp://me:secret@127.0.0.1/a?key=secret"), "rtsp://127.0.0.1/a."),
    ],
)
def test_missing_camera_is_a_usage_error(run_cli, options, message):
    result = run_cli("run", "--mute", *options)
    result.assert_usage_error(message)
    assert "secret" not in result.err


def test_missing_picamera2_is_named_on_a_raspberry_pi(run_cli):
    discovery.BOARD_MODEL_PATH.write_bytes(b"Raspberry Pi 5 Model B Rev 1.0\0")
    run_cli("run", "--mute").assert_usage_error("Cannot load picamera2", "--system-site-packages")
