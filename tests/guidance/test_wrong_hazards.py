"""Kinds of wrong warning and wrong distance that real footage showed."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from builders import collect_cues, make_observation, simulate_scene

from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
from wearable.geometry.rotations import make_rotation_matrix
from wearable.guidance.hazards.estimator import HazardEstimator
from wearable.messages import WarningLevel
from wearable.walkway_messages import (
    PROFILE_COLUMN_COUNT,
    EgoMotion,
    FreeSpaceProfile,
    SurfaceClass,
    WalkwayObservation,
)

FPS = 15
CAMERA_HEIGHT_M = 1.6
CAR_SIZE_M = 1.8, 1.5, 4.4
CROSSING_CAR_SIZE_M = 4.4, 1.5, 1.8


def project_cuboid(x_m, near_z_m, size_m, elevation_m=0.0, pitch_deg=0.0):
    """Return the clipped box of a cuboid of `size_m` (width, height, depth), or None if it is out of view."""
    width_m, height_m, depth_m = size_m
    base_y_m = CAMERA_HEIGHT_M - elevation_m
    axes = (x_m - width_m / 2, x_m + width_m / 2), (base_y_m - height_m, base_y_m), (near_z_m, near_z_m + depth_m)
    corners = np.array(list(product(*axes))) @ make_rotation_matrix(0, math.radians(pitch_deg), 0)
    pixels = FOCAL_PX * corners[:, :2] / corners[:, 2:].clip(0.1) + np.array(FRAME_SIZE) / 2
    box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)]).clip(0, FRAME_SIZE * 2)
    return box if (box[2:] - box[:2]).min() > 6 else None


def simulate_boxes(duration_s, label, get_box):
    return [make_observation(index / FPS, [(label, get_box(index / FPS))]) for index in range(round(duration_s * FPS))]


def add_walkway(observations, wall_range_m=math.inf, pitch_rad=0.0, forward_m=0.25):
    """Add a ground plane, with a building at `wall_range_m` in every direction, to every third observation."""
    ranges = dict.fromkeys(FreeSpaceProfile.__annotations__, np.full(PROFILE_COLUMN_COUNT, np.inf, np.float16))
    profile = replace(
        FreeSpaceProfile(**ranges),
        half_width_tan=FRAME_SIZE[0] / 2 / FOCAL_PX,
        obstacle_m=np.full(PROFILE_COLUMN_COUNT, wall_range_m, np.float16),
        obstacle_class=np.full(PROFILE_COLUMN_COUNT, SurfaceClass.STRUCTURE, np.uint8),
    )
    walkway = WalkwayObservation(
        EgoMotion(pitch_rad, 0.0, math.radians(1), forward_m=forward_m, is_tracked=True), profile
    )
    return [
        replace(observation, walkway=walkway) if index % 3 == 0 else observation
        for index, observation in enumerate(observations)
    ]


def estimate_hazards(observations):
    estimator = HazardEstimator(CAMERA_HEIGHT_M)
    return [hazard for observation in observations for hazard in estimator.update(observation)]


@pytest.mark.parametrize("seed", range(4))
def test_distant_parked_car_with_a_jittering_box_is_not_approaching(seed):
    rng = np.random.default_rng(seed)
    observations = simulate_boxes(8, "car", lambda t: project_cuboid(3, 30 - 1.3 * t, CAR_SIZE_M) + rng.normal(0, 1, 4))
    assert not any(hazard.is_fast or hazard.level for hazard in estimate_hazards(observations))


def test_car_behind_a_shop_window_gets_no_notice():
    observations = simulate_boxes(3, "car", lambda t: project_cuboid(0, 45 - 6 * t, CAR_SIZE_M))
    assert WarningLevel.NOTICE in {hazard.level for hazard in estimate_hazards(add_walkway(observations))}
    assert not any(hazard.level for hazard in estimate_hazards(add_walkway(observations, wall_range_m=4)))


@pytest.mark.parametrize(("range_m", "speed_m_s"), [(2.5, 8), (4, 12), (8, 5)])
def test_car_that_crosses_in_front_of_a_standing_wearer_is_not_announced(range_m, speed_m_s):
    observations = simulate_boxes(4, "car", lambda t: project_cuboid(speed_m_s * (2 - t), range_m, CROSSING_CAR_SIZE_M))
    assert collect_cues(observations) == []


def test_car_from_the_right_is_not_called_left_while_it_is_still_nearly_ahead():
    observations = simulate_boxes(3, "car", lambda t: project_cuboid(3 - 1.5 * t, 40 - 8 * t, CAR_SIZE_M))
    hazards = estimate_hazards(observations)
    assert -15 < hazards[-1].bearing_deg < 0
    assert "left" not in {hazard.direction for hazard in hazards}


def test_car_that_emerges_from_behind_another_object_is_not_announced():
    def get_box(t):
        left, top, right, bottom = project_cuboid(-3, 20, CROSSING_CAR_SIZE_M)
        visible_fraction = min(0.3 + t, 1)
        return left, bottom - visible_fraction * (bottom - top), left + visible_fraction * (right - left), bottom

    assert collect_cues(simulate_boxes(4, "car", get_box)) == []


@pytest.mark.parametrize("pitch_deg", [0, -15, -25])
@pytest.mark.parametrize("x_m", [0, 0.6])
def test_parked_car_in_the_path_is_urgent_with_the_camera_tilted_down(pitch_deg, x_m):
    observations = simulate_boxes(7.5, "car", lambda t: project_cuboid(x_m, 9.6 - 1.2 * t, CAR_SIZE_M, 0, pitch_deg))
    cues = collect_cues(observations)
    assert [cue.key for cue in cues] == ["notice", "urgent"]
    assert 8 - cues[1].t >= 2


@pytest.mark.parametrize(("clearance_m", "expected_cues"), [(0.65, [("notice", "right")]), (1.5, [])])
def test_parked_car_beside_the_path_gets_a_notice_only_within_reach(clearance_m, expected_cues):
    x_m = clearance_m + CAR_SIZE_M[0] / 2
    cues = collect_cues(simulate_boxes(7, "car", lambda t: project_cuboid(x_m, 9.6 - 1.2 * t, CAR_SIZE_M)))
    assert [(cue.key, cue.hazard.direction) for cue in cues] == expected_cues


@pytest.mark.parametrize("rise_s", [0.3, 0.6, 1.0])
def test_hand_that_rises_towards_the_lens_is_not_a_person(rise_s):
    def get_box(t):
        progress = min(t / rise_s, 1) * (1 + 0.1 * math.sin(4 * t)) / 1.1
        return 280 - 190 * progress, 400 - 330 * progress, 360 + 190 * progress, FRAME_SIZE[1]

    assert collect_cues(simulate_boxes(4, "person", get_box)) == []


@pytest.mark.parametrize("height_m", [1.0, 1.7])
def test_person_on_a_poster_overhead_is_not_announced(height_m):
    size_m = 0.3 * height_m, height_m, 0
    assert collect_cues(simulate_boxes(9, "person", lambda t: project_cuboid(0, 12 - 1.3 * t, size_m, 2.6))) == []


def test_distant_child_is_ranged_from_the_ground():
    observations = list(simulate_scene(5, ("person", lambda t: (0, 7.8), 1.0, 0.32)))
    assert estimate_hazards(add_walkway(observations))[-1].distance_m == pytest.approx(7.8, rel=0.1)
    # Without the ground's pitch, a child could be an adult at 13.4 m seen by a tilted camera.
    assert estimate_hazards(observations)[-1].distance_m < 1.4 * 7.8


def test_ground_pitch_measured_at_a_standstill_is_ignored():
    observations = add_walkway(simulate_scene(3, ("person", lambda t: (0, 12))), pitch_rad=-1.1, forward_m=0.0)
    assert estimate_hazards(observations)[-1].distance_m == pytest.approx(12, rel=0.1)


@pytest.mark.parametrize("reflection_m", [0, 1.3, 1.7])
def test_reflection_on_a_wet_road_does_not_shorten_the_distance(reflection_m):
    box = project_cuboid(0.5, 9, (0.55, 1.7 + reflection_m, 0), elevation_m=-reflection_m)
    assert estimate_hazards(simulate_boxes(3, "person", lambda t: box))[-1].distance_m == pytest.approx(9, rel=0.15)


@pytest.mark.parametrize(("bloom_px", "distant_score"), [(0, 0.85), (10, 0.35)])
def test_headlight_bloom_does_not_delay_the_warning_of_a_van(bloom_px, distant_score):
    """On rendered frames, bloom dilates the box a little and halves the score until the vehicle is near."""

    def get_box(t):
        box = project_cuboid(0, 56 - 8 * t, (2.0, 2.1, 5.0))
        size_px = np.tile(box[2:] - box[:2], 2)
        return box + (np.hypot(size_px, bloom_px) - size_px) / 2 * (-1, -1, 1, 1)

    observations = simulate_boxes(6, "car", get_box)
    for observation in observations:
        observation.detections.scores[:] = distant_score if observation.t < 4 else 0.85
    cues = collect_cues(observations)
    assert 7 - cues[0].t >= 4.5
    assert cues[-1].key == "urgent"
