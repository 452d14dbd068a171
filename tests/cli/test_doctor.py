import itertools
import math
import threading
import time
from types import SimpleNamespace

import cv2
import gpiozero
import numpy as np
import pytest
from builders import write_video
from gpiozero.pins.mock import MockFactory, MockPWMPin

from wearable.cli.settings import get_user_settings_path, read_settings
from wearable.config import CameraSettings, Settings
from wearable.devices.motors import VibrationMotors
from wearable.diagnostics import checks, session
from wearable.errors import UserError
from wearable.feedback.diagnostic_messages import DiagnosticMessage as Message
from wearable.messages import Frame
from wearable.runtime.camera_inputs import CameraInput
from wearable.runtime.narrator import Narrator
from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline
from wearable.vision.rotation_calibration import calibrate_from_full_turn
from wearable_bench.accuracy.rotation_calibration import render_rotation


@pytest.fixture(autouse=True)
def shorten_checks(monkeypatch):
    monkeypatch.setattr(checks, "MIN_FPS", 0)
    monkeypatch.setattr(checks, "TARGET_USABLE_FRAME_COUNT", 3)
    monkeypatch.setattr(session, "MOTOR_PULSE_S", 0.05)
    monkeypatch.setattr(session, "HAPTIC_PATTERNS", {"fault": (0.05,)})


@pytest.fixture
def settings_path():
    path = get_user_settings_path()
    path.parent.mkdir()
    return path


@pytest.fixture(scope="module")
def short_video(walk_frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("short") / "walk.mp4", walk_frames[:4])


@pytest.fixture
def played_sentences(monkeypatch):
    """Replace the audio output with a list of each sentence and its louder channel."""
    sentences = []

    def record_sentence(_, rendered_cue):
        left_level, right_level = rendered_cue.stereo.std(axis=0)
        side = "both"
        if max(left_level, right_level) > 2 * min(left_level, right_level):
            side = "left" if left_level > right_level else "right"
        sentences.append((rendered_cue.format_transcript(), side))

    fake_output = SimpleNamespace(close=lambda: None, raise_quiet_sink=lambda: False)
    monkeypatch.setattr("wearable.runtime.narrator.FeedbackOutput", lambda *_: fake_output)
    monkeypatch.setattr(Narrator, "play_rendering", record_sentence)
    return sentences


@pytest.fixture
def pin_factory(monkeypatch):
    factory = MockFactory(pin_class=MockPWMPin)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", factory)
    return factory


def make_frames(images, hfov_deg=None):
    return [Frame(index / 15, image, hfov_deg=hfov_deg) for index, image in enumerate(images)]


def make_camera(images, hfov_deg=None):
    frames = make_frames(images, hfov_deg)
    return CameraInput(SimpleNamespace(is_live=False, read_frames=lambda: iter(frames)), Detector())


def test_full_turn_reports_pitch_and_saves_field_of_view_with_a_backup(run_cli, settings_path, tmp_path):
    video = write_video(tmp_path / "turn.mp4", make_frames(render_rotation(90, -15, 0, frames_per_turn=90)))
    previous_content = "\ufeff# mine\r\n[speech]\r\nvolume = 0.5\r\n".encode()
    settings_path.write_bytes(previous_content)
    settings_path.with_suffix(".toml.old-1").write_text("older")
    result = run_cli("doctor", "--source", video, "--mute")
    assert result.status == 1
    assert result.out.count(Message.PITCH_TOO_LOW) == 2
    settings = read_settings(settings_path)
    assert (settings.camera.hfov_deg, settings.speech.volume) == (pytest.approx(90, abs=4), 0.5)
    assert settings_path.with_suffix(".toml.old-1").read_text() == "older"
    assert settings_path.with_suffix(".toml.old-2").read_bytes() == previous_content


@pytest.mark.parametrize(
    ("hfov_deg", "pitch_deg", "roll_deg", "expected_messages"),
    [
        (66, 3, -3, [Message.ORIENTATION_OK, Message.FOV_MEASURED]),
        (42, 12, 12, [Message.PITCH_TOO_HIGH, Message.ROLLED_RIGHT, Message.FOV_NARROW]),
        (66, 0, 180, [Message.UPSIDE_DOWN, Message.FOV_MEASURED]),
    ],
)
def test_mounting_is_measured_whatever_the_camera_reports(hfov_deg, pitch_deg, roll_deg, expected_messages):
    camera = make_camera(render_rotation(hfov_deg, pitch_deg, roll_deg, frames_per_turn=100), hfov_deg=102.0)
    results, measured_hfov_deg = checks.check_mounting(camera)
    assert [result.message for result in results] == expected_messages
    assert measured_hfov_deg == pytest.approx(hfov_deg, abs=3)


def test_mounting_check_applies_the_rotation_setting():
    images = (np.rot90(image).copy() for image in render_rotation(66, 0, 0, frames_per_turn=100))
    results, measured_hfov_deg = checks.check_mounting(make_camera(images), rotation_deg=90)
    assert results[0].message == Message.ORIENTATION_OK
    assert measured_hfov_deg == pytest.approx(52, abs=3)  # the sensor's width is the short side of a 4:3 view


def test_half_turn_and_back_gives_no_calibration():
    thumbnails = list(map(make_thumbnail, itertools.islice(render_rotation(66, 0, 0, frames_per_turn=90), 55)))
    assert calibrate_from_full_turn(thumbnails + thumbnails[::-1]) is None


def test_saved_settings_are_private_and_apply_in_any_directory(run_cli, passerby_video, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "missing/config"))
    path = tmp_path / "missing/config/wearable/settings.toml"
    monkeypatch.chdir(passerby_video.parent)
    assert run_cli("doctor", "--source", passerby_video.name, "--country", "usa", "--no-turn", "--mute").status == 0
    assert path.stat().st_mode & 0o777 == 0o600
    monkeypatch.chdir(tmp_path)
    output = run_cli("run").out
    assert f"Using the settings in {path}." in output
    assert "feet" in output
    path.chmod(0o644)
    assert run_cli("doctor", "--country", "GB", "--no-turn", "--mute").status == 0
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600, 0o600]


@pytest.mark.parametrize(
    ("make_images", "expected_message"),
    [
        (lambda image: [np.zeros_like(image)] * 4, Message.CAMERA_BLANK),
        (lambda image: [image] * 4, Message.CAMERA_FROZEN),
        (
            lambda image: [cv2.GaussianBlur(np.roll(image, 8 * index, axis=1), (0, 0), 6) for index in range(8)],
            Message.CAMERA_IMPAIRED,
        ),
        (lambda image: [], Message.CAMERA_UNAVAILABLE),
    ],
)
def test_faulty_camera_fails_its_check(street_image, make_images, expected_message):
    camera = make_camera(make_images(street_image))
    (result,) = checks.check_camera_and_speed(camera, PerceptionPipeline(camera.detector, CameraSettings()))
    assert (result.message, result.passed) == (expected_message, False)


def test_without_buttons_each_ear_is_named_on_its_channel(run_cli, short_video, played_sentences):
    assert run_cli("doctor", "--source", short_video, "--no-turn").status == 0
    expected = [(Message.LEFT_EAR, "left"), (Message.RIGHT_EAR, "right"), (Message.AUDIO_REMEDY, "both")]
    assert played_sentences[:3] == expected
    passes = {Message.MODEL_OK, Message.CAMERA_OK, Message.FRAME_RATE_OK, Message.ALL_CHECKS_PASSED}
    assert passes <= dict(played_sentences).keys()


def test_unchanged_settings_file_is_not_rewritten(run_cli, short_video, settings_path):
    settings_path.write_text(content := f"camera.source = '{short_video}'  # mine\n")
    assert run_cli("doctor", "--no-turn", "--mute").status == 0
    assert [path.read_text() for path in settings_path.parent.iterdir()] == [content]


def test_button_press_confirms_and_timeout_fails(run_cli, short_video, played_sentences, pin_factory, monkeypatch):
    def press_button_once():
        while (Message.CONFIRM_SIDES, "both") not in played_sentences:
            time.sleep(0.01)
        pin_factory.pin(5).drive_low()

    def record_pulse(motors, pulses_s, side):
        monkeypatch.setattr(session, "CONFIRMATION_TIMEOUT_S", 0)
        played_sentences.append(("pulse", side))

    monkeypatch.setattr(VibrationMotors, "play_pattern", record_pulse)
    threading.Thread(target=press_button_once, daemon=True).start()
    assert run_cli("doctor", "--source", short_video, "--no-turn", "--wired").status == 1
    sequence = [side if text == "pulse" else text for text, side in played_sentences]
    assert sequence[3:8] == [Message.AUDIO_OK, Message.LEFT_MOTOR, "left", Message.RIGHT_MOTOR, "right"]
    assert sequence[-3:] == ["both", Message.SOME_CHECKS_FAILED, Message.MOTORS_REMEDY]
    assert read_settings(get_user_settings_path()).motors.left_pin == 12


def test_every_failure_is_announced_and_failed_options_are_not_saved(run_cli, monkeypatch):
    def fail_to_open(*_, **__):
        raise UserError("No sound device works.")

    monkeypatch.setattr("wearable.runtime.feedback_output.AudioOutput", fail_to_open)
    result = run_cli("doctor", "--source", "none.mp4", "--model", "none.onnx")
    assert result.status == 1
    assert "none.onnx" in result.out
    assert result.out.splitlines()[-3:] == [Message.AUDIO_UNAVAILABLE, Message.MODEL_FAILED, Message.CAMERA_UNAVAILABLE]
    assert read_settings(get_user_settings_path()) == Settings()


def test_low_frame_rate_and_unwritable_settings_are_announced(run_cli, short_video, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MIN_FPS", math.inf)
    result = run_cli("doctor", "--source", short_video, "--mute", "--no-turn", "--config", tmp_path / "missing/a.toml")
    assert result.out.splitlines()[-2:] == [Message.FRAME_RATE_LOW, Message.SETTINGS_SAVE_FAILED]


def test_mismatched_model_is_announced_and_not_saved(run_cli, short_video):
    assert Message.MODEL_MISMATCHED in run_cli("doctor", "--source", short_video, "--mute", "--model", "thermal").out
    assert read_settings(get_user_settings_path()).detector == Settings().detector


def test_invalid_settings_are_announced_and_left_unchanged(run_cli, settings_path, played_sentences):
    settings_path.write_text("[speech]\nvolme = 1\n")
    run_cli("doctor").assert_usage_error("Did you mean 'speech.volume'")
    assert played_sentences == [(Message.SETTINGS_INVALID, "both")]
    assert [path.read_text() for path in settings_path.parent.iterdir()] == ["[speech]\nvolme = 1\n"]


@pytest.mark.parametrize(
    "key", ["detector.model", "crossing.signal_model", "crossing.crosswalk_model", "walkway.model"]
)
def test_every_missing_model_is_announced_and_the_camera_is_still_checked(run_cli, short_video, settings_path, key):
    settings_path.write_text(f'{key} = "missing.onnx"')
    result = run_cli("doctor", "--source", short_video, "--mute", "--no-turn")
    assert result.status == 1
    assert Message.CAMERA_OK in result.out
    assert result.out.splitlines()[-1] == Message.MODEL_FAILED
