"""Replay of a flight log through the guidance engine, to compare its cues with the recorded ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wearable.errors import UserError, describe_error
from wearable.feedback.renderer import CueRenderer
from wearable.messages import Cue
from wearable.recording.flight.entries import FlightHeader, FlightStep
from wearable.recording.flight.recorder import execute_step
from wearable.recording.flight.segments import encode_entry, read_segment
from wearable.recording.flight.snapshot import compute_guidance_checksum, restore_snapshot

_CORRUPT_LOG_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_FLOAT_TOLERANCE = 1e-4
"""Another processor rounds the last digits of a distance differently."""


@dataclass(frozen=True)
class ReplaySection:
    """The start of a sequence of steps without a gap: the start of a run, or where its log resumes."""

    header: FlightHeader
    renderer: CueRenderer
    has_same_guidance: bool
    """False if other guidance code recorded it. Its snapshot is then ignored, and cues may differ."""


@dataclass(frozen=True)
class ReplayedStep:
    now: float
    recorded_cues: tuple[Cue, ...]
    cues: tuple[Cue, ...]

    @property
    def matches_recording(self) -> bool:
        recorded = encode_entry(FlightStep(self.now, cues=self.recorded_cues))
        replayed = encode_entry(FlightStep(self.now, cues=self.cues))
        return _are_json_values_close(recorded, replayed)


def replay_segments(paths: list[Path]) -> Iterator[ReplaySection | ReplayedStep]:
    """Yield each section, followed by its steps. `paths` are segments, oldest first."""
    current_checksum = compute_guidance_checksum()
    player = None
    for path in paths:
        try:
            segment = read_segment(path)
            if segment is None:
                continue
            header, steps = segment
            if player is None or not player.is_continued_by(header):
                player = _SectionPlayer(header, has_same_guidance=header.guidance_checksum == current_checksum)
                yield player.section
            yield from map(player.replay_step, steps)
        except _CORRUPT_LOG_ERRORS as error:
            raise UserError(
                f"{path} does not replay: {describe_error(error)}. "
                "Send it with a bug report, and move it away to see the rest."
            ) from error


class _SectionPlayer:
    def __init__(self, header: FlightHeader, has_same_guidance: bool) -> None:
        arguments = header.engine_arguments
        renderer = CueRenderer(arguments.settings, class_definitions=arguments.class_definitions)
        self.section = ReplaySection(header, renderer, has_same_guidance)
        self._next_step_index = header.first_step_index
        self._recorded_durations_s: Iterator[float] = iter(())
        if has_same_guidance and header.engine_snapshot:
            self._engine = restore_snapshot(header.engine_snapshot, self._get_duration_s)
        else:
            if header.first_step_index > 0:
                arguments = replace(arguments, announce_ready=False)
            self._engine = arguments.create_engine(self._get_duration_s)

    def is_continued_by(self, header: FlightHeader) -> bool:
        is_same_run = header.first_step_index > 0 and header.started_at == self.section.header.started_at
        return is_same_run and header.first_step_index == self._next_step_index

    def replay_step(self, step: FlightStep) -> ReplayedStep:
        self._next_step_index += 1
        self._recorded_durations_s = iter(step.durations_s)
        return ReplayedStep(now=step.now, recorded_cues=step.cues, cues=tuple(execute_step(self._engine, step)))

    def _get_duration_s(self, cue: Cue) -> float:
        """Fall back on the renderer, because changed guidance can query cues that the recorded run never had."""
        return next(self._recorded_durations_s, None) or self.section.renderer.get_duration_s(cue)


def _are_json_values_close(first: object, second: object) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_json_values_close(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_json_values_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, abs_tol=_FLOAT_TOLERANCE)
    return first == second
