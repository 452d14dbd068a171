"""Renders a cue as stereo audio, a haptic pattern and text."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from wearable.class_definitions import ClassDefinition
from wearable.config import Settings
from wearable.events import CUE_SPECS, CueKey, Priority
from wearable.feedback import phrases
from wearable.feedback.earcons import HAPTIC_PATTERNS, synthesize_earcon
from wearable.feedback.language import OBJECT_CONTEXT, STEERING_CONTEXT
from wearable.feedback.samples import SAMPLE_RATE
from wearable.feedback.voice_pack import VoicePack
from wearable.messages import Cue, Direction, FloatArray, HazardKind
from wearable.object_classes import GROUP_TEMPLATES

_MIN_SIDE_PAN = 0.6
_MAX_PAN = 0.85
"""Below 1, so that a wearer with one earpiece or unilateral hearing loss hears every cue."""
_NARRATION_CHANNEL_GAINS: dict[Direction, tuple[int, int]] = {"left": (1, 0), "ahead": (1, 1), "right": (0, 1)}


@dataclass(frozen=True)
class RenderedCue:
    cue: Cue
    text: str | None
    stereo: FloatArray | None
    """(N, 2) float32 at SAMPLE_RATE, or None for a vibration-only cue."""
    haptic_pattern: str | None
    motor_side: str
    """Which motors run: left, right or both."""
    english_text: str | None = None
    """`text` before translation."""

    @property
    def pulses_s(self) -> tuple[float, ...]:
        return HAPTIC_PATTERNS[self.haptic_pattern] if self.haptic_pattern else ()

    @property
    def key(self) -> str:
        return CUE_SPECS[self.cue.key].logged_key or self.cue.key

    def to_event_record(self) -> dict[str, object]:
        """Return this cue's JSON object for the events file."""
        cue = self.cue
        record: dict[str, object] = {
            "t": round(cue.t, 3),
            "kind": CUE_SPECS[cue.key].kind,
            "key": self.key,
            "text": self.text,
        }
        if cue.bearing_deg is not None:
            record["bearing_deg"] = round(cue.bearing_deg, 1)
        if cue.distance_m is not None:
            record["distance_m"] = round(cue.distance_m, 1)
        if hazard := cue.hazard:
            record |= {
                "label": hazard.label,
                "urgent": cue.key == CueKey.URGENT,
                "bearing_deg": round(hazard.bearing_deg, 1),
                "distance_m": round(hazard.distance_m, 1),
                "ttc_s": None if hazard.ttc_s is None else round(hazard.ttc_s, 1),
            }
        return record | ({"haptic": f"{self.haptic_pattern}_{self.motor_side}"} if self.haptic_pattern else {})

    def format_caption(self, english: bool = False) -> str:
        """Return a one-line caption. `english` selects the untranslated text, for ASCII-only fonts."""
        cue = self.cue
        if cue.hazard and not cue.is_audible:
            return f"vibration only: {cue.hazard.label} {cue.hazard.direction}"
        return ": ".join(filter(None, (self.key.replace("_", " "), self.english_text if english else self.text)))

    def format_transcript(self) -> str:
        """Return the caption with its haptic pattern, or the bare text of a narration."""
        if self.cue.key == CueKey.NARRATION:
            return self.text or ""
        return self.format_caption() + (
            f" (vibration: {self.haptic_pattern.replace('_', ' ')}, {self.motor_side})" if self.haptic_pattern else ""
        )


class CueRenderer:
    def __init__(
        self,
        settings: Settings,
        texts: Collection[str] | None = None,
        class_definitions: Iterable[ClassDefinition] = (),
    ) -> None:
        """`texts` lists the fragments to load from the voice pack; the default is every cue fragment.

        `class_definitions` are those of the loaded models.
        """
        self._settings = settings
        self._voice = VoicePack(settings.speech.voice, texts)
        self._added_nouns = {definition.name: self._register_noun(definition) for definition in class_definitions}
        self._duration_factor = phrases.compute_duration_factor(self._voice.get_duration_s, settings)

    def _register_noun(self, definition: ClassDefinition) -> str:
        """Add the class's audio to the voice, and return its noun or, if there is no audio for that, its group's."""
        if definition.spoken_name and definition.speech_wav:
            self._voice.add_fragment(definition.spoken_name, definition.speech_wav)
        if definition.spoken_name and definition.spoken_name in self._voice:
            return definition.spoken_name
        return GROUP_TEMPLATES[definition.group].spoken_name

    def _select_fragments(self, cue: Cue) -> tuple[str, ...]:
        fragments = phrases.select_fragments(cue, self._settings, self._duration_factor)
        hazard = cue.hazard
        if fragments and hazard and hazard.kind is HazardKind.OBJECT and hazard.label in self._added_nouns:
            return self._added_nouns[hazard.label], *fragments[1:]
        return fragments

    def get_duration_s(self, cue: Cue) -> float:
        """Return the duration of the earcon plus the speech, without decoding any audio."""
        earcon_name = CUE_SPECS[cue.key].earcon
        earcon_duration_s = len(synthesize_earcon(earcon_name)) / SAMPLE_RATE if earcon_name else 0
        return earcon_duration_s + self._voice.get_duration_s(self._select_fragments(cue))

    def render_cue(self, cue: Cue) -> RenderedCue:
        spec = CUE_SPECS[cue.key]
        fragments = self._select_fragments(cue)
        direction = cue.hazard.direction if cue.hazard else cue.side
        language = self._voice.language
        context = STEERING_CONTEXT if spec.speaks_side and spec.haptic_pattern else OBJECT_CONTEXT
        stereo = None
        if cue.is_audible and spec.earcon:
            speech = self._voice.concatenate_fragments(language.order_fragments(fragments, context))
            mono = np.concatenate([synthesize_earcon(spec.earcon), speech])
            stereo = _pan_to_stereo(mono, self._get_volume(cue), direction, cue.hazard.bearing_deg if cue.hazard else 0)
        text = language.format_sentence([self._voice.get_spoken_text(fragment) for fragment in fragments], context)
        side = "both" if direction == "ahead" else direction
        return RenderedCue(
            cue=cue,
            text=text,
            stereo=stereo,
            haptic_pattern=spec.haptic_pattern,
            motor_side=side,
            english_text=phrases.format_english_sentence(fragments),
        )

    def render_narration(self, sentence: str, side: Direction = "ahead") -> RenderedCue:
        """Render one of `list_narration_sentences()`, in one channel only if `side` is left or right.

        A sentence that the voice pack lacks has text but no audio.
        """
        stereo = None
        if sentence in self._voice:
            gains = np.array(_NARRATION_CHANNEL_GAINS[side], np.float32) * self._settings.speech.volume
            stereo = self._voice.concatenate_fragments((sentence,))[:, None] * gains
        return RenderedCue(
            cue=Cue(0, CueKey.NARRATION),
            text=self._voice.get_spoken_text(sentence),
            stereo=stereo,
            haptic_pattern=None,
            motor_side="both",
            english_text=sentence,
        )

    def _get_volume(self, cue: Cue) -> float:
        """Button volume can raise any cue above the configured volume, but can lower only routine cues."""
        configured_volume = self._settings.speech.volume
        volume = cue.volume or configured_volume
        is_routine = CUE_SPECS[cue.key].priority <= Priority.ROUTINE
        return volume if is_routine else max(volume, configured_volume)


def _pan_to_stereo(mono: FloatArray, volume: float, direction: Direction, bearing_deg: float) -> FloatArray:
    """Convert (N,) samples to (N, 2), attenuating the channel opposite to `direction`."""
    pan = 0.0
    if direction != "ahead":
        pan = min(_MIN_SIDE_PAN + abs(bearing_deg) / 120, _MAX_PAN) * (-1 if direction == "left" else 1)
    return mono[:, None] * (np.array([min(1 - pan, 1), min(1 + pan, 1)], np.float32) * volume)
