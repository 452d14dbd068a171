"""`wearable doctor`: check the device, and save the settings that passed."""

import argparse
import math
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from wearable.cli.options import COUNTRY_HELP, MODEL_HELP, add_config_option, add_mute_option
from wearable.cli.settings import apply_options, get_user_settings_path, load_settings
from wearable.cli.settings_template import render_settings_file
from wearable.config import ButtonSettings, MotorSettings, Settings
from wearable.devices.cameras.discovery import is_camera_source
from wearable.diagnostics.checks import CheckResult, check_models
from wearable.diagnostics.session import DiagnosticSession
from wearable.errors import UserError
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.feedback.voice_pack import VoicePack
from wearable.io.backup import write_with_backup
from wearable.io.files import PRIVATE_FILE_MODE, expand_path, make_directory
from wearable.vision.inference.model_file import is_bundled_model

STANDARD_MOTORS = MotorSettings(left_pin=12, right_pin=13)
STANDARD_BUTTONS = ButtonSettings(hush_pin=5, describe_pin=6, crossing_pin=16)
"""The wiring that the device guide describes."""
_HFOV_RELATIVE_TOLERANCE = 0.05
"""A stored field of view is kept if the measurement is within this fraction of it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_doctor)
    add_argument = parser.add_argument
    add_config_option(parser)
    add_argument("--source", help="as for wearable run")
    add_argument("--model", help=MODEL_HELP)
    add_argument("--hfov", type=float, metavar="DEG", help="the horizontal field of view, in place of the measured one")
    add_argument("--height", type=float, metavar="M", help="the camera's height above the ground, in metres")
    add_argument("--country", metavar="CC", help=COUNTRY_HELP)
    add_argument(
        "--wired",
        action="store_true",
        help="the motors are on GPIO 12 and 13, and the hush, describe and crossing buttons on 5, 6 and 16",
    )
    add_argument(
        "--no-turn",
        dest="include_rotation",
        action="store_false",
        help="skip the full turn that measures the camera's tilt and field of view",
    )
    add_mute_option(parser)


def run_doctor(config: Path | None, wired: bool, include_rotation: bool, mute: bool, **setting_options: object) -> int:
    """Return exit status 1 if any check failed."""
    stored = _load_stored_settings(config, mute)
    requested = apply_options(stored, _make_paths_absolute(setting_options))
    if wired:
        requested = replace(requested, motors=requested.motors or STANDARD_MOTORS, buttons=STANDARD_BUTTONS)
    with closing(DiagnosticSession(requested, mute)) as session:
        verified = _verify_outputs(session, requested, stored)
        verified = _verify_vision(session, verified, stored, setting_options, include_rotation)
        settings_path = config or get_user_settings_path()
        if verified != stored or not settings_path.exists():
            session.report_result(_save_settings(settings_path, verified))
        session.announce_summary()
        return 1 if session.failures else 0


def _load_stored_settings(config: Path | None, mute: bool) -> Settings:
    """An invalid file is also announced aloud, and is never rewritten."""
    try:
        is_new_file = config is not None and not config.exists()
        settings = Settings() if is_new_file else load_settings(config)
        VoicePack(settings.speech.voice)
    except UserError:
        with closing(DiagnosticSession(Settings(), mute)) as session:
            session.report_result(CheckResult(DiagnosticMessage.SETTINGS_INVALID))
        raise
    return settings


def _make_paths_absolute(options: dict[str, object]) -> dict[str, object]:
    """The saved settings are read from any working directory, so they must not gain a relative path."""
    absolute_options = dict(options)
    if isinstance(source := options.get("source"), str) and source and not is_camera_source(source):
        absolute_options["source"] = str(expand_path(source).absolute())
    if isinstance(model := options.get("model"), str) and not is_bundled_model(model):
        absolute_options["model"] = str(expand_path(model).absolute())
    return absolute_options


def _verify_outputs(session: DiagnosticSession, settings: Settings, stored: Settings) -> Settings:
    """Return `settings`, with the `stored` pins if the requested ones fail, so that a typo cannot break a device."""
    is_gpio_usable = session.open_gpio()
    session.check_audio()
    if not is_gpio_usable:
        return replace(settings, motors=stored.motors, buttons=stored.buttons)
    session.check_motors()
    return settings


def _verify_vision(
    session: DiagnosticSession, settings: Settings, stored: Settings, options: dict[str, object], include_rotation: bool
) -> Settings:
    """Return `settings` with the measured field of view, and with the `stored` model or source if that fails."""
    model_result = check_models(settings)
    session.report_result(model_result)
    measured_hfov_deg = session.check_cameras(
        settings if model_result.passed else _reset_models(settings),
        is_model_explicit=model_result.passed and options.get("model") is not None,
        include_rotation=include_rotation,
    )
    if not model_result.passed or DiagnosticMessage.MODEL_MISMATCHED in session.failures:
        settings = replace(settings, detector=stored.detector)
    camera = settings.camera
    if DiagnosticMessage.CAMERA_UNAVAILABLE in session.failures:
        camera = replace(camera, source=stored.camera.source)
    if measured_hfov_deg and options.get("hfov") is None:
        agrees_with_stored = math.isclose(camera.hfov_deg or 0, measured_hfov_deg, rel_tol=_HFOV_RELATIVE_TOLERANCE)
        if not agrees_with_stored:
            camera = replace(camera, hfov_deg=measured_hfov_deg)
    return replace(settings, camera=camera)


def _reset_models(settings: Settings) -> Settings:
    """Substitute the shipped models, so that the cameras can be checked although a configured model is unusable."""
    defaults = Settings()
    thermal = replace(settings.thermal, model=defaults.thermal.model)
    return replace(
        settings, detector=defaults.detector, crossing=defaults.crossing, walkway=defaults.walkway, thermal=thermal
    )


def _save_settings(path: Path, settings: Settings) -> CheckResult:
    """The file is private to the user, because a stream URL may contain a password."""
    try:
        if path == get_user_settings_path():
            make_directory(path.parent)
        detail = write_with_backup(path, render_settings_file(settings), PRIVATE_FILE_MODE)
    except UserError as error:
        return CheckResult(DiagnosticMessage.SETTINGS_SAVE_FAILED, str(error))
    return CheckResult(DiagnosticMessage.SETTINGS_SAVED, detail, passed=True)
