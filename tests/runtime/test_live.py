"""The live pipeline: real-time sources, a real sound server, and motors on mock pins."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import cv2
import gpiozero
import numpy as np
import pytest
from builders import read_events, write_video
from gpiozero.pins.mock import MockFactory, MockPWMPin
from polling import wait_until

from wearable.vision.inference.detector import Detector
from wearable_bench.live import scenes
from wearable_bench.live.simulator_session import SimulatorSession, encode_jpegs

ALSA_VIA_PULSE_CONFIG = "pcm.!default { type pulse }\nctl.!default { type pulse }\n"
RUN_COMMAND = [sys.executable, "-m", "wearable", "run"]


@pytest.fixture
def pulseaudio_environment(tmp_path_factory, start_process):
    """Start a private PulseAudio server, and return the environment variables that play into its null sink."""
    if not shutil.which("pulseaudio"):
        pytest.skip("needs pulseaudio")
    home = tmp_path_factory.mktemp("pulse")
    (home / "alsa.conf").write_text(ALSA_VIA_PULSE_CONFIG)
    env = os.environ | {"HOME": str(home), "XDG_RUNTIME_DIR": str(home), "PULSE_SERVER": f"unix:{home}/sock"}
    env |= {"ALSA_CONFIG_PATH": str(home / "alsa.conf"), "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
    modules = [
        "module-null-sink sink_name=headset rate=48000 channels=2 norewinds=1",
        f"module-native-protocol-unix socket={home}/sock auth-anonymous=1",
    ]
    options = ["-n", "--daemonize=no", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
    start_process(["pulseaudio", *options], env=env, stderr=subprocess.DEVNULL)
    assert wait_until((home / "sock").exists)
    return env


@pytest.fixture
def mock_motors(monkeypatch, tmp_path):
    """Return the options that configure two motors, and their left and right mock pins."""
    factory = MockFactory(pin_class=MockPWMPin)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", factory)
    (tmp_path / "motors.toml").write_text("[motors]\nleft_pin = 12\nright_pin = 13\n")
    return ("--config", tmp_path / "motors.toml"), factory.pin(12), factory.pin(13)


@pytest.fixture(scope="module")
def walk_signal_scene():
    """JPEG frames for a `SimulatorSession`."""
    if not shutil.which("pulseaudio"):
        pytest.skip("needs pulseaudio")
    return encode_jpegs(scenes.render_walk_signal())


def count_pulses(pin):
    return sum(state.state > 0 for state in pin.states)


def test_passerby_on_the_left_is_played_on_the_left_channel(
    passerby_video, pulseaudio_environment, start_process, tmp_path
):
    env = pulseaudio_environment
    loopback_path = tmp_path / "loopback.raw"
    with loopback_path.open("wb") as loopback_file:
        record_command = ["parec", "-d", "headset.monitor", "--format=float32le", "--latency-msec=20"]
        start_process(record_command, env=env, stdout=loopback_file)
        command = [*RUN_COMMAND, "--source", passerby_video, "--realtime"]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Person left" in result.stdout
    samples = np.fromfile(loopback_path, np.float32)
    left = samples[::2]
    right = samples[1::2]
    assert np.count_nonzero(np.abs(left) > 0.02) > 0.7 * 48_000
    assert left.std() > 2 * right.std()


def test_missing_sound_device_is_a_usage_error_that_keeps_existing_files(passerby_video, tmp_path):
    (tmp_path / "alsa.conf").write_text(ALSA_VIA_PULSE_CONFIG)
    events_path = tmp_path / "old.jsonl"
    old_events = '{"t": 0.0, "kind": "status", "key": "ready", "text": "Ready"}\n'
    events_path.write_text(old_events)
    env = os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf"), "PULSE_SERVER": f"unix:{tmp_path}/none"}
    command = [*RUN_COMMAND, "--source", passerby_video, "--realtime", "--events", events_path]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    (error_line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "--mute" in error_line
    assert events_path.read_text() == old_events


def test_dropped_stream_is_announced_and_reopened_and_sigterm_keeps_the_files(mjpeg_camera, start_process, tmp_path):
    events_path = tmp_path / "events.jsonl"
    video_path = tmp_path / "video.mp4"
    command = [*RUN_COMMAND, "--source", mjpeg_camera.url, "--mute", "--events", events_path, "--video", video_path]
    process = start_process(command, stdout=subprocess.PIPE, text=True)
    assert "Ready" in process.stdout.readline()
    mjpeg_camera.is_online = False
    assert "Vision stopped" in process.stdout.readline()
    mjpeg_camera.is_online = True
    assert "Working again" in process.stdout.readline()
    process.terminate()
    assert process.wait(30) == 0
    assert [event["key"] for event in read_events(events_path)] == ["ready", "stalled", "recovered"]
    assert cv2.VideoCapture(str(video_path)).read()[0]


def test_sound_server_crash_vibrates_and_its_recovery_is_audible(walk_signal_scene):
    with ExitStack() as stack:
        session = SimulatorSession(stack, walk_signal_scene, ["--source=picamera"])
        assert session.wait_for_cue("ready")
        session.server.process.kill()
        lost_t = session.wait_for_cue("sound_lost")
        assert lost_t, session.other_lines
        session.server.start()
        loopback = session.server.start_recorder()
        assert session.wait_for_cue("sound_recovered")
        assert wait_until(lambda: loopback.find_earcon_onset("ready", lost_t, 60))
        assert session.find_pulse_start(0, 0.45)


def test_full_disk_does_not_end_guidance_and_sigterm_stops_the_motors(walk_signal_scene):
    options = ["--source=picamera", "--mute", "--events={directory}/e.jsonl", "--audio={directory}/a.wav"]
    with ExitStack() as stack:
        session = SimulatorSession(stack, walk_signal_scene, options)
        assert session.wait_for_cue("ready")
        assert wait_until(lambda: any(path.stat().st_size for path in session.directory.glob("e.*")))
        session.send_command("on", "full-disk")
        assert session.wait_for_cue("recording_lost")
        session.send_command("on", "covered")
        assert session.wait_for_cue("blank")
        session.process.terminate()
        assert session.wait_for_cue("stopping")
        session.process.terminate()  # during that cue's vibration
        assert session.wait_for_exit() in (2, -signal.SIGTERM)
        assert {pin: is_on for _, pin, is_on in session.motor_events} == {"GPIO12": False, "GPIO13": False}
        (kept_path,) = session.directory.glob("e.*")
        assert read_events(kept_path)[0]["key"] == "ready"
        assert any(kept_path.name in line for line in session.other_lines)


def test_fault_benchmark_detects_the_alarm_after_sigkill(run_cli, walk_signal_scene):
    (report,) = run_cli("bench", "faults", "sigkill", "--json").json_lines
    assert report["heard_s"] > 0
    assert run_cli("bench", "faults", "gremlins").assert_usage_error("gremlins", "frozen-sound")


def test_cues_play_in_order_on_their_side_and_hush_stops_them(run_cli, walk_signal_scene):
    (report,) = run_cli("bench", "sound", "--seconds", 3, "--hushes", 2, "--load", 0, "--json").json_lines
    assert report["in_order"]
    assert not report["wrong_side"]
    assert report["sides"]["left"]
    assert report["hush_ms"]


def test_left_motor_pulses_once_for_the_passerby(run_cli, passerby_video, mock_motors):
    options, left_pin, right_pin = mock_motors
    assert run_cli("run", "--source", passerby_video, "--realtime", "--mute", *options).status == 0
    assert (count_pulses(left_pin), count_pulses(right_pin)) == (1, 0)
    assert not left_pin.state


def test_hung_detector_gives_the_fault_vibration(run_cli, passerby_video, mock_motors, monkeypatch):
    options, left_pin, right_pin = mock_motors
    call_indices = itertools.count()
    original_call = Detector.__call__

    def hang_on_third_call(*arguments):
        if next(call_indices) == 2:
            time.sleep(4)
        return original_call(*arguments)

    monkeypatch.setattr(Detector, "__call__", hang_on_third_call)
    assert "Vision stopped" in run_cli("run", "--source", passerby_video, "--realtime", "--mute", *options).out
    assert min(count_pulses(left_pin), count_pulses(right_pin)) >= 2


def test_crossing_button_starts_a_signal_search(run_cli, passerby_video, mock_motors, tmp_path):
    button_pin = gpiozero.Device.pin_factory.pin(6)
    config_path = tmp_path / "buttons.toml"
    config_path.write_text("[buttons]\ncrossing_pin = 6\n")

    def press_button_once_opened():
        if wait_until(lambda: button_pin.when_changed):
            time.sleep(0.2)
            button_pin.drive_low()

    threading.Thread(target=press_button_once_opened, daemon=True).start()
    result = run_cli("run", "--source", passerby_video, "--realtime", "--mute", "--config", config_path)
    assert "Looking for a signal" in result.out


@pytest.mark.parametrize(
    ("settings_text", "expected_text"),
    [("[motors]\nleft_pin = 6\nright_pin = 13\n", "motors lost"), ("[buttons]\nhush_pin = 6\n", "buttons lost")],
)
def test_pin_that_cannot_be_opened_is_announced_and_the_run_continues(
    run_cli, walk_frames, mock_motors, tmp_path, settings_text, expected_text
):
    config_path = tmp_path / "device.toml"
    config_path.write_text(settings_text)
    video_path = write_video(tmp_path / "short.mp4", walk_frames[:12:2])
    with gpiozero.OutputDevice(6):  # another user of the pin
        result = run_cli("run", "--source", video_path, "--realtime", "--mute", "--config", config_path)
    assert result.status == 0
    assert expected_text in result.out
