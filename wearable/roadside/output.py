"""Writes output records to standard output as JSON lines."""

import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from wearable.roadside.site_controller import REQUEST_TTL_S, OutputRecord

log = logging.getLogger(__name__)
_QUEUE_SIZE = 1000
_CLOSE_TIMEOUT_S = 1.0


def write_json_lines(records: Iterable[OutputRecord]) -> None:
    for record in records:
        # Bypass sys.stdout's buffer, whose lock a blocked thread would still hold at exit.
        os.write(sys.stdout.fileno(), f"{json.dumps(record)}\n".encode())
        if "text" in record:
            log.warning("At %.1f s, %s", record["t"], record["text"])


class JsonLineWriter:
    """Calls `write_json_lines` on a thread, so that a blocked reader cannot stall the GPIO outputs."""

    def __init__(self) -> None:
        self._queue: queue.Queue[tuple[float, OutputRecord] | None] = queue.Queue(_QUEUE_SIZE)
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._write_queued_records, name="json-line-writer", daemon=True)
        self._thread.start()

    def write_records(self, records: Iterable[OutputRecord]) -> None:
        if self._error:
            raise self._error
        for record in records:
            if record["kind"] == "request":  # lets a lagging reader discard stale requests
                record = record | {"expires_unix": round(time.time() + REQUEST_TTL_S, 3)}
            with suppress(queue.Full):
                self._queue.put_nowait((time.monotonic(), record))

    def close(self) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(None)
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _write_queued_records(self) -> None:
        try:
            while item := self._queue.get():
                queued_t, record = item
                if record["kind"] != "request" or time.monotonic() - queued_t < REQUEST_TTL_S:
                    write_json_lines([record])
        except OSError as error:
            self._error = error
