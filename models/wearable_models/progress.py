"""Progress as plain lines on stdout, which suit pipes, log files and screen readers."""

import time
from collections.abc import Collection, Iterable, Iterator

REPORT_INTERVAL_S = 10.0


class ProgressReporter:
    """Prints a message only if `REPORT_INTERVAL_S` has passed since its creation or its last message."""

    def __init__(self) -> None:
        self._last_report_t = time.monotonic()

    def report_progress(self, message: str) -> None:
        now = time.monotonic()
        if now - self._last_report_t >= REPORT_INTERVAL_S:
            print(message, flush=True)
            self._last_report_t = now


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, and periodically print "description: 120 of 300"."""
    if total is None and isinstance(items, Collection):
        total = len(items)
    reporter = ProgressReporter()
    for count, item in enumerate(items, 1):
        yield item
        reporter.report_progress(f"{description}: {count} of {total}" if total else f"{description}: {count}")
