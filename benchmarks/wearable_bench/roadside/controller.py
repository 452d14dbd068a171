"""`wearable bench controller`: the real controller in simulated green phases, compared with the paper's Table V."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from statistics import fmean, median

import cv2
import numpy as np

from wearable.messages import Frame
from wearable.roadside.cameras import FrameProcessor
from wearable.roadside.groups import MobilityGroup
from wearable.roadside.site import MAX_CAMERAS, ExtensionRules, SiteDetectorConfig
from wearable.vision.inference.detector import Detector
from wearable_bench.roadside.green_phase import simulate_green_phase
from wearable_bench.roadside.pole_cameras import FRAME_SIZE, MissModel

PAPER_FRAME_INTERVAL_S = 0.3634


@dataclass(frozen=True)
class ControllerMetrics:
    """The columns of Table V. The field names are JSON keys."""

    success_pct: float | None
    latency_s: float | None
    real_success_pct: float | None
    walking_extension_s: float | None
    visual_extension_s: float | None
    burden_extension_s: float | None


TABLE_V = {
    1: ControllerMetrics(13.4, 0.8, 32.3, 1.6, 2.2, 0.8),
    2: ControllerMetrics(77.2, 1.2, 95.4, 2.9, 3.9, 1.3),
    3: ControllerMetrics(92.7, 1.6, 96.6, 3.1, 4.2, 1.6),
    4: ControllerMetrics(94.6, 1.9, 96.9, 3.3, 4.3, 1.7),
    5: ControllerMetrics(94.8, 2.3, 97.0, 3.5, 4.5, 1.9),
}
"""By N, the value of `absence_frames`."""
_METRIC_TEMPLATES = {
    "success_pct": "success {:.1f}%",
    "real_success_pct": "real success {:.2f}%",
    "latency_s": "latency {:.2f} s",
    "walking_extension_s": "mean extension for walking impairment {:.1f} s",
    "visual_extension_s": "visual impairment {:.1f} s",
    "burden_extension_s": "mobility burden {:.1f} s",
}


@dataclass(frozen=True)
class ControllerResult:
    rules: ExtensionRules
    frame_interval_s: float
    metrics: ControllerMetrics
    """Its success rates exclude pedestrians who need more than their cap, since they fail under any controller."""
    real_success_of_all_pct: float | None
    within_cap_pct: float | None

    @property
    def paper_metrics(self) -> ControllerMetrics | None:
        has_paper_settings = not self.rules.tracking and self.frame_interval_s == PAPER_FRAME_INTERVAL_S
        return TABLE_V[self.rules.absence_frames] if has_paper_settings else None


def evaluate_controller(rules: ExtensionRules, frame_interval_s: float, count: int, seed: int) -> ControllerResult:
    outcomes = [simulate_green_phase(index, seed, rules, frame_interval_s, MissModel()) for index in range(count)]
    within_cap = [outcome for outcome in outcomes if outcome.is_within_cap]

    def compute_mean_extension_s(group: MobilityGroup) -> float | None:
        return _compute_mean(outcome.extension_s for outcome in outcomes if outcome.group == group)

    return ControllerResult(
        rules=rules,
        frame_interval_s=frame_interval_s,
        metrics=ControllerMetrics(
            success_pct=_compute_percentage(outcome.is_success for outcome in within_cap),
            latency_s=_compute_mean(outcome.latency_s for outcome in outcomes if outcome.latency_s is not None),
            real_success_pct=_compute_percentage(outcome.is_real_success for outcome in within_cap),
            walking_extension_s=compute_mean_extension_s("walking"),
            visual_extension_s=compute_mean_extension_s("visual"),
            burden_extension_s=compute_mean_extension_s("burden"),
        ),
        real_success_of_all_pct=_compute_percentage(outcome.is_real_success for outcome in outcomes),
        within_cap_pct=_compute_percentage(outcome.is_within_cap for outcome in outcomes),
    )


def _compute_mean(values: Iterable[float]) -> float | None:
    samples = list(values)
    return round(fmean(samples), 2) if samples else None


def _compute_percentage(flags: Iterable[bool]) -> float | None:
    return _compute_mean(100 if flag else 0 for flag in flags)


def measure_frame_interval_s() -> float:
    """Return the CPU time that the shipped thermal model needs, on one thread, for one frame from each camera."""
    cv2.setNumThreads(1)
    config = SiteDetectorConfig()
    process_frame = FrameProcessor(polygon=(), detector=Detector(config.model, threads=1, conf=config.min_score))
    rng = np.random.default_rng(0)
    cpu_times_s = []
    for index in range(5 * MAX_CAMERAS):
        texture = cv2.resize(rng.integers(0, 256, (16, 20), np.uint8), FRAME_SIZE, interpolation=cv2.INTER_CUBIC)
        frame = Frame(index, cv2.cvtColor(texture, cv2.COLOR_GRAY2BGR))
        start_s = time.process_time()
        process_frame(frame)
        cpu_times_s.append(time.process_time() - start_s)
    return max(round(MAX_CAMERAS * median(cpu_times_s), 2), 0.01)


def _generate_settings(only: str | None, interval_ms: float | None) -> Iterator[tuple[ExtensionRules, float]]:
    """Yield the rules and the frame interval, in seconds, of each row."""
    if only != "tracking":
        for absence_frames in TABLE_V:
            yield ExtensionRules(absence_frames=absence_frames, tracking=False), PAPER_FRAME_INTERVAL_S
    if only != "frames":
        frame_interval_s = interval_ms / 1000 if interval_ms else measure_frame_interval_s()
        yield ExtensionRules(tracking=False), frame_interval_s
        yield ExtensionRules(), PAPER_FRAME_INTERVAL_S
        yield ExtensionRules(), frame_interval_s


def _format_json(result: ControllerResult) -> str:
    record = {
        "n": result.rules.absence_frames,
        "tracking": result.rules.tracking,
        "interval_s": result.frame_interval_s,
        **asdict(result.metrics),
        "real_success_of_all_pct": result.real_success_of_all_pct,
        "within_cap_pct": result.within_cap_pct,
        "paper": asdict(result.paper_metrics) if result.paper_metrics else None,
    }
    return json.dumps(record)


def _format_text(result: ControllerResult) -> str:
    clauses = []
    for name, template in _METRIC_TEMPLATES.items():
        if (value := getattr(result.metrics, name)) is not None:
            comparison = f" (paper {getattr(result.paper_metrics, name)})" if result.paper_metrics else ""
            clauses.append(template.format(value) + comparison)
    tracking_note = " with time and tracking" if result.rules.tracking else ""
    return (
        f"N = {result.rules.absence_frames}{tracking_note}, frames {1000 * result.frame_interval_s:g} ms apart: "
        f"{', '.join(clauses)}. Of everyone, real success {result.real_success_of_all_pct:.1f}%, "
        f"where the caps allow {result.within_cap_pct:.1f}%."
    )


def run_benchmark(count: int, seed: int, only: str | None, interval_ms: float | None, as_json: bool) -> Iterator[str]:
    if as_json:
        only = only or "frames"
    else:
        miss_model = MissModel()
        yield f"Simulated: {count} greens a row, seed {seed}. Success is among those whose need is within their cap."
        yield (
            f"Assumed: each camera misses a person {miss_model.dropout_fraction:.0%} of the time, in bursts of "
            f"{miss_model.mean_dropout_s:g} s on average. Both miss them at once in bursts of "
            f"{miss_model.mean_occlusion_s:g} s, for {miss_model.occlusion_fraction:.1%} of the time; only that share "
            "is fitted, to the paper's real success at N = 2."
        )
    for rules, frame_interval_s in _generate_settings(only, interval_ms):
        result = evaluate_controller(rules, frame_interval_s, count, seed)
        yield _format_json(result) if as_json else _format_text(result)
