"""Announce a failure of the service's run to the wearer, since nobody is reading its log."""

from collections.abc import Callable
from contextlib import closing, suppress

from msgspec.structs import replace

from wearable.config import Settings, SpeechSettings
from wearable.diagnostics.checks import check_models
from wearable.errors import UserError
from wearable.events import CueKey
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.feedback.voice_pack import VoicePack
from wearable.messages import Cue
from wearable.runtime.camera_inputs import open_cameras
from wearable.runtime.narrator import Narrator


def announce_service_failure(settings: Settings | None, is_usage_error: bool) -> None:
    """Play the stall alarm on whichever outputs still open. `settings` is None if they cannot be read.

    A usage error will recur on every restart, so its cause is diagnosed and spoken too. A crash gets only the alarm,
    because the restart waits for this function.
    """
    cause = _diagnose_cause(settings) if is_usage_error else None
    messages = [DiagnosticMessage.SERVICE_STOPPED] if is_usage_error else []
    if cause is not None:
        messages.append(cause)
    settings = settings or Settings()
    if cause is DiagnosticMessage.SETTINGS_INVALID:
        settings = replace(settings, speech=SpeechSettings())
    audio_and_motors = (settings, False)
    audio_only = (replace(settings, motors=None), False)
    motors_only = (settings, True)
    for output_settings, mute in (audio_and_motors, audio_only, motors_only):
        with suppress(UserError), closing(Narrator(output_settings, mute)) as narrator:
            narrator.play_cue(Cue(0.0, CueKey.STALLED))
            for message in messages:
                narrator.speak_sentence(message.value)
            return


def _diagnose_cause(settings: Settings | None) -> DiagnosticMessage | None:
    if settings is None:
        return DiagnosticMessage.SETTINGS_INVALID
    if not (model_result := check_models(settings)).passed:
        return model_result.message
    probes: dict[DiagnosticMessage, Callable[[], object]] = {
        DiagnosticMessage.SETTINGS_INVALID: lambda: VoicePack(settings.speech.voice),
        DiagnosticMessage.CAMERA_UNAVAILABLE: lambda: open_cameras(settings),
    }
    for message, probe in probes.items():
        try:
            probe()
        except UserError:
            return message
    return None
