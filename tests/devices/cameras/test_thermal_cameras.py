import os
import signal
import sys
from itertools import islice

import cv2
import numpy as np
import pytest
from builders import read_events
from thermal_builders import USB_IDS, FakeVideoCapture, make_raw_counts, make_thermal_scene

from wearable.config import CameraSettings
from wearable.devices.cameras import thermal_models
from wearable.devices.cameras.discovery import open_frame_source
from wearable.guidance.engine import GuidanceEngine

LEPTON_SIZE = (160, 120)
RUN_TIMEOUT_S = 30


@pytest.fixture
def connect_camera(monkeypatch, tmp_path):
    """Connect a FakeVideoCapture at a camera index. With `has_usb_id`, sysfs reports its vendor and product."""
    cameras = {}

    def open_capture(index, _backend):
        return cameras[index].open() if index in cameras else FakeVideoCapture("Lepton", LEPTON_SIZE)

    monkeypatch.setitem(sys.modules, "picamera2", None)
    monkeypatch.setattr(thermal_models, "V4L2_SYSFS_DIRECTORY", tmp_path / "sys")
    monkeypatch.setattr(cv2, "VideoCapture", open_capture)

    def connect(index, model_name, size, *, has_usb_id=False, **options):
        cameras[index] = FakeVideoCapture(model_name, size, **options)
        if has_usb_id:
            usb_directory = tmp_path / f"usb{index}"
            (usb_directory / "interface").mkdir(parents=True)
            for name, value in zip(("idVendor", "idProduct"), USB_IDS[model_name].split(":"), strict=True):
                (usb_directory / name).write_text(value + "\n")
            (tmp_path / f"sys/video{index}").mkdir(parents=True)
            (tmp_path / f"sys/video{index}/device").symlink_to(usb_directory / "interface")
        return cameras[index]

    return connect


@pytest.fixture
def run_until_cue(run_cli, monkeypatch, tmp_path):
    """Run live until the cue `last_key`, and return the command's result and the keys of all cues."""

    def run(last_key, *options):
        step = GuidanceEngine.step

        def step_and_stop(self, now, *arguments, **keywords):
            cues = step(self, now, *arguments, **keywords)
            if now > RUN_TIMEOUT_S or any(cue.key == last_key for cue in cues):
                os.kill(os.getpid(), signal.SIGINT)
            return cues

        monkeypatch.setattr(GuidanceEngine, "step", step_and_stop)
        result = run_cli("run", "--mute", "--events", tmp_path / "events.jsonl", *options)
        return result, [event["key"] for event in read_events(tmp_path / "events.jsonl")]

    return run


def open_first_camera():
    return open_frame_source(CameraSettings(source=0))


@pytest.mark.parametrize("has_usb_id", [True, False])
@pytest.mark.parametrize("is_flat_buffer", [True, False])
@pytest.mark.parametrize(
    ("model_name", "size", "telemetry", "hfov_deg"),
    [
        ("Lepton", LEPTON_SIZE, None, 57),
        ("Lepton", LEPTON_SIZE, "last", 57),
        ("Lepton", (80, 60), None, 51),
        ("Boson", (320, 256), "last", None),
        ("Boson", (640, 512), "first", None),
        ("InfiRay", (256, 192), None, 56),
    ],
)
def test_model_is_recognised_and_gives_raw_counts(
    connect_camera, model_name, size, telemetry, hfov_deg, is_flat_buffer, has_usb_id
):
    seed = 7
    connect_camera(
        0, model_name, size, has_usb_id=has_usb_id, telemetry=telemetry, flat=is_flat_buffer, script=lambda _: seed
    )
    source = open_first_camera()
    frame = next(source.read_frames())
    assert (source.thermal_model.name, frame.hfov_deg) == (model_name, hfov_deg)
    assert np.array_equal(frame.image, make_raw_counts(make_thermal_scene(size), seed))


def test_camera_that_rejects_y16_gives_its_8_bit_image(connect_camera):
    connect_camera(0, "Lepton", LEPTON_SIZE, has_usb_id=True, telemetry="last", raw=False)
    assert np.array_equal(next(open_first_camera().read_frames()).image[..., 0], make_thermal_scene(LEPTON_SIZE))


def test_webcam_of_lepton_size_is_not_thermal(connect_camera):
    connect_camera(0, "webcam", LEPTON_SIZE)
    source = open_first_camera()
    assert source.thermal_model is None
    assert next(source.read_frames()).image.shape == (120, 160, 3)


def test_discovery_finds_each_modality_among_other_cameras(connect_camera):
    lepton = connect_camera(0, "Lepton", LEPTON_SIZE)
    webcam = connect_camera(2, "webcam", (640, 480))
    assert open_frame_source(CameraSettings()).thermal_model is None
    assert (lepton.isOpened(), webcam.isOpened()) == (False, True)
    connect_camera(9, "Boson", (320, 256), has_usb_id=True)
    assert open_frame_source(CameraSettings(), "thermal").thermal_model.name == "Boson"


def test_read_timeout_during_shutter_pause_does_not_end_the_stream(connect_camera):
    connect_camera(0, "Lepton", LEPTON_SIZE, script=lambda index: {3: "timeout", 6: "unplugged"}.get(index, index))
    assert len(list(open_first_camera().read_frames())) == 3


def test_reconnected_camera_is_found_under_another_index(connect_camera):
    connect_camera(0, "Lepton", LEPTON_SIZE, script=lambda index: index if index < 4 else "unplugged")
    source = open_first_camera()
    assert len(list(source.read_frames())) == 2
    connect_camera(4, "Lepton", LEPTON_SIZE, has_usb_id=True)
    assert len(list(islice(source.read_frames(), 5))) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--source", 0, "--model", "lowlight"), "thermal Lepton"),
        (("--source", "picamera", "--model", "thermal"), "not thermal"),
        (("--source", 1, "--thermal", 2), "camera 1"),
        (("--source", 0, "--thermal", 0), "same camera"),
        (("--thermal", 0, "--model", "thermal"), "not a visible model"),
        (("--thermal", "nowhere.mp4"), "no file"),
        (("--thermal", 0, "--thermal-hfov", 3), "--thermal-hfov 3"),
    ],
)
def test_invalid_camera_options_are_usage_errors(run_cli, connect_camera, options, message):
    connect_camera(0, "Lepton", LEPTON_SIZE)
    run_cli("run", "--mute", *options).assert_usage_error(message)


def test_thermal_model_does_not_fall_back_to_a_webcam(run_cli, connect_camera):
    connect_camera(0, "webcam", (640, 480))
    run_cli("run", "--mute", "--model", "thermal").assert_usage_error("No Lepton")


def test_lepton_startup_noise_shutter_pause_and_disconnection(connect_camera, run_until_cue):
    def script_read(index):
        if index < 14:
            return "noise"
        if index > 70:
            return "unplugged"
        is_shutter_closed = 50 < index < 65
        return 0 if is_shutter_closed else index

    connect_camera(0, "Lepton", LEPTON_SIZE, telemetry="last", script=script_read, interval_s=0.11)
    result, cue_keys = run_until_cue("stalled")
    assert [key for key in cue_keys if key != "walkway_unwatched"] == ["ready", "no_colour", "shutter", "stalled"]
    assert "the model is thermal" in result.out


def test_run_with_a_recording_and_a_camera_ends_with_the_recording(run_cli, connect_camera, street_image, tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), street_image)
    result = run_cli("run", "--mute", "--source", tmp_path, "--thermal", 3)
    assert result.status == 0
    assert "works alone" in result.err


def test_thermal_camera_missing_at_startup_joins_later(connect_camera, run_until_cue, street_image):
    def script_read(index):
        if index == 20:
            connect_camera(2, "Lepton", LEPTON_SIZE, interval_s=0.11)
        return index

    webcam = connect_camera(0, "webcam", (640, 480), script=script_read, interval_s=0.1)
    advance_script = webcam.read
    rng = np.random.default_rng(0)

    def read_street_frame():
        """The fake's own scene is so smooth that it would be reported as blurred."""
        advance_script()
        return True, cv2.add(street_image, rng.integers(0, 8, street_image.shape, np.uint8))

    webcam.read = read_street_frame
    result, cue_keys = run_until_cue("thermal_recovered", "--source", 0, "--thermal", 2)
    assert cue_keys == ["ready", "thermal_lost", "thermal_recovered"]
    assert "camera 2" in result.err
