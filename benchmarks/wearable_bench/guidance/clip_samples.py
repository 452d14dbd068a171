"""Training samples for the risk model from real clips, whose boxes have errors that the simulator lacks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wearable.config import Settings
from wearable.errors import UserError
from wearable.guidance.tracking.track import Track
from wearable.messages import Observation
from wearable_bench.accuracy.mot_labels import BoxesById
from wearable_bench.guidance.encounters import ClipLabels, Encounter, find_track_id, read_labels
from wearable_bench.guidance.risk_samples import REACH_M, RiskSample, iterate_track_features
from wearable_bench.guidance.walks import load_observations, read_true_boxes

_FOCAL_LENGTH_SCALES = (0.82, 1.0, 1.2)
"""No clip's field of view is known, so each is tracked with several."""
_FRAME_DROP_PROBABILITY = 0.5
_CLEARANCES_M = {"in_path": 0.15, "close_pass": 0.6}
_UNLABELLED_BEFORE_S = 4.0
_UNLABELLED_AFTER_S = 1.0
_UNLABELLED_RANGE_FACTOR = 1.5
"""Just outside the times and the range of an encounter, its object is neither a positive nor a negative sample."""


def read_training_labels() -> dict[str, ClipLabels]:
    """Return the labels of every clip that may be fitted to, which excludes the held-out ones."""
    labels_by_name = read_labels() | read_labels("training_encounters.toml")
    return {name: labels for name, labels in labels_by_name.items() if labels.split == "tuning"}


def generate_clip_samples(directory: Path, cache_directory: Path | None, seed: int) -> Iterator[RiskSample]:
    labels_by_path = {directory / f"{name}.mp4": labels for name, labels in read_training_labels().items()}
    if missing_names := [path.name for path in labels_by_path if not path.exists()]:
        raise UserError(f"{directory} lacks {', '.join(missing_names)}. Add them, or leave out --clips.")
    rng = np.random.default_rng(seed)
    for clip_path, labels in labels_by_path.items():
        observations = load_observations(clip_path, Settings(), cache_directory)
        true_boxes = read_true_boxes(clip_path, observations)
        true_boxes_by_t = {observation.t: boxes for observation, boxes in zip(observations, true_boxes, strict=True)}
        variants = [scale_focal_length(observations, scale) for scale in _FOCAL_LENGTH_SCALES]
        for variant in (*variants, drop_frames(observations, rng)):
            yield from extract_clip_samples(variant, true_boxes_by_t, labels)


def scale_focal_length(observations: Sequence[Observation], scale: float) -> list[Observation]:
    """The pitch and yaw were measured as shifts in pixels, so they scale inversely."""
    scaled = []
    for observation in observations:
        rotation_rad = observation.rotation_rad
        if rotation_rad:
            rotation_rad = rotation_rad[0] / scale, rotation_rad[1] / scale, rotation_rad[2]
        scaled.append(replace(observation, focal_px=observation.focal_px * scale, rotation_rad=rotation_rad))
    return scaled


def drop_frames(observations: Sequence[Observation], rng: np.random.Generator) -> list[Observation]:
    """Drop random frames other than walkway keyframes, and add their rotations to the next frame's."""
    kept = []
    rotation_sum_rad = np.zeros(3)
    for observation in observations:
        rotation_sum_rad += observation.rotation_rad or 0
        if observation.walkway or rng.random() >= _FRAME_DROP_PROBABILITY:
            up, right, clockwise = rotation_sum_rad.tolist()
            kept.append(replace(observation, rotation_rad=observation.rotation_rad and (up, right, clockwise)))
            rotation_sum_rad[:] = 0
    return kept


def extract_clip_samples(
    observations: Sequence[Observation], true_boxes_by_t: dict[float, BoxesById], labels: ClipLabels
) -> Iterator[RiskSample]:
    """A track that matches no encounter is a negative sample. The labels give no exact time to contact."""
    for frame_index, track, features in iterate_track_features(observations):
        observation = observations[frame_index]
        t = observation.t
        true_id = find_track_id(track.detection.box, true_boxes_by_t[t])
        side = "left" if track.detection.box[0] + track.detection.box[2] < observation.image_size[0] else "right"
        candidates = [each for each in labels.encounters if _may_match(each, track, true_id, side)]
        clearances_m = [
            _CLEARANCES_M[encounter.kind]
            for encounter in candidates
            if encounter.start_t <= t <= encounter.closest_t and track.range_m <= encounter.max_range_m
        ]
        if clearances_m or not candidates:
            yield RiskSample(
                features=features, clearance_m=min(clearances_m, default=math.inf), reach_m=REACH_M, ttc_s=None
            )


def _may_match(encounter: Encounter, track: Track, true_id: int | None, side: str) -> bool:
    is_same_object = encounter.group == track.object_class.group and encounter.track in (None, true_id)
    start_t = encounter.start_t - _UNLABELLED_BEFORE_S
    is_during = start_t <= track.last_seen_t <= encounter.closest_t + _UNLABELLED_AFTER_S
    is_in_range = track.range_m <= _UNLABELLED_RANGE_FACTOR * encounter.max_range_m
    return is_same_object and is_during and is_in_range and encounter.side in (None, side)
