"""Synthesises every text of a voice pack at a requested speech rate."""

from collections.abc import Callable
from fractions import Fraction
from typing import Protocol

import av
import av.filter
import numpy as np

from wearable.errors import UserError
from wearable.feedback.lessons import LESSONS
from wearable.feedback.phrases import list_pack_texts
from wearable.feedback.samples import make_silence
from wearable.messages import FloatArray

_TARGET_RMS = 0.16


class Synthesizer(Protocol):
    language: str
    credit: str
    """The attribution that the voice pack stores."""
    sample_rate: int
    """In Hz."""

    def synthesize(self, english_text: str, speed: float) -> FloatArray:
        """Return mono samples of the text translated to `language`, at roughly `speed` times the default rate."""


def synthesize_fragments(
    synthesizer: Synthesizer, wpm: float | None = None, speed: float = 1.0
) -> dict[str, FloatArray]:
    """Return samples for every pack text, at `wpm` words per minute if given, otherwise at `speed`."""

    def synthesize_text(english_text: str) -> FloatArray:
        return trim_and_normalize(synthesizer.synthesize(english_text, speed), synthesizer.sample_rate)

    if wpm is None:
        return {english_text: synthesize_text(english_text) for english_text in list_pack_texts()}
    # Synthesisers undershoot the requested rate and drop phonemes at high speeds. They supply the square root of the
    # speed ratio; the result is measured, and time stretching supplies the remainder.
    initial_wpm = measure_speech_rate_wpm(lambda text: len(synthesize_text(text)) / synthesizer.sample_rate)
    speed = (wpm / initial_wpm) ** 0.5
    fragments = {english_text: synthesize_text(english_text) for english_text in list_pack_texts()}
    tempo = wpm / measure_speech_rate_wpm(lambda english_text: len(fragments[english_text]) / synthesizer.sample_rate)
    return {
        text: trim_and_normalize(_time_stretch(samples, synthesizer.sample_rate, tempo), synthesizer.sample_rate)
        for text, samples in fragments.items()
    }


def measure_speech_rate_wpm(get_duration_s: Callable[[str], float]) -> float:
    """Measure words per minute over the tutorial. English words are counted: Chinese and Japanese have no spaces."""
    sentences = [lesson.sentence for lesson in LESSONS]
    return 60 * len(" ".join(sentences).split()) / sum(map(get_duration_s, sentences))


def _time_stretch(samples: FloatArray, rate: int, tempo: float) -> FloatArray:
    """Change the tempo without changing the pitch."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=rate, layout="mono", time_base=Fraction(1, rate))
    graph.link_nodes(source, graph.add("atempo", str(max(tempo, 0.5))), graph.add("abuffersink")).configure()
    padded = np.concatenate([make_silence(0.05), samples, make_silence(0.2)])  # the filter loses a little of each end
    frame = av.AudioFrame.from_ndarray(padded[None], format="flt", layout="mono")
    frame.sample_rate = rate
    frame.pts = 0
    graph.push(frame)
    graph.push(None)
    chunks = []
    while True:
        try:
            chunks.append(graph.pull().to_ndarray()[0])
        except av.EOFError:
            return np.concatenate(chunks)


def trim_and_normalize(samples: FloatArray, sample_rate: int) -> FloatArray:
    """Trim leading and trailing silence, and normalise the RMS level without clipping."""
    audible_indices = np.flatnonzero(np.abs(samples) > 0.015 * np.abs(samples).max(initial=0))
    if not len(audible_indices):
        raise UserError("The voice rendered a word as silence. Try another voice.")
    margin = sample_rate // 100
    trimmed = samples[max(audible_indices[0] - margin, 0) : audible_indices[-1] + margin]
    gain = min(_TARGET_RMS / np.sqrt(np.mean(trimmed**2)), 0.98 / np.abs(trimmed).max())
    return np.asarray(trimmed * gain, np.float32)
