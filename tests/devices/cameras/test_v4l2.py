"""OpenCvCamera with OpenCV's real backends, against the user-space V4L2 driver in fake_v4l2_driver.c."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

CAPTURE_SCRIPT = """
import json, sys
from wearable.devices.cameras.opencv_camera import OpenCvCamera
import cv2
camera = OpenCvCamera(sys.argv[1])
fps = camera._unread_capture.get(cv2.CAP_PROP_FPS)
image = next(camera.read_frames()).image
print(json.dumps({"shape": image.shape, "max": int(image.max()), "fps": fps}))
"""
Y16_COUNT = 29123


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs Linux and gcc")
    library_path = tmp_path_factory.mktemp("v4l2") / "driver.so"
    source_path = Path(__file__).with_name("fake_v4l2_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library_path, source_path, "-ldl"], check=True)
    return library_path


@pytest.fixture
def capture_frame(driver_library, tmp_path):
    def capture(modes, mjpeg_sizes=()):
        device_path = tmp_path / "video0"
        device_path.touch()
        for width, height in mjpeg_sizes:
            cv2.imwrite(f"{device_path}.{width}x{height}.jpg", np.full((height, width, 3), 128, np.uint8))
        driver = {"LD_PRELOAD": str(driver_library), "FAKE_V4L2_PATH": str(device_path), "FAKE_V4L2_MODES": modes}
        command = [sys.executable, "-c", CAPTURE_SCRIPT, device_path]
        return json.loads(subprocess.check_output(command, env=os.environ | driver, timeout=60))

    return capture


@pytest.mark.parametrize(
    ("modes", "shape", "max_count"),
    [
        pytest.param("UYVY:160x120@9,Y16 :160x120@9", [120, 160], Y16_COUNT, id="Lepton"),
        pytest.param("YU12:640x512@60,Y16 :640x512@60", [512, 640], Y16_COUNT, id="Boson"),
        pytest.param("YUYV:256x192@25,YUYV:256x384@25", [192, 256], 0x8080, id="P2 Pro"),
    ],
)
def test_thermal_camera_opened_by_path_gives_raw_counts(capture_frame, modes, shape, max_count):
    frame = capture_frame(modes)
    assert (frame["shape"], frame["max"]) == (shape, max_count)


@pytest.mark.parametrize(
    ("extra_modes", "mjpeg_sizes", "expected_shape"),
    [
        pytest.param("YUYV:1280x720@30", [], [720, 1280, 3], id="USB 3"),
        pytest.param(
            "YUYV:1280x720@10,MJPG:1280x720@30,MJPG:1280x960@30",
            [(1280, 720), (1280, 960)],
            [960, 1280, 3],
            id="full rate only as MJPEG",
        ),
        pytest.param("YUYV:1280x720@10,MJPG:1280x720@15", [(1280, 720)], [480, 640, 3], id="too slow"),
        pytest.param("MJPG:1280x720@30", [], [480, 640, 3], id="no USB bandwidth"),
    ],
)
def test_webcam_runs_at_1280_only_if_it_keeps_its_frame_rate(capture_frame, extra_modes, mjpeg_sizes, expected_shape):
    frame = capture_frame(f"YUYV:640x480@30,{extra_modes}", mjpeg_sizes)
    assert (frame["shape"], frame["fps"]) == (expected_shape, 30)
