"""`wearable bench latency`: the time from a frame's exposure until its urgent warning leaves the sound card."""

import contextlib
import io
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any
from unittest import mock

from wearable.config import Settings
from wearable.errors import UserError
from wearable.events import CueKey
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Cue, Observation
from wearable.recording.recorder import OutputOptions
from wearable.runtime.live import run_live
from wearable.vision.inference.detector import Detector
from wearable_bench.live.audio_loopback import record_loopback
from wearable_bench.live.cpu_contention import CpuIdleMonitor, format_contention_warning
from wearable_bench.live.paced_camera import PacedCamera
from wearable_bench.live.reporting import format_json_report, format_target_verdict
from wearable_bench.live.scenes import FPS, render_approaching_runner
from wearable_bench.performance.speed.input_frames import remove_colour
from wearable_bench.resource_usage import TimingSummary, run_in_fresh_process

TARGET_MS = 120
_ONSET_TIMEOUT_S = 1.0


@dataclass(frozen=True)
class _UrgentWarning:
    """Values of `time.monotonic`, which is the same clock in every process."""

    exposure_t: float
    decision_t: float


def _collect_urgent_warnings(model: str, runner_count: int, env: dict[str, str]) -> list[_UrgentWarning]:
    """Run the live pipeline as `wearable run` does, and time the newest frame behind each urgent cue."""
    os.environ.update(env)
    detector = Detector(model)
    images = list(render_approaching_runner())
    if detector.info.camera == "thermal":
        images = list(map(remove_colour, images))
    camera = PacedCamera(lambda index: images[index % len(images)], runner_count * len(images), FPS)
    original_step = GuidanceEngine.step
    warnings = []
    latest_observation_t = 0.0

    def step_and_time(
        engine: GuidanceEngine, now: float, observation: Observation | None = None, *args: Any, **kwargs: Any
    ) -> list[Cue]:
        nonlocal latest_observation_t
        clock_offset_s = time.monotonic() - now
        if observation:
            latest_observation_t = observation.t
        cues = original_step(engine, now, observation, *args, **kwargs)
        if any(cue.key == CueKey.URGENT for cue in cues):
            exposure_t = camera.find_exposure_time(latest_observation_t + clock_offset_s)
            warnings.append(_UrgentWarning(exposure_t=exposure_t, decision_t=time.monotonic()))
        return cues

    with mock.patch.object(GuidanceEngine, "step", step_and_time), contextlib.redirect_stdout(io.StringIO()):
        run_live(camera, detector, Settings(), OutputOptions(), mute=False)
    return warnings


def run_benchmark(model: str, count: int, as_json: bool) -> Iterator[str]:
    Detector(model)  # Reject an invalid model before starting any process.
    with record_loopback() as recorder:
        idle_monitor = CpuIdleMonitor()
        warnings = run_in_fresh_process(partial(_collect_urgent_warnings, model, count, recorder.env))
        idle_percent = idle_monitor.get_idle_percent()
        onset_times = [
            recorder.find_earcon_onset("urgent", warning.decision_t, _ONSET_TIMEOUT_S) for warning in warnings
        ]
    if not warnings:
        raise UserError(f"{model} gave no urgent warning of the rendered runner. Give a model that detects people.")
    recorded_warnings = [
        (warning, onset_t) for warning, onset_t in zip(warnings, onset_times, strict=True) if onset_t is not None
    ]
    if not recorded_warnings:
        raise UserError(f"None of {len(warnings)} urgent warnings is in the recording. Try on an idle machine.")
    latencies_s = {
        "capture_to_sound": [onset_t - warning.exposure_t for warning, onset_t in recorded_warnings],
        "capture_to_decision": [warning.decision_t - warning.exposure_t for warning, _ in recorded_warnings],
        "decision_to_sound": [onset_t - warning.decision_t for warning, onset_t in recorded_warnings],
    }
    summaries = {name: TimingSummary.from_seconds(values) for name, values in latencies_s.items()}
    if as_json:
        counts = {
            "machine_idle_percent": idle_percent,
            "runners": count,
            "given": len(warnings),
            "heard": len(recorded_warnings),
        }
        yield format_json_report({**counts, **{name: asdict(summary) for name, summary in summaries.items()}})
        return
    yield f"Runners: {count}. Urgent warnings given: {len(warnings)}. Heard within a second: {len(recorded_warnings)}."
    for name, summary in summaries.items():
        yield f"{name.replace('_', ' ').capitalize()}: {summary}."
    is_met = summaries["capture_to_sound"].p95_ms <= TARGET_MS and len(recorded_warnings) == len(warnings)
    yield format_target_verdict(f"{TARGET_MS} ms at the 95th percentile", is_met)
    yield format_contention_warning(idle_percent)
