"""The flight log's writer thread: batching, segment rotation and recovery from disk errors."""

import logging
import math
import os
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from wearable.errors import describe_error
from wearable.recording.flight import segments
from wearable.recording.flight.entries import FlightHeader, FlightStep

log = logging.getLogger(__name__)
FLUSH_INTERVAL_S = 0.5
RETRY_DELAY_S = 10.0
MAX_QUEUE_LENGTH = 2000
CLOSE_TIMEOUT_S = 2.0
"""A failing SD card may never complete a write."""
_MAX_BATCH_LENGTH = 100
_SEGMENTS_PER_LOG = 8
"""The oldest segment is deleted whole, so a full log holds at least about seven eighths of its size limit."""
_DISK_BLOCK_BYTES = 4096
"""Added to the size of each file, for its last, partly used block."""


class FlightLogWriter:
    """Append entries to segments in `directory`, and delete the oldest to stay under `max_total_bytes`.

    Only the writer's own thread waits for the disk.
    """

    def __init__(self, directory: Path, max_total_bytes: int) -> None:
        self.has_failed = False
        """Whether the latest write failed."""
        self._directory = directory
        self._max_total_bytes = max_total_bytes
        self._queue: deque[FlightHeader | FlightStep] = deque()
        self._segment_sizes: dict[Path, int] = {}
        self._segment_path: Path | None = None
        self._header_due_t = math.inf
        self._is_dropping_steps = True
        """Steps are dropped until the next header, because they cannot be replayed after a gap."""
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._flush_periodically, name="flight-log", daemon=True)
        self._thread.start()

    @property
    def needs_header(self) -> bool:
        """Whether to start a segment: at the start, when the current one is full, or after steps were lost."""
        is_header_due = self._is_dropping_steps or time.monotonic() >= self._header_due_t
        return is_header_due and len(self._queue) < MAX_QUEUE_LENGTH / 2

    def enqueue_entry(self, entry: FlightHeader | FlightStep) -> None:
        if isinstance(entry, FlightHeader):
            self._header_due_t = math.inf
            self._is_dropping_steps = False
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            self._is_dropping_steps = True
        if not self._is_dropping_steps:
            self._queue.append(entry)

    def close(self) -> None:
        self._close_event.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _flush_periodically(self) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._close_event.wait(FLUSH_INTERVAL_S)
            entries = [self._queue.popleft() for _ in range(len(self._queue))]
            batch_starts = [
                index
                for index, entry in enumerate(entries)
                if isinstance(entry, FlightHeader) or index % _MAX_BATCH_LENGTH == 0
            ]
            for start, end in pairwise([*batch_starts, len(entries)]):
                try:
                    self._write_batch(entries[start:end])
                except Exception as error:  # whatever the cause, the fault is announced and guidance continues
                    self._handle_error(error)

    def _write_batch(self, entries: list[FlightHeader | FlightStep]) -> None:
        if isinstance(entries[0], FlightHeader):
            self._start_segment()
        if self._segment_path is None:
            return
        data = segments.encode_batch(entries)
        previous_size = self._segment_sizes[self._segment_path]
        new_size = previous_size + len(data)
        self._segment_sizes[self._segment_path] = new_size
        self._delete_oldest_segments()
        with self._segment_path.open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self.has_failed = False
        rotation_size = min(self._max_total_bytes / _SEGMENTS_PER_LOG, segments.MAX_SEGMENT_BYTES)
        if previous_size < rotation_size <= new_size:
            self._header_due_t = 0.0

    def _delete_oldest_segments(self) -> None:
        while sum(self._segment_sizes.values()) > self._max_total_bytes and len(self._segment_sizes) > 1:
            oldest_path = next(iter(self._segment_sizes))
            oldest_path.unlink(missing_ok=True)
            del self._segment_sizes[oldest_path]

    def _start_segment(self) -> None:
        self._segment_path = None
        self._directory = self._directory.expanduser()
        self._directory.mkdir(parents=True, exist_ok=True)
        existing_segments = segments.list_segments(self._directory)
        self._segment_sizes = {path: path.stat().st_size + _DISK_BLOCK_BYTES for path in existing_segments.values()}
        path = segments.get_segment_path(self._directory, max(existing_segments, default=0) + 1)
        path.touch(0o600, exist_ok=False)
        self._segment_sizes[path] = _DISK_BLOCK_BYTES
        self._segment_path = path

    def _handle_error(self, error: Exception) -> None:
        if not self.has_failed:
            log.error(
                "Cannot write the flight log in %s: %s. Guidance continues. Choose another directory or free space.",
                self._directory,
                describe_error(error),
            )
        with suppress(OSError):
            if self._segment_path and self._segment_path.stat().st_size == 0:
                self._segment_path.unlink()
        self._segment_path = None
        self._header_due_t = time.monotonic() + RETRY_DELAY_S
        self.has_failed = True
