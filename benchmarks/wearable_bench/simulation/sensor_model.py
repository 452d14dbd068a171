"""The error magnitudes of the simulated camera and detector, and the box errors that are not plain jitter."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wearable.demo.scene import FRAME_SIZE
from wearable.messages import FloatArray
from wearable_bench.simulation.noise import generate_correlated_noise
from wearable_bench.simulation.street_scenes import SceneBuilder

_EDGE_JUMP_TIME_CONSTANT_S = 0.6
_EDGE_JUMP_THRESHOLD = 1.75
"""Each edge spends 8% of the time beyond this many standard deviations."""
_AMBIGUITY_HEIGHTS_PX = (40, 120)
_AMBIGUITY_TIME_CONSTANT_S = 1.5
_MAX_AMBIGUITY_ERROR_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class SensorModel:
    """The defaults describe isolated objects, as `wearable bench tracking` and `wearable bench motion` measure them."""

    box_noise_scale: float = 1.0
    edge_jump_fraction: float = 0.0
    """The typical size, as a fraction of the box, of an edge's lasting errors: a bag, a leg or a neighbour."""
    occlusion_crop_fraction: float = 0.0
    """The fraction of a box's occluded side that the detector leaves out."""
    emergence_probability: float = 0.0
    """The probability that an object is hidden by something undetected, and emerges from it during the scene."""
    vehicle_taper: float = 0.0
    """The fraction of a vehicle's height that is missing when only its bonnet or boot is visible."""
    border_gap_fraction: float = 0.0
    """The typical gap, as a fraction of the box, between a truncated box and the top or bottom of the image."""
    bloom_px: float = 0.0
    """Headlight bloom dilates a vehicle's box to about this size, however distant the vehicle is."""
    ambiguous_probability: float = 0.0
    """The probability that an object, while it is small, has a low score and a box that drifts over its neighbours."""
    mean_score: float = 0.72
    score_noise_scale: float = 1.0
    miss_threshold: float = -1.4
    min_height_scale: float = 1.0
    rotation_noise_deg: float = 0.2
    """The random walk of the measured head rotation after one second; also its bias per second."""
    rotation_miss_probability: float = 0.01
    focal_length_std: float = 0.02
    camera_height_m: float = 1.6
    pitch_deg: float = -2.0
    head_motion_scale: float = 1.0
    pitch_drift_deg: float = 0.0
    """The standard deviation of slow, irregular nodding, which moves objects across the top of the image."""
    yaw_offset_deg: float = 0.0
    """The mean angle between the camera and the direction of travel."""
    turn_deg: float = 0.0
    """The camera starts this far from its final direction, as before a corner, and turns at a random time."""


NOMINAL_SENSOR = SensorModel()
STREET_SENSOR = SensorModel(
    box_noise_scale=1.15,
    edge_jump_fraction=0.14,
    occlusion_crop_fraction=0.7,
    emergence_probability=0.3,
    vehicle_taper=0.6,
    border_gap_fraction=0.05,
    mean_score=0.84,
    score_noise_scale=0.6,
    rotation_noise_deg=0.4,
    rotation_miss_probability=0.04,
    focal_length_std=0.08,
)
"""Fitted to the detector's errors against the ground-truth tracks of crowd-crossing and eth-pavement."""


def sample_sensor(rng: Generator) -> SensorModel:
    """Return a random model, from noise-free to worse than `STREET_SENSOR`, so that a fit suits any detector."""
    choice = rng.random()
    if choice < 0.35:
        return NOMINAL_SENSOR
    is_clean = choice < 0.43
    severity = rng.uniform(0, 0.15) if is_clean else rng.uniform(0.5, 1.5)
    return SensorModel(
        box_noise_scale=severity * rng.uniform(0.6, 1.4),
        edge_jump_fraction=severity * rng.uniform(0, 0.2),
        occlusion_crop_fraction=rng.uniform(0, 1),
        emergence_probability=0.4 * severity,
        vehicle_taper=rng.uniform(0, 0.8),
        border_gap_fraction=severity * rng.uniform(0, 0.1),
        bloom_px=rng.uniform(10, 40) if rng.random() < 0.15 else 0.0,
        mean_score=rng.uniform(0.6, 0.95),
        score_noise_scale=severity * rng.uniform(0.4, 1),
        miss_threshold=-9 if is_clean else rng.uniform(-2.5, -1.2),
        min_height_scale=rng.uniform(0.6, 1.3),
        rotation_noise_deg=severity * rng.uniform(0.15, 0.55),
        rotation_miss_probability=severity * rng.uniform(0, 0.05),
        focal_length_std=severity * rng.uniform(0.02, 0.12),
        camera_height_m=rng.uniform(1.0, 1.5) if rng.random() < 0.25 else 1.6,
        pitch_deg=rng.triangular(-30, -24, -5) if rng.random() < 0.25 else -2.0,
        head_motion_scale=0.0 if is_clean and rng.random() < 0.6 else rng.uniform(0.2, 1.3),
        ambiguous_probability=0.3 * severity,
        pitch_drift_deg=severity * rng.uniform(0, 3),
        yaw_offset_deg=rng.normal(0, 5),
        turn_deg=rng.normal(0, 35) if rng.random() < 0.3 else 0.0,
    )


def simulate_emergence(object_count: int, builder: SceneBuilder, sensor: SensorModel) -> FloatArray:
    """Return the (objects, frames) fraction of each object's width that no undetected occluder hides."""
    if not sensor.emergence_probability:
        return np.ones((object_count, len(builder.times)))
    rng = builder.rng
    start_times = rng.uniform(0, builder.times[-1], (object_count, 1))
    ramps = ((builder.times - start_times) / rng.uniform(0.2, 1.5, (object_count, 1))).clip(0, 1)
    return np.where(rng.random((object_count, 1)) < sensor.emergence_probability, ramps, 1)


def simulate_ambiguity(boxes: FloatArray, builder: SceneBuilder, sensor: SensorModel) -> tuple[FloatArray, FloatArray]:
    """Return the errors for `boxes` (objects, frames, 4), and the (objects, frames) reductions of their scores."""
    object_count, frame_count, _ = boxes.shape
    if not sensor.ambiguous_probability:
        return np.zeros_like(boxes), np.zeros((object_count, frame_count))
    rng = builder.rng
    sizes = np.tile(boxes[..., 2:] - boxes[..., :2], 2)
    is_ambiguous = rng.random((object_count, 1)) < sensor.ambiguous_probability
    strengths = np.where(is_ambiguous, np.interp(sizes[..., 1], _AMBIGUITY_HEIGHTS_PX, (1, 0.2)), 0)
    noise = generate_correlated_noise(rng, (frame_count, object_count, 4), builder.dt, _AMBIGUITY_TIME_CONSTANT_S)
    error_fractions = strengths * rng.uniform(0, _MAX_AMBIGUITY_ERROR_FRACTION, (object_count, 1))
    errors = noise.transpose(1, 0, 2) * error_fractions[..., None] * sizes
    return errors, strengths * rng.uniform(0.15, 0.45, (object_count, 1))


def narrow_top_truncated_boxes(
    boxes: FloatArray, unclipped_boxes: FloatArray, is_vehicle: NDArray[np.bool_], sensor: SensorModel
) -> FloatArray:
    """Return `boxes` (objects, frames, 4) with less width where the top of the image hides most of a vehicle."""
    _, tops, _, bottoms = unclipped_boxes.transpose(2, 0, 1)
    hidden_fractions = np.where(is_vehicle[:, None], (-tops / (bottoms - tops)).clip(0, 1), 0)
    margins = sensor.vehicle_taper * hidden_fractions**2 * (boxes[..., 2] - boxes[..., 0]) / 2
    return np.asarray(boxes + margins[..., None] * (1, 0, -1, 0))


def simulate_partial_boxes(
    boxes: FloatArray,
    in_frame_fractions: FloatArray,
    emerged_fractions: FloatArray,
    is_vehicle: NDArray[np.bool_],
    builder: SceneBuilder,
    sensor: SensorModel,
) -> FloatArray:
    """Return `boxes` (objects, frames, 4) reduced to what a detector boxes of a partly hidden or truncated object."""
    if not (sensor.emergence_probability or sensor.vehicle_taper or sensor.border_gap_fraction):
        return boxes
    lefts, tops, rights, bottoms = boxes.transpose(2, 0, 1)
    heights = bottoms - tops
    hidden_fractions = 1 - emerged_fractions
    hidden_edges = builder.rng.integers(3, size=(len(boxes), 1))  # left, right or bottom
    hidden_widths = hidden_fractions * (rights - lefts)
    tapers = np.where(is_vehicle[:, None], sensor.vehicle_taper * (1 - in_frame_fractions * emerged_fractions), 0)
    gap_noise = generate_correlated_noise(builder.rng, (boxes.shape[1], len(boxes), 2), builder.dt, 0.3)
    top_gaps, bottom_gaps = gap_noise.clip(0).T * sensor.border_gap_fraction * heights
    bottom_shifts = np.where(hidden_edges == 2, 0.4 * hidden_fractions * heights, 0)
    edges = (
        lefts + np.where(hidden_edges == 0, hidden_widths, 0),
        tops + np.where(tops <= 0, top_gaps, tapers * heights),
        rights - np.where(hidden_edges == 1, hidden_widths, 0),
        bottoms - np.where(bottoms >= FRAME_SIZE[1], bottom_gaps, bottom_shifts),
    )
    return np.stack(edges, axis=-1)


def simulate_box_artefacts(
    boxes: FloatArray,
    depths_m: FloatArray,
    actor_indices: NDArray[np.int_],
    is_vehicle: NDArray[np.bool_],
    builder: SceneBuilder,
    sensor: SensorModel,
) -> FloatArray:
    """Return the errors for `boxes` (objects, frames, 4). `depths_m` is (objects, frames), the rest (objects,)."""
    errors = np.zeros_like(boxes)
    top_left, bottom_right = np.split(boxes, 2, axis=-1)
    sizes = np.tile(bottom_right - top_left, 2)
    if sensor.edge_jump_fraction:
        noise_shape = (boxes.shape[1], len(boxes), 4)
        noise = generate_correlated_noise(builder.rng, noise_shape, builder.dt, _EDGE_JUMP_TIME_CONSTANT_S)
        noise = noise.transpose(1, 0, 2)
        # Sides and feet jump more than heads do, and a vehicle's rigid outline less than a person's.
        scales = np.outer(np.where(is_vehicle, 0.3, 1), (1, 0.2, 1, 0.6))[:, None]
        errors += np.where(np.abs(noise) > _EDGE_JUMP_THRESHOLD, noise, 0) * sensor.edge_jump_fraction * scales * sizes
    if sensor.occlusion_crop_fraction:
        errors += sensor.occlusion_crop_fraction * _compute_occlusion_crops(boxes, depths_m, actor_indices)
    if sensor.bloom_px:
        dilations = (np.hypot(sizes, sensor.bloom_px) - sizes) / 2 * (-1, -1, 1, 1)
        errors[is_vehicle] += dilations[is_vehicle]
    return errors


def _compute_occlusion_crops(boxes: FloatArray, depths_m: FloatArray, actor_indices: NDArray[np.int_]) -> FloatArray:
    """Return the shifts that move each box's left and right edges out from behind nearer, taller objects."""
    lefts, tops, rights, bottoms = boxes.transpose(2, 0, 1)
    heights = bottoms - tops
    crops = np.zeros_like(boxes)
    for index, actor_index in enumerate(actor_indices):
        left = lefts[index]
        right = rights[index]
        is_nearer = (depths_m < depths_m[index]) & (depths_m > 0)
        is_occluder = is_nearer & (heights > 0.8 * heights[index]) & (actor_indices != actor_index)[:, None]
        covers_left = is_occluder & (lefts <= left) & (left < rights) & (rights < right)
        covers_right = is_occluder & (right <= rights) & (lefts < right) & (left < lefts)
        crops[index, :, 0] = np.where(covers_left, rights - left, 0).max(axis=0)
        crops[index, :, 2] = np.where(covers_right, lefts - right, 0).min(axis=0)
    return crops
