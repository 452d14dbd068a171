"""`wearable bench speech`: whether a speech recogniser recovers the object and the direction from each warning."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import numpy as np

from wearable.config import Settings, SpeechSettings
from wearable.events import CueKey
from wearable.feedback.phrases import select_fragments
from wearable.feedback.renderer import CueRenderer
from wearable.feedback.samples import SAMPLE_RATE, resample_audio
from wearable.feedback.voice_pack import VoicePack
from wearable.messages import Cue, Direction, FloatArray, Hazard, WarningLevel
from wearable.object_classes import OBJECT_CLASSES

_WHISPER_MODEL = "openai/whisper-base"
_WHISPER_SAMPLE_RATE = 16_000
_BEARINGS_DEG: dict[Direction, float] = {"left": -30.0, "ahead": 0.0, "right": 30.0}
_VEHICLE_LABELS = ("bicycle", "motorcycle", "car", "bus", "truck")
_LANGUAGES_WITHOUT_SPACES = ("ja", "zh")


def generate_hazard_cues() -> Iterator[Cue]:
    """Yield every noun in every direction, as a notice and as an urgent warning."""
    distances_m = cycle((2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0))
    nouns = [(label, False) for label in (*OBJECT_CLASSES, "anything else")] + [("person", True)]
    for (label, is_plural), (direction, bearing_deg) in product(nouns, _BEARINGS_DEG.items()):
        hazard = Hazard(
            hazard_id=0,
            label=label,
            box=None,
            bearing_deg=bearing_deg,
            distance_m=next(distances_m),
            ttc_s=3.0,
            clearance_m=0.0,
            closing_speed_m_s=0.0,
            direction=direction,
            is_fast=label in _VEHICLE_LABELS and direction != "ahead",
            is_on_collision_course=True,
            level=WarningLevel.NOTICE,
        )
        yield Cue(0, CueKey.NOTICE, hazard, has_multiple_hazards=is_plural)
        yield Cue(0, CueKey.URGENT, replace(hazard, level=WarningLevel.URGENT), has_multiple_hazards=is_plural)


def _load_recognizer(language: str) -> Callable[[FloatArray], str]:
    """Return a function that transcribes mono samples at SAMPLE_RATE."""
    import transformers

    transformers.logging.set_verbosity_error()
    processor = transformers.WhisperProcessor.from_pretrained(_WHISPER_MODEL)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(_WHISPER_MODEL)

    def transcribe_audio(samples: FloatArray) -> str:
        resampled = resample_audio(samples, SAMPLE_RATE, _WHISPER_SAMPLE_RATE)
        features = processor(resampled, sampling_rate=_WHISPER_SAMPLE_RATE, return_tensors="pt").input_features
        tokens = whisper.generate(features, language=language, task="transcribe", max_new_tokens=24)
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0].strip())

    return transcribe_audio


def _contains_words(transcript: str, expected_words: list[str], language: str) -> bool:
    if language in _LANGUAGES_WITHOUT_SPACES:
        return all(word in transcript for word in expected_words)
    return set(expected_words) <= set(re.findall(r"[^\W\d]+", transcript.lower()))


def run_benchmark(voice_pack_path: Path | None, count: int | None) -> Iterator[str]:
    settings = Settings(speech=SpeechSettings(voice=str(voice_pack_path or "en")))
    renderer = CueRenderer(settings)
    voice_pack = VoicePack(settings.speech.voice)
    language = voice_pack.language.code
    transcribe_audio = _load_recognizer(language)
    cues = list(generate_hazard_cues())
    indices = sorted(np.random.default_rng(0).permutation(len(cues))[:count])
    correct_count = 0
    for index in indices:
        rendered = renderer.render_cue(cues[index])
        assert rendered.stereo is not None
        transcript = transcribe_audio(rendered.stereo.mean(axis=1))
        object_and_direction = select_fragments(cues[index], settings)[:2]
        expected_words = " ".join(map(voice_pack.get_spoken_text, object_and_direction)).lower().split()
        if _contains_words(transcript, expected_words, language):
            correct_count += 1
        else:
            yield f"Said '{rendered.text}', heard '{transcript}'"
    yield f"Object and direction recovered from {correct_count} of {len(indices)} phrases, earcons included."
