"""Synthesizer backed by the operating system's speech engine."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import av
import numpy as np

from wearable.errors import UserError
from wearable.feedback.language import LANGUAGES, Language
from wearable.feedback.synthesis.espeak_engine import EspeakEngine
from wearable.feedback.synthesis.pyttsx3_engine import Pyttsx3Engine
from wearable.messages import FloatArray

_PREFERRED_LANGUAGE_TAGS = ("en-us", "de", "de-de", "es", "es-es", "fr-fr", "zh-cn")
_LANGUAGE_CODE_OVERRIDES = {"cmn-latn-pinyin": "zh"}
"""eSpeak NG 1.51's plain `cmn` turns characters into pinyin, and reads that as English."""
_DEFAULT_WPM = 175


class SpeechEngine(Protocol):
    def list_voices(self) -> list[tuple[str, str, str]]:
        """Return (voice id, language tag, title) for each installed voice."""

    def synthesize_to_file(self, text: str, voice_id: str, wpm: int, path: Path) -> None:
        """Write the audio file before returning."""


def _create_engine() -> SpeechEngine:
    # pyttsx3's eSpeak driver has a race condition: it can return silence, or speech at the previous rate.
    return EspeakEngine() if sys.platform == "linux" else Pyttsx3Engine()


def list_system_voices() -> dict[str, tuple[str, str]]:
    """Map voice id to (language code, title) for each voice of a supported language, preferred voices first."""
    rows = [(name, tag.lower().replace("_", "-"), title) for name, tag, title in _create_engine().list_voices()]
    rows.sort(key=lambda row: row[1] not in _PREFERRED_LANGUAGE_TAGS)
    voices = {name: (_LANGUAGE_CODE_OVERRIDES.get(tag, tag.partition("-")[0]), title) for name, tag, title in rows}
    return {name: details for name, details in voices.items() if details[0] in LANGUAGES}


class SystemVoice:
    sample_rate = 22_050

    def __init__(self, language: str | None, name: str | None) -> None:
        self._engine = _create_engine()
        voices = list_system_voices()
        name = name or next(
            (voice_name for voice_name, (code, _) in voices.items() if code == (language or "en")), None
        )
        if name is None:
            raise UserError(f"The system has no voice for {language or 'en'}. Install one, such as espeak-ng.")
        if name not in voices:
            raise UserError(f"The system has no usable voice {name!r}. See wearable voice --list.")
        self.language, title = voices[name]
        self._name = name
        self._language = Language(self.language)
        self.credit = f"System voice {title}"

    def synthesize(self, english_text: str, speed: float) -> FloatArray:
        text = self._language.get_pronunciation(english_text)
        with tempfile.TemporaryDirectory() as directory, suppress(av.FFmpegError, OSError):
            path = Path(directory, "speech.wav")
            self._engine.synthesize_to_file(text, self._name, round(_DEFAULT_WPM * speed), path)
            if (samples := self._read_samples(path)).any():
                return samples
        raise UserError(f"The voice {self._name} gave no sound for {english_text!r}. Try another voice.")

    def _read_samples(self, path: Path) -> FloatArray:
        """Decode with PyAV, because macOS writes AIFF whatever the file suffix."""
        resampler = av.AudioResampler("flt", "mono", self.sample_rate)
        with av.open(str(path)) as file:
            frames = [resampled for frame in (*file.decode(audio=0), None) for resampled in resampler.resample(frame)]
        return np.concatenate([np.zeros(0, np.float32), *(frame.to_ndarray()[0] for frame in frames)])
