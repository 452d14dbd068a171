"""Recall, lead time and distance error of walkway warnings on rendered approaches, for each kind of hazard."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wearable.config import Settings
from wearable.events import CueKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Detections, Observation
from wearable.vision import camera_motion
from wearable.vision.walkway.perception import SegmentFunction, WalkwayPerception
from wearable.vision.walkway.segmenter import WalkwaySegmenter
from wearable_bench.walkway.clips import MIN_LEAD_TIME_S, is_walkway_warning
from wearable_bench.walkway.scenes import EXPECTED_LABELS, Scene, build_scene
from wearable_bench.walkway.textures import TextureLibrary
from wearable_bench.walkway.walker import FOCAL_PX, IMAGE_SIZE, RenderedFrame, render_approach

_MAX_MATCH_ERROR = 0.4
"""A warning is false unless its distance is within this fraction of the true one."""
_DISTANCE_TOLERANCE = 0.2
_MAX_SCORED_DISTANCE_M = 5.0
_MASK_STRIDE = 4
_NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), ())


@dataclass
class ApproachResult:
    kind: str
    is_night: bool
    duration_s: float = 0.0
    lead_time_s: float | None = None
    """Of the first spoken warning about the hazard."""
    has_expected_label: bool = False
    """A warning with one of the kind's EXPECTED_LABELS came in time."""
    false_keys: list[str] = field(default_factory=list)
    distance_errors: list[float] = field(default_factory=list)
    """Relative errors of the announced hazard in each frame, up to _MAX_SCORED_DISTANCE_M."""

    @property
    def is_in_time(self) -> bool:
        return self.lead_time_s is not None and self.lead_time_s >= MIN_LEAD_TIME_S


def run_benchmark(texture_directory: Path, model: str, count: int, seed: int, true_masks: bool) -> Iterator[str]:
    """With `true_masks`, the renderer's labels replace the network, which isolates the error of the geometry."""
    textures = TextureLibrary(texture_directory)
    segment = None if true_masks else WalkwaySegmenter(model).segment
    renderer = CueRenderer(Settings())
    kinds = list(EXPECTED_LABELS)
    results = []
    for index in range(count):
        round_index, kind_index = divmod(index, len(kinds))
        rng = np.random.default_rng([seed, kind_index, round_index])
        scene = build_scene(kinds[kind_index], textures, rng)
        is_night = round_index % 2 == 1
        engine = GuidanceEngine(Settings(), renderer.get_duration_s)
        observed_frames = observe_frames(scene, render_approach(scene, is_night, rng), segment)
        results.append(score_approach(ApproachResult(scene.kind, is_night), observed_frames, engine))
    for kind in kinds:
        if kind_results := [result for result in results if result.kind == kind]:
            yield format_results(kind, kind_results)
    yield format_results("all hazards", [result for result in results if EXPECTED_LABELS[result.kind]])


def observe_frames(
    scene: Scene, frames: Iterable[RenderedFrame], segment: SegmentFunction | None
) -> Iterator[tuple[RenderedFrame, Observation]]:
    """Run the rotation estimate and walkway perception. The scenes hold nothing for the object detector."""
    previous_thumbnail = None
    offset = _MASK_STRIDE // 2
    perception = WalkwayPerception(
        segment or (lambda _: frame.camera.render_mask(scene.rectangles)[offset::_MASK_STRIDE, offset::_MASK_STRIDE]),
        Settings().camera.height_m,
    )
    for frame in frames:
        thumbnail = camera_motion.make_thumbnail(frame.image)
        rotation_rad = None
        if previous_thumbnail is not None:
            rotation_rad = camera_motion.estimate_rotation(
                previous_thumbnail, thumbnail, IMAGE_SIZE[0], FOCAL_PX, _NO_DETECTIONS.boxes
            )
        previous_thumbnail = thumbnail
        observation = Observation(
            t=frame.t, image_size=IMAGE_SIZE, focal_px=FOCAL_PX, detections=_NO_DETECTIONS, rotation_rad=rotation_rad
        )
        yield frame, replace(observation, walkway=perception.process_frame(frame.image, thumbnail, observation))


def score_approach(
    result: ApproachResult, observed_frames: Iterable[tuple[RenderedFrame, Observation]], engine: GuidanceEngine
) -> ApproachResult:
    expected_labels = EXPECTED_LABELS[result.kind]
    announced_id = None
    errors_by_id: dict[int | None, list[float]] = {}
    for frame, observation in observed_frames:
        result.duration_s = frame.t
        true_ttc_s = frame.distance_m / frame.speed_m_s
        for cue in filter(is_walkway_warning, engine.step(frame.t, observation)):
            if not (expected_labels and cue.hazard) or (
                cue.hazard.hazard_id != announced_id
                and abs(cue.hazard.distance_m / frame.distance_m - 1) > _MAX_MATCH_ERROR
            ):
                result.false_keys.append(cue.key)
            else:
                if announced_id is None:
                    announced_id = cue.hazard.hazard_id
                    result.lead_time_s = true_ttc_s
                result.has_expected_label |= cue.hazard.label in expected_labels and true_ttc_s >= MIN_LEAD_TIME_S
        if frame.distance_m <= _MAX_SCORED_DISTANCE_M:
            for hazard in engine.hazards:
                errors_by_id.setdefault(hazard.hazard_id, []).append(abs(hazard.distance_m / frame.distance_m - 1))
    result.distance_errors = errors_by_id.get(announced_id, [])
    return result


def format_results(title: str, results: Sequence[ApproachResult]) -> str:
    false_keys = [key for result in results for key in result.false_keys]
    minutes = sum(result.duration_s for result in results) / 60
    false_text = f"{len(false_keys)} false phrases ({false_keys.count(CueKey.URGENT)} urgent) in {minutes:.1f} minutes"
    if not any(EXPECTED_LABELS[result.kind] for result in results):
        return f"no hazard, {len(results)} walks: {false_text}."
    day_results = [result for result in results if not result.is_night]
    night_results = [result for result in results if result.is_night]
    parts = [
        f"{title}: in time {_format_recall(results)}",
        f"by day {_format_recall(day_results)}",
        f"at night {_format_recall(night_results)}",
        f"in time with the right label {sum(result.has_expected_label for result in results)}",
    ]
    if errors := [error for result in results for error in result.distance_errors]:
        within_fraction = np.mean(np.array(errors) <= _DISTANCE_TOLERANCE)
        parts.append(f"median distance error {np.median(errors):.0%}, with {within_fraction:.0%} within 20%")
    return "; ".join([*parts, false_text]) + "."


def _format_recall(results: Sequence[ApproachResult]) -> str:
    return f"{sum(result.is_in_time for result in results)} of {len(results)}"
