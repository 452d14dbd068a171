"""The single-channel cue mixer, shared by live playback and by recordings so that both produce the same samples.

It works on PCM bytes (interleaved stereo, native-endian int16) and does not import NumPy, which keeps the playback
process small.
"""

from array import array
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wearable.messages import FloatArray

CHANNEL_COUNT = 2
BYTES_PER_FRAME = 2 * CHANNEL_COUNT
FADE_OUT_S = 0.005


def encode_pcm16(samples: "FloatArray") -> bytes:
    """Convert float samples of shape (frames,) or (frames, channels) to int16, clipping them to [-1, 1]."""
    pcm: bytes = (samples.clip(-1, 1) * 32767).round().astype("int16").tobytes()
    return pcm


class Mixer:
    """Holds the unplayed remainder of one sound. A new sound pre-empts it, and it is never resumed."""

    def __init__(self, sample_rate: int) -> None:
        self._fade_frame_count = round(FADE_OUT_S * sample_rate)
        self._pending_pcm = memoryview(b"")

    @property
    def pending_frame_count(self) -> int:
        return len(self._pending_pcm) // BYTES_PER_FRAME

    def play_pcm(self, pcm: bytes) -> None:
        """Fade out the current sound over FADE_OUT_S, since a hard cut would click, and then start `pcm`."""
        tail = self._pending_pcm[: self._fade_frame_count * BYTES_PER_FRAME].cast("h")
        faded_tail = array("h", (sample * (len(tail) - index) // len(tail) for index, sample in enumerate(tail)))
        self._pending_pcm = memoryview(faded_tail.tobytes() + pcm)

    def read_pcm(self, frame_count: int) -> bytes:
        """Return exactly `frame_count` frames, padded with silence."""
        byte_count = frame_count * BYTES_PER_FRAME
        block = bytes(self._pending_pcm[:byte_count])
        self._pending_pcm = self._pending_pcm[byte_count:]
        return block.ljust(byte_count, b"\0")

    def discard_pending(self) -> None:
        self._pending_pcm = memoryview(b"")
