"""Guidance for classes that a model adds to the built-in ones."""

import numpy as np
import pytest
from builders import make_guidance_engine, make_observation, project_box, simulate_scene

from wearable.class_definitions import ClassDefinition, build_class_table, complete_definitions
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
from wearable.object_classes import get_hazard_class

CLASS_TABLE = build_class_table(
    complete_definitions(["pothole", "van", "rack"], [ClassDefinition(name="rack", height_m=0.5)])
)


def project_disc(x_m, z_m, radius_m):
    """Return the box of a disc on the ground, for a level camera 1.6 m up, or None if it is below the view."""
    angles = np.linspace(0, 2 * np.pi, 24)
    depths_m = z_m + radius_m * np.sin(angles)
    points = FOCAL_PX * np.array([x_m + radius_m * np.cos(angles), np.full(24, 1.6)]) / depths_m
    box = (np.concatenate([points.min(axis=1), points.max(axis=1)]) + np.tile(FRAME_SIZE, 2) / 2).clip(
        0, FRAME_SIZE * 2
    )
    return box if box[3] - box[1] > 3 else None


def collect_hazard_cues(observations):
    engine = make_guidance_engine(class_table=CLASS_TABLE)
    return [cue for observation in observations for cue in engine.step(observation.t, observation) if cue.hazard]


def approach_disc(x_m, radius_m):
    times = np.arange(0, 6, 1 / 15).tolist()
    return [
        make_observation(t, [("pothole", project_disc(x_m, 10 - 1.2 * t, radius_m))], rotation_rad=(0, 0, 0))
        for t in times
    ]


@pytest.mark.parametrize("radius_m", [0.2, 0.45, 0.9])
def test_ground_object_is_ranged_by_its_near_edge_whatever_its_size(radius_m):
    cue = collect_hazard_cues(approach_disc(0, radius_m))[0]
    assert cue.hazard.distance_m == pytest.approx(10 - 1.2 * cue.t - radius_m, rel=0.1)
    assert cue.hazard.direction == "ahead" and cue.hazard.distance_m > 3


@pytest.mark.parametrize("seed", range(4))
def test_ground_object_with_unsteady_edges_is_announced(seed):
    rng = np.random.default_rng(seed)
    observations = approach_disc(0, 0.45)
    for observation in observations:
        edge_drift_px = 12 * np.sin(2 * observation.t + seed) + rng.normal(0, 3, 2)
        observation.detections.boxes[:, ::2] += edge_drift_px
    hazard = collect_hazard_cues(observations)[0].hazard
    assert hazard.direction == "ahead" and hazard.distance_m > 3


def test_ground_object_beside_the_path_is_not_announced():
    assert collect_hazard_cues(approach_disc(2.2, 0.3)) == []


def test_ground_object_on_a_car_or_above_the_horizon_is_ignored():
    def make_objects(t):
        car_box = project_box(0, 12 - 1.2 * t, height=1.5, width=1.8)
        return [("car", car_box), ("pothole", car_box), ("pothole", np.array([300, 100 - 9 * t, 340, 200]))]

    engine = make_guidance_engine(class_table=CLASS_TABLE)
    for t in np.arange(0, 2, 1 / 15).tolist():
        engine.step(t, make_observation(t, make_objects(t), rotation_rad=(0, 0, 0)))
    assert [hazard.label for hazard in engine.hazards] == ["car"]


def test_defined_height_sets_the_range():
    cue = collect_hazard_cues(simulate_scene(6, ("rack", lambda t: (0, 10 - 1.2 * t), 0.5, 0.5)))[0]
    assert cue.hazard.distance_m == pytest.approx(10 - 1.2 * cue.t, rel=0.1)


def test_van_is_a_vehicle():
    cue = collect_hazard_cues(simulate_scene(4, ("van", lambda t: (0, 45 - 9 * t), 2.1, 2.0)))[0]
    assert cue.hazard.is_fast and get_hazard_class(cue.hazard).group == "vehicle"
