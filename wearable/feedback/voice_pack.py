"""Voice packs: zip archives of pre-rendered speech, so that nothing is synthesised at run time."""

import logging
import wave
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
import numpy as np

from wearable.errors import UserError, describe_error
from wearable.feedback.language import Language
from wearable.feedback.phrases import list_cue_fragments
from wearable.feedback.samples import SAMPLE_RATE, decode_wav, encode_wav, make_silence, resample_audio
from wearable.io.versioning import decode_versioned_json
from wearable.messages import FloatArray

log = logging.getLogger("wearable")
FORMAT_VERSION = 1
_BUNDLED_VOICE_DIRECTORY = Path(__file__).parents[1] / "voices"
_MANIFEST_NAME = "voice.json"
_MAX_BYTES = 200 << 20
_PAUSE_S = 0.04
_FORMER_TEXTS = {"signal red": "signal against you"}
"""Current text -> a former one whose translations say the same. An older pack's "wait" is an order, and is not used."""


class _Manifest(msgspec.Struct):
    format: int
    language: str
    credit: str
    fragments: dict[str, str]
    """English text -> name of its WAV file."""


class VoicePack:
    def __init__(self, name: str, texts: Collection[str] | None = None) -> None:
        """Open a bundled pack by name, or a file from `wearable voice`.

        Only `texts` are loaded; the default is every cue fragment.
        """
        texts = set(texts or list_cue_fragments())
        path = next(
            (candidate for candidate in _BUNDLED_VOICE_DIRECTORY.glob("*.zip") if candidate.stem == name), Path(name)
        )
        remedy = "Make one with wearable voice, or set voice to 'en'."
        try:
            with zipfile.ZipFile(path) as pack:
                if sum(entry.file_size for entry in pack.infolist()) > _MAX_BYTES:
                    raise UserError(f"{path} unpacks to more than the limit of {_MAX_BYTES >> 20} MB. {remedy}")
                manifest = decode_versioned_json(pack.read(_MANIFEST_NAME), _Manifest, FORMAT_VERSION, path)
                file_names = _resolve_former_texts(manifest)
                self._fragments = {text: pack.read(name) for text, name in file_names.items() if text in texts}
            self._durations_s = {text: _get_wav_duration_s(data) for text, data in self._fragments.items()}
        except (
            OSError,
            EOFError,
            KeyError,
            RuntimeError,  # an encrypted entry, or an unsupported compression method
            TypeError,
            ValueError,
            zipfile.BadZipFile,
            zlib.error,
            wave.Error,
        ) as error:
            raise UserError(f"Cannot read the voice pack {path}: {describe_error(error)}. {remedy}") from error
        # Fragments that an older pack lacks fall back to the bundled English pack.
        self.language = Language(manifest.language)
        self._fallback_texts = texts - self._fragments.keys()
        if name != "en" and self._fallback_texts:
            bundled_pack = VoicePack("en", self._fallback_texts)
            self._fragments |= bundled_pack._fragments
            self._durations_s |= bundled_pack._durations_s
            if manifest.language != "en":
                log.warning("%s lacks some phrases, which will be in English. Make it again with wearable voice.", path)
        self._decoded_cache: dict[str, FloatArray] = {}

    def add_fragment(self, text: str, wav: bytes) -> None:
        """Add audio that a model supplies, unless the pack has its own. `text` is spoken untranslated."""
        if text in self:
            return
        try:
            self._durations_s[text] = _get_wav_duration_s(wav)
        except (EOFError, ValueError, ZeroDivisionError, wave.Error) as error:
            raise UserError(f"The model's audio for '{text}' is damaged. Export the model again.") from error
        self._fragments[text] = wav
        self._fallback_texts.add(text)

    def __contains__(self, english_text: str) -> bool:
        return english_text in self._fragments

    def get_spoken_text(self, english_text: str) -> str:
        """Return a fragment's text in the language in which it is spoken."""
        return english_text if english_text in self._fallback_texts else self.language.translate(english_text)

    def get_duration_s(self, fragments: tuple[str, ...]) -> float:
        return sum(_PAUSE_S + self._durations_s[text] for text in fragments)

    def concatenate_fragments(self, fragments: tuple[str, ...]) -> FloatArray:
        """Return (N,) float32 samples at SAMPLE_RATE, with a pause before each fragment."""
        segments = [make_silence(0)]
        for text in fragments:
            if text not in self._decoded_cache:
                self._decoded_cache[text] = resample_audio(*decode_wav(self._fragments[text]), SAMPLE_RATE)
            segments += [make_silence(_PAUSE_S), self._decoded_cache[text]]
        return np.concatenate(segments)


def _resolve_former_texts(manifest: _Manifest) -> dict[str, str]:
    """Return the pack's file names by text. The red lamp stays in the wearer's language if the pack is older."""
    if manifest.language == "en":
        return manifest.fragments
    substitutes = {
        text: manifest.fragments[former_text]
        for text, former_text in _FORMER_TEXTS.items()
        if former_text in manifest.fragments
    }
    return substitutes | manifest.fragments


def _get_wav_duration_s(wav: bytes) -> float:
    samples, rate = decode_wav(wav)
    return len(samples) / rate


def write_voice_pack(
    path: Path, fragments: Mapping[str, FloatArray], sample_rate: int, credit: str, language: str = "en"
) -> None:
    file_names = {text: f"{index}.wav" for index, text in enumerate(fragments)}
    contents = {_MANIFEST_NAME: msgspec.json.encode(_Manifest(FORMAT_VERSION, language, credit, file_names))}
    contents |= {file_names[text]: encode_wav(samples, sample_rate) for text, samples in fragments.items()}
    with zipfile.ZipFile(path, "w") as pack:
        for name, data in contents.items():
            pack.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
