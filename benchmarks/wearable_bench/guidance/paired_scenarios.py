"""`wearable bench paired-scenarios`: the street scenes of `scenarios`, through one camera and through two."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wearable.config import Settings
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import CameraModality, Detections
from wearable_bench.guidance.scenarios import (
    LabelledObservation,
    SpokenWarning,
    collect_spoken_warnings,
    count_false_urgent,
    get_deadline_s,
    select_true_warnings,
)
from wearable_bench.simulation.camera_simulator import simulate_camera
from wearable_bench.simulation.street_scenes import (
    Actor,
    SceneBuilder,
    find_colliding_actor,
    generate_scene,
    get_family,
)

_THERMAL_YAW_ERROR_RAD = math.radians(3)
"""The difference between the thermal camera's true and configured mounting yaw."""
_THERMAL_BOX_HEIGHT_FACTOR = 1.08
_THERMAL_CROP_PX = 52
"""Cropped from each side, it leaves a Lepton's field of view of 57 degrees."""
_MIN_BOX_WIDTH_PX = 6
_CAMERA_CONFIGURATIONS: dict[str, tuple[CameraModality, ...]] = {
    "visible": ("visible",),
    "thermal": ("thermal",),
    "both": ("visible", "thermal"),
}


def run_benchmark(count: int, seed: int) -> Iterator[str]:
    renderer = CueRenderer(Settings())
    collision_count = 0
    totals: dict[str, Counter[str]] = {name: Counter() for name in _CAMERA_CONFIGURATIONS}
    for index in range(count):
        family = get_family(index)
        builder, actors = generate_scene(family, np.random.default_rng([seed, index]))
        colliding_index = find_colliding_actor(actors)
        if colliding_index is not None:
            collision_count += 1
        frames = _simulate_camera_pair(builder, actors)
        for name, cameras in _CAMERA_CONFIGURATIONS.items():
            engine = GuidanceEngine(Settings(), renderer.get_duration_s, cameras=cameras)
            warnings = collect_spoken_warnings(engine, (frame for frame in frames if frame[0].camera in cameras))
            totals[name].update(_score_warnings(warnings, colliding_index, get_deadline_s(family)))
    for name, total in totals.items():
        yield (
            f"Simulated, {name}: {total['in_time']} of {collision_count} collision courses announced in time; of "
            f"{total['spoken']} spoken warnings, {total['repeats']} repeats and {total['false_urgent']} false urgent."
        )


def _simulate_camera_pair(builder: SceneBuilder, actors: list[Actor]) -> list[LabelledObservation]:
    """Return the frames of both cameras in time order."""
    visible = simulate_camera(copy.deepcopy(builder), actors)
    # An extra actor far behind the wearer keeps the head motion identical but changes the detector's random draws.
    out_of_view_actor = replace(actors[0], positions_m=actors[0].positions_m - (0, 1e4))
    thermal = simulate_camera(builder, [*actors, out_of_view_actor])
    visible_frames = list(zip(visible.observations, visible.actor_indices, strict=True))
    thermal_frames = _convert_to_thermal(list(zip(thermal.observations, thermal.actor_indices, strict=True)))
    return sorted([*visible_frames, *thermal_frames], key=lambda frame: frame[0].t)


def _convert_to_thermal(frames: list[LabelledObservation]) -> Iterator[LabelledObservation]:
    """Halve the frame rate, narrow the field of view, add the mounting error and enlarge the boxes."""
    for (skipped, _), (observation, actor_by_box) in zip(frames[::2], frames[1::2], strict=False):
        width, height = observation.image_size
        cropped_size = (width - 2 * _THERMAL_CROP_PX, height)
        detections = observation.detections
        boxes = detections.boxes - (width / 2, height / 2) * 2
        azimuths_rad = np.arctan(boxes[:, ::2] / observation.focal_px)
        centres_rad = azimuths_rad.mean(axis=1, keepdims=True)
        boxes[:, ::2] = observation.focal_px * np.tan(azimuths_rad - _THERMAL_YAW_ERROR_RAD)
        boxes[:, 1::2] *= (
            _THERMAL_BOX_HEIGHT_FACTOR * np.cos(centres_rad) / np.cos(centres_rad - _THERMAL_YAW_ERROR_RAD)
        )
        boxes = (boxes + (cropped_size[0] / 2, height / 2) * 2).clip(0, cropped_size * 2)
        actor_by_thermal_box = {
            tuple(thermal_box): actor_by_box[tuple(box)]
            for box, thermal_box in zip(detections.boxes, boxes, strict=True)
            if tuple(box) in actor_by_box
        }
        is_in_view = np.ptp(boxes[:, ::2], axis=1) > _MIN_BOX_WIDTH_PX
        rotation_rad = None
        if skipped.rotation_rad and observation.rotation_rad:
            rotation_rad = tuple(np.add(skipped.rotation_rad, observation.rotation_rad))
        thermal_observation = replace(
            observation,
            image_size=cropped_size,
            detections=Detections(boxes, detections.scores, detections.labels).select_rows(is_in_view),
            rotation_rad=rotation_rad,
            camera="thermal",
        )
        yield thermal_observation, actor_by_thermal_box


def _score_warnings(warnings: Sequence[SpokenWarning], colliding_index: int | None, deadline_s: float) -> Counter[str]:
    """A repeat is a second warning of the same urgency about the same actor."""
    attributed = [(warning.actor_index, warning.is_urgent) for warning in warnings if warning.actor_index is not None]
    is_in_time = any(warning.lead_s >= deadline_s for warning in select_true_warnings(warnings, colliding_index))
    return Counter(
        in_time=int(is_in_time),
        false_urgent=count_false_urgent(warnings, colliding_index),
        repeats=len(attributed) - len(set(attributed)),
        spoken=len(warnings),
    )
