import math

import pytest
from builders import collect_cues, make_observation, project_box, simulate_scene
from hypothesis import given
from hypothesis import strategies as st

from wearable.guidance.hazards.estimator import HazardEstimator

CAMERA_HEIGHT_M = 1.6
CAR_SIZE_M = 1.55, 1.8


def estimate_last_hazard(observations):
    estimator = HazardEstimator(CAMERA_HEIGHT_M)
    (hazard,) = [estimator.update(observation) for observation in observations][-1]
    return hazard


@pytest.mark.parametrize("fps", [6, 10, 30, 60])
def test_head_on_person_gets_a_notice_near_5_s_and_an_urgent_warning_near_2_5_s(fps):
    notice, urgent = collect_cues(simulate_scene(8, ("person", lambda t: (0, 20 - 2.5 * t)), fps=fps))
    assert (notice.key, urgent.key) == ("notice", "urgent")
    assert 8 - notice.t == pytest.approx(5, abs=0.6)
    assert 8 - urgent.t == pytest.approx(2.5, abs=0.4)
    assert urgent.hazard.direction == "ahead"
    assert urgent.hazard.distance_m == pytest.approx(20.3 - 2.5 * urgent.t, rel=0.05)  # to the body, not the foot
    assert urgent.hazard.ttc_s == pytest.approx(8 - urgent.t, rel=0.1)


@pytest.mark.parametrize(("x_m", "direction"), [(-0.9, "left"), (0.9, "right")])
def test_passer_by_gets_one_notice_on_their_side(x_m, direction):
    (cue,) = collect_cues(simulate_scene(8, ("person", lambda t: (x_m, 20 - 2.5 * t))))
    assert (cue.key, cue.hazard.direction) == ("notice", direction)
    assert cue.hazard.bearing_deg * x_m > 0


@pytest.mark.parametrize(
    "actor",
    [
        ("person", lambda t: (0, 3 + t)),
        ("person", lambda t: (0.3, 4)),
        ("person", lambda t: (3, 20 - 2.5 * t)),
        ("car", lambda t: (3.2, 12 - 1.2 * t), *CAR_SIZE_M),
        ("traffic light", lambda t: (0, 10 - 1.2 * t), 3, 0.4),
    ],
    ids=["receding", "walking along", "passing wide", "parked off the path", "overhead"],
)
def test_harmless_object_is_not_announced(actor):
    assert collect_cues(simulate_scene(8, actor)) == []


def test_moving_car_is_announced_earlier_than_a_person():
    notice, urgent = collect_cues(simulate_scene(8.8, ("car", lambda t: (0, 54 - 6 * t), *CAR_SIZE_M)))
    assert notice.hazard.is_fast
    assert 9 - notice.t > 6.5
    assert 9 - urgent.t == pytest.approx(4, abs=0.5)


def test_head_scanning_does_not_hide_a_collision_course():
    def get_yaw(t):
        return math.radians(20) * math.sin(1.5 * t)

    cues = collect_cues(simulate_scene(8, ("person", lambda t: (0, 20 - 2.5 * t)), yaw=get_yaw))
    assert [cue.key for cue in cues] == ["notice", "urgent"]
    assert cues[1].hazard.bearing_deg == pytest.approx(-math.degrees(get_yaw(cues[1].t)), abs=1.5)


def test_following_a_passer_by_with_the_head_is_not_a_collision_course():
    def get_yaw(t):
        return math.atan2(2.5, 20 - 2.5 * t)

    assert collect_cues(simulate_scene(7.5, ("person", lambda t: (2.5, 20 - 2.5 * t)), yaw=get_yaw)) == []


@pytest.mark.parametrize("yaw_deg", [-20, 20])
def test_collision_course_is_urgent_while_the_head_points_off_the_path(yaw_deg):
    cues = collect_cues(simulate_scene(8, ("person", lambda t: (0, 20 - 2.5 * t)), yaw=lambda t: math.radians(yaw_deg)))
    assert cues[-1].key == "urgent"
    assert 8 - cues[-1].t >= 2


def test_crossing_person_on_a_collision_course_is_urgent():
    cues = collect_cues(simulate_scene(6, ("person", lambda t: (-0.6 * (6 - t), 1.5 * (6 - t)))))
    assert [(cue.key, cue.hazard.direction) for cue in cues] == [("notice", "left"), ("urgent", "left")]


@pytest.mark.parametrize(
    ("height_m", "width_m", "z_m"),
    [(1.1, 0.33, 5), (1.1, 0.33, 2.5), (1.25, 0.75, 5), (1.7, 0.5, 2), (1.7, 0.5, 1), (1.2, 0.36, 1.5)],
    ids=["child", "truncated child", "seated", "truncated legs", "only the chest", "only a child's head"],
)
def test_short_or_truncated_person_is_not_ranged_too_far(height_m, width_m, z_m):
    hazard = estimate_last_hazard(simulate_scene(2, ("person", lambda t: (0, z_m), height_m, width_m)))
    assert 0.6 * z_m < hazard.distance_m < 1.25 * z_m


def test_person_truncated_by_the_side_of_the_image_is_not_ranged_too_far():
    hazard = estimate_last_hazard(simulate_scene(2, ("person", lambda t: (1.25, 2))))
    assert hazard.distance_m < 1.3 * math.hypot(1.25, 2)


def test_rider_takes_the_label_of_the_two_wheeler():
    def get_position(t):
        return 0, 36 - 6 * t

    cues = collect_cues(simulate_scene(5.5, ("person", get_position), ("bicycle", get_position, 1.05, 0.55)))
    assert [(cue.key, cue.hazard.label) for cue in cues] == [("notice", "bicycle"), ("urgent", "bicycle")]


def test_track_survives_a_short_detection_gap():
    estimator = HazardEstimator(CAMERA_HEIGHT_M)
    hazard_ids = set()
    for observation in simulate_scene(4, ("person", lambda t: (1, 15 - 2 * t))):
        is_missed = 2 < observation.t < 2.8
        hazards = estimator.update(make_observation(observation.t) if is_missed else observation)
        hazard_ids.update(hazard.hazard_id for hazard in hazards)
    assert len(hazard_ids) == 1


def test_single_frame_false_positive_gives_no_hazard():
    estimator = HazardEstimator(CAMERA_HEIGHT_M)
    for index in range(10):
        objects = [("person", project_box(0, 3))] if index == 3 else []
        assert not estimator.update(make_observation(index / 15, objects))


BOXES = st.builds(
    lambda x, y, width, height: (x, y, min(x + width, 640), min(y + height, 480)),
    st.sampled_from([0, 100, 104, 300, 639]),
    st.sampled_from([0, 200, 204, 479]),
    st.sampled_from([0.01, 40, 44, 640]),
    st.sampled_from([0.01, 100, 110, 480]),
)
OBJECTS = st.lists(st.tuples(st.sampled_from(["person", "car", "truck", "bicycle", "kite"]), BOXES), max_size=4)
ROTATIONS = st.none() | st.tuples(*[st.floats(-0.3, 0.3)] * 3)
SEGMENTS = st.tuples(st.sampled_from([0, 0.001, 0.07, 0.5, 3]), OBJECTS, ROTATIONS, st.integers(1, 8))


@given(st.lists(SEGMENTS, max_size=12))
def test_any_boxes_give_finite_hazards(segments):
    estimator = HazardEstimator(CAMERA_HEIGHT_M)
    t = 0.0
    for dt, objects, rotation_rad, frame_count in segments:
        for _ in range(frame_count):
            t += dt
            for hazard in estimator.update(make_observation(t, objects, rotation_rad=rotation_rad)):
                values = hazard.bearing_deg, hazard.distance_m, hazard.clearance_m, hazard.closing_speed_m_s
                assert math.isfinite(sum(values) + (hazard.ttc_s or 0))
                assert hazard.distance_m > 0
                assert hazard.ttc_s or not hazard.level
