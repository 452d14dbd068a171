"""Conversions between float audio samples in [-1, 1], 16-bit PCM and WAV."""

import io
import wave

import numpy as np
import soxr

from wearable.io.mixer import encode_pcm16
from wearable.messages import FloatArray

SAMPLE_RATE = 48_000


def make_silence(duration_s: float) -> FloatArray:
    return np.zeros(round(duration_s * SAMPLE_RATE), np.float32)


def resample_audio(samples: FloatArray, source_rate: int, target_rate: int) -> FloatArray:
    """Resample mono audio of shape (frames,). The result is float32."""
    resampled: FloatArray = soxr.resample(samples.astype(np.float32), source_rate, target_rate)
    return resampled


def encode_wav(samples: FloatArray, sample_rate: int) -> bytes:
    with io.BytesIO() as buffer:
        with wave.open(buffer, "wb") as file:
            file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, sample_rate, 0, "NONE", ""))
            file.writeframes(encode_pcm16(samples))
        return buffer.getvalue()


def decode_wav(data: bytes) -> tuple[FloatArray, int]:
    """Return the (N,) float32 samples and the sample rate of a 16-bit mono WAV file."""
    with wave.open(io.BytesIO(data)) as file:
        if (file.getnchannels(), file.getsampwidth()) != (1, 2) or not file.getnframes() or not file.getframerate():
            raise wave.Error("a fragment is not 16-bit mono sound")
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768), file.getframerate()
