"""Measures the whole pipeline for one model, frame size and thread count."""

from pathlib import Path

import psutil

from wearable.messages import FloatArray
from wearable.vision.inference.detector import Detector
from wearable_bench.performance.speed.input_frames import FrameSize, read_input_frames
from wearable_bench.performance.speed.results import PipelineResult
from wearable_bench.performance.stages import DETECTOR_STAGES, STAGES, time_stages
from wearable_bench.resource_usage import TimingSummary, get_peak_rss_mb

WARM_UP_FRAME_COUNT = 3
"""Excluded, because they allocate buffers and have no previous frames for motion estimation."""


def measure_pipeline(
    model: str, video_path: Path | None, size: FrameSize, thread_count: int, frame_count: int
) -> PipelineResult:
    detector = Detector(model, thread_count)
    frames = read_input_frames(video_path, size, WARM_UP_FRAME_COUNT + frame_count, detector.info.camera == "thermal")
    timings = time_stages(frames, detector)
    cpu_ratio = (
        timings.cpu_times_s[WARM_UP_FRAME_COUNT:].sum() / timings.detector_cpu_times_s[WARM_UP_FRAME_COUNT:].sum()
    )
    return PipelineResult(
        model=model,
        width=size[0],
        height=size[1],
        threads=thread_count,
        frames=frame_count,
        stages={stage: _summarize_after_warm_up(times_s) for stage, times_s in timings.self_times_s.items()},
        detector=_summarize_after_warm_up(timings.sum_stages(*DETECTOR_STAGES)),
        whole=_summarize_after_warm_up(timings.sum_stages(*STAGES)),
        rest_percent=round(100 * float(cpu_ratio - 1), 1),
        cpu_ms=_summarize_after_warm_up(timings.cpu_times_s).mean_ms,
        peak_mb=get_peak_rss_mb(),
        process_threads=psutil.Process().num_threads(),
    )


def _summarize_after_warm_up(times_s: FloatArray) -> TimingSummary:
    return TimingSummary.from_seconds(times_s[WARM_UP_FRAME_COUNT:])
