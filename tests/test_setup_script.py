"""scripts/setup, in a copy of the project, with fake package managers that only log their arguments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[1]
FAKE_PROGRAMS = {
    "bin/apt-get": 'case "$*" in --simulate*) echo "Inst package" ;; install*) exit "${APT_STATUS:-0}" ;; esac',
    "bin/dpkg-query": 'case "$*" in *" ${INSTALLED_PACKAGE:-none}") printf installed ;; *) exit 1 ;; esac',
    "bin/sudo": 'exec "$@"',
    "bin/install": "",
    ".uv/bin/uv": "",
}


@pytest.fixture
def run_setup(tmp_path):
    """Return a function that runs the script, and returns its result and the logged commands."""
    model_path = tmp_path / "model"
    log_path = tmp_path / "commands.log"
    setup_text = (PROJECT_DIRECTORY / "scripts/setup").read_text().replace("/proc/device-tree/model", str(model_path))
    programs = {
        name: f'#!/bin/sh\necho "${{0##*/}} $*" >>"$LOG_PATH"\n{body}\n' for name, body in FAKE_PROGRAMS.items()
    }
    for name, text in (programs | {"scripts/setup": setup_text}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    shutil.copy(PROJECT_DIRECTORY / ".python-version", tmp_path)

    def run_script(*arguments, board_model="PC", **variables):
        model_path.write_text(board_model)
        env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}", "LOG_PATH": str(log_path), **variables}
        result = subprocess.run([tmp_path / "scripts/setup", *arguments], env=env, capture_output=True, text=True)
        return result, log_path.read_text().splitlines()

    return run_script


def find_command(commands, prefix):
    (command,) = (command for command in commands if command.startswith(prefix))
    return command.split()


@pytest.mark.parametrize(("installed_package", "expects_pulseaudio"), [("none", True), ("pipewire-alsa", False)])
def test_pulseaudio_never_replaces_pipewire_alsa(run_setup, installed_package, expects_pulseaudio):
    result, commands = run_setup("dev", INSTALLED_PACKAGE=installed_package)
    install_command = find_command(commands, "apt-get install")
    assert result.returncode == 0
    assert "--no-remove" in install_command
    assert ("pulseaudio" in install_command) == expects_pulseaudio
    assert ("would remove pipewire-alsa" in result.stdout) != expects_pulseaudio


def test_refused_package_installation_is_explained(run_setup):
    result, commands = run_setup(APT_STATUS="100")
    assert result.returncode == 1
    assert "sudo apt-get install" in result.stderr
    assert not any(command.startswith("uv") for command in commands)


def test_raspberry_pi_environment_has_system_site_packages(run_setup):
    _, commands = run_setup(board_model="Raspberry Pi 5 Model B", PYTHON=sys.executable)
    assert {"python3-picamera2", "python3-lgpio"} <= set(find_command(commands, "apt-get install"))
    assert {"--system-site-packages", sys.executable} <= set(find_command(commands, "uv venv"))
    # With any other interpreter, uv sync would create the environment again without them.
    assert {"--extra=pi", sys.executable} <= set(find_command(commands, "uv sync"))
