"""The samples that the audio callback reads: the mixer's output, plus a watchdog alarm and keep-alive noise."""

import os
import threading
from array import array

from wearable.io.mixer import BYTES_PER_FRAME, CHANNEL_COUNT, Mixer

HEARTBEAT_TIMEOUT_S = 0.8
STALE_AUDIO_TIMEOUT_S = 0.4
KEEPALIVE_NOISE_S = 0.1
KEEPALIVE_NOISE_AMPLITUDE = 3
"""In int16 steps. Bluetooth headsets suspend on digital silence, and then drop the start of the next phrase."""
_NOISE_CHECK_SAMPLE_COUNT = 96
"""A sound that is this quiet for 1 ms at 48 kHz can be cut there without a click."""


class PlaybackBuffer:
    """Thread-safe. The alarm repeats while no heartbeat has arrived for HEARTBEAT_TIMEOUT_S of played audio."""

    def __init__(self, sample_rate: int) -> None:
        self._lock = threading.Lock()
        self._mixer = Mixer(sample_rate)
        self._alarm_pcm = b""
        self._has_new_alarm = False
        self._heartbeat_timeout_frames = HEARTBEAT_TIMEOUT_S * sample_rate
        self._frames_since_heartbeat = 0
        self._noise_pcm = _generate_noise(round(KEEPALIVE_NOISE_S * sample_rate))
        self.last_read_t: float | None = None

    def record_heartbeat(self) -> None:
        with self._lock:
            self._frames_since_heartbeat = 0

    def play_pcm(self, pcm: bytes, unplayed_pcm: bytes = b"") -> None:
        """`unplayed_pcm` was read but is being overwritten, so the current sound fades out from its first sample."""
        with self._lock:
            if unplayed_pcm:
                self._mixer.discard_pending()
                if not _is_keepalive_noise(unplayed_pcm):
                    self._mixer.play_pcm(unplayed_pcm)
            self._mixer.play_pcm(pcm)

    def set_alarm(self, pcm: bytes) -> None:
        self._alarm_pcm = pcm

    def play_alarm(self) -> bool:
        """Return whether an alarm is set. If none is, the current sound just fades out."""
        self.record_heartbeat()
        self.play_pcm(self._alarm_pcm)
        self._has_new_alarm = True
        return bool(self._alarm_pcm)

    def take_new_alarm(self) -> bytes | None:
        """Return the alarm once after it has started, for a reader that can move it to the front of its queue."""
        with self._lock:
            has_new_alarm, self._has_new_alarm = self._has_new_alarm, False
        return self._alarm_pcm if has_new_alarm else None

    def read_pcm(self, frame_count: int, now: float) -> bytes:
        with self._lock:
            if self.last_read_t is not None and now - self.last_read_t > STALE_AUDIO_TIMEOUT_S:
                # A sound server that resumes after a freeze must not play an old "walk started".
                self._mixer.discard_pending()
            self.last_read_t = now
            self._frames_since_heartbeat += frame_count
            self._start_alarm_if_due(frame_count)
            sound = self._mixer.read_pcm(min(frame_count, self._mixer.pending_frame_count))
        return sound + self._read_noise(frame_count * BYTES_PER_FRAME - len(sound))

    def _start_alarm_if_due(self, block_frame_count: int) -> None:
        overdue_frames = self._frames_since_heartbeat - self._heartbeat_timeout_frames
        if not self._alarm_pcm or overdue_frames <= 0:
            return
        has_just_timed_out = overdue_frames <= block_frame_count
        self._has_new_alarm |= has_just_timed_out
        if has_just_timed_out or self._mixer.pending_frame_count == 0:
            self._mixer.play_pcm(self._alarm_pcm)

    def _read_noise(self, byte_count: int) -> bytes:
        noise = self._noise_pcm[:byte_count]
        self._noise_pcm = self._noise_pcm[byte_count:] + noise
        return noise.ljust(byte_count, b"\0")


def _is_keepalive_noise(pcm: bytes) -> bool:
    return all(
        abs(sample) <= KEEPALIVE_NOISE_AMPLITUDE for sample in memoryview(pcm).cast("h")[:_NOISE_CHECK_SAMPLE_COUNT]
    )


def _generate_noise(frame_count: int) -> bytes:
    level_count = 2 * KEEPALIVE_NOISE_AMPLITUDE + 1
    random_bytes = os.urandom(frame_count * CHANNEL_COUNT)
    return array("h", (byte % level_count - KEEPALIVE_NOISE_AMPLITUDE for byte in random_bytes)).tobytes()
