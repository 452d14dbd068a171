"""Times detectors in interleaved batches, so that background load or thermal throttling affects all equally."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from wearable.messages import Detections, FloatArray, ImageArray
from wearable.vision.inference.detector import Detector
from wearable_bench.performance.speed.results import DetectorKind, DetectorResult, SpeedUp
from wearable_bench.resource_usage import TimingSummary

BASELINE_MIN_SCORE = 0.25
"""Ultralytics' default. Our models are timed at their own lower thresholds, which leave more boxes to decode."""
_FRAMES_PER_BATCH = 5
"""Each batch follows one untimed frame that warms the CPU caches."""
_MAX_CPU_TO_WALL_RATIO = 1.15
type DetectAtThreshold = Callable[[ImageArray, float], Detections]
"""Maps a frame and a minimum score to detections."""


@dataclass(frozen=True)
class DetectorUnderTest:
    name: str
    kind: DetectorKind
    detect: DetectAtThreshold
    min_score: float = BASELINE_MIN_SCORE
    is_trained: bool = True
    exclusion_reason: str | None = None
    """Why it must not count in the speed-ups."""


def make_device_detector(model: str | Path) -> DetectAtThreshold:
    """Run a file from `wearable export` through `wearable.Detector`, on one thread."""
    get_detector = cache(lambda min_score: Detector(model, threads=1, conf=min_score))
    return lambda image, min_score: get_detector(min_score)(image)


def load_exported_detector(model: str) -> DetectorUnderTest:
    return DetectorUnderTest(
        name=model, kind="ours", detect=make_device_detector(model), min_score=Detector(model).conf
    )


def time_detectors(
    detectors: Sequence[DetectorUnderTest], images: Sequence[ImageArray], frame_count: int
) -> list[DetectorResult]:
    """Time each detector on the same `frame_count` frames, which cycle through `images`."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    wall_times_s = np.zeros((len(detectors), frame_count))
    cpu_times_s = np.zeros((len(detectors), frame_count))
    for batch_start in range(0, frame_count, _FRAMES_PER_BATCH):
        for detector_index in rng.permutation(len(detectors)).tolist():
            detector = detectors[detector_index]
            detector.detect(images[(batch_start - 1) % len(images)], detector.min_score)
            for frame_index in range(batch_start, min(batch_start + _FRAMES_PER_BATCH, frame_count)):
                wall_start_s = time.perf_counter()
                cpu_start_s = time.process_time()
                detector.detect(images[frame_index % len(images)], detector.min_score)
                wall_times_s[detector_index, frame_index] = time.perf_counter() - wall_start_s
                cpu_times_s[detector_index, frame_index] = time.process_time() - cpu_start_s
    return list(map(_summarize_times, detectors, wall_times_s, cpu_times_s))


def _summarize_times(detector: DetectorUnderTest, wall_times_s: FloatArray, cpu_times_s: FloatArray) -> DetectorResult:
    wall_time = TimingSummary.from_seconds(wall_times_s)
    cpu_time = TimingSummary.from_seconds(cpu_times_s)
    is_multithreaded = cpu_time.mean_ms > _MAX_CPU_TO_WALL_RATIO * wall_time.mean_ms
    return DetectorResult(
        name=detector.name,
        kind=detector.kind,
        trained=detector.is_trained,
        time=wall_time,
        cpu_ms=cpu_time.median_ms,
        fault=detector.exclusion_reason or ("it used more than one thread" if is_multithreaded else None),
    )


def compute_speed_ups(results: Sequence[DetectorResult]) -> list[SpeedUp]:
    """Compare each of our models with the fastest runtime for stock YOLOv8n, and with Ultralytics' `predict`.

    The ratios use CPU time. On one thread it equals wall time on an idle machine, and it is stable on a busy one.
    """
    valid_results = sorted((result for result in results if not result.fault), key=lambda result: result.cpu_ms)
    fastest = next((result for result in valid_results if result.kind in ("stock", "predict")), None)
    predict = next((result for result in valid_results if result.kind == "predict"), None)
    speed_ups = []
    for result in valid_results:
        if result.kind == "ours" and fastest:
            speed_ups.append(SpeedUp(result.name, "fastest", fastest.name, round(fastest.cpu_ms / result.cpu_ms, 2)))
        if result.kind == "ours" and predict:
            speed_ups.append(SpeedUp(result.name, "predict", predict.name, round(predict.cpu_ms / result.cpu_ms, 2)))
    return speed_ups
