"""`wearable bench sound`: compares the sound card's output on a busy machine with the cues that were rendered."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.events import CueKey
from wearable.feedback.samples import SAMPLE_RATE
from wearable.messages import FloatArray
from wearable_bench.live.audio_loopback import AudioLoopbackRecorder
from wearable_bench.live.reporting import format_json_report, format_target_verdict
from wearable_bench.live.scenes import render_walk
from wearable_bench.live.simulator_session import DESCRIBE_PIN, HUSH_PIN, SimulatorSession, encode_jpegs
from wearable_bench.live.subprocesses import run_process

TARGET_MS = 100
_TEMPLATE_LENGTH = SAMPLE_RATE // 50
_SEARCH_LENGTH = SAMPLE_RATE
"""The number of samples after a cue's submission in which to search for it."""
_CROSSFADE_LENGTH = SAMPLE_RATE // 200
_MIN_AUDIBLE_INTERVAL_S = 0.035
"""A cue that the next one replaces within this time is not expected in the recording."""
_SAMPLE_TOLERANCE = 1e-3
"""Exceeds 16-bit rounding and the keep-alive noise that stops a headset from sleeping."""
_MIN_DROPOUT_LENGTH = SAMPLE_RATE // 1000
"""The keep-alive noise is never zero for this many samples."""
_DESCRIBE_INTERVAL_S = 1.3
_PRESS_INTERVAL_S = 0.45
_MAX_RECORDING_S = 3600


@dataclass(frozen=True)
class SubmittedCue:
    """A cue that `wearable run` passed to its audio output."""

    t: float
    key: str
    side: str
    stereo: FloatArray
    """Shape (samples, 2)."""


@dataclass(frozen=True)
class RecordedCue:
    submitted: SubmittedCue
    start_index: int
    """Of its first sample in the recording."""
    onset_t: float
    measured_side: str
    interrupts_previous: bool
    is_intact: bool
    """The recording equals the cue, followed by silence, until the next cue."""

    @property
    def end_index(self) -> int:
        return self.start_index + len(self.submitted.stereo)


@dataclass(frozen=True)
class SoundReport:
    """The field names are JSON keys."""

    busy_processes: int
    given: int
    heard: int
    in_order: bool
    sides: dict[str, int]
    wrong_side: int
    damaged: int
    gaps: int
    seconds: float
    hush_ms: list[float]
    """From each press of hush until the speech stopped."""
    cut_in_ms: list[float]
    """From submission to onset, for every other cue that interrupted a sound."""

    @property
    def meets_targets(self) -> bool:
        is_complete = self.heard == self.given and self.in_order
        is_undamaged = not (self.wrong_side or self.damaged or self.gaps)
        return is_complete and is_undamaged and bool(self.hush_ms) and max(self.hush_ms + self.cut_in_ms) <= TARGET_MS


def _load_submitted_cues(path: Path) -> list[SubmittedCue]:
    """Read the file that `hardware_simulator` writes on exit. Omit cues that were replaced immediately."""
    cues = []
    with np.load(path) as archive:
        for name in archive:
            t, key, side = name.split()
            cues.append(SubmittedCue(float(t), key, side, archive[name]))
    intervals_s = np.diff([*(cue.t for cue in cues), math.inf])
    return [cue for cue, interval_s in zip(cues, intervals_s, strict=True) if interval_s > _MIN_AUDIBLE_INTERVAL_S]


def _find_cue_start(recording: FloatArray, search_start: int, stereo: FloatArray) -> int | None:
    """Return the index in `recording` of the first match for the beginning of `stereo`, if any."""
    window = recording[search_start : search_start + _SEARCH_LENGTH].sum(axis=1)
    if len(window) <= _TEMPLATE_LENGTH:
        return None
    template = stereo[:_TEMPLATE_LENGTH]
    squared_errors = cv2.matchTemplate(window[None], template.sum(axis=1)[None], cv2.TM_SQDIFF)[0]
    matches = np.flatnonzero(squared_errors < 1e-4 * np.square(template).sum())
    if not len(matches):
        return None
    return search_start + int(matches[0] + squared_errors[matches[0] : matches[0] + _CROSSFADE_LENGTH].argmin())


def _classify_side(stereo: FloatArray) -> str:
    left_rms, right_rms = stereo.std(axis=0)
    if left_rms > 1.5 * right_rms:
        return "left"
    return "right" if right_rms > 1.5 * left_rms else "both"


def match_cues(cues: Sequence[SubmittedCue], recorder: AudioLoopbackRecorder, start_t: float) -> list[RecordedCue]:
    """Locate each cue in the recording since `start_t`, and compare it sample by sample. Omit absent cues."""
    recording, get_arrival_time = recorder.get_samples(start_t, _MAX_RECORDING_S)
    matches = []
    for cue in cues:
        submission_index = len(recorder.get_samples(start_t, cue.t - start_t)[0])
        if (start_index := _find_cue_start(recording, submission_index, cue.stereo)) is not None:
            matches.append((start_index, cue))
    guard_length = _CROSSFADE_LENGTH + round(_MIN_AUDIBLE_INTERVAL_S * SAMPLE_RATE)
    comparison_ends = [*(start_index - guard_length for start_index, _ in matches[1:]), len(recording)]
    recorded_cues: list[RecordedCue] = []
    for (start_index, cue), comparison_end in zip(matches, comparison_ends, strict=False):
        actual = recording[start_index : max(comparison_end, start_index + _TEMPLATE_LENGTH)]
        expected = np.pad(cue.stereo, ((0, len(actual)), (0, 0)))[: len(actual)].clip(-1, 1)
        recorded_cue = RecordedCue(
            submitted=cue,
            start_index=start_index,
            onset_t=get_arrival_time(start_index),
            measured_side=_classify_side(actual[: len(cue.stereo)]),
            interrupts_previous=bool(recorded_cues) and start_index < recorded_cues[-1].end_index,
            is_intact=bool(np.abs(actual - expected).max() < _SAMPLE_TOLERANCE),
        )
        recorded_cues.append(recorded_cue)
    return recorded_cues


def count_dropouts(recording: FloatArray, cues: Sequence[RecordedCue]) -> int:
    """Count buffer underruns between cues. A cue has silences of its own, so an underrun in one clears `is_intact`."""
    dropout_count = 0
    for cue, next_cue in pairwise(cues):
        is_nonzero = recording[cue.end_index : next_cue.start_index].any(axis=1)
        nonzero_spacings = np.diff(np.flatnonzero(np.r_[True, is_nonzero, True]))
        dropout_count += int(np.count_nonzero(nonzero_spacings > _MIN_DROPOUT_LENGTH))
    return dropout_count


def _run_button_sequence(session: SimulatorSession, scene_duration_s: float, hush_count: int) -> None:
    """Keep speech playing for warnings to interrupt, then interrupt it with hush, then stop `wearable run`."""
    ready_t = session.wait_for_cue(CueKey.READY)
    if ready_t is None:
        raise UserError(f"wearable run gave no ready cue. Its output was {session.other_lines[-1:]}. Lower --load.")
    while time.monotonic() < ready_t + scene_duration_s - _DESCRIBE_INTERVAL_S:
        time.sleep(_DESCRIBE_INTERVAL_S)
        session.send_command("press", DESCRIBE_PIN)
    for _ in range(hush_count):
        for pin in (DESCRIBE_PIN, HUSH_PIN):
            session.send_command("press", pin)
            time.sleep(_PRESS_INTERVAL_S)
    session.process.terminate()
    if session.wait_for_exit() != 0:
        raise UserError(f"wearable run did not exit cleanly. Its output was {session.other_lines[-1:]}. Lower --load.")


def measure_sound(walk_duration_s: float, hush_count: int, busy_process_count: int) -> SoundReport:
    jpeg_pairs = [encode_jpegs([image, cv2.flip(image, 1)]) for image in render_walk(walk_duration_s)]
    jpegs = [original for original, _ in jpeg_pairs] + [mirrored for _, mirrored in jpeg_pairs]
    with ExitStack() as stack:
        for _ in range(busy_process_count):
            stack.enter_context(run_process([sys.executable, "-c", "while True: pass"], env={}))
        launch_t = time.monotonic()
        session = SimulatorSession(stack, jpegs, ["--source=picamera"], channel_count=2)
        _run_button_sequence(session, 2 * walk_duration_s, hush_count)
        submitted_cues = _load_submitted_cues(session.directory / "submitted_cues.npz")
        cues = match_cues(submitted_cues, session.recorder, launch_t)
        if not cues:
            raise UserError("The recording contains no cue from wearable run. Lower --load.")
        recording, _ = session.recorder.get_samples(launch_t, _MAX_RECORDING_S)
    hush_press_times = [t for t, pin in session.button_presses if pin == HUSH_PIN]
    hush_latencies_s = []
    other_latencies_s = []
    for cue in cues:
        if cue.interrupts_previous and cue.submitted.key == CueKey.HUSH:
            hush_latencies_s.append(cue.onset_t - max(t for t in hush_press_times if t <= cue.submitted.t))
        elif cue.interrupts_previous:
            other_latencies_s.append(cue.onset_t - cue.submitted.t)
    return SoundReport(
        busy_processes=busy_process_count,
        given=len(submitted_cues),
        heard=len(cues),
        in_order=all(cue.start_index < next_cue.start_index for cue, next_cue in pairwise(cues)),
        sides={side: sum(cue.measured_side == side for cue in cues) for side in ("left", "both", "right")},
        wrong_side=sum(cue.measured_side != cue.submitted.side for cue in cues),
        damaged=sum(not cue.is_intact for cue in cues),
        gaps=count_dropouts(recording, cues),
        seconds=round((cues[-1].start_index - cues[0].start_index) / SAMPLE_RATE, 1),
        hush_ms=[round(1000 * latency_s, 1) for latency_s in hush_latencies_s],
        cut_in_ms=[round(1000 * latency_s, 1) for latency_s in other_latencies_s],
    )


def _format_report(report: SoundReport) -> Iterator[str]:
    yield f"Recorded: {report.seconds} s, beside {report.busy_processes} busy processes."
    yield f"Cues given: {report.given}. Heard: {report.heard}, {'in' if report.in_order else 'out of'} order."
    yield f"Left: {report.sides['left']}. Right: {report.sides['right']}. On the wrong side: {report.wrong_side}."
    yield f"Drop-outs: {report.gaps}. Cues that differ from what was rendered: {report.damaged}."
    latencies_by_title = {"Hush, from the press": report.hush_ms, "Other cuts, from the decision": report.cut_in_ms}
    for title, latencies_ms in latencies_by_title.items():
        if latencies_ms:
            median_ms = np.median(latencies_ms)
            yield f"{title}: median {median_ms:.0f} ms, slowest {max(latencies_ms):.0f} ms of {len(latencies_ms)}."
    yield format_target_verdict(f"an intact recording with cuts within {TARGET_MS} ms", report.meets_targets)


def run_benchmark(seconds: float, hushes: int, load: int | None, as_json: bool) -> int:
    """Return 0 if the targets are met, otherwise 1."""
    report = measure_sound(seconds, hushes, busy_process_count=(os.cpu_count() or 1) if load is None else load)
    print(format_json_report(asdict(report)) if as_json else "\n".join(_format_report(report)))
    return 0 if report.meets_targets else 1
