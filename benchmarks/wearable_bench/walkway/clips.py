"""Recall and false phrases of walkway warnings on real clips, against the hazards in clip_hazards.toml."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from wearable.config import Settings
from wearable.errors import UserError
from wearable.events import CueKey
from wearable.io.video import VideoFile
from wearable.messages import Cue, Frame, HazardKind
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import iterate_frame_windows
from wearable.walkway_messages import SOLID_LABELS, WalkwayLabel
from wearable_bench.walkway.walker import darken_image

MIN_LEAD_TIME_S = 1.5
_MAX_ARRIVAL_ERROR_S = 2.5
"""A warning is about a listed hazard if it predicts the time at which that is reached this well."""
_MIN_FRAME_INTERVAL_S = 0.095
"""Frames are skipped down to about 10 a second, as on a slow device."""
_VARIANT_CLIP_NAME = "pole-ahead"


class ListedHazard(msgspec.Struct, frozen=True):
    label: WalkwayLabel
    reached_s: float
    in_path: bool
    description: str


class ClipLabels(msgspec.Struct, frozen=True):
    split: Literal["development", "held-out"]
    hazards: tuple[ListedHazard, ...]


@dataclass(frozen=True)
class ClipScore:
    lead_times_s: dict[ListedHazard, float]
    """From the first spoken warning of each announced hazard."""
    false_cues: list[Cue]


def run_benchmark(clip_directory: Path) -> Iterator[str]:
    labels_path = Path(__file__).with_name("clip_hazards.toml")
    labels_by_name = msgspec.toml.decode(labels_path.read_bytes(), type=dict[str, ClipLabels])
    paths = {name: clip_directory / f"{name}.mp4" for name in labels_by_name}
    paths = {name: path for name, path in paths.items() if path.exists()}
    if not paths:
        raise UserError(f"{clip_directory} holds none of the labelled clips, such as pole-ahead.mp4. Check the path.")
    settings = Settings()
    factory = PipelineFactory(settings, Detector(settings.detector.model))
    results = []
    for name, labels in labels_by_name.items():
        if name not in paths:
            yield f"{name}: not found, and left out."
            continue
        cues, duration_s = collect_warnings(_read_frames(paths[name]), factory)
        score = score_warnings(cues, labels.hazards)
        results.append((labels, score, duration_s))
        yield from _format_clip(f"{name} ({labels.split})", labels, score)
        if name == _VARIANT_CLIP_NAME:
            for variant_name, transform in (("mirrored", _mirror_frames), ("darkened", _darken_frames)):
                cues, _ = collect_warnings(transform(_read_frames(paths[name])), factory)
                yield from _format_clip(f"{name}, {variant_name}", labels, score_warnings(cues, labels.hazards))
    for split in ("development", "held-out"):
        if split_results := [result for result in results if result[0].split == split]:
            yield _format_total(split, split_results)


def is_walkway_warning(cue: Cue) -> bool:
    is_warning = cue.key in (CueKey.NOTICE, CueKey.URGENT)
    return is_warning and cue.is_audible and cue.hazard is not None and cue.hazard.kind is HazardKind.WALKWAY


def collect_warnings(frames: Iterable[Frame], factory: PipelineFactory) -> tuple[list[Cue], float]:
    """Run the whole pipeline. Return its spoken walkway warnings, and the duration of `frames`."""
    perception = factory.create_perception()
    engine = factory.create_engine()
    cues = []
    duration_s = 0.0
    for window in iterate_frame_windows(frames):
        duration_s = window[-1].t
        cues += engine.step(duration_s, perception(window)[0])
    return list(filter(is_walkway_warning, cues)), duration_s


def score_warnings(cues: Sequence[Cue], hazards: Sequence[ListedHazard]) -> ClipScore:
    score = ClipScore({}, [])
    for cue in cues:
        hazard = min(hazards, key=lambda hazard: _compute_arrival_error_s(cue, hazard), default=None)
        is_matched = hazard is not None and _compute_arrival_error_s(cue, hazard) <= _MAX_ARRIVAL_ERROR_S
        if hazard is None or not is_matched or (cue.key == CueKey.URGENT and not hazard.in_path):
            score.false_cues.append(cue)
        else:
            score.lead_times_s.setdefault(hazard, hazard.reached_s - cue.t)
    return score


def _compute_arrival_error_s(cue: Cue, hazard: ListedHazard) -> float:
    """Return infinity if the labels name different kinds of hazard."""
    if cue.hazard is None or cue.hazard.ttc_s is None:
        return math.inf
    is_same_kind = cue.hazard.label == hazard.label or {cue.hazard.label, hazard.label} <= SOLID_LABELS
    return abs(cue.t + cue.hazard.ttc_s - hazard.reached_s) if is_same_kind else math.inf


def _read_frames(path: Path) -> Iterator[Frame]:
    last_t = -math.inf
    for frame in VideoFile(path).read_frames():
        if frame.t - last_t >= _MIN_FRAME_INTERVAL_S:
            last_t = frame.t
            yield frame


def _mirror_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    return (replace(frame, image=frame.image[:, ::-1].copy()) for frame in frames)


def _darken_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    rng = np.random.default_rng(0)
    for frame in frames:
        yield replace(frame, image=darken_image(frame.image, rng.standard_normal(frame.image.shape, np.float32)))


def _format_clip(title: str, labels: ClipLabels, score: ClipScore) -> Iterator[str]:
    yield f"{title}: {len(score.false_cues)} false."
    for hazard in labels.hazards:
        lead_time_s = score.lead_times_s.get(hazard)
        if lead_time_s is not None or hazard.in_path:
            outcome = "missed" if lead_time_s is None else f"announced {lead_time_s:.1f} s before"
            position = "in" if hazard.in_path else "beside"
            yield f"  {hazard.label} {position} the path at {hazard.reached_s:.1f} s: {outcome}."
    for cue in score.false_cues:
        yield f"  False {cue.key} at {cue.t:.1f} s: {cue.hazard and cue.hazard.label}."


def _format_total(split: str, results: Sequence[tuple[ClipLabels, ClipScore, float]]) -> str:
    lead_times_s = [
        score.lead_times_s.get(hazard, 0.0)
        for labels, score, _ in results
        for hazard in labels.hazards
        if hazard.in_path
    ]
    false_cues = [cue for _, score, _ in results for cue in score.false_cues]
    minutes = sum(duration_s for _, _, duration_s in results) / 60
    return (
        f"All {split} clips, {minutes:.1f} minutes: {sum(lead_s >= MIN_LEAD_TIME_S for lead_s in lead_times_s)} of "
        f"{len(lead_times_s)} hazards in the path announced in time; {len(false_cues) / minutes:.2f} false phrases a "
        f"minute; {sum(cue.key == CueKey.URGENT for cue in false_cues)} false urgent warnings."
    )
