"""Standard output and standard error that never block the code that prints, and that survive a closed pipe."""

import io
import os
import queue
import sys
import threading
from collections.abc import Buffer, Generator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from wearable.errors import UserError, describe_error

MAX_PENDING_WRITES = 10_000
"""In real-time mode, further lines are dropped while this many wait for the reader."""
DRAIN_TIMEOUT_S = 1.0
"""How long exit waits for the reader, in real-time mode or after an exception."""


def _write_all(descriptor: int, data: bytes) -> None:
    """Write `data` to a file descriptor, bypassing Python's buffer, whose lock a blocked thread would hold at exit."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]


class _BackgroundWriter(io.RawIOBase):
    """A binary stream that queues each write, and performs it on a daemon thread."""

    def __init__(self, descriptor: int) -> None:
        self.is_realtime = False
        self.error: OSError | None = None
        """The last write error, other than a closed pipe."""
        self._descriptor = descriptor
        self._chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_chunks, name="console", daemon=True)
        self._thread.start()

    @property
    def name(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Buffer, /) -> int:
        chunk = bytes(data)
        if not self.is_realtime or self._chunks.qsize() < MAX_PENDING_WRITES:
            self._chunks.put(chunk)
        return len(chunk)

    def drain(self, timeout_s: float | None) -> None:
        """Stop the thread after the queued writes, and wait for that for at most `timeout_s`."""
        self._chunks.put(None)
        self._thread.join(timeout_s)

    def _write_chunks(self) -> None:
        while (chunk := self._chunks.get()) is not None:
            try:
                _write_all(self._descriptor, chunk)
            except BrokenPipeError:
                continue
            except OSError as error:
                self.error = error


@contextmanager
def buffer_console() -> Generator[None]:
    """Replace `sys.stdout` and `sys.stderr` with streams that are written in the background.

    No line is lost while a reader exists: the end of the block waits for it, unless `enable_realtime_mode` was called
    or the block raised. A write error other than a closed pipe, such as a full disk, is a UserError at the end.
    """
    writers: list[_BackgroundWriter] = []
    wrappers: list[TextIO] = []

    def wrap_stream(stream: TextIO) -> TextIO:
        try:
            descriptor = stream.fileno()
        except (AttributeError, io.UnsupportedOperation):  # None, or an in-memory stream
            return stream
        stream.flush()
        # Streams that go to one terminal or pipe share one wrapper, which keeps their lines in order. With two
        # wrappers on one writer, finalising either would close the writer under the other.
        if writers and os.path.sameopenfile(writers[0].fileno(), descriptor):
            return wrappers[0]
        writers.append(_BackgroundWriter(descriptor))
        wrapper = io.TextIOWrapper(writers[-1], stream.encoding, "backslashreplace", line_buffering=True)
        wrappers.append(wrapper)
        stack.callback(wrapper.flush)
        return wrapper

    has_completed = False
    try:
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(wrap_stream(sys.stdout)))
            stack.enter_context(redirect_stderr(wrap_stream(sys.stderr)))
            yield
        has_completed = True
    finally:
        for writer in writers:
            writer.drain(None if has_completed and not writer.is_realtime else DRAIN_TIMEOUT_S)
    for writer in writers:
        if writer.error and not writer.is_realtime:
            raise UserError(f"Cannot print the output: {describe_error(writer.error)}. Check where it is redirected.")


def enable_realtime_mode() -> None:
    """Inside `buffer_console`, drop output that the reader does not take, instead of waiting for it at exit."""
    for stream in (sys.stdout, sys.stderr):
        writer = getattr(stream, "buffer", None)
        if isinstance(writer, _BackgroundWriter):
            writer.is_realtime = True
