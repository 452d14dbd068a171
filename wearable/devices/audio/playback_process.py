"""The child process that owns the sound card: `python -m wearable.devices.audio.playback_process SAMPLE_RATE`.

An audio library hangs on a frozen sound server, and a process can be killed where a thread cannot. Nothing imported
here loads NumPy, which keeps the process small. `protocol` describes its input and output.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NoReturn

from wearable.devices.audio.playback_buffer import PlaybackBuffer
from wearable.devices.audio.protocol import MESSAGE_HEADER, PORTAUDIO_MISSING_ERROR, VOLUME_PAYLOAD, MessageType
from wearable.devices.audio.pulse_stream import PulseStream, PulseStreamError, disable_shared_memory
from wearable.devices.audio.sink_monitor import SinkMonitor
from wearable.io.mixer import CHANNEL_COUNT

PORTAUDIO_BLOCK_FRAME_COUNT = 480
PORTAUDIO_LATENCY_S = 0.04
STATUS_INTERVAL_S = 0.05
FIRST_SINK_QUERY_TIMEOUT_S = 1.0
EXIT_ALARM_DURATION_S = 1.0
IGNORED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP")
"""Ctrl-C and systemd signal every process of a run, and the shutdown announcement has yet to be played."""


class _Player:
    """Plays `buffer` through libpulse if a sound server accepts the stream, and otherwise through PortAudio."""

    def __init__(self, buffer: PlaybackBuffer) -> None:
        self._buffer = buffer
        self._pulse_stream: PulseStream | None = None
        self._portaudio_stream: Any = None

    def play_pcm(self, pcm: bytes) -> None:
        (self._pulse_stream or self._buffer).play_pcm(pcm)

    def open_stream(self, sample_rate: int) -> str | None:
        """Return the error text if no device can be opened."""
        try:
            self._pulse_stream = PulseStream(self._buffer, sample_rate)
        except PulseStreamError:
            return self._open_portaudio_stream(sample_rate)
        return None

    def _open_portaudio_stream(self, sample_rate: int) -> str | None:
        try:
            import sounddevice
        except OSError:
            return PORTAUDIO_MISSING_ERROR

        def fill_block(block: Any, frame_count: int, _time: object, _status: object) -> None:
            block[:] = self._buffer.read_pcm(frame_count, time.monotonic())

        try:
            self._portaudio_stream = sounddevice.RawOutputStream(
                samplerate=sample_rate,
                blocksize=PORTAUDIO_BLOCK_FRAME_COUNT,
                channels=CHANNEL_COUNT,
                dtype="int16",
                latency=PORTAUDIO_LATENCY_S,
                callback=fill_block,
            )
            self._portaudio_stream.start()
        except sounddevice.PortAudioError as error:
            return " ".join(str(error).split())
        return None


def _receive_messages(buffer: PlaybackBuffer, player: _Player, sink_monitor: SinkMonitor) -> None:
    """The parent kills this process on a normal shutdown, so end of input means that the parent has died."""
    pipe = sys.stdin.buffer
    while len(header := pipe.read(MESSAGE_HEADER.size)) == MESSAGE_HEADER.size:
        message_type, payload_size = MESSAGE_HEADER.unpack(header)
        payload = pipe.read(payload_size)
        if len(payload) < payload_size:
            break
        buffer.record_heartbeat()
        match message_type:
            case MessageType.PLAY:
                player.play_pcm(payload)
            case MessageType.SET_ALARM:
                buffer.set_alarm(payload)
            case MessageType.SET_SINK_VOLUME:
                sink_monitor.request_volume(*VOLUME_PAYLOAD.unpack(payload))
    if buffer.play_alarm():
        time.sleep(EXIT_ALARM_DURATION_S)
    os._exit(0)  # closing the stream can hang


def _send_heartbeats(buffer: PlaybackBuffer, sink_monitor: SinkMonitor) -> NoReturn:
    sink_monitor.start()
    sink_monitor.first_query_done.wait(FIRST_SINK_QUERY_TIMEOUT_S)
    while True:
        previous_read_t = buffer.last_read_t
        time.sleep(STATUS_INTERVAL_S)
        if buffer.last_read_t != previous_read_t:
            sink = sink_monitor.state
            _send_status({"sink": asdict(sink) if sink else None})


def _send_status(status: dict[str, object]) -> None:
    with suppress(OSError):  # the parent has died
        os.write(sys.stdout.fileno(), f"{json.dumps(status)}\n".encode())


def main(sample_rate: int) -> None:
    for signal_name in IGNORED_SIGNALS:
        if hasattr(signal, signal_name):
            signal.signal(getattr(signal, signal_name), signal.SIG_IGN)
    disable_shared_memory()
    buffer = PlaybackBuffer(sample_rate)
    player = _Player(buffer)
    sink_monitor = SinkMonitor()
    threading.Thread(target=_receive_messages, args=(buffer, player, sink_monitor), daemon=True).start()
    try:
        if (error := player.open_stream(sample_rate)) is not None:
            _send_status({"error": error})
        else:
            _send_heartbeats(buffer, sink_monitor)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
