"""The parent's handle on one playback process."""

import queue
import subprocess
import sys
import threading
from contextlib import suppress

import msgspec

from wearable.devices.audio import playback_process
from wearable.devices.audio.protocol import MESSAGE_HEADER, MessageType
from wearable.devices.audio.sink_monitor import SinkState


class _Status(msgspec.Struct):
    sink: SinkState | None = None
    error: str | None = None


class PlaybackClient:
    """Starts the process. Each pipe is served by its own thread, since either can block."""

    def __init__(self, sample_rate: int) -> None:
        self.heartbeat_count = 0
        self.sink: SinkState | None = None
        self.error = "it does not respond"
        self.has_exited = False
        self.responded = threading.Event()
        """Set at the first heartbeat, or when the process exits."""
        self._outgoing_messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", playback_process.__name__, str(sample_rate)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._threads = [
            threading.Thread(target=target, name="audio-output", daemon=True)
            for target in (self._read_statuses, self._write_messages)
        ]
        for thread in self._threads:
            thread.start()

    def send_message(self, message_type: MessageType, payload: bytes = b"") -> None:
        self._outgoing_messages.put(MESSAGE_HEADER.pack(message_type, len(payload)) + payload)

    def kill_process(self, join_timeout_s: float = 0.0) -> None:
        self._process.kill()
        self._outgoing_messages.put(None)
        for thread in self._threads:
            thread.join(join_timeout_s)

    def _read_statuses(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):  # an ALSA plugin may print to stdout
                    self._apply_status(msgspec.json.decode(line, type=_Status))
        self.has_exited = True
        self.responded.set()
        self._process.wait()

    def _apply_status(self, status: _Status) -> None:
        if status.error is not None:
            self.error = status.error
            return
        self.sink = status.sink
        self.heartbeat_count += 1
        self.responded.set()

    def _write_messages(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outgoing_messages.get():
                pipe.write(message)
                pipe.flush()
