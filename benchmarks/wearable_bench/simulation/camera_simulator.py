"""Converts a street scene to the observations of a head-worn camera and an imperfect detector."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
from wearable.geometry.rotations import compute_euler_angles, make_rotation_matrix
from wearable.messages import Detections, FloatArray, Observation
from wearable_bench.simulation.noise import add_box_noise, generate_correlated_noise
from wearable_bench.simulation.sensor_model import (
    NOMINAL_SENSOR,
    SensorModel,
    narrow_top_truncated_boxes,
    simulate_ambiguity,
    simulate_box_artefacts,
    simulate_emergence,
    simulate_partial_boxes,
)
from wearable_bench.simulation.street_scenes import DURATION_S, Actor, SceneBuilder

type ActorIndexByBox = dict[tuple[float, ...], int]
"""Maps each detected box of a frame (x1, y1, x2, y2) to its actor. False positives have no entry."""
_MIN_HEIGHTS_PX = {"car": 12, "person": 20}
"""The minimum box height at which an object counts as in view."""
_DEFAULT_MIN_HEIGHT_PX = 16
_MIN_DEPTH_M = 0.4
_MIN_IN_FRAME_FRACTION = 0.3
_MIN_UNOCCLUDED_FRACTION = 0.4
_FALSE_POSITIVES_PER_S = 0.3
_CAR_AS_TRUCK_PROBABILITY = 0.05
_UNIT_CUBOID_CORNERS = np.array(list(product((-0.5, 0.5), (0, -1), (-0.5, 0.5))))
"""Shape (8, 3): x, y and z, with the base on the ground and y pointing down."""


@dataclass(frozen=True)
class SimulatedRecording:
    observations: list[Observation]
    actor_indices: list[ActorIndexByBox]
    """One entry for each observation."""
    in_view: NDArray[np.bool_]
    """Shape (actors, frames): the actor is inside the image, large enough and not occluded."""


@dataclass(frozen=True)
class _CameraTrajectory:
    positions_m: FloatArray
    """Shape (frames, 3): x right, y down from the ground, z forward."""
    orientations: FloatArray
    """Shape (frames, 3, 3): camera-to-world rotation matrices."""
    focal_px: float
    """The true focal length. Observations report the nominal FOCAL_PX."""


@dataclass(frozen=True)
class _ProjectedObject:
    """One detectable object. A cyclist is two: a bicycle and a person."""

    actor_index: int
    label: str
    boxes: FloatArray
    """Shape (frames, 4): x1, y1, x2, y2 in pixels, not clipped to the image."""
    depths_m: FloatArray
    """Shape (frames,)."""


def simulate_camera(
    builder: SceneBuilder, actors: list[Actor], sensor: SensorModel = NOMINAL_SENSOR
) -> SimulatedRecording:
    """Return one observation for each of `builder.times`. Arrays below are indexed by object, then by frame."""
    rng = builder.rng
    camera = _simulate_head_motion(builder, sensor)
    objects = [each for index, actor in enumerate(actors) for each in _project_actor(index, actor, builder, camera)]
    actor_indices = np.array([each.actor_index for each in objects])
    depths_m = np.array([each.depths_m for each in objects])
    unclipped_boxes = np.array([each.boxes for each in objects])
    boxes = unclipped_boxes.clip(0, FRAME_SIZE * 2)

    widths_px, heights_px = _compute_extents(boxes)
    unclipped_widths_px, _ = _compute_extents(unclipped_boxes)
    in_frame_fractions = widths_px / unclipped_widths_px
    nominal_min_heights_px = np.array([[_MIN_HEIGHTS_PX.get(each.label, _DEFAULT_MIN_HEIGHT_PX)] for each in objects])
    min_heights_px = nominal_min_heights_px * sensor.min_height_scale
    emerged_fractions = simulate_emergence(len(actors), builder, sensor)[actor_indices]
    unoccluded_fractions = emerged_fractions * (1 - _compute_occluded_fractions(boxes, depths_m, actor_indices))
    is_visible = (
        (depths_m > _MIN_DEPTH_M)
        & (in_frame_fractions > _MIN_IN_FRAME_FRACTION)
        & (heights_px >= min_heights_px)
        & (unoccluded_fractions > _MIN_UNOCCLUDED_FRACTION)
    )

    # About one frame in ten is missed, mostly in bursts; more for small and partly occluded objects.
    difficulty = 0.6 * min_heights_px / (heights_px + 1) + 0.8 * (1 - unoccluded_fractions)
    burst_noise = generate_correlated_noise(rng, is_visible.shape[::-1], builder.dt, time_constant_s=0.25).T
    detector_response = 0.8 * burst_noise + 0.6 * rng.standard_normal(is_visible.shape) - difficulty
    ambiguity_errors, score_reductions = simulate_ambiguity(boxes, builder, sensor)
    scores = (sensor.mean_score - score_reductions + 0.2 * sensor.score_noise_scale * detector_response).clip(0.2, 0.95)
    noisy_boxes = np.array([add_box_noise(object_boxes, builder.dt, rng) for object_boxes in boxes])
    noisy_boxes = boxes + sensor.box_noise_scale * (noisy_boxes - boxes) + ambiguity_errors
    is_vehicle = np.array([each.label in ("car", "truck", "bus") for each in objects])
    noisy_boxes += simulate_box_artefacts(boxes, depths_m, actor_indices, is_vehicle, builder, sensor)
    # An edge that the image border clips has no noise.
    noisy_boxes = np.where(boxes == unclipped_boxes, noisy_boxes, boxes).clip(0, FRAME_SIZE * 2)
    noisy_boxes = simulate_partial_boxes(
        noisy_boxes, in_frame_fractions, emerged_fractions, is_vehicle, builder, sensor
    )
    noisy_boxes = narrow_top_truncated_boxes(noisy_boxes, unclipped_boxes, is_vehicle, sensor)
    noisy_widths_px, noisy_heights_px = _compute_extents(noisy_boxes)
    has_area = (noisy_widths_px > 1) & (noisy_heights_px > 1)
    is_detected = is_visible & (detector_response > sensor.miss_threshold) & has_area

    rotations_rad = _simulate_measured_rotations(builder, camera, sensor)
    false_positives = _FalsePositiveGenerator(builder)
    observations = []
    actor_index_by_box = []
    for frame_index, t in enumerate(builder.times.tolist()):
        rows = np.flatnonzero(is_detected[:, frame_index])
        detections = Detections(
            boxes=noisy_boxes[rows, frame_index],
            scores=scores[rows, frame_index],
            labels=tuple(_sample_label(objects[row].label, rng) for row in rows),
        )
        box_keys = map(tuple, detections.boxes.tolist())
        actor_index_by_box.append(dict(zip(box_keys, actor_indices[rows].tolist(), strict=True)))
        detections = false_positives.append_to(detections, t)
        observations.append(
            Observation(
                t=t,
                image_size=FRAME_SIZE,
                focal_px=FOCAL_PX,
                detections=detections,
                rotation_rad=rotations_rad[frame_index],
            )
        )
    in_view = np.array([is_visible[actor_indices == index].any(axis=0) for index in range(len(actors))])
    return SimulatedRecording(observations, actor_index_by_box, in_view)


def _compute_extents(boxes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the widths and heights of boxes whose last axis is x1, y1, x2, y2."""
    x1, y1, x2, y2 = np.moveaxis(boxes, -1, 0)
    return x2 - x1, y2 - y1


def _sample_label(true_label: str, rng: np.random.Generator) -> str:
    if true_label == "car" and rng.random() < _CAR_AS_TRUCK_PROBABILITY:
        return "truck"
    return true_label


class _FalsePositiveGenerator:
    """Models a shadow that is detected as a person for up to half a second."""

    def __init__(self, builder: SceneBuilder) -> None:
        self._rng = builder.rng
        self._dt = builder.dt
        self._box = np.zeros(4)
        self._end_t = -1.0

    def append_to(self, detections: Detections, t: float) -> Detections:
        """Return `detections` plus the false positive that is active at `t`, if any. Call once for each frame."""
        rng = self._rng
        if rng.random() < _FALSE_POSITIVES_PER_S * self._dt:
            left_px = rng.uniform(0, FRAME_SIZE[0] - 80)
            height_px = rng.uniform(25, 200)
            self._box = np.array([left_px, 230, left_px + 0.4 * height_px, 230 + height_px])
            self._end_t = t + rng.uniform(0, 0.5)
        if t > self._end_t:
            return detections
        return Detections(
            boxes=np.vstack([detections.boxes, add_box_noise(self._box[None], self._dt, rng)]),
            scores=np.append(detections.scores, rng.uniform(0.2, 0.65)),
            labels=(*detections.labels, "person"),
        )


def _simulate_head_motion(builder: SceneBuilder, sensor: SensorModel) -> _CameraTrajectory:
    """Model gait oscillation, slow scanning of up to 15 degrees and, in half the scenes, one glance of up to 50."""
    rng = builder.rng
    times = builder.times
    gait_amplitude = sensor.head_motion_scale if builder.wearer_speed_m_s > 0 else 0.0
    step_phase = math.tau * rng.uniform(1.6, 2) * times + rng.uniform(0, 2 * math.tau)
    stride_wave = np.sin(step_phase / 2)
    heights_m = rng.normal(sensor.camera_height_m, 0.07) + 0.02 * gait_amplitude * np.sin(step_phase)
    sway_m = 0.025 * gait_amplitude * stride_wave

    scan_amplitude_deg = rng.uniform(0, 15) * sensor.head_motion_scale
    scan_period_s = rng.uniform(3, 8)
    yaw_deg = scan_amplitude_deg * np.sin(math.tau * times / scan_period_s + rng.uniform(0, math.tau)) + stride_wave
    if rng.random() < 0.5:
        glance_progress = ((times - rng.uniform(0, DURATION_S)) / rng.uniform(1, 2)).clip(0, 1)
        yaw_deg += builder.sample_sign() * rng.uniform(20, 50) * np.sin(np.pi * glance_progress) ** 2
    pitch_deg = (
        rng.normal(sensor.pitch_deg, 3)
        + gait_amplitude * np.sin(step_phase + 1)
        + 2 * np.sin(rng.uniform(0.3, 1.2) * times)
    )
    yaw_deg += sensor.yaw_offset_deg
    if sensor.turn_deg:
        turn_progress = ((times - rng.uniform(0, 0.6 * DURATION_S)) / rng.uniform(1, 3)).clip(0, 1)
        yaw_deg += sensor.turn_deg * np.cos(np.pi / 2 * turn_progress) ** 2
    if sensor.pitch_drift_deg:
        pitch_deg += sensor.pitch_drift_deg * generate_correlated_noise(rng, times.shape, builder.dt, 2.0)
    roll_deg = rng.normal(0, 1.5) + gait_amplitude * stride_wave
    return _CameraTrajectory(
        positions_m=np.column_stack([sway_m, -heights_m, builder.wearer_speed_m_s * times]),
        orientations=np.array([make_rotation_matrix(*pose) for pose in np.radians([yaw_deg, pitch_deg, roll_deg]).T]),
        focal_px=FOCAL_PX * rng.normal(1, sensor.focal_length_std),  # The configured field of view is never exact.
    )


def _simulate_measured_rotations(
    builder: SceneBuilder, camera: _CameraTrajectory, sensor: SensorModel
) -> list[tuple[float, float, float] | None]:
    """Return each frame's pitch, yaw and roll since the previous frame, in radians.

    The first frame, and some others, have no measurement (None).
    """
    rng = builder.rng
    dt = builder.dt
    increments = camera.orientations[:-1].transpose(0, 2, 1) @ camera.orientations[1:]
    true_rad = np.array([compute_euler_angles(increment) for increment in increments])[:, [1, 0, 2]]
    bias_deg = sensor.rotation_noise_deg * dt * generate_correlated_noise(rng, true_rad.shape, dt, time_constant_s=5.0)
    errors_deg = bias_deg + sensor.rotation_noise_deg * math.sqrt(dt) * rng.standard_normal(true_rad.shape)
    measured_rad = (true_rad * camera.focal_px / FOCAL_PX + np.radians(errors_deg)).tolist()
    miss_probability = sensor.rotation_miss_probability
    return [
        None,
        *(None if rng.random() < miss_probability else (pitch, yaw, roll) for pitch, yaw, roll in measured_rad),
    ]


def _project_actor(
    actor_index: int, actor: Actor, builder: SceneBuilder, camera: _CameraTrajectory
) -> Iterator[_ProjectedObject]:
    for label, sizes_m, elevation_m in _split_into_cuboids(actor, builder):
        world_corners = _compute_world_corners(actor, label, sizes_m, elevation_m, camera)
        camera_corners = (world_corners - camera.positions_m[:, None]) @ camera.orientations
        lateral_offsets_m, depths_m = np.split(camera_corners, [2], axis=-1)
        pixels = camera.focal_px * lateral_offsets_m / depths_m.clip(0.1)
        pixels += np.array(FRAME_SIZE) / 2
        yield _ProjectedObject(
            actor_index=actor_index,
            label=label,
            boxes=np.hstack([pixels.min(axis=1), pixels.max(axis=1) + 1e-6]),
            depths_m=camera_corners[..., 2].mean(axis=1),
        )


def _split_into_cuboids(actor: Actor, builder: SceneBuilder) -> list[tuple[str, FloatArray, float]]:
    """Return each detectable part's label, its (frames, 3) width, height and length, and its elevation in metres."""
    width, height, length = actor.size_m
    sizes_m = np.tile(actor.size_m, (len(builder.times), 1))
    if actor.kind == "cyclist":
        return [("bicycle", sizes_m * (0.9, 0.6, 1), 0), ("person", sizes_m * (1, 0.88, 0.4), 0.12 * height)]
    is_walking = actor.kind == "person" and np.ptp(actor.positions_m, axis=0).max() > 1
    if is_walking:
        stride = np.abs(np.sin(np.pi * 1.8 * builder.times + builder.rng.uniform(0, np.pi)))
        sizes_m = np.column_stack([width * (1 + 0.1 * stride), height - 0.03 * stride, length + 0.5 * stride])
    return [(actor.kind, sizes_m, 0)]


def _compute_world_corners(
    actor: Actor, label: str, sizes_m: FloatArray, elevation_m: float, camera: _CameraTrajectory
) -> FloatArray:
    """Return the cuboid's corners in world coordinates, with shape (frames, 8, 3)."""
    x, y, z = (_UNIT_CUBOID_CORNERS * sizes_m[:, None]).transpose(2, 0, 1)
    headings_rad = actor.headings_rad[:, None]
    if label == "person":
        # A person is a billboard: a rectangle that faces the camera, as wide as the body appears from there.
        sight_line_rad = np.arctan2(*(actor.positions_m - camera.positions_m[:, ::2]).T)[:, None]
        aspect_rad = headings_rad - sight_line_rad
        widths_m, _, lengths_m = np.hsplit(sizes_m, 3)
        projected_widths_m = widths_m * np.cos(aspect_rad)
        projected_lengths_m = lengths_m * np.sin(aspect_rad)
        unit_x = _UNIT_CUBOID_CORNERS[:, 0]
        x = unit_x * np.hypot(projected_widths_m, projected_lengths_m)
        z = 0
        headings_rad = sight_line_rad
    cos = np.cos(headings_rad)
    sin = np.sin(headings_rad)
    world_x = actor.positions_m[:, :1] + x * cos + z * sin
    world_z = actor.positions_m[:, 1:] - x * sin + z * cos
    return np.dstack([world_x, y - elevation_m, world_z])


def _compute_occluded_fractions(boxes: FloatArray, depths_m: FloatArray, actor_indices: NDArray[np.int_]) -> FloatArray:
    """Return the largest fraction of each box that one nearer actor covers, with shape (objects, frames)."""
    top_lefts, bottom_rights = np.split(boxes, 2, axis=-1)
    target_top_lefts = top_lefts[:, None]
    target_bottom_rights = bottom_rights[:, None]
    top_left = np.maximum(target_top_lefts, top_lefts)
    bottom_right = np.minimum(target_bottom_rights, bottom_rights)
    intersection_areas = (bottom_right - top_left).clip(0).prod(axis=3)
    is_nearer = (depths_m[None] < depths_m[:, None]) & (depths_m[None] > _MIN_DEPTH_M)
    is_other_actor = (actor_indices[None] != actor_indices[:, None])[..., None]
    occluded_areas = np.where(is_nearer & is_other_actor, intersection_areas, 0).max(axis=1)
    widths_px, heights_px = _compute_extents(boxes)
    return np.asarray(occluded_areas / (widths_px * heights_px + 1e-9))
