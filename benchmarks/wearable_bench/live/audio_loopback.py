"""A private PulseAudio server whose null sink is recorded, with the arrival time of each sample.

All times are values of `time.monotonic`, which is the same clock in every process.
"""

import shutil
import sys
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.feedback.earcons import synthesize_earcon
from wearable.feedback.samples import SAMPLE_RATE
from wearable.messages import FloatArray
from wearable_bench.live.subprocesses import run_process

_MIN_CORRELATION = 0.9
_TEMPLATE_LENGTH = SAMPLE_RATE // 25
"""Only this many samples of an earcon are matched, so that a later drop-out does not prevent detection."""
_STARTUP_TIMEOUT_S = 10
_SINK_NAME = "loopback"
_BYTES_PER_SAMPLE = 4


class AudioLoopbackRecorder:
    def __init__(self, env: dict[str, str], stream: IO[bytes], channel_count: int = 1) -> None:
        """`stream` supplies interleaved float32 samples."""
        self.env = env
        """A process with these environment variables plays into the recorded sink."""
        self.chunks: list[tuple[float, bytes]] = []
        """Each chunk's arrival time and data."""
        self._channel_count = channel_count
        threading.Thread(target=self._read_stream, args=(stream,), daemon=True).start()

    def _read_stream(self, stream: IO[bytes]) -> None:
        with suppress(ValueError):  # The pipe was closed.
            while chunk := stream.read(1 << 16):
                self.chunks.append((time.monotonic(), chunk))

    @property
    def has_audio(self) -> bool:
        return bool(self.chunks)

    def discard_before(self, t: float) -> None:
        del self.chunks[: bisect_left(self.chunks, t, key=lambda chunk: chunk[0])]

    def get_samples(self, start_t: float, duration_s: float) -> tuple[FloatArray, Callable[[int], float]]:
        """Return the interval's (samples, channels) array, and a function from a sample index to its arrival time."""
        chunks = list(self.chunks)
        frame_bytes = _BYTES_PER_SAMPLE * self._channel_count
        arrival_times = np.array([t for t, _ in chunks])
        chunk_ends = np.cumsum([len(data) for _, data in chunks]) // frame_bytes
        start, end = map(int, np.r_[0, chunk_ends][np.searchsorted(arrival_times, (start_t, start_t + duration_s))])
        data = b"".join(data for _, data in chunks)[start * frame_bytes : end * frame_bytes]

        def get_arrival_time(sample_index: int) -> float:
            return float(arrival_times[np.searchsorted(chunk_ends, start + sample_index, "right")])

        return np.frombuffer(data, np.float32).reshape(-1, self._channel_count), get_arrival_time

    def find_earcon_onset(self, name: str, start_t: float, duration_s: float) -> float | None:
        """Return the earcon's first onset. It may interrupt speech, so it is found by normalised cross-correlation."""
        samples, get_arrival_time = self.get_samples(start_t, duration_s)
        mono = samples.mean(axis=1)
        template = synthesize_earcon(name)[:_TEMPLATE_LENGTH]
        if len(mono) < len(template):
            return None
        # Dither avoids normalising by zero in digital silence.
        dither = np.resize(np.array([1e-3, -1e-3], np.float32), len(mono))
        correlations = cv2.matchTemplate((mono + dither)[None], template[None], cv2.TM_CCORR_NORMED)[0]
        if correlations.max() < _MIN_CORRELATION:
            return None
        first_match = np.argmax(correlations >= _MIN_CORRELATION)
        peak = first_match + correlations[first_match : first_match + _TEMPLATE_LENGTH // 4].argmax()
        return get_arrival_time(int(peak))


class PulseAudioServer:
    """A caller may kill or stop `process`, and call `start` to restart the server at the same socket."""

    def __init__(self, stack: ExitStack) -> None:
        if sys.platform != "linux" or not (shutil.which("pulseaudio") and shutil.which("parec")):
            raise UserError(
                "This needs Linux and PulseAudio. Install pulseaudio, pulseaudio-utils and libasound2-plugins."
            )
        self._stack = stack
        home_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._socket_path = home_directory / "sock"
        alsa_config_path = home_directory / "alsa.conf"
        alsa_config_path.write_text("pcm.!default { type pulse }\nctl.!default { type pulse }\n")
        # Skip the introduction that wearable speaks at its first start.
        (home_directory / "wearable").mkdir()
        (home_directory / "wearable/preferences.json").write_text('{"format": 1, "introduced": true}')
        self.env = {
            "PULSE_SERVER": f"unix:{self._socket_path}",
            "ALSA_CONFIG_PATH": str(alsa_config_path),
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
            # The user's own settings and preferences must not affect a measurement.
            **dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(home_directory)),
        }
        self.start()

    def start(self) -> None:
        self._socket_path.unlink(missing_ok=True)
        command = [
            *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"),
            f"--load=module-null-sink sink_name={_SINK_NAME} rate={SAMPLE_RATE} channels=2 norewinds=1",
            f"--load=module-native-protocol-unix socket={self._socket_path} auth-anonymous=1",
        ]
        self.process = self._stack.enter_context(run_process(command, self.env))
        self._stack.callback(self.process.kill)  # A process stopped by SIGSTOP does not handle SIGTERM.
        _wait_for_startup(self._socket_path.exists)

    def start_recorder(self, channel_count: int = 1) -> AudioLoopbackRecorder:
        options = ["--format=float32le", f"--channels={channel_count}", f"--rate={SAMPLE_RATE}", "--latency-msec=5"]
        process = self._stack.enter_context(run_process(["parec", "-d", f"{_SINK_NAME}.monitor", *options], self.env))
        assert process.stdout
        recorder = AudioLoopbackRecorder(self.env, process.stdout, channel_count)
        _wait_for_startup(lambda: recorder.has_audio)
        return recorder


@contextmanager
def record_loopback(channel_count: int = 1) -> Generator[AudioLoopbackRecorder]:
    with ExitStack() as stack:
        yield PulseAudioServer(stack).start_recorder(channel_count)


def _wait_for_startup(is_ready: Callable[[], bool]) -> None:
    deadline_t = time.monotonic() + _STARTUP_TIMEOUT_S
    while not is_ready():
        if time.monotonic() > deadline_t:
            raise UserError(
                f"A private PulseAudio server did not start within {_STARTUP_TIMEOUT_S} s. "
                "Check that pulseaudio -n runs."
            )
        time.sleep(0.02)
