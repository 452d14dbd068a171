"""Guidance with a thermal camera, alone and beside a visible one."""

import math
from dataclasses import replace

import pytest
from builders import make_observation, simulate_scene
from hypothesis import given, settings
from hypothesis import strategies as st

from wearable.class_definitions import COMMON_DEFINITIONS, build_class_table
from wearable.config import Settings, ThermalSettings
from wearable.events import Button
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Signal
from wearable.object_classes import OBJECT_CLASSES

RENDERER = CueRenderer(Settings())
BOTH_CAMERAS = "visible", "thermal"
FIELDS_BY_STATE = {"ok": {}, "blank": {"is_blank": True}, "frozen": {"is_repeated": True}}
ALIGNED_MOUNT = ThermalSettings()


def convert_to_thermal(observation):
    """Return `observation` as a thermal camera with a 1.2 times longer lens would report it."""
    boxes = ((observation.detections.boxes - (320, 240) * 2) * 1.2 + (320, 240) * 2).clip(0, (640, 480) * 2)
    return replace(
        observation,
        detections=replace(observation.detections, boxes=boxes).select_rows(boxes[:, 2] - boxes[:, 0] > 4),
        focal_px=observation.focal_px * 1.2,
        camera="thermal",
        max_shutter_pause_s=3.5,
        is_monochrome=True,
    )


def run_cameras(
    duration_s, visible=None, thermal=None, get_failed=lambda t: (), get_signals=lambda t: (), press_t=None
):
    """`visible` and `thermal` each map a time to a key of `FIELDS_BY_STATE`, or to "off"."""
    cameras = [camera for camera, get_state in zip(BOTH_CAMERAS, (visible, thermal), strict=True) if get_state]
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s, cameras=cameras)
    cues = []
    for index in range(round(duration_s * 18)):
        t = index / 18
        observations = []
        if visible and visible(t) != "off":
            observations.append(make_observation(t, signals=get_signals(t), **FIELDS_BY_STATE[visible(t)]))
        if thermal and thermal(t) != "off" and index % 2:
            observations.append(convert_to_thermal(make_observation(t, **FIELDS_BY_STATE[thermal(t)])))
        for observation in observations or [None]:
            buttons = [Button.CROSSING] if t == press_t else []
            cues += engine.step(t, observation, buttons, failed_cameras=get_failed(t))
    return [cue for cue in cues if cue.key not in ("heartbeat", "waiting", "walking", "walkway_unwatched")]


def get_keys(cues):
    return [cue.key for cue in cues]


def make_outage(start_t, end_t, state):
    return lambda t: state if start_t <= t < end_t else "ok"


def get_ok_state(t):
    return "ok"


@pytest.mark.parametrize("state", ["off", "frozen"])
def test_shutter_pause_gives_one_tick_and_a_long_pause_is_a_fault(state):
    assert get_keys(run_cameras(15, thermal=make_outage(5, 8, state))) == ["no_colour", "shutter"]
    cues = run_cameras(15, thermal=make_outage(5, 11, state))
    assert get_keys(cues) == ["no_colour", "shutter", "stalled" if state == "off" else "frozen", "recovered"]
    assert cues[1].t < 6
    assert cues[2].t < 8.6


def test_failed_camera_gets_no_shutter_allowance():
    cues = run_cameras(8, thermal=make_outage(5, 9, "off"), get_failed=lambda t: ["thermal"] if t > 5 else [])
    assert [(cue.key, cue.t) for cue in cues[1:]] == [("stalled", pytest.approx(5.8, abs=0.15))]


def test_frequent_pauses_are_a_fault():
    assert "stalled" in get_keys(run_cameras(15, thermal=lambda t: "ok" if t % 3 < 0.2 else "off"))


def test_blank_frames_are_a_fault_only_after_the_warm_up():
    assert get_keys(run_cameras(8, thermal=make_outage(0, 2.5, "blank"))) == ["no_colour"]
    assert get_keys(run_cameras(8, thermal=make_outage(0, 9, "blank"))) == ["blank"]


@pytest.mark.parametrize(
    ("camera", "state", "key"),
    [
        ("visible", "off", "visible_lost"),
        ("visible", "frozen", "visible_lost"),
        ("visible", "blank", "visible_dark"),
        ("thermal", "off", "thermal_lost"),
        ("thermal", "frozen", "thermal_lost"),
        ("thermal", "blank", "thermal_covered"),
    ],
)
@pytest.mark.parametrize("start_t", [0, 5])
def test_fault_and_recovery_name_the_camera(camera, state, key, start_t):
    states = {"visible": get_ok_state, "thermal": get_ok_state, camera: make_outage(start_t, 30, state)}
    cues = run_cameras(40, **states)
    assert get_keys(cues) == [key, f"{camera}_recovered"]
    assert cues[1].t < 32.5


def test_shutter_pause_is_not_announced_while_the_other_camera_works():
    assert not run_cameras(15, get_ok_state, make_outage(5, 8, "frozen"))
    cues = run_cameras(15, make_outage(1, 99, "blank"), make_outage(8, 11, "frozen"))
    assert get_keys(cues) == ["visible_dark", "shutter"]


def test_loss_of_both_cameras_is_a_vision_fault():
    cues = run_cameras(40, make_outage(3, 34, "off"), make_outage(8, 24, "off"), get_failed=lambda t: BOTH_CAMERAS)
    assert get_keys(cues) == ["visible_lost", "stalled", "stalled", "thermal_recovered", "visible_recovered"]


def test_recurring_darkness_is_debounced():
    assert get_keys(run_cameras(200, lambda t: "blank", get_ok_state)) == ["visible_dark"]
    assert len(run_cameras(200, lambda t: "blank" if t % 12 < 6 else "ok", get_ok_state)) == 3


def test_loss_of_the_visible_camera_withdraws_walk():
    def get_signals(t):
        return (Signal(320, 200, 30, "walk" if t > 3 else "dont_walk"),)

    cues = run_cameras(14, make_outage(7, 99, "off"), get_ok_state, get_signals=get_signals, press_t=13)
    assert get_keys(cues) == ["dont_walk", "walk_started", "signal_lost", "visible_lost", "no_colour"]
    assert cues[2].t <= 7.5


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.sampled_from(["ok", "off", "blank", "frozen"])] * 2), min_size=1, max_size=4))
def test_after_any_history_the_last_cue_about_a_lost_camera_is_its_loss(state_pairs):
    def make_camera(index, final_state):
        return lambda t: state_pairs[int(t / 3)][index] if t < 3 * len(state_pairs) else final_state

    keys = get_keys(run_cameras(3 * len(state_pairs) + 12, make_camera(0, "ok"), make_camera(1, "off")))
    assert [key for key in keys if key.startswith("thermal") or key == "recovered"][-1] == "thermal_lost"


def fuse_cameras(visible_observations, thermal_observations, mount=ALIGNED_MOUNT):
    """Return the spoken warnings without their distances, and the largest number of simultaneous hazards."""
    engine = GuidanceEngine(Settings(thermal=mount), RENDERER.get_duration_s, cameras=BOTH_CAMERAS)
    texts = []
    max_hazard_count = 0
    observations = [*visible_observations, *map(convert_to_thermal, thermal_observations)]
    for observation in sorted(observations, key=lambda observation: observation.t):
        cues = engine.step(observation.t, observation)
        texts += [RENDERER.render_cue(cue).text for cue in cues if cue.hazard and cue.is_audible]
        max_hazard_count = max(max_hazard_count, len(engine.hazards))
    return [text.partition(",")[0] for text in texts], max_hazard_count


def get_passer_by_position(t):
    return -0.9, 20 - 2.4 * t


def get_head_on_position(t):
    return 0, 20 - 2.4 * t


def keep_detections_between(observations, start_t, end_t):
    return [
        observation
        if start_t <= observation.t < end_t
        else make_observation(observation.t, rotation_rad=observation.rotation_rad)
        for observation in observations
    ]


@pytest.mark.parametrize(
    ("visible_interval", "thermal_interval"),
    [((0, 9), (0, 9)), ((0, 0), (0, 9)), ((0, 9), (0, 0)), ((0, 4.5), (4, 9)), ((4.5, 9), (0, 5))],
)
def test_one_person_is_announced_once_whichever_camera_detects_them(visible_interval, thermal_interval):
    def simulate_camera(fps, interval):
        actor = "person", get_passer_by_position
        observations = simulate_scene(7.3, actor, yaw=lambda t: 0.15 * math.sin(2 * t), fps=fps)
        return keep_detections_between(observations, *interval)

    (text,), max_hazard_count = fuse_cameras(
        simulate_camera(30, visible_interval), simulate_camera(9, thermal_interval)
    )
    assert text.startswith("Person")
    assert max_hazard_count == 1


def test_two_people_each_detected_by_one_camera_are_not_merged():
    visible = simulate_scene(7, ("person", get_passer_by_position))
    thermal = simulate_scene(7, ("person", lambda t: (0.9, 20 - 2.4 * t)))
    assert fuse_cameras(visible, thermal)[1] == 2


def test_mount_offset_is_compensated():
    mount = ThermalSettings(right_deg=16, right_m=0.3)
    visible = list(simulate_scene(7.5, ("person", get_head_on_position)))
    thermal = list(
        simulate_scene(7.5, ("person", lambda t: (-0.3, 20 - 2.4 * t)), yaw=lambda t: math.radians(16), fps=9)
    )
    assert fuse_cameras(visible, thermal, mount) == (["Person ahead", "Person ahead"], 1)
    assert fuse_cameras(visible, thermal)[1] == 2
    assert fuse_cameras(keep_detections_between(visible, 0, 0), thermal, mount)[0][0] == "Person ahead"


@pytest.mark.parametrize(
    ("label", "noun"),
    [
        ("wheelchair", "Wheelchair"),
        ("person with wheelchair", "Wheelchair"),
        ("person with rollator", "Rollator"),
        ("person with crutches", "Crutches"),
        ("person with walking stick", "Stick user"),
        ("person with blindstick", "White cane"),
        ("person with luggage", "Luggage"),
        ("person with stroller", "Stroller"),
        ("person with bicycle", "Bicycle"),
        ("person with luggage trolley", "Trolley"),
        ("person with dog", "Dog handler"),
    ],
)
def test_person_with_an_aid_is_one_track_with_the_name_of_the_aid(label, noun):
    size_m = OBJECT_CLASSES[label].height_m, OBJECT_CLASSES[label].width_m
    with_aid = simulate_scene(7, (label, get_head_on_position, *size_m))
    without_aid = simulate_scene(7, ("person", get_head_on_position, *size_m))
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s)
    cues = []
    for index, (aid_observation, person_observation) in enumerate(zip(with_aid, without_aid, strict=True)):
        is_aid_missed = index % 4 == 3
        cues += engine.step(aid_observation.t, person_observation if is_aid_missed else aid_observation)
    assert [RENDERER.render_cue(cue).text.partition(",")[0] for cue in cues] == [f"{noun} ahead"] * 2
    assert cues[1].hazard.distance_m == pytest.approx(get_head_on_position(cues[1].t)[1], rel=0.1)
    assert cues[1].hazard.hazard_id == 1
    assert label in OBJECT_CLASSES


def test_specific_label_of_either_camera_is_used():
    visible, thermal = (
        simulate_scene(7, (label, get_passer_by_position, 1.3, 0.7)) for label in ("person", "person with wheelchair")
    )
    assert fuse_cameras(visible, thermal) == (["Wheelchair left"], 1)


def test_added_class_is_fused_with_the_thermal_track_of_its_group():
    class_table = build_class_table([COMMON_DEFINITIONS["child"]])
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s, cameras=BOTH_CAMERAS, class_table=class_table)
    scenes = (simulate_scene(1, (label, lambda t: (0, 8), 1.2, 0.35)) for label in ("child", "person"))
    for visible, thermal in zip(*scenes, strict=True):
        engine.step(visible.t, visible)
        engine.step(thermal.t, convert_to_thermal(thermal))
    assert [hazard.label for hazard in engine.hazards] == ["child"]
