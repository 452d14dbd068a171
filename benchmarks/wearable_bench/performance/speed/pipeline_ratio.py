"""Times the whole pipeline, interleaved with the baseline detectors alone on the same frames."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import batched, islice

import cv2
import numpy as np

from wearable.config import Settings
from wearable.messages import Frame
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector
from wearable.vision.motion_detector import MotionDetector
from wearable.vision.pipeline import iterate_frame_windows
from wearable_bench.performance.speed.baselines import get_baseline_family
from wearable_bench.performance.speed.comparison import DetectorUnderTest
from wearable_bench.performance.speed.input_frames import FrameSize
from wearable_bench.performance.speed.pipeline import WARM_UP_FRAME_COUNT
from wearable_bench.performance.speed.results import BASELINE_FAMILIES, PipelineRatio

_FRAMES_PER_BATCH = 10
type ProcessWindow = Callable[[Sequence[Frame]], None]


def make_whole_pipeline(model: str) -> ProcessWindow:
    """Return all the work that a live run does for a frame, from the capture thread's motion check to the cues."""
    factory = PipelineFactory(Settings(), Detector(model))
    motion_detector = MotionDetector()
    perceive = factory.create_perception()
    engine = factory.create_engine()

    def process_window(window: Sequence[Frame]) -> None:
        motion_detector.detect_motion(window[-1])
        observation, _ = perceive(window)
        for cue in engine.step(observation.t, observation):
            factory.renderer.render_cue(cue)

    return process_window


def measure_pipeline_ratios(
    model: str,
    size: FrameSize,
    process_window: ProcessWindow,
    baselines: Sequence[DetectorUnderTest],
    frames: Iterable[Frame],
) -> list[PipelineRatio]:
    """Compare the pipeline with the fastest of `baselines` in each family, after WARM_UP_FRAME_COUNT untimed frames.

    Times are means, since keyframes and signal searches would not affect a median, and they include every thread.
    """
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    windows = iterate_frame_windows(frames)
    for window in islice(windows, WARM_UP_FRAME_COUNT):
        process_window(window)
    pipeline_index = len(baselines)
    cpu_times_s = np.zeros(len(baselines) + 1)
    frame_count = 0
    for batch in batched(windows, _FRAMES_PER_BATCH, strict=False):
        frame_count += len(batch)
        for index in rng.permutation(len(cpu_times_s)).tolist():
            if index == pipeline_index:
                cpu_times_s[index] += _time_pipeline(process_window, batch)
            else:
                cpu_times_s[index] += _time_baseline(baselines[index], batch)
    *baseline_times_ms, pipeline_ms = (1000 * cpu_times_s / frame_count).tolist()

    ratios = []
    for family in BASELINE_FAMILIES:
        timed_names = [
            (time_ms, baseline.name)
            for time_ms, baseline in zip(baseline_times_ms, baselines, strict=True)
            if get_baseline_family(baseline.name) == family
        ]
        if timed_names:
            baseline_ms, baseline_name = min(timed_names)
            ratio = PipelineRatio(
                model=model,
                width=size[0],
                height=size[1],
                over=family,
                peer=baseline_name,
                cpu_ms=round(pipeline_ms, 3),
                peer_cpu_ms=round(baseline_ms, 3),
                ratio=round(pipeline_ms / baseline_ms, 3),
            )
            ratios.append(ratio)
    return ratios


def _time_pipeline(process_window: ProcessWindow, windows: Sequence[Sequence[Frame]]) -> float:
    start_s = time.process_time()
    for window in windows:
        process_window(window)
    return time.process_time() - start_s


def _time_baseline(baseline: DetectorUnderTest, windows: Sequence[Sequence[Frame]]) -> float:
    """An untimed frame warms the CPU caches first. The pipeline has state, so it does not get this advantage."""
    baseline.detect(windows[0][0].image, baseline.min_score)
    start_s = time.process_time()
    for window in windows:
        baseline.detect(window[-1].image, baseline.min_score)
    return time.process_time() - start_s
