"""Synthesizer backed by a Piper neural voice."""

from pathlib import Path

import numpy as np
import piper

from wearable.errors import UserError
from wearable.feedback.language import CARRIER_PHRASE, LANGUAGES, Language
from wearable.messages import FloatArray


class PiperVoice:
    def __init__(self, model_path: Path) -> None:
        try:
            self._voice = piper.PiperVoice.load(model_path, include_alignments=True)
        except Exception as error:  # Piper passes on whatever JSON and onnxruntime raise
            raise UserError(
                f"Cannot load the Piper voice {model_path}. Keep its .onnx and .onnx.json together."
            ) from error
        config = self._voice.config
        code = config.espeak_voice.partition("-")[0]
        self.language: str = "zh" if code == "cmn" else code
        if self.language not in LANGUAGES:
            raise UserError(
                f"{model_path} speaks {config.espeak_voice}. Use a voice for one of {', '.join(LANGUAGES)}."
            )
        self._language = Language(self.language)
        self.sample_rate: int = config.sample_rate
        self.credit = f"Piper voice {model_path.stem}"

    def synthesize(self, english_text: str, speed: float) -> FloatArray:
        voice = self._voice
        text = self._language.get_pronunciation(english_text)
        synthesis_config = piper.SynthesisConfig(length_scale=1 / speed, noise_scale=0.0, noise_w_scale=0.0)
        if english_text.endswith(".") or voice.config.phoneme_type != piper.PhonemeType.ESPEAK:
            return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, synthesis_config)])
        # The model drops the consonants of an isolated word, so the word is cut out of a carrier sentence.
        prefix_phonemes, suffix_phonemes = (
            voice.phonemize(self._language.get_pronunciation(part))[0] for part in CARRIER_PHRASE
        )
        word_phonemes = [phoneme for clause in voice.phonemize(text) for phoneme in clause]
        phoneme_ids = voice.phonemes_to_ids([*prefix_phonemes, " ", *word_phonemes, ",", " ", *suffix_phonemes])
        samples, sample_counts = voice.phoneme_ids_to_audio(phoneme_ids, synthesis_config, include_alignments=True)
        if sample_counts is None:
            raise UserError(
                "Piper gives no phoneme alignments for this voice. Install wearable's piper extra, or try another."
            )
        # Piper emits two start tokens and a pad token after each phoneme. The cut includes adjacent tokens,
        # because consonants extend into them.
        first_index = 2 * (len(prefix_phonemes) + 2)
        end_offsets = np.cumsum(sample_counts)
        return np.asarray(
            samples[end_offsets[first_index - 4] : end_offsets[first_index + 2 * len(word_phonemes) + 2]], np.float32
        )
