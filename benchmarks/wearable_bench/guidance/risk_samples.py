"""Training samples for the risk model: the features of simulated tracks, labelled with what happened next."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wearable.config import CameraSettings
from wearable.guidance.hazards.estimator import HazardConfig, HazardEstimator
from wearable.guidance.tracking.track import Track
from wearable.messages import FloatArray, Observation
from wearable_bench.simulation.camera_simulator import SimulatedRecording, simulate_camera
from wearable_bench.simulation.everyday_scenes import EVERYDAY_FAMILIES, make_single_encounter_actors
from wearable_bench.simulation.sensor_model import sample_sensor
from wearable_bench.simulation.street_scenes import FAMILIES, FAR_TRAFFIC_FAMILY, Actor, SceneBuilder, generate_scene

_TRAINING_FAMILIES = FAMILIES | EVERYDAY_FAMILIES | {"single": make_single_encounter_actors}
_FAMILY_CYCLE = (
    *("single",) * 14,
    *("turning car",) * 8,
    *("background", "near miss") * 4,
    *(FAR_TRAFFIC_FAMILY, "crossing", "cyclist") * 3,
    *("cross traffic", "queue", "car park", "head-on", "turning past") * 2,
    *("busy pavement", "crowd"),
)
_SAMPLE_INTERVAL_S = 0.19
_EXTRAPOLATION_S = 6.0
_FAST_SPEED_M_S = 2.5
REACH_M = 0.95
_PEDESTRIAN_REACH_M = 1.2
_FAST_REACH_M = 1.6
"""An object passes close if its nearest edge comes within this distance of the camera."""


@dataclass(frozen=True, kw_only=True)
class RiskSample:
    features: dict[str, float]
    clearance_m: float
    """The smallest distance that will separate the camera from the object; infinite for a false positive."""
    reach_m: float
    ttc_s: float | None
    """The time until that distance is reached, if it is known."""


def generate_samples(index: int, seed: int) -> list[RiskSample]:
    """Return the samples of the scene that `seed` and `index` determine."""
    rng = np.random.default_rng([seed, index])
    builder, actors = generate_scene(_FAMILY_CYCLE[index % len(_FAMILY_CYCLE)], rng, _TRAINING_FAMILIES)
    return list(extract_samples(builder, actors, simulate_camera(builder, actors, sample_sensor(rng))))


def iterate_track_features(observations: Sequence[Observation]) -> Iterator[tuple[int, Track, dict[str, float]]]:
    """Yield the frame index, the track and the features of each approaching track, every `_SAMPLE_INTERVAL_S`."""
    estimator = HazardEstimator(CameraSettings().height_m, config=HazardConfig(min_risk_interval_s=math.nan))
    last_sample_t: dict[int, float] = {}
    for frame_index, observation in enumerate(observations):
        if observation.is_repeated:
            continue
        t = observation.t
        estimator.update(observation)
        for track in estimator.tracks:
            is_due = track.last_seen_t == t and t - last_sample_t.get(track.track_id, -math.inf) >= _SAMPLE_INTERVAL_S
            if is_due and (features := estimator.compute_features(track)):
                last_sample_t[track.track_id] = t
                yield frame_index, track, features


def extract_samples(builder: SceneBuilder, actors: list[Actor], recording: SimulatedRecording) -> Iterator[RiskSample]:
    """Frames before an actor's sidestep are left out: the model predicts trajectories, not evasive action."""
    clearances_m = [_compute_clearances_m(builder, actor) for actor in actors]
    for frame_index, track, features in iterate_track_features(recording.observations):
        actor_index = recording.actor_indices[frame_index].get(track.detection.box)
        future_m = np.full(1, math.inf)
        reach_m = _PEDESTRIAN_REACH_M if features["is_person"] else REACH_M
        if actor_index is not None:
            if track.last_seen_t < actors[actor_index].sidestep_t:
                continue
            future_m = clearances_m[actor_index][frame_index:]
            if math.dist(*actors[actor_index].positions_m[:2]) > _FAST_SPEED_M_S * builder.dt:
                reach_m = _FAST_REACH_M
        yield RiskSample(
            features=features,
            clearance_m=float(future_m.min()),
            reach_m=reach_m,
            ttc_s=float(np.argmax(future_m <= future_m.min() + 0.1)) * builder.dt,
        )


def _compute_clearances_m(builder: SceneBuilder, actor: Actor) -> FloatArray:
    """Return the distance from the camera to the actor's footprint in each frame, extrapolated past the scene's end."""
    relative_m = actor.positions_m - np.outer(builder.times, (0, builder.wearer_speed_m_s))
    extra_count = round(_EXTRAPOLATION_S / builder.dt)
    last_m, previous_m = relative_m[:-3:-1]
    relative_m = np.vstack([relative_m, last_m + np.outer(np.arange(1, extra_count + 1), last_m - previous_m)])
    headings_rad = np.pad(actor.headings_rad, (0, extra_count), mode="edge")
    x, z = relative_m.T
    width_m, _, length_m = actor.size_m
    # A fast object moves further than its own length between frames, so the footprint is swept over one frame.
    length_m += math.dist(last_m, previous_m)
    across_m = np.abs(x * np.cos(headings_rad) - z * np.sin(headings_rad)) - width_m / 2
    along_m = np.abs(x * np.sin(headings_rad) + z * np.cos(headings_rad)) - length_m / 2
    return np.asarray(np.hypot(across_m.clip(0), along_m.clip(0)))
