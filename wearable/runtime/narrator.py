"""Blocking, sequential speech for the tutorial and the diagnostics, which run without the guidance engine."""

from collections.abc import Callable

from wearable.config import Settings
from wearable.errors import UserError
from wearable.events import FaultKey
from wearable.feedback.phrases import list_pack_texts
from wearable.feedback.renderer import CueRenderer, RenderedCue
from wearable.messages import Cue, Direction
from wearable.runtime.feedback_output import TICK_S, FeedbackOutput

SENTENCE_PAUSE_S = 0.3


class Narrator:
    def __init__(self, settings: Settings, mute: bool = False) -> None:
        self.renderer = CueRenderer(settings, list_pack_texts())
        self._output = FeedbackOutput(settings, mute)

    def speak_sentence(self, sentence: str, side: Direction = "ahead") -> None:
        self.play_rendering(self.renderer.render_narration(sentence, side))

    def play_cue(self, cue: Cue) -> None:
        self.play_rendering(self.renderer.render_cue(cue))

    def play_rendering(self, rendered_cue: RenderedCue, is_interrupted: Callable[[], bool] = lambda: False) -> None:
        """Print and play a cue. Return SENTENCE_PAUSE_S after its end, or as soon as `is_interrupted()` is true."""
        print(rendered_cue.format_transcript(), flush=True)
        self._output.play_rendering(rendered_cue)
        remaining_pause_ticks = round(SENTENCE_PAUSE_S / TICK_S) if self._output.is_playing else 0
        while remaining_pause_ticks and not is_interrupted():
            self._output.wait_and_check_health(TICK_S)
            if not self._output.is_playing:
                remaining_pause_ticks -= 1

    def raise_quiet_sink(self) -> bool:
        return self._output.raise_quiet_sink()

    def check_sound(self) -> None:
        """Raise UserError if the audio device has been lost."""
        if FaultKey.SOUND_LOST in self._output.device_faults:
            raise UserError("The sound device stopped. Reconnect it and start again.")

    def close(self) -> None:
        self._output.close()
