"""The code that runs in the measured process. Imports are minimal, because they count towards start-up cost."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import wearable
from wearable.cli import main
from wearable.errors import UserError
from wearable.messages import Detections, FloatArray, ImageArray, Observation
from wearable_bench.resource_usage import get_peak_rss_mb

_FPS = 30
_GUIDANCE_DURATION_S = 10


class ResourceCost(NamedTuple):
    cpu_s: float
    """Includes child processes."""
    peak_mb: float | None


def measure_workload(workload: Callable[[], object]) -> ResourceCost:
    """Run `workload` with its standard output discarded, and return the whole process's cost so far."""
    with Path(os.devnull).open("w") as null_device, contextlib.redirect_stdout(null_device):
        workload()
    times = os.times()
    return ResourceCost(round(time.process_time() + times.children_user + times.children_system, 2), get_peak_rss_mb())


def run_command(arguments: list[str], repeat_count: int = 1) -> None:
    for _ in range(repeat_count):
        if exit_status := main(arguments):
            raise UserError(f"wearable {arguments[0]} exited with status {exit_status}. See its error above.")


def run_detector(image: ImageArray, call_count: int) -> None:
    detector = wearable.Detector()
    for _ in range(call_count):
        detector(image)


def run_guidance(positions_m: FloatArray, closing_speeds_m_s: FloatArray) -> None:
    """Give guidance its worst case: a box for every person in every frame, occluded or not."""
    from wearable.config import Settings
    from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
    from wearable.feedback.renderer import CueRenderer
    from wearable.guidance.engine import GuidanceEngine

    rng = np.random.default_rng(0)
    engine = GuidanceEngine(Settings(), CueRenderer(Settings()).get_duration_s)
    labels = ("person",) * len(positions_m)
    scores = rng.uniform(0.5, 0.9, len(positions_m))
    corners_m = positions_m[:, :1] * (1, 0, 1, 0) + (-0.25, -0.1, 0.25, 1.6)
    for t in (np.arange(_FPS * _GUIDANCE_DURATION_S) / _FPS).tolist():
        depths_m = positions_m[:, 1] - closing_speeds_m_s * t
        boxes = FOCAL_PX * corners_m / depths_m[:, None] + np.tile(FRAME_SIZE, 2) / 2
        boxes = (boxes + rng.normal(0, 0.5, boxes.shape)).clip(0, FRAME_SIZE * 2)
        is_in_view = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 2
        engine.step(t, Observation(t, FRAME_SIZE, FOCAL_PX, Detections(boxes, scores, labels).select_rows(is_in_view)))
