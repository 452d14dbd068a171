"""Playback through libpulse, whose protocol both PulseAudio and PipeWire serve.

A PortAudio stream can only be appended to, so its buffer delays every cue, and a shorter one underruns under load. A
libpulse stream is seekable: a new sound overwrites the server's queue, so the buffer's length adds no latency.
"""

import ctypes
import os
import queue
import sys
import tempfile
import threading
import time
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_int, c_int64, c_long, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path

from wearable.devices.audio.playback_buffer import PlaybackBuffer
from wearable.io.mixer import BYTES_PER_FRAME, CHANNEL_COUNT

QUEUE_DURATION_S = 0.1
"""The audio that the server holds. This process can be descheduled for nearly this long without an underrun."""
REQUEST_INTERVAL_S = 0.01
"""How often the server requests samples. It also sets the sink's own latency to this."""
_MAX_QUEUE_GROWTH_FACTOR = 10
"""A server lengthens the queue for a sink with a high latency."""
_CLIENT_CONFIG_VARIABLE = "PULSE_CLIENTCONFIG"
_CLIENT_CONFIG_PATHS = ("~/.pulse/client.conf", "~/.config/pulse/client.conf", "/etc/pulse/client.conf")
"""libpulse reads the first of these that exists, unless `_CLIENT_CONFIG_VARIABLE` names a file."""

# Constants from pulse/def.h and pulse/sample.h.
_SAMPLE_S16_NATIVE = 3 if sys.byteorder == "little" else 4
_CONTEXT_NOAUTOSPAWN = 1
_CONTEXT_READY = 4
_STREAM_EARLY_REQUESTS = 0x4000
_STREAM_READY = 2
_OPERATION_RUNNING = 0
_SEEK_RELATIVE = 0
_SEEK_RELATIVE_ON_READ = 2
_SERVER_DEFAULT = 0xFFFFFFFF
_NO_TIMEOUT = -1


class PulseStreamError(Exception):
    """libpulse is missing, no server accepts the stream, or the connection was lost."""


class _SampleSpec(ctypes.Structure):
    _fields_ = (("format", c_int), ("rate", c_uint32), ("channels", c_uint8))


class _BufferAttributes(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in ("maxlength", "tlength", "prebuf", "minreq", "fragsize"))


class _TimingInfo(ctypes.Structure):
    """The leading fields of pa_timing_info."""

    _fields_ = (
        ("timestamp", c_long * 2),
        ("synchronized_clocks", c_int),
        ("sink_usec", c_uint64),
        ("source_usec", c_uint64),
        ("transport_usec", c_uint64),
        ("playing", c_int),
        ("write_index_corrupt", c_int),
        ("write_index", c_int64),
        ("read_index_corrupt", c_int),
        ("read_index", c_int64),
    )


def disable_shared_memory() -> None:
    """Make this process's libpulse clients send audio through the socket. Call before the first one is created.

    PulseAudio 16 can abort if it resumes from a freeze after a client with shared memory has been killed, which is how
    the watchdog ends this process. Only client.conf has the option, so an unlinked file extends the user's.
    """
    if sys.platform != "linux":
        return
    # Without a home or a writable temporary directory, sound must still play.
    with suppress(OSError, RuntimeError), tempfile.TemporaryFile() as file:
        names = filter(None, (os.environ.get(_CLIENT_CONFIG_VARIABLE), *_CLIENT_CONFIG_PATHS))
        paths = [Path(name).expanduser().absolute() for name in names]
        includes = [f".include {path}\n" for path in paths if os.access(path, os.R_OK)][:1]
        file.write(os.fsencode("".join([*includes, "enable-shm = no\n"])))
        file.flush()
        os.environ[_CLIENT_CONFIG_VARIABLE] = f"/proc/self/fd/{os.dup(file.fileno())}"


def _load_libpulse() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libpulse.so.0")
    except OSError as error:
        raise PulseStreamError(str(error)) from error

    def declare_function(name: str, result_type: type | None, *argument_types: type) -> None:
        function = getattr(library, name)
        function.restype = result_type
        function.argtypes = argument_types

    declare_function("pa_mainloop_new", c_void_p)
    declare_function("pa_mainloop_get_api", c_void_p, c_void_p)
    declare_function("pa_mainloop_prepare", c_int, c_void_p, c_int)
    declare_function("pa_mainloop_poll", c_int, c_void_p)
    declare_function("pa_mainloop_dispatch", c_int, c_void_p)
    declare_function("pa_mainloop_wakeup", None, c_void_p)
    declare_function("pa_context_new", c_void_p, c_void_p, c_char_p)
    declare_function("pa_context_connect", c_int, c_void_p, c_char_p, c_int, c_void_p)
    declare_function("pa_context_disconnect", None, c_void_p)
    declare_function("pa_context_get_state", c_int, c_void_p)
    declare_function("pa_stream_new", c_void_p, c_void_p, c_char_p, POINTER(_SampleSpec), c_void_p)
    declare_function(
        "pa_stream_connect_playback", c_int, c_void_p, c_char_p, POINTER(_BufferAttributes), c_int, c_void_p, c_void_p
    )
    declare_function("pa_stream_get_state", c_int, c_void_p)
    declare_function("pa_stream_writable_size", c_size_t, c_void_p)
    declare_function("pa_stream_write", c_int, c_void_p, c_char_p, c_size_t, c_void_p, c_int64, c_int)
    declare_function("pa_stream_update_timing_info", c_void_p, c_void_p, c_void_p, c_void_p)
    declare_function("pa_stream_get_timing_info", POINTER(_TimingInfo), c_void_p)
    declare_function("pa_operation_get_state", c_int, c_void_p)
    declare_function("pa_operation_unref", None, c_void_p)
    return library


class PulseStream:
    """Plays `buffer` to the server's default sink, on a daemon thread, for the life of the process.

    If the server freezes or the connection is lost, `buffer` is no longer read, which the parent process detects.
    """

    def __init__(self, buffer: PlaybackBuffer, sample_rate: int) -> None:
        """Raise PulseStreamError if there is no usable server. Block for as long as the server is frozen."""
        self._buffer = buffer
        self._queue_frame_count = round(QUEUE_DURATION_S * sample_rate)
        self._history_size = _MAX_QUEUE_GROWTH_FACTOR * self._queue_frame_count * BYTES_PER_FRAME
        self._written_pcm = bytearray()
        """The last `_history_size` bytes before the stream's write index."""
        self._new_sounds: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._libpulse = _load_libpulse()
        self._mainloop = self._libpulse.pa_mainloop_new()
        self._context = self._libpulse.pa_context_new(self._libpulse.pa_mainloop_get_api(self._mainloop), b"wearable")
        if not self._context:
            raise PulseStreamError("pa_context_new failed")
        try:
            self._connect_context()
            self._stream = self._connect_stream(sample_rate)
        except PulseStreamError:
            self._libpulse.pa_context_disconnect(self._context)
            raise
        threading.Thread(target=self._serve_requests, name="pulse-stream", daemon=True).start()

    def play_pcm(self, pcm: bytes) -> None:
        """Pre-empt the current sound, including the part that the server has queued. Thread-safe."""
        self._new_sounds.put(pcm)
        self._libpulse.pa_mainloop_wakeup(self._mainloop)

    def _connect_context(self) -> None:
        if self._libpulse.pa_context_connect(self._context, None, _CONTEXT_NOAUTOSPAWN, None) < 0:
            raise PulseStreamError("pa_context_connect failed")
        while (state := self._libpulse.pa_context_get_state(self._context)) < _CONTEXT_READY:
            self._dispatch_events()
        if state != _CONTEXT_READY:
            raise PulseStreamError(f"the context has state {state}")

    def _connect_stream(self, sample_rate: int) -> int:
        libpulse = self._libpulse
        sample_spec = _SampleSpec(_SAMPLE_S16_NATIVE, sample_rate, CHANNEL_COUNT)
        request_size = round(REQUEST_INTERVAL_S * sample_rate) * BYTES_PER_FRAME
        attributes = _BufferAttributes(
            maxlength=_SERVER_DEFAULT,
            tlength=self._queue_frame_count * BYTES_PER_FRAME,
            prebuf=request_size,
            minreq=request_size,
            fragsize=_SERVER_DEFAULT,
        )
        stream: int = libpulse.pa_stream_new(self._context, b"guidance", sample_spec, None)
        if not stream or libpulse.pa_stream_connect_playback(
            stream, None, attributes, _STREAM_EARLY_REQUESTS, None, None
        ):
            raise PulseStreamError("pa_stream_connect_playback failed")
        while (state := libpulse.pa_stream_get_state(stream)) < _STREAM_READY:
            self._dispatch_events()
        if state != _STREAM_READY:
            raise PulseStreamError(f"the stream has state {state}")
        return stream

    def _dispatch_events(self, return_for_new_sound: bool = False) -> None:
        """Wait for the next events, and handle them."""
        libpulse = self._libpulse
        has_failed = libpulse.pa_mainloop_prepare(self._mainloop, _NO_TIMEOUT) < 0
        if return_for_new_sound and not self._new_sounds.empty():
            libpulse.pa_mainloop_wakeup(self._mainloop)  # pa_mainloop_prepare discards earlier wake-ups
        if has_failed or libpulse.pa_mainloop_poll(self._mainloop) < 0:
            raise PulseStreamError("the main loop failed")
        libpulse.pa_mainloop_dispatch(self._mainloop)

    def _serve_requests(self) -> None:
        while self._libpulse.pa_stream_get_state(self._stream) == _STREAM_READY:
            if not self._new_sounds.empty():
                self._overwrite_queue()
            elif frame_count := self._libpulse.pa_stream_writable_size(self._stream) // BYTES_PER_FRAME:
                self._write_frames(frame_count, _SEEK_RELATIVE)
            if (alarm_pcm := self._buffer.take_new_alarm()) is not None:
                self._new_sounds.put(alarm_pcm)
            self._dispatch_events(return_for_new_sound=True)

    def _overwrite_queue(self) -> None:
        """Write the newest sound at the server's read index, so that its onset is neither delayed nor cut.

        If the server reads between the query and the write, only the fade-out starts from slightly earlier samples.
        """
        played_size = max(len(self._written_pcm) - self._query_queued_size(), 0)
        unplayed_pcm = bytes(self._written_pcm[played_size:])
        del self._written_pcm[played_size:]
        pcm = self._new_sounds.get()
        while not self._new_sounds.empty():
            pcm = self._new_sounds.get()
        self._buffer.play_pcm(pcm, unplayed_pcm)
        self._write_frames(self._queue_frame_count, _SEEK_RELATIVE_ON_READ)

    def _query_queued_size(self) -> int:
        """Return how many of the written bytes the server has not yet read."""
        libpulse = self._libpulse
        operation = libpulse.pa_stream_update_timing_info(self._stream, None, None)
        if not operation:
            raise PulseStreamError("pa_stream_update_timing_info failed")
        while libpulse.pa_operation_get_state(operation) == _OPERATION_RUNNING:
            self._dispatch_events()
        libpulse.pa_operation_unref(operation)
        timing = libpulse.pa_stream_get_timing_info(self._stream)
        if not timing:
            return 0
        frame_count: int = max(timing.contents.write_index - timing.contents.read_index, 0) // BYTES_PER_FRAME
        return frame_count * BYTES_PER_FRAME

    def _write_frames(self, frame_count: int, seek_mode: int) -> None:
        pcm = self._buffer.read_pcm(frame_count, time.monotonic())
        if self._libpulse.pa_stream_write(self._stream, pcm, len(pcm), None, 0, seek_mode) < 0:
            raise PulseStreamError("pa_stream_write failed")
        self._written_pcm += pcm
        del self._written_pcm[: -self._history_size]
