"""`wearable bench soak`: checks the live pipeline for leaks, growing latency and lost cues over a long run."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

from wearable.errors import UserError
from wearable.recording.flight.playback import ReplayedStep, replay_segments
from wearable.recording.flight.segments import list_segments
from wearable_bench.live import soak_process
from wearable_bench.live.audio_loopback import AudioLoopbackRecorder, record_loopback
from wearable_bench.live.cpu_contention import CpuIdleMonitor, format_contention_warning
from wearable_bench.live.reporting import format_json_report, format_target_verdict
from wearable_bench.live.soak_process import EXPECTED_CUES_PER_LAP, LAP_DURATION_S
from wearable_bench.live.subprocesses import run_process
from wearable_bench.resource_usage import get_anonymous_rss_mb, get_peak_rss_mb, list_process_tree

MAX_MEMORY_GROWTH_MB = 5
MAX_FRAME_AGE_MS = 500
_ONSET_TIMEOUT_S = 1.0
_MIN_DETECTABLE_EARCON_S = 0.06
"""If the next cue replaces a cue within this time, too little of its earcon is played to detect it."""
_AUDIO_HISTORY_S = 10
_WARM_UP_LAPS = 3
"""Memory grows at first, because phrases are resampled and buffers are allocated on first use."""
_EXIT_TIMEOUT_S = 60


@dataclass(frozen=True)
class SoakReport:
    """The field names are JSON keys. A lap is one repeat of the scene, and an age is from exposure to decision."""

    minutes: float
    memory_mb_by_lap: list[float]
    peak_mb: float
    threads_by_lap: list[float]
    open_files_by_lap: list[float]
    frames: int
    age_p95_ms_by_lap: list[float]
    age_median_ms: float
    age_p99_ms: float
    age_longest_ms: float
    cues: int
    cues_logged: int
    sounds: int
    sounds_cut_off: int
    sounds_unheard: list[str]
    laps_with: dict[str, int]
    flight_mb: float
    flight_steps: int
    flight_steps_differing: int
    machine_idle_percent: int


class _PendingSound(NamedTuple):
    t: float
    cue_key: str
    earcon: str


class _ResourceSample(NamedTuple):
    anonymous_mb: float
    peak_mb: float
    thread_count: int
    open_file_count: int


class _SoakMonitor:
    """Verifies each cue's sound during the run, because an hour of audio would take 700 MB."""

    def __init__(self, recorder: AudioLoopbackRecorder) -> None:
        self._recorder = recorder
        self._pending_sounds: deque[_PendingSound] = deque()
        self.lap_index = 0
        self.ages_ms_by_lap: dict[int, list[float]] = defaultdict(list)
        self.cue_keys_by_lap: dict[int, list[str]] = defaultdict(list)
        self.resources_by_lap: dict[int, list[_ResourceSample]] = defaultdict(list)
        self.sound_count = 0
        self.cut_off_count = 0
        self.missing_sounds: list[str] = []

    def add_trace_lines(self, lines: Iterable[str]) -> None:
        for record in map(json.loads, lines):
            self.lap_index = record["lap"]
            if "age_s" in record:
                self.ages_ms_by_lap[self.lap_index].append(1000 * record["age_s"])
            for cue_key, earcon in record["cues"]:
                self.cue_keys_by_lap[self.lap_index].append(cue_key)
                if earcon:
                    self._pending_sounds.append(_PendingSound(record["t"], cue_key, earcon))

    def verify_sounds(self, now: float) -> None:
        """Search the recording for each sound whose onset timeout has passed, and discard old audio."""
        pending = self._pending_sounds
        while pending and pending[0].t + _ONSET_TIMEOUT_S < now:
            sound = pending.popleft()
            self.sound_count += 1
            if pending and pending[0].t - sound.t < _MIN_DETECTABLE_EARCON_S:
                self.cut_off_count += 1
            elif self._recorder.find_earcon_onset(sound.earcon, sound.t, _ONSET_TIMEOUT_S) is None:
                self.missing_sounds.append(f"{sound.cue_key} in minute {self.lap_index + 1}")
        self._recorder.discard_before(now - _AUDIO_HISTORY_S)

    def sample_resources(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess, OSError):  # A process has just exited.
            processes = list_process_tree(pid)
            sample = _ResourceSample(
                anonymous_mb=sum(get_anonymous_rss_mb(process.pid) for process in processes),
                peak_mb=sum(get_peak_rss_mb(process.pid) or 0 for process in processes),
                thread_count=sum(process.num_threads() for process in processes),
                open_file_count=sum(process.num_fds() for process in processes),
            )
            self.resources_by_lap[self.lap_index].append(sample)


def _run_soak_process(directory: Path, duration_s: float, recorder: AudioLoopbackRecorder) -> _SoakMonitor:
    monitor = _SoakMonitor(recorder)
    trace_path = directory / soak_process.TRACE_FILE_NAME
    trace_path.touch()
    stderr_path = directory / "stderr.txt"
    command = [sys.executable, "-m", soak_process.__name__, str(directory), str(duration_s)]
    with (
        stderr_path.open("w") as stderr,
        trace_path.open() as trace,
        run_process(command, recorder.env | {"XDG_STATE_HOME": str(directory)}, stderr.fileno()) as process,
    ):
        deadline_t = time.monotonic() + duration_s + _EXIT_TIMEOUT_S
        has_exited = False
        partial_line = ""
        while not has_exited and time.monotonic() < deadline_t:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1)
                has_exited = True
            *lines, partial_line = (partial_line + trace.read()).split("\n")
            monitor.add_trace_lines(lines)
            monitor.verify_sounds(time.monotonic())
            monitor.sample_resources(process.pid)
    if not has_exited or process.returncode or not monitor.ages_ms_by_lap:
        last_error = "".join(stderr_path.read_text().splitlines()[-1:])
        raise UserError(f"The run {'failed' if has_exited else 'hung'} in minute {monitor.lap_index + 1}. {last_error}")
    monitor.verify_sounds(time.monotonic() + _ONSET_TIMEOUT_S)
    return monitor


def measure_soak(minutes: float) -> SoakReport:
    with tempfile.TemporaryDirectory() as directory_name, record_loopback() as recorder:
        directory = Path(directory_name)
        soak_process.write_lap_frames(directory)
        idle_monitor = CpuIdleMonitor()
        monitor = _run_soak_process(directory, 60 * minutes, recorder)
        idle_percent = idle_monitor.get_idle_percent()
        segment_paths = list(list_segments(directory / "flight").values())
        step_matches = [
            item.matches_recording for item in replay_segments(segment_paths) if isinstance(item, ReplayedStep)
        ]
        flight_bytes = sum(path.stat().st_size for path in segment_paths)
        logged_cue_count = len((directory / "events.jsonl").read_text().splitlines())
    laps = range(int(minutes * 60 // LAP_DURATION_S))
    ages_ms = np.concatenate(list(monitor.ages_ms_by_lap.values()))
    lap_samples = [monitor.resources_by_lap[lap] for lap in laps if monitor.resources_by_lap[lap]]
    peak_mb = max(sample.peak_mb for samples in monitor.resources_by_lap.values() for sample in samples)
    return SoakReport(
        minutes=minutes,
        memory_mb_by_lap=[round(median(sample.anonymous_mb for sample in samples), 1) for samples in lap_samples],
        peak_mb=round(peak_mb, 1),
        threads_by_lap=[median(sample.thread_count for sample in samples) for samples in lap_samples],
        open_files_by_lap=[median(sample.open_file_count for sample in samples) for samples in lap_samples],
        frames=len(ages_ms),
        age_p95_ms_by_lap=[
            round(np.percentile(monitor.ages_ms_by_lap[lap] or [1000 * LAP_DURATION_S], 95)) for lap in laps
        ],
        age_median_ms=round(np.median(ages_ms)),
        age_p99_ms=round(np.percentile(ages_ms, 99)),
        age_longest_ms=round(ages_ms.max()),
        cues=sum(map(len, monitor.cue_keys_by_lap.values())),
        cues_logged=logged_cue_count,
        sounds=monitor.sound_count,
        sounds_cut_off=monitor.cut_off_count,
        sounds_unheard=monitor.missing_sounds,
        laps_with={key: sum(key in monitor.cue_keys_by_lap[lap] for lap in laps) for key in EXPECTED_CUES_PER_LAP},
        flight_mb=round(flight_bytes / 1e6, 2),
        flight_steps=len(step_matches),
        flight_steps_differing=step_matches.count(False),
        machine_idle_percent=idle_percent,
    )


class _TargetCheck(NamedTuple):
    measurement: str
    target: str
    is_met: bool


def _check_targets(report: SoakReport) -> list[_TargetCheck]:
    lap_count = len(report.age_p95_ms_by_lap)
    reference_lap = min(_WARM_UP_LAPS, lap_count - 2)
    memory_mb = report.memory_mb_by_lap
    heard_count = report.sounds - report.sounds_cut_off - len(report.sounds_unheard)
    return [
        _TargetCheck(
            f"Memory: {memory_mb[reference_lap]} MB in minute {reference_lap + 1} and {memory_mb[-1]} MB in minute "
            f"{lap_count}; with the libraries' code, {report.peak_mb} MB at most. "
            f"Threads: {report.threads_by_lap[reference_lap]:g}, then {report.threads_by_lap[-1]:g}. "
            f"Open files: {report.open_files_by_lap[reference_lap]:g}, then {report.open_files_by_lap[-1]:g}.",
            target=f"under {MAX_MEMORY_GROWTH_MB} MB of growth",
            is_met=memory_mb[-1] - memory_mb[reference_lap] < MAX_MEMORY_GROWTH_MB,
        ),
        _TargetCheck(
            f"Age of {report.frames} frames when decided on: median {report.age_median_ms} ms, 99th percentile "
            f"{report.age_p99_ms} ms, longest {report.age_longest_ms} ms. The 95th percentile was "
            f"{report.age_p95_ms_by_lap[0]} ms in the first minute and {report.age_p95_ms_by_lap[-1]} ms in the last.",
            target=f"{MAX_FRAME_AGE_MS} ms at most",
            is_met=report.age_longest_ms <= MAX_FRAME_AGE_MS,
        ),
        _TargetCheck(
            f"Cues: {report.cues} decided, {report.cues_logged} logged. Of {report.sounds} with a sound, {heard_count} "
            f"were heard within a second, and {report.sounds_cut_off} replaced at once. "
            f"Unheard: {', '.join(report.sounds_unheard) or 'none'}.",
            target="no lost cue",
            is_met=report.cues == report.cues_logged and not report.sounds_unheard,
        ),
        _TargetCheck(
            f"Of {lap_count} minutes: {', '.join(f'{count} had {key}' for key, count in report.laps_with.items())}.",
            target="each in every minute",
            is_met=min(report.laps_with.values()) == lap_count,
        ),
        _TargetCheck(
            f"Flight log: {report.flight_mb} MB, with {report.flight_steps} steps, of which "
            f"{report.flight_steps_differing} replay differently.",
            target="none",
            is_met=report.flight_steps > 0 and not report.flight_steps_differing,
        ),
    ]


def run_benchmark(minutes: float, as_json: bool) -> int:
    """Return 0 if all targets are met, otherwise 1."""
    if not as_json:
        print(f"Rendering a minute of street, and then running for {minutes:g} minutes.", flush=True)
    report = measure_soak(minutes)
    checks = _check_targets(report)
    if as_json:
        print(format_json_report(asdict(report)))
    else:
        for check in checks:
            print(check.measurement, format_target_verdict(check.target, check.is_met))
        print(format_contention_warning(report.machine_idle_percent))
    return 0 if all(check.is_met for check in checks) else 1
