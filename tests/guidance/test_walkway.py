"""Walkway warnings and the wearer's state, from exact free-space profiles."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from walkway_builders import NO_DETECTIONS, PlanWalker, Segment, make_pole, make_transverse_segment

from wearable.config import Settings
from wearable.events import CUE_SPECS, Button, CueKey
from wearable.feedback.phrases import select_fragments
from wearable.guidance.engine import GuidanceEngine
from wearable.guidance.walkway.odometry import Odometry
from wearable.messages import Crosswalk, Detections, Observation
from wearable.walkway_messages import WearerState

SPEED_M_S = 1.25


def test_pole_gets_one_notice_and_one_urgent_warning_after_it_leaves_the_image():
    walker = PlanWalker([make_pole(0.0, 9.0)]).walk(7)
    assert walker.list_warnings() == [("notice", "pole"), ("urgent", "pole")]
    notice, urgent = (cue for cue in walker.cues if cue.hazard)
    assert 9 / SPEED_M_S - notice.t == pytest.approx(3.2, abs=0.3)
    assert 9 / SPEED_M_S - urgent.t == pytest.approx(1.6, abs=0.2)
    assert urgent.hazard.distance_m == pytest.approx(9 - SPEED_M_S * urgent.t, abs=0.15)


def test_corridor_follows_the_direction_of_travel_and_not_the_head():
    head_yaw_rad = math.radians(20)
    pole_in_gaze = make_pole(2.0, 6.0)
    walker = PlanWalker([pole_in_gaze, make_pole(0.0, 9.0)]).walk(6, get_yaw_rad=lambda t: head_yaw_rad)
    assert walker.list_warnings() == [("notice", "pole"), ("urgent", "pole")]
    assert next(cue for cue in walker.cues if cue.hazard).hazard.bearing_deg == pytest.approx(-20, abs=2)
    assert walker.engine.wearer_state.travel_bearing_deg == pytest.approx(-20, abs=1)


def test_pole_is_remembered_while_the_head_is_turned_away():
    walker = PlanWalker([make_pole(0.0, 9.0)]).walk(7, get_yaw_rad=lambda t: math.radians(min(max(t - 3, 0) * 60, 60)))
    assert walker.list_warnings() == [("notice", "pole"), ("urgent", "pole")]


def test_motor_on_the_side_of_the_pole_pulses_faster_as_it_nears():
    walker = PlanWalker([make_pole(0.28, 9.0)]).walk(7)
    pulses = [cue for cue in walker.cues if cue.key == "proximity"]
    intervals_s = [second.t - first.t for first, second in pairwise(pulses)]
    assert {cue.side for cue in pulses} == {"right"}
    assert intervals_s[-1] < intervals_s[0]


@pytest.mark.parametrize(
    "segments",
    [
        [Segment("obstacle_m", (0.55, -5), (0.55, 30))],
        [make_pole(-0.6, z_m) for z_m in range(4, 20, 2)],
        [Segment("road_from_m", (-0.4, -5), (-0.4, 30))],
    ],
    ids=["wall", "row of poles", "kerb"],
)
def test_hazard_beside_the_path_is_not_announced(segments):
    assert PlanWalker(segments).walk(7, get_yaw_rad=lambda t: 0.3 * math.sin(1.5 * t)).list_warnings() == []


def test_obstacle_in_a_few_masks_is_not_announced():
    walker = PlanWalker([]).walk(3)
    walker.segments = [make_pole(0.0, walker.z_m + 4.5)]
    walker.walk(0.4).segments = []
    assert walker.walk(3).list_warnings() == []


def test_nothing_is_announced_until_the_wearer_walks():
    walker = PlanWalker([make_pole(0.0, 3.8)]).walk(3, speed_m_s=0)
    assert walker.cues == []
    assert walker.engine.wearer_state.motion == "standing"
    assert walker.walk(1).list_warnings() == [("notice", "pole")]


@pytest.mark.parametrize(
    ("layer", "expected_warnings"),
    [
        ("obstacle_m", [("notice", "wall"), ("urgent", "wall")]),
        ("overhead_m", [("notice", "overhead"), ("urgent", "overhead")]),
        ("drop_m", [("notice", "drop"), ("urgent", "drop")]),
        ("stairs_m", [("notice", "stairs")]),
        ("road_from_m", [("notice", "kerb")]),
    ],
)
def test_each_layer_has_its_label(layer, expected_warnings):
    assert PlanWalker([make_transverse_segment(layer, 8.0)]).walk(6).list_warnings() == expected_warnings


def test_drifting_towards_the_road_names_its_side():
    walker = PlanWalker([Segment("road_from_m", (2.4, 0), (-2.4, 16))]).walk(6)
    assert [(cue.hazard.label, cue.hazard.direction) for cue in walker.cues if cue.hazard] == [("kerb", "right")]


def test_guide_dog_profile_keeps_head_height_notices_and_drops_pole_notices():
    settings = Settings(profile="guide-dog")
    overhang = Segment("overhead_m", (-0.5, 8), (0.5, 8))
    assert PlanWalker([overhang], settings).walk(6).list_warnings() == [("notice", "overhead"), ("urgent", "overhead")]
    assert PlanWalker([make_pole(0.0, 8.0)], settings).walk(6).list_warnings() == [("urgent", "pole")]


def test_location_follows_a_crossing_and_survives_a_wait_at_the_kerb():
    walker = PlanWalker([make_transverse_segment("road_from_m", 8.0), make_transverse_segment("road_to_m", 16.0)])
    assert walker.walk(4).engine.wearer_state.location == "sidewalk"
    state = walker.walk(1.8).walk(8, speed_m_s=0).engine.wearer_state
    assert (state.motion, state.location) == ("standing", "kerb")
    assert state.next_kerb_m == pytest.approx(0.75, abs=0.25)
    state = walker.walk(4).engine.wearer_state
    assert state.location == "road"
    assert state.far_kerb_m == pytest.approx(3.75, abs=0.3)
    assert walker.walk(4).engine.wearer_state.location == "sidewalk"
    assert walker.list_warnings() == [("notice", "kerb")]


def test_state_is_unknown_and_hazards_are_withdrawn_when_keyframes_stop():
    walker = PlanWalker([make_pole(0.0, 9.0)]).walk(4.4)
    assert walker.engine.walkway.get_hazards(walker.t)
    walker.engine.step(walker.t + 1.5)
    assert walker.engine.wearer_state == WearerState()
    assert walker.engine.walkway.get_hazards(walker.t + 1.5) == []


def test_describe_starts_with_the_surface_and_the_path_and_ends_with_people():
    walker = PlanWalker([make_pole(0.0, 11.0)]).walk(4.8).walk(1, speed_m_s=0)
    cues = []
    for index in range(20):
        observation = replace(
            walker.make_observation(speed_m_s=0, yaw_rad=0),
            detections=Detections(np.array([[100.0, 230, 130, 330]]), np.array([0.9]), ("person",)),
            crosswalk=Crosswalk(bearing_deg=25, heading_deg=None, is_near=False),
        )
        cues += walker.engine.step(walker.t, observation, [Button.DESCRIBE] if index == 5 else [])
    answer = [select_fragments(cue, Settings())[:2] for cue in cues if CUE_SPECS[cue.key].earcon == "answer"]
    assert answer == [("paving underfoot",), ("pole", "ahead"), ("crossing", "right"), ("person", "left")]


def test_describe_of_an_empty_path_says_nothing_recognised():
    walker = PlanWalker([]).walk(5).walk(2, pressed_buttons=[Button.DESCRIBE])
    assert [cue.key for cue in walker.cues] == [CueKey.UNDERFOOT_SIDEWALK, CueKey.UNRECOGNISED]


@pytest.mark.parametrize(
    ("layer", "slope", "expected_noun"),
    [
        ("stairs_m", 1, "stairs up"),
        ("stairs_m", -1, "stairs down"),
        ("stairs_m", 0, "stairs"),
        ("road_from_m", 1, "road"),
        ("drop_m", 0, "edge"),
        ("overhead_m", 0, "head height"),
    ],
)
def test_notice_names_the_hazard_and_the_distance_when_the_number_is_heard(layer, slope, expected_noun):
    walker = PlanWalker([make_transverse_segment(layer, 8.0)], stairs_slope=slope).walk(4)
    assert select_fragments(walker.cues[0], Settings()) == (expected_noun, "ahead", "two metres")


@pytest.mark.parametrize(
    ("cameras", "failed_cameras", "expected_count"),
    [(("thermal",), (), 1), (("visible", "thermal"), ("visible",), 1), (("visible", "thermal"), (), 0)],
)
def test_thermal_camera_alone_says_once_that_path_hazards_are_missed(cameras, failed_cameras, expected_count):
    engine = GuidanceEngine(Settings(), lambda cue: 0.5, cameras=cameras)
    keys = []
    for index in range(100):
        for camera in (camera for camera in cameras if camera not in failed_cameras):
            observation = Observation(index / 10, (640, 480), 492.0, NO_DETECTIONS, camera=camera)
            keys += [cue.key for cue in engine.step(observation.t, observation, failed_cameras=failed_cameras)]
    assert keys.count(CueKey.WALKWAY_UNWATCHED) == expected_count


@pytest.mark.parametrize(
    ("pole_x_m", "turn_rate_deg_s", "expected_keys"),
    [(0.2, 0, ["notice", "urgent"]), (0.2, 20, ["notice"]), (0.0, 20, ["notice", "urgent"])],
)
def test_only_a_pole_dead_ahead_is_urgent_on_a_bend(pole_x_m, turn_rate_deg_s, expected_keys, monkeypatch):
    update_odometry = Odometry.update

    def update_and_report_turn(odometry, t, ego_motion):
        update_odometry(odometry, t, ego_motion)
        odometry.turn_rate_rad_s = math.radians(turn_rate_deg_s)

    monkeypatch.setattr(Odometry, "update", update_and_report_turn)
    walker = PlanWalker([make_pole(pole_x_m, 9.0)]).walk(7)
    assert [key for key, _ in walker.list_warnings()] == expected_keys
