import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gpiozero
import pytest
from builders import write_video
from gpiozero.pins.mock import MockFactory, MockPWMPin

from wearable.diagnostics import service_failure
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.runtime.narrator import Narrator
from wearable.runtime.watchdog import SystemdWatchdog

MOTOR_SETTINGS = "[motors]\nleft_pin = 12\nright_pin = 13\n"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A directory and a settings file whose names need every kind of escaping in a unit."""
    (directory := tmp_path / 'Zoë\'s "100%" $HOME; \\').mkdir()
    (directory / "my %h.toml").write_text(MOTOR_SETTINGS)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return directory


@pytest.fixture
def unit_path(run_cli, working_directory, tmp_path):
    assert "enable-linger" in run_cli("service", "--config", "my %h.toml").out
    return tmp_path / "config/systemd/user/wearable.service"


def test_systemd_accepts_the_unit_and_parses_its_paths_literally(unit_path, working_directory, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd")
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path), "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
    verify = ["systemd-analyze", "--user", "--man=no", "verify", unit_path]
    process = subprocess.run(verify, env=env, capture_output=True, text=True)
    assert process.returncode == 0 and "wearable.service" not in process.stderr, process.stderr
    dump = subprocess.run(verify, env=env | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True).stdout
    assert f"WorkingDirectory: {working_directory}\n" in dump
    start_command, stop_command = (
        line.partition("Command Line: ")[2] for line in dump.splitlines() if "-m wearable" in line
    )
    arguments = shlex.split(start_command.replace("\\$", "$"))
    assert arguments == [
        sys.executable,
        "-P",
        "-m",
        "wearable",
        "run",
        "--config",
        str(working_directory / "my %h.toml"),
    ]
    assert "service --stopped" in stop_command


def test_unit_names_the_user_settings_file(run_cli, working_directory, tmp_path):
    (path := tmp_path / "config/wearable/settings.toml").parent.mkdir(parents=True)
    path.write_text(MOTOR_SETTINGS)
    assert f"Using the settings in {path}." in run_cli("service").out
    assert (tmp_path / "config/systemd/user/wearable.service").read_text().count(f'--config "{path}"') == 2


def test_edited_unit_is_backed_up(run_cli, unit_path):
    unit_path.write_text("mine")
    assert "wearable.service.old-1" in run_cli("service").out
    assert unit_path.with_name("wearable.service.old-1").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.toml", "volume = 1", "speech.volume"),
        ("a.toml", 'camera.source = "a.mp4"', "recording"),
        ("a\nb", "", "control"),
    ],
)
def test_settings_that_could_never_start_are_rejected(
    run_cli, working_directory, tmp_path, name, content, expected_message
):
    Path(name).write_text(content)
    run_cli("service", "--config", name).assert_usage_error(expected_message)
    assert not list(tmp_path.rglob("*.service"))


def test_decision_loop_sends_watchdog_keepalives(run_cli, walk_frames, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0wearable-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@wearable-{os.getpid()}")
        monkeypatch.setattr("wearable.runtime.watchdog.KEEPALIVE_INTERVAL_S", 0)
        video = write_video(tmp_path / "walk.mp4", walk_frames[:15])
        # Nothing reads the socket during the run, so its buffer fills. That must not block.
        assert run_cli("run", "--source", video, "--realtime", "--mute").status == 0
        assert [systemd.recv(99, socket.MSG_DONTWAIT) for _ in range(2)] == [b"READY=1\nWATCHDOG=1", b"WATCHDOG=1"]
    with closing(SystemdWatchdog()) as watchdog:
        watchdog.send_keepalive()  # The socket is closed, which must not raise.


@pytest.mark.parametrize(
    ("service_result", "exit_status", "extra_settings", "expected_lines"),
    [
        ("success", "0", "", []),
        ("watchdog", "KILL", "", ["Vision stopped"]),
        (
            "exit-code",
            "2",
            '[camera]\nsource = "none.mp4"',
            ["Vision stopped", DiagnosticMessage.SERVICE_STOPPED, DiagnosticMessage.CAMERA_UNAVAILABLE],
        ),
        (
            "exit-code",
            "2",
            '[detector]\nmodel = "none"',
            ["Vision stopped", DiagnosticMessage.SERVICE_STOPPED, DiagnosticMessage.MODEL_FAILED],
        ),
        (
            "exit-code",
            "2",
            '[speech]\nvoice = "none"',
            ["Vision stopped", DiagnosticMessage.SERVICE_STOPPED, DiagnosticMessage.SETTINGS_INVALID],
        ),
    ],
)
def test_stop_hook_stops_the_motors_and_announces_a_failure(
    run_cli, working_directory, monkeypatch, service_result, exit_status, extra_settings, expected_lines
):
    factory = MockFactory(pin_class=MockPWMPin)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", factory)
    for pin in map(factory.pin, (12, 13)):  # As a killed process leaves them.
        pin.function = "output"
        pin.state = 1
    monkeypatch.setattr(service_failure, "Narrator", lambda settings, _: Narrator(settings, mute=True))
    monkeypatch.setattr(Narrator, "play_rendering", lambda _, rendering: print(rendering.text))
    monkeypatch.setenv("SERVICE_RESULT", service_result)
    monkeypatch.setenv("EXIT_STATUS", exit_status)
    Path("s.toml").write_text(MOTOR_SETTINGS + extra_settings)
    assert run_cli("service", "--stopped", "--config", "s.toml").out.splitlines() == expected_lines
    assert [[step.state for step in factory.pin(pin).states][-2:] for pin in (12, 13)] == [[1, 0]] * 2
