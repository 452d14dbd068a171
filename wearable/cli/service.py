"""`wearable service`: write a unit for the user's systemd instance, which is where the sound server runs."""

import argparse
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from wearable.cli.options import add_config_option, parse_path
from wearable.cli.settings import find_settings_path, list_input_paths, load_settings, read_settings
from wearable.config import Settings
from wearable.devices.motors import VibrationMotors
from wearable.errors import EXIT_USAGE_ERROR, UserError
from wearable.io.backup import write_with_backup
from wearable.io.files import make_directory
from wearable.io.outputs import SYSTEMD_UNIT, check_outputs

_UNIT_TEMPLATE = """\
# Written by wearable service. It starts with nobody logged in only after: sudo loginctl enable-linger $USER
[Unit]
Description=Night-time walking assistant
Wants=pipewire.service wireplumber.service
After=pipewire.service wireplumber.service pipewire-pulse.service pulseaudio.service
# Restart without limit: the camera or the headset may be connected later.
StartLimitIntervalSec=0

[Service]
Type=notify
WorkingDirectory={working_directory}
ExecStart=:{program} run{config_option}
# However the process ends, this stops the motors. It also announces a failure to the wearer.
ExecStopPost=-:{program} service --stopped{config_option}
Restart=always
RestartSec=1
TimeoutStartSec=30
TimeoutStopSec=20
WatchdogSec=5
WatchdogSignal=SIGKILL
KillMode=mixed
# A core dump would contain camera frames.
LimitCORE=0
# Each cue is printed, and a log of them would reveal the wearer's movements. Errors are still logged.
StandardOutput=null
StandardError=journal

[Install]
WantedBy=default.target
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_service_command)
    add_config_option(parser)
    parser.add_argument(
        "--out",
        dest="unit_path",
        type=parse_path,
        metavar="FILE.service",
        help="in place of wearable.service among your systemd user units",
    )
    parser.add_argument(
        "--stopped", action="store_true", help="used by the unit: stop the motors, and announce a failure"
    )


def run_service_command(config: Path | None, unit_path: Path | None, stopped: bool) -> None:
    # The unit names the settings file, because systemd's XDG_CONFIG_HOME may differ from this shell's.
    settings_path = find_settings_path(config)
    if stopped:
        _handle_service_stop(settings_path)
    else:
        _install_unit(settings_path, unit_path)


def render_unit(python_path: Path, working_directory: Path, settings_path: Path | None) -> str:
    """Relative paths in the settings are resolved against `working_directory`."""
    if set(str(python_path)) & set("\"'\\"):
        raise UserError(f"systemd cannot run {python_path}. Install wearable in a path with no quote or backslash.")
    return _UNIT_TEMPLATE.format(
        # Without the final slash, systemd would strip a trailing space, and join two lines at a trailing backslash.
        working_directory=_escape_specifiers(working_directory).rstrip("/") + "/",
        program=f"{_quote_argument(python_path)} -P -m wearable",
        config_option=f" --config {_quote_argument(working_directory / settings_path)}" if settings_path else "",
    )


def _install_unit(settings_path: Path | None, unit_path: Path | None) -> None:
    # This loads OpenCV, which would delay stopping the motors in `_handle_service_stop`.
    from wearable.devices.cameras.discovery import is_camera_source

    settings = load_settings(settings_path)
    if not is_camera_source(source := settings.camera.source):
        raise UserError(f"camera.source is the recording {source}, which a service cannot guide from. Name a camera.")
    unit_text = render_unit(Path(sys.executable), Path.cwd(), settings_path)
    if unit_path is None:
        unit_name = "wearable"
        unit_path = platformdirs.user_config_path() / "systemd/user/wearable.service"
        make_directory(unit_path.parent)
    else:
        unit_name = shlex.quote(str(unit_path.absolute()))
    check_outputs([(unit_path, SYSTEMD_UNIT)], list_input_paths(settings, settings_path))
    print(write_with_backup(unit_path, unit_text))
    print("To start it now and at every boot, with nobody logged in, run these three commands:")
    print("sudo loginctl enable-linger $USER")
    print("systemctl --user daemon-reload")
    print(f"systemctl --user enable --now {unit_name}")


def _escape_specifiers(path: Path) -> str:
    if any(character < " " or character == "\x7f" for character in str(path)):
        raise UserError(f"A unit cannot hold the path {str(path)!r}, which has a control character. Rename it.")
    return str(path).replace("%", "%%")


def _quote_argument(path: Path) -> str:
    """Dollar signs need no escape: the colon before each command disables variable expansion."""
    return '"' + _escape_specifiers(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _handle_service_stop(settings_path: Path | None) -> None:
    """SERVICE_RESULT and EXIT_STATUS in the environment say how the run ended. See systemd.exec(5)."""
    settings = None
    with suppress(UserError):  # The run has logged the same error.
        settings = read_settings(settings_path) if settings_path else Settings()
        if settings.motors:
            VibrationMotors(settings.motors).close()  # Opening the pins drives them low.
    if os.environ.get("SERVICE_RESULT", "success") != "success":
        from wearable.diagnostics.service_failure import announce_service_failure

        announce_service_failure(settings, is_usage_error=os.environ.get("EXIT_STATUS") == str(EXIT_USAGE_ERROR))
