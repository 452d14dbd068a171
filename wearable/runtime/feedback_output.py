"""The output devices that reach the wearer: audio and vibration motors."""

import threading
import time
from contextlib import ExitStack, closing
from statistics import mean

import numpy as np

from wearable.config import VOLUME_STEPS, Settings
from wearable.devices.audio.output import AudioOutput
from wearable.devices.motors import VibrationMotors
from wearable.events import FaultKey
from wearable.feedback.earcons import synthesize_earcon
from wearable.feedback.renderer import RenderedCue
from wearable.feedback.samples import SAMPLE_RATE, make_silence
from wearable.messages import FloatArray

TICK_S = 0.05
"""The longest interval between iterations of the decision loop."""
_OUTPUT_LATENCY_S = 2 * TICK_S


class FeedbackOutput:
    """With `alarm_on_stall`, the audio process plays the fault earcon whenever `check_health` stops being called.

    A device that cannot be opened raises UserError. With `allow_degraded` it is reported in `device_faults` instead,
    except for audio when there is no working motor to report that with.
    """

    def __init__(
        self, settings: Settings, mute: bool = False, alarm_on_stall: bool = False, allow_degraded: bool = False
    ) -> None:
        self._audio: AudioOutput | None = None
        self._motors: VibrationMotors | None = None
        with ExitStack() as resources:
            if settings.motors:
                motors = VibrationMotors(settings.motors, required=not allow_degraded)
                self._motors = resources.enter_context(closing(motors))
            if not mute:
                alarm = _make_stall_alarm() if alarm_on_stall else None
                can_vibrate = self._motors is not None and self._motors.is_alive
                audio = AudioOutput(SAMPLE_RATE, alarm, required=not (allow_degraded and can_vibrate))
                self._audio = resources.enter_context(closing(audio))
            resources.pop_all()
        self._audio_end_t = 0.0
        self._vibration_end_t = 0.0

    @property
    def has_output_device(self) -> bool:
        return bool(self._audio or self._motors)

    @property
    def device_faults(self) -> list[FaultKey]:
        faults = []
        if self._audio and not self._audio.is_alive:
            faults.append(FaultKey.SOUND_LOST)
        if self._motors and not self._motors.is_alive:
            faults.append(FaultKey.MOTORS_LOST)
        return faults

    @property
    def is_playing(self) -> bool:
        """Whether a sound or a vibration is still in progress."""
        return time.monotonic() < max(self._audio_end_t, self._vibration_end_t) + _OUTPUT_LATENCY_S

    def play_rendering(self, rendered_cue: RenderedCue) -> None:
        if rendered_cue.stereo is not None:
            self.play_samples(rendered_cue.stereo)
        if self._motors and rendered_cue.haptic_pattern:
            self._motors.play_pattern(rendered_cue.pulses_s, rendered_cue.motor_side)
            self._vibration_end_t = time.monotonic() + sum(rendered_cue.pulses_s)

    def play_samples(self, stereo: FloatArray) -> None:
        """Replace the current sound with `stereo`: (sample_count, 2) float32."""
        if self._audio:
            self._audio.play_samples(stereo)  # even after a fault, since the fallback device may be a loudspeaker
            self._audio_end_t = time.monotonic() + len(stereo) / SAMPLE_RATE

    def handle_volume_change(self, volume: float) -> None:
        """Call after each press of a volume button, with the resulting `volume`."""
        if self._audio:
            self._audio.handle_volume_button(is_top_step=volume > mean(VOLUME_STEPS[-2:]))

    def raise_quiet_sink(self) -> bool:
        """Raise the sound server's output volume if it is too low, and return whether it was."""
        return self._audio is not None and self._audio.raise_quiet_sink()

    def check_health(self) -> None:
        """Detect a lost audio device, and reopen it. Call every TICK_S."""
        if self._audio:
            self._audio.check_health()

    def wait_and_check_health(self, duration_s: float, stop_event: threading.Event | None = None) -> None:
        deadline = time.monotonic() + duration_s
        while (remaining_s := deadline - time.monotonic()) > 0 and not (stop_event and stop_event.is_set()):
            self.check_health()
            time.sleep(min(remaining_s, TICK_S))

    def close(self) -> None:
        """Stop the motors first, since closing the audio process can take a second."""
        with ExitStack() as resources:
            for device in (self._audio, self._motors):
                if device:
                    resources.callback(device.close)


def _make_stall_alarm() -> FloatArray:
    """Return one period of the alarm, (sample_count, 2): the fault earcon and a second of silence."""
    mono = np.concatenate([synthesize_earcon("fault"), make_silence(1)])
    return np.column_stack([mono, mono])
