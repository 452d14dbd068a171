import cv2
import numpy as np
import pytest
from thermal_builders import make_thermal_scene

from wearable.config import CameraSettings, Settings
from wearable.devices.cameras import opencv_camera
from wearable.runtime import camera_inputs
from wearable.vision.camera_kind import AMBIGUOUS_GREY_MESSAGE
from wearable_bench.live.mjpeg_server import serve_mjpeg


@pytest.fixture
def collect_stream_warnings(monkeypatch):
    """Return a function that opens a stream which loops over `images`, and returns the logged warnings."""
    warnings = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(camera_inputs.log, "warning", lambda text, *arguments: warnings.append(text % arguments))

    def open_stream(images):
        with serve_mjpeg() as server:
            server.jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
            (camera,) = camera_inputs.open_cameras(Settings(camera=CameraSettings(source=server.url)))
            camera.source.close()
        return warnings

    return open_stream


@pytest.mark.parametrize("uniform_frame_count", [0, 10])
def test_grey_stream_is_reported_as_ambiguous(collect_stream_warnings, uniform_frame_count):
    scene = make_thermal_scene()
    images = [np.full_like(scene, 128)] * uniform_frame_count + [scene] * 10
    assert collect_stream_warnings(images) == [AMBIGUOUS_GREY_MESSAGE]


def test_stream_that_stays_uniform_still_opens(collect_stream_warnings, monkeypatch):
    monkeypatch.setattr(opencv_camera, "STREAM_CONTENT_TIMEOUT_S", 0.2)
    assert collect_stream_warnings([np.zeros((120, 160, 3), np.uint8)]) == []
