"""`wearable bench stages`: the time of each pipeline stage, measured by instrumenting the real pipeline."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.config import Settings
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.guidance.hazards.estimator import HazardEstimator
from wearable.io.video import VideoFile
from wearable.messages import FloatArray, Frame
from wearable.runtime.factory import PipelineFactory
from wearable.vision import camera_motion
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.denoising import TemporalDenoiser
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline, iterate_frame_windows
from wearable.vision.walkway.perception import WalkwayPerception
from wearable_bench.resource_usage import TimingSummary

_INSTRUMENTED_FUNCTIONS = {
    "Scaling": (PerceptionPipeline, "__call__"),
    "Camera motion": (camera_motion, "estimate_rotation"),
    "Denoising": (TemporalDenoiser, "__call__"),
    "Network": (Detector, "network"),
    "Decoding": (Detector, "__call__"),
    "Signals and crosswalks": (CrossingDetector, "__call__"),
    "Walkway": (WalkwayPerception, "process_frame"),
    "Tracking": (HazardEstimator, "update"),
    "Guidance": (GuidanceEngine, "step"),
    "Sound": (CueRenderer, "render_cue"),
}
"""A stage's time is the self time of its function: the time of the stages that it calls is excluded."""
STAGES = tuple(_INSTRUMENTED_FUNCTIONS)
DETECTOR_STAGES = ("Network", "Decoding")


@dataclass(frozen=True)
class StageTimings:
    """Every array has shape (frames,)."""

    self_times_s: dict[str, FloatArray]
    cpu_times_s: FloatArray
    detector_cpu_times_s: FloatArray
    is_at_crossing: NDArray[np.bool_]

    def sum_stages(self, *stages: str) -> FloatArray:
        return np.asarray(sum(self.self_times_s[stage] for stage in stages))


class _Profiler:
    def __init__(self) -> None:
        self.self_times_s: dict[str, float] = defaultdict(float)
        self.cumulative_cpu_times_s: dict[str, float] = defaultdict(float)
        """Unlike `self_times_s`, these include the stages that each stage calls."""
        self._call_stack: list[str] = []

    def reset_times(self) -> None:
        self.self_times_s.clear()
        self.cumulative_cpu_times_s.clear()

    def instrument_function(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_time(*args: Any, **kwargs: Any) -> Any:
            self._call_stack.append(stage)
            cpu_start_s = time.process_time()
            start_s = time.perf_counter()
            result = function(*args, **kwargs)
            elapsed_s = time.perf_counter() - start_s
            self.cumulative_cpu_times_s[stage] += time.process_time() - cpu_start_s
            self.self_times_s[self._call_stack.pop()] += elapsed_s
            if self._call_stack:
                self.self_times_s[self._call_stack[-1]] -= elapsed_s
            return result

        return call_and_time


def time_stages(frames: Iterable[Frame], detector: Detector) -> StageTimings:
    """Run the pipeline over `frames`. The time to render or decode them is excluded."""
    cv2.setNumThreads(1)
    factory = PipelineFactory(Settings(), detector)
    perceive = factory.create_perception()
    engine = factory.create_engine()
    profiler = _Profiler()
    self_times_s = []
    cpu_times_s = []
    detector_cpu_times_s = []
    is_at_crossing = []
    # Importing unittest.mock would add to the peak memory that `bench speed` reports.
    with ExitStack() as patches:
        for stage, (owner, name) in _INSTRUMENTED_FUNCTIONS.items():
            patches.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, profiler.instrument_function(stage, getattr(owner, name)))
        for window in iterate_frame_windows(frames):
            profiler.reset_times()
            cpu_start_s = time.process_time()
            observation, _ = perceive(window)
            for cue in engine.step(observation.t, observation):
                factory.renderer.render_cue(cue)
            cpu_times_s.append(time.process_time() - cpu_start_s)
            detector_cpu_times_s.append(profiler.cumulative_cpu_times_s["Decoding"])
            self_times_s.append([profiler.self_times_s[stage] for stage in STAGES])
            is_at_crossing.append(factory.is_at_crossing)
    return StageTimings(
        self_times_s=dict(zip(STAGES, np.array(self_times_s).T, strict=True)),
        cpu_times_s=np.array(cpu_times_s),
        detector_cpu_times_s=np.array(detector_cpu_times_s),
        is_at_crossing=np.array(is_at_crossing),
    )


def run_benchmark(video_path: Path, model: str) -> Iterator[str]:
    timings = time_stages(VideoFile(video_path).read_frames(), Detector(model))
    times_by_group = {
        "Detector": timings.sum_stages(*DETECTOR_STAGES),
        "Scaling, camera motion and denoising": timings.sum_stages("Scaling", "Camera motion", "Denoising"),
        "Tracking and guidance": timings.sum_stages("Tracking", "Guidance"),
    }
    for group, times_s in times_by_group.items():
        yield f"{group}: {TimingSummary.from_seconds(times_s)}."
    walkway_times_s = timings.self_times_s["Walkway"]
    yield f"Walkway, which runs on keyframes: mean {1000 * walkway_times_s.mean():.2f} ms over all frames."
    other_times_s = np.sum([*times_by_group.values(), walkway_times_s], axis=0)
    for location, mask in (("at a crossing", timings.is_at_crossing), ("elsewhere", ~timings.is_at_crossing)):
        if mask.any():
            # The mean, not the median, because a few frames account for most of this time.
            mean_s = timings.self_times_s["Signals and crosswalks"][mask].mean()
            yield (
                f"Signals and crosswalks, {mask.sum()} frames {location}: "
                f"mean {1000 * mean_s:.2f} ms, or {mean_s / other_times_s[mask].mean():.0%}."
            )
