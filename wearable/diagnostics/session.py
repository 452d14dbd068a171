"""Run the device checks and announce their results. No step requires an answer, a screen or a second person."""

import sys
import time
from contextlib import ExitStack, closing

from msgspec.structs import replace

from wearable.config import ButtonSettings, Settings
from wearable.devices.buttons import ButtonInput
from wearable.devices.motors import VibrationMotors
from wearable.diagnostics.checks import CheckResult, check_camera_and_speed, check_mounting
from wearable.errors import UserError
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.feedback.earcons import HAPTIC_PATTERNS
from wearable.runtime.camera_inputs import open_cameras
from wearable.runtime.factory import PipelineFactory
from wearable.runtime.narrator import Narrator

CONFIRMATION_TIMEOUT_S = 6.0
MOTOR_PULSE_S = 0.8
_BUTTON_POLL_INTERVAL_S = 0.05


class DiagnosticSession:
    def __init__(self, settings: Settings, mute: bool) -> None:
        self.failures: list[DiagnosticMessage] = []
        self._settings = settings
        self._has_audio = not mute
        self._resources = ExitStack()
        self._buttons: ButtonInput | None = None
        self._motors: VibrationMotors | None = None
        narrator_settings = replace(settings, motors=None)  # The motors are opened and tested separately.
        try:
            self._narrator = Narrator(narrator_settings, mute)
        except UserError as error:
            self._narrator = Narrator(narrator_settings, mute=True)
            self._has_audio = False
            self.report_result(CheckResult(DiagnosticMessage.AUDIO_UNAVAILABLE, str(error)))
        self._resources.callback(self._narrator.close)

    def close(self) -> None:
        self._resources.close()

    def report_result(self, result: CheckResult) -> None:
        self._narrator.speak_sentence(result.message.value)
        if result.detail:
            print(result.detail, flush=True)
        if not result.passed:
            self.failures.append(result.message)

    def open_gpio(self) -> bool:
        """Open the motors and the buttons. Return False, after reporting it, if either fails."""
        settings = self._settings
        has_keyboard = sys.stdin is not None and sys.stdin.isatty()
        try:
            if settings.motors:
                self._motors = self._resources.enter_context(closing(VibrationMotors(settings.motors)))
            if settings.buttons != ButtonSettings() or has_keyboard:
                self._buttons = self._resources.enter_context(closing(ButtonInput(settings.buttons)))
        except UserError as error:
            self.report_result(CheckResult(DiagnosticMessage.MOTORS_UNAVAILABLE, str(error)))
            return False
        return True

    def check_audio(self) -> None:
        if self._has_audio:
            if self._narrator.raise_quiet_sink():
                self.report_result(CheckResult(DiagnosticMessage.AUDIO_VOLUME_RAISED, passed=True))
            self._narrator.speak_sentence(DiagnosticMessage.LEFT_EAR.value, "left")
            self._narrator.speak_sentence(DiagnosticMessage.RIGHT_EAR.value, "right")
            self._request_confirmation(DiagnosticMessage.AUDIO_OK, DiagnosticMessage.AUDIO_REMEDY)

    def check_motors(self) -> None:
        if self._motors is None:
            self.report_result(CheckResult(DiagnosticMessage.MOTORS_NOT_CONFIGURED, passed=True))
            return
        for side, message in (("left", DiagnosticMessage.LEFT_MOTOR), ("right", DiagnosticMessage.RIGHT_MOTOR)):
            self._narrator.speak_sentence(message.value)
            self._motors.play_pattern((MOTOR_PULSE_S,), side)
            time.sleep(1.5 * MOTOR_PULSE_S)
        if self._motors.is_alive:
            self._request_confirmation(DiagnosticMessage.MOTORS_OK, DiagnosticMessage.MOTORS_REMEDY)
        else:
            self.report_result(CheckResult(DiagnosticMessage.MOTORS_UNAVAILABLE))

    def check_cameras(self, settings: Settings, is_model_explicit: bool, include_rotation: bool) -> float | None:
        """Return the first camera's horizontal field of view in degrees, if it was measured."""
        try:
            first_camera, *thermal_cameras = open_cameras(settings, is_model_explicit)
        except UserError as error:
            self.report_result(CheckResult(DiagnosticMessage.CAMERA_UNAVAILABLE, str(error)))
            return None
        thermal_detector = thermal_cameras[0].detector if thermal_cameras else None
        factory = PipelineFactory(settings, first_camera.detector, thermal_detector)
        camera_results = check_camera_and_speed(first_camera, factory.create_perception())
        self._report_results(camera_results)
        measured_hfov_deg = None
        if include_rotation and camera_results[0].passed:
            self._narrator.speak_sentence(DiagnosticMessage.ROTATION_PROMPT.value)
            mounting_results, measured_hfov_deg = check_mounting(first_camera, settings.camera.rotation_deg)
            self._report_results(mounting_results)
        for camera in thermal_cameras:
            self._narrator.speak_sentence(DiagnosticMessage.SECOND_CAMERA.value)
            self._report_results(check_camera_and_speed(camera, factory.create_perception("thermal")))
        return measured_hfov_deg

    def announce_summary(self) -> None:
        if not self.failures:
            self._narrator.speak_sentence(DiagnosticMessage.ALL_CHECKS_PASSED.value)
            return
        if self._motors:  # The failure may be that there is no audio.
            self._motors.play_pattern(HAPTIC_PATTERNS["fault"], "both")
            time.sleep(sum(HAPTIC_PATTERNS["fault"]))
        for message in (DiagnosticMessage.SOME_CHECKS_FAILED, *dict.fromkeys(self.failures)):
            self._narrator.speak_sentence(message.value)

    def _report_results(self, results: list[CheckResult]) -> None:
        for result in results:
            self.report_result(result)

    def _request_confirmation(self, success_message: DiagnosticMessage, remedy_message: DiagnosticMessage) -> None:
        """Only the wearer can verify left and right. With no button or keyboard, give the remedy and pass."""
        if self._buttons is None:
            self.report_result(CheckResult(remedy_message, passed=True))
            return
        self._buttons.poll_presses()  # Discard earlier presses.
        self._narrator.speak_sentence(DiagnosticMessage.CONFIRM_SIDES.value)
        deadline_t = time.monotonic() + CONFIRMATION_TIMEOUT_S
        while not self._buttons.poll_presses():
            if time.monotonic() >= deadline_t:
                self.report_result(CheckResult(remedy_message, "No button was pressed."))
                return
            time.sleep(_BUTTON_POLL_INTERVAL_S)
        self.report_result(CheckResult(success_message, passed=True))
