"""Reads signal phases as JSON lines, from a live stream or a recording."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Annotated, BinaryIO, Literal, Protocol

import msgspec
from msgspec import Meta

from wearable.errors import UserError, describe_error
from wearable.roadside.messages import PhaseUpdate

log = logging.getLogger(__name__)
AddressedPhase = tuple[str | None, PhaseUpdate]
"""(crossing name, update). The name None addresses every crossing."""
EXAMPLE_PHASE_LINE = '{"crossing": "north", "phase": "green"}'
_MAX_LINE_BYTES = 4096
_MAX_LINES = 1_000_000
_QUEUE_SIZE = 1000
_ERROR_LOG_INTERVAL_S = 10.0


class _PhaseLine(msgspec.Struct, frozen=True):
    crossing: str
    phase: Literal["green", "flashing", "red", "off"]
    left_s: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    t: Annotated[float, Meta(ge=0, le=1e7)] | None = None

    def to_phase_update(self, t: float) -> PhaseUpdate:
        return PhaseUpdate(t, self.phase == "green", self.left_s)


class PhaseSource(Protocol):
    def poll_phases(self, now: float) -> list[AddressedPhase]:
        """Return the updates since the previous call, without blocking."""


def _read_lines(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.readline(_MAX_LINE_BYTES), b"")


class UnknownCrossingError(ValueError):
    """A valid line names a crossing that does not take phase lines."""


def _parse_phase_line(text: bytes, crossing_names: Collection[str]) -> _PhaseLine:
    """Raises ValueError with the cause and the remedy."""
    try:
        line = msgspec.json.decode(text.decode("utf-8-sig"), type=_PhaseLine)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        remedy = f"Write UTF-8 lines such as {EXAMPLE_PHASE_LINE}, with the phase green, flashing, red or off"
        raise ValueError(f"{describe_error(error).replace('`', '')}. {remedy}") from error
    if line.crossing not in crossing_names:
        raise UnknownCrossingError(
            f"no crossing {line.crossing!r} takes phase lines. Use {' or '.join(map(repr, crossing_names))}"
        )
    return line


class RecordedPhaseSource:
    """Replays a recording. Every crossing starts red, and each phase lasts until the next line."""

    def __init__(self, stream: BinaryIO, origin: str, crossing_names: Collection[str]) -> None:
        updates: list[tuple[str, PhaseUpdate]] = []
        for line_number, text in enumerate(_read_lines(stream), 1):
            if line_number > _MAX_LINES:
                raise UserError(f"{origin} has more than the limit of {_MAX_LINES:,} lines. Keep only the changes.")
            try:
                if text.strip():
                    if (line := _parse_phase_line(text, crossing_names)).t is None:
                        raise ValueError(
                            "it has no t, the seconds from the start. Add it, or pipe it live with --realtime"
                        )
                    updates.append((line.crossing, line.to_phase_update(line.t)))
            except ValueError as error:
                raise UserError(f"{origin}, line {line_number}: {error}.") from error
        if not updates:
            raise UserError(
                f"{origin} holds no phases. Give --phases a file of lines such as {EXAMPLE_PHASE_LINE}, each with t."
            )
        initial_red = [(name, PhaseUpdate(t, False)) for name in {name for name, _ in updates} for t in (-2.0, -1.0)]
        self._pending = deque(sorted(initial_red + updates, key=lambda update: update[1].t))
        self._green_by_crossing: dict[str, bool | None] = {}

    def poll_phases(self, now: float) -> list[AddressedPhase]:
        polled_phases: list[AddressedPhase] = []
        while self._pending and self._pending[0][1].t <= now:
            name, phase = self._pending.popleft()
            self._green_by_crossing[name] = phase.green
            polled_phases.append((name, phase))
        return polled_phases + [(name, PhaseUpdate(now, green)) for name, green in self._green_by_crossing.items()]


class StreamPhaseSource:
    """Reads on a thread, so that a sender that stalls in mid-line causes a phase timeout and blocks nothing."""

    def __init__(self, open_stream: Callable[[], BinaryIO], origin: str, crossing_names: Collection[str]) -> None:
        self._origin = origin
        self._crossing_names = crossing_names
        self._queue: queue.Queue[AddressedPhase | UserError] = queue.Queue(_QUEUE_SIZE)
        self._now = 0.0
        self._last_error_log_t = -_ERROR_LOG_INTERVAL_S
        threading.Thread(target=self._enqueue_phases, args=(open_stream,), name="phases", daemon=True).start()

    def poll_phases(self, now: float) -> list[AddressedPhase]:
        self._now = now
        polled_phases = []
        for _ in range(self._queue.qsize()):
            if isinstance(item := self._queue.get(), UserError):
                raise item
            polled_phases.append(item)
        return polled_phases

    def _enqueue_phases(self, open_stream: Callable[[], BinaryIO]) -> None:
        cause = "has ended"
        try:
            with open_stream() as stream:
                for name, phase in self._read_phases(stream):
                    # Stamped with the loop's last tick, so that lines buffered during a process pause count as stale.
                    self._queue.put((name, replace(phase, t=self._now)))
        except OSError as error:
            cause = f"failed: {describe_error(error)}"
        self._queue.put(UserError(f"The phase from {self._origin} {cause}. Start again with its sender running."))

    def _read_phases(self, stream: BinaryIO) -> Iterator[AddressedPhase]:
        for text in _read_lines(stream):
            try:
                if text.strip():
                    line = _parse_phase_line(text, self._crossing_names)
                    yield line.crossing, line.to_phase_update(0)
            except ValueError as error:
                if not isinstance(error, UnknownCrossingError):
                    yield None, PhaseUpdate(0, None)  # the line may have ended any crossing's green phase
                if self._now - self._last_error_log_t >= _ERROR_LOG_INTERVAL_S:
                    self._last_error_log_t = self._now
                    log.error("A line from %s cannot be used: %s.", self._origin, error)
