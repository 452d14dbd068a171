import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wearable.messages import Detections
from wearable.roadside.controller import CrossingController
from wearable.roadside.groups import MOBILITY_CLASSES, map_classes_to_groups
from wearable.roadside.messages import CameraResult, ExtensionRequest, PhaseUpdate
from wearable.roadside.polygon import contains_point, validate_polygon
from wearable.roadside.site import CrossingConfig, ExtensionRules, SiteCameraConfig, SiteConfig
from wearable.roadside.site_controller import REQUEST_TTL_S, SiteController

EXPECTED_EXTENSION_S = {"person": 0, "car": 0, "person with blindstick": 8}
EXPECTED_EXTENSION_S |= {f"person with {aid}": 6 for aid in ("wheelchair", "rollator", "crutches", "walking stick")}
EXPECTED_EXTENSION_S |= {
    f"person with {load}": 3 for load in ("luggage", "stroller", "bicycle", "luggage trolley", "dog")
}
WHITE_CANE = "person with blindstick"
WHEELCHAIR = "person with wheelchair"
DOG = "person with dog"
SQUARE = ((100, 100), (500, 100), (500, 400), (100, 400))
CROSSING = CrossingConfig("north", 4, (SiteCameraConfig(0, SQUARE), SiteCameraConfig(1, SQUARE)))
GREEN_START_T = 2
GREEN_END_T = 6
DT = 0.125
FRAME_COUNT_RULES = ExtensionRules(tracking=False)
rules_strategy = st.builds(
    ExtensionRules,
    absence_frames=st.integers(1, 5),
    tracking=st.booleans(),
    anyone_cap_s=st.integers(1, 8),
    cap_s=st.integers(1, 8),
)


def make_detections(*labels, x=300, y=300, score=0.8):
    boxes = np.array([(x - 15, y - 80, x + 15, y)] * len(labels), float).reshape(-1, 4)
    return Detections(boxes, np.full(len(labels), score), labels)


def detect_nothing(t):
    return make_detections()


def simulate_requests(
    first_camera,
    second_camera=detect_nothing,
    rules=FRAME_COUNT_RULES,
    classes=EXPECTED_EXTENSION_S,
    phase=lambda t: PhaseUpdate(t, t >= GREEN_START_T),
    duration_s=18,
):
    """Each camera maps a time to its result, or to None for no frame. By default green never ends."""
    controller = CrossingController(CROSSING, rules, map_classes_to_groups(list(classes)))
    requests = {}
    for t in np.arange(0, duration_s, DT).tolist():
        if update := phase(t):
            controller.update_phase(update)
        for camera, get_result in enumerate((first_camera, second_camera)):
            if (result := get_result(t)) is not None:
                controller.update_camera(camera, CameraResult(t, result))
        requests[t] = controller.compute_request(t)
    return requests


def get_granted_s(requests, green_end_t=GREEN_END_T):
    """Return the extension of a signal that samples the request just before each second. `hold` must agree."""
    granted_s = next(index for index in range(20) if requests[green_end_t + index - DT].extend_s <= index)
    assert granted_s == next(index for index in range(20) if not requests[green_end_t + index - DT].hold)
    return granted_s


@given(st.sets(st.sampled_from(sorted(EXPECTED_EXTENSION_S)), min_size=1), st.booleans(), st.integers(0, 1))
@settings(max_examples=30)
def test_highest_priority_group_sets_the_maximum_extension(labels, tracking, split_index):
    labels = sorted(labels)
    requests = simulate_requests(
        lambda t: make_detections(*labels[split_index:]),
        lambda t: make_detections(*labels[:split_index]),
        ExtensionRules(tracking=tracking),
    )
    assert get_granted_s(requests) == max(EXPECTED_EXTENSION_S[label] for label in labels)
    assert any(request.louder for request in requests.values()) == (WHITE_CANE in labels)


@pytest.mark.parametrize("label", EXPECTED_EXTENSION_S)
def test_each_class_gets_its_maximum_extension(label):
    assert get_granted_s(simulate_requests(lambda t: make_detections(label))) == EXPECTED_EXTENSION_S[label]


def test_maximum_falls_when_the_highest_priority_group_leaves():
    requests = simulate_requests(
        lambda t: make_detections(DOG, WHEELCHAIR) if t < GREEN_END_T + 3.5 else make_detections(DOG)
    )
    assert get_granted_s(requests) == 4


@given(st.integers(1, 8), st.integers(1, 10))
@settings(max_examples=30)
def test_absence_requires_consecutive_misses(absence_frames, miss_count):
    """The misses end just as the signal decides on the second second of extension."""
    requests = simulate_requests(
        lambda t: (
            make_detections()
            if GREEN_END_T + 1 - miss_count * DT <= t < GREEN_END_T + 1
            else make_detections(WHEELCHAIR)
        ),
        rules=ExtensionRules(absence_frames=absence_frames, tracking=False),
    )
    misses_before_green_end = miss_count - round(1 / DT)
    if misses_before_green_end >= absence_frames:
        assert get_granted_s(requests) == 0
    else:
        assert get_granted_s(requests) == (1 if miss_count >= absence_frames else 6)


def test_non_consecutive_misses_do_not_accumulate():
    requests = simulate_requests(lambda t: make_detections(WHEELCHAIR) if round(t / DT) % 2 == 0 else make_detections())
    assert get_granted_s(requests) == 6


@pytest.mark.parametrize(
    ("x", "y", "expected_extension_s"), [(300, 110, 6), (105, 399, 6), (300, 410, 0), (95, 300, 0), (300, 400, 6)]
)
def test_foot_point_decides_presence(x, y, expected_extension_s):
    assert get_granted_s(simulate_requests(lambda t: make_detections(WHEELCHAIR, x=x, y=y))) == expected_extension_s


def test_model_without_mobility_classes_extends_for_anyone():
    basic_classes = ("person", "bicycle", "car")
    requests = simulate_requests(
        lambda t: make_detections("person"), classes=basic_classes, rules=ExtensionRules(anyone_cap_s=4)
    )
    assert get_granted_s(requests) == 4
    assert get_granted_s(simulate_requests(lambda t: make_detections("car"), classes=basic_classes)) == 0
    assert map_classes_to_groups(["Person_With_Wheelchair", "person"]) == {
        "Person_With_Wheelchair": "walking",
        "person": "anyone",
    }
    assert map_classes_to_groups(list(EXPECTED_EXTENSION_S)) == MOBILITY_CLASSES


def make_walker(exit_t, occlusion=(0, 0)):
    return lambda t: (
        make_detections()
        if occlusion[0] <= t < occlusion[1]
        else make_detections(WHEELCHAIR, x=500 + 30 * (t - exit_t))
    )


def test_tracking_bridges_occlusion_and_releases_after_exit():
    occluded_walker = make_walker(GREEN_END_T + 3.2, (GREEN_END_T - 1, GREEN_END_T + 2))
    assert get_granted_s(simulate_requests(occluded_walker)) == 0
    for walker in (occluded_walker, make_walker(GREEN_END_T + 3.2)):
        assert get_granted_s(simulate_requests(walker, rules=ExtensionRules())) == 4


def test_low_score_detection_counts_only_while_detected():
    requests = simulate_requests(
        lambda t: make_detections(WHITE_CANE, score=0.35) if t < GREEN_END_T + 1.2 else make_detections(),
        rules=ExtensionRules(),
    )
    assert get_granted_s(requests) == 2


@pytest.mark.parametrize(
    ("get_result", "expected_granted_s"),
    [
        pytest.param(lambda t: make_detections("person", score=0.35), 0, id="fixed object"),
        pytest.param(lambda t: make_detections("person", x=150 + 12 * t, score=0.35), 6, id="slow walker"),
        pytest.param(lambda t: make_detections("person", x=150 + 12 * min(t, 5), score=0.35), 6, id="stopped"),
        pytest.param(lambda t: make_detections("person", score=0.5 if t == 3 else 0.35), 6, id="one high score"),
    ],
)
def test_low_score_person_counts_after_moving_or_one_high_score(get_result, expected_granted_s):
    requests = simulate_requests(get_result, rules=ExtensionRules(), classes=["person"])
    assert get_granted_s(requests) == expected_granted_s


def test_vanished_person_does_not_hold_green_to_the_maximum():
    requests = simulate_requests(make_walker(GREEN_END_T + 1.2, (GREEN_END_T, 99)), rules=ExtensionRules())
    assert get_granted_s(requests) == 2
    requests = simulate_requests(
        lambda t: make_detections(WHITE_CANE) if t < GREEN_END_T - 2.5 else make_detections(), rules=ExtensionRules()
    )
    assert get_granted_s(requests) == 3
    requests = simulate_requests(
        lambda t: make_detections(WHITE_CANE) if t == GREEN_END_T - 1 else make_detections(), rules=ExtensionRules()
    )
    assert get_granted_s(requests) == 0


@given(rules_strategy, st.sampled_from([None, "frozen", "blank", "wrong_size"]), st.floats(0, GREEN_END_T - 2.5))
@settings(max_examples=30)
def test_failed_camera_never_counts_as_an_empty_crossing(rules, frame_fault, failure_t):
    requests = simulate_requests(detect_nothing, lambda t: make_detections() if t < failure_t else frame_fault, rules)
    assert get_granted_s(requests) == min(rules.anyone_cap_s, rules.cap_s)
    assert requests[GREEN_END_T].reason == "unseen"


def test_last_detections_of_a_failed_camera_last_one_green_phase():
    requests = simulate_requests(
        lambda t: make_detections(WHITE_CANE) if t < 4 else None,
        phase=lambda t: PhaseUpdate(t, GREEN_START_T <= t < 14 or t >= 16),
        duration_s=30,
    )
    assert (get_granted_s(requests), get_granted_s(requests, 20)) == (8, 6)
    assert requests[GREEN_END_T].louder and not requests[20].louder


def test_one_frame_from_a_failed_camera_does_not_clear_the_crossing():
    assert simulate_requests(lambda t: make_detections() if t in (0, 5) else None)[5].reason == "unseen"


@pytest.mark.parametrize(
    "phase",
    [
        lambda t: None,
        lambda t: PhaseUpdate(t, True),  # started in mid-green
        lambda t: PhaseUpdate(t, t >= 5) if t < 2 or t >= 5 else None,  # the start fell in a gap between updates
        lambda t: PhaseUpdate(t, t % 1 < 0.5),  # flashing
        lambda t: PhaseUpdate(t, True, remaining_s=0),
    ],
)
def test_no_request_in_a_green_of_unknown_length(phase):
    assert set(simulate_requests(lambda t: make_detections(WHITE_CANE), phase=phase).values()) == {ExtensionRequest()}


@pytest.mark.parametrize(
    ("green", "fault"), [(lambda t: None, "no_phase"), (lambda t: True, "start_unseen"), (lambda t: t % 1 < 0.5, None)]
)
def test_unusable_phase_is_a_fault_but_flashing_is_not(green, fault):
    controller = CrossingController(CROSSING, FRAME_COUNT_RULES, {})
    faults = set()
    for t in np.arange(0, 5, DT).tolist():
        controller.update_phase(PhaseUpdate(t, green(t)))
        faults.add(controller.get_faults(t).get(None))
    assert faults == {None, fault}


def test_stale_phase_cancels_the_request():
    requests = simulate_requests(
        lambda t: make_detections(WHITE_CANE), phase=lambda t: PhaseUpdate(t, t >= GREEN_START_T) if t <= 5 else None
    )
    assert requests[7].hold and {request for t, request in requests.items() if t > 7} == {ExtensionRequest()}


def test_remaining_time_cannot_extend_the_maximum():
    requests = simulate_requests(lambda t: make_detections(WHEELCHAIR), phase=lambda t: PhaseUpdate(t, True, 9 - t))
    assert get_granted_s(requests, green_end_t=9) == 6
    requests = simulate_requests(
        lambda t: make_detections(WHEELCHAIR),
        phase=lambda t: PhaseUpdate(t, True, GREEN_END_T - t if t <= GREEN_END_T else 1),
    )
    assert get_granted_s(requests) == 6


event_strategy = st.tuples(
    st.sampled_from([0, 0.1, 0.4, 0.9, 2.5]),
    st.sampled_from([True] * 12 + [False, None, "silent", "silent"]),
    st.integers(0, 1),
    st.sampled_from(["frozen", "blank"])
    | st.lists(st.sampled_from(sorted(EXPECTED_EXTENSION_S)), max_size=2).map(lambda labels: make_detections(*labels)),
)


@given(rules_strategy, st.lists(st.lists(event_strategy, min_size=15, max_size=40), min_size=1, max_size=2))
def test_requests_occur_only_in_green_and_within_the_maximum(rules, green_phases):
    controller = CrossingController(CROSSING, rules, MOBILITY_CLASSES)
    t = 0.0
    observed_extensions_s = {rules.anyone_cap_s}
    for events in green_phases:
        for green in (False, False, False, True):
            controller.update_phase(update := PhaseUpdate(t := t + 1, green))
        start_t = t
        previous = ExtensionRequest()
        for dt, green, camera, result in events:
            t += dt
            if green != "silent":
                if green and update.green is False:
                    start_t = t
                controller.update_phase(update := PhaseUpdate(t, green))
            controller.update_camera(camera, CameraResult(t, result))
            observed_extensions_s |= {EXPECTED_EXTENSION_S[label] for label in getattr(result, "labels", ())}
            request = controller.compute_request(t)
            cap_s = min(max(observed_extensions_s), rules.cap_s)
            time_past_end_s = t - start_t - CROSSING.green_s
            assert isinstance(request.extend_s, int) and 0 <= request.extend_s <= cap_s
            assert not request.hold or time_past_end_s < request.extend_s
            if not update.green or t - update.t > 2:
                assert request == ExtensionRequest()
            elif request != ExtensionRequest():
                assert request.extend_s <= max(math.floor(time_past_end_s + 1e-9) + 2, 1)
                assert request.extend_s >= min(previous.extend_s, math.floor(time_past_end_s - 1e-9) + 1)
            previous = request if update.green else ExtensionRequest()


def test_requests_are_renewed_and_each_fault_is_reported_once():
    site_controller = SiteController(SiteConfig((CROSSING,)), MOBILITY_CLASSES)
    records = []
    controller = site_controller.controllers["north"]
    for t in np.arange(0, 12, DT).tolist():
        site_controller.update_phase("north", PhaseUpdate(t, t >= GREEN_START_T))
        controller.update_camera(0, CameraResult(t, make_detections(WHEELCHAIR)))
        controller.update_camera(1, CameraResult(t, "frozen" if 1 < t < 8 else make_detections()))
        records += site_controller.process_tick(t)
    hold_times = [record["t"] for record in records if record.get("hold")]
    assert hold_times[0] == GREEN_START_T and np.diff(hold_times).max() < REQUEST_TTL_S / 2
    fault_records = [(record["kind"], record["camera"], record["key"]) for record in records if "text" in record]
    assert fault_records == [("fault", 2, "frozen"), ("recovered", 2, "frozen")]
    assert site_controller.cancel_requests(12)[0]["extend_s"] == 0


@given(st.lists(st.integers(0, 35), min_size=3, max_size=12, unique=True), st.booleans(), st.booleans())
def test_polygon_may_have_either_winding_and_a_repeated_first_corner(steps, is_reversed, is_closed):
    corners = [
        (300 + 200 * math.cos(index * math.pi / 18), 300 + 200 * math.sin(index * math.pi / 18))
        for index in sorted(steps)
    ]
    centroid = np.mean(corners, axis=0)
    corners = corners[::-1] if is_reversed else corners
    polygon = [*corners, corners[0]] if is_closed else corners
    assert validate_polygon(polygon) is None
    assert contains_point(polygon, *centroid)
    assert not contains_point(polygon, 501, centroid[1])
    if len(corners) > 3:
        assert "crosses itself" in validate_polygon([corners[1], corners[0], *corners[2:]])


def test_controller_imports_no_image_library():
    code = "import sys, wearable.roadside.site_controller; sys.exit(bool({'cv2', 'onnxruntime'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("gap_s", "shutter_pause_s", "is_fault"), [(3, 3.5, False), (3.6, 3.5, True), (3, 0, True)])
def test_thermal_shutter_pause_is_not_a_camera_fault(gap_s, shutter_pause_s, is_fault):
    controller = CrossingController(CROSSING, ExtensionRules(), MOBILITY_CLASSES)
    controller.update_camera(0, CameraResult(1, make_detections(), shutter_pause_s))
    assert (0 in controller.get_faults(1 + gap_s)) == is_fault
