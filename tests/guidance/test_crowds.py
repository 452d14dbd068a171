"""Crowds and kerbside traffic, in which routine notices are suppressed."""

import pytest
from builders import make_hazard, simulate_scene
from hypothesis import given
from hypothesis import strategies as st

from wearable.config import Settings
from wearable.guidance.engine import GuidanceEngine
from wearable.guidance.hazards.crowd import CrowdConfig, CrowdMonitor
from wearable.guidance.hazards.profiles import suppress_expected_hazards
from wearable.messages import WarningLevel
from wearable.walkway_messages import WearerState

COMPANIONS = [("person", lambda t, x_m=x_m: (x_m, 7)) for x_m in (2.0, 2.6, 3.2, 3.8, -3.0, -3.7)]
PASSER_BY = ("person", lambda t: (-0.9, 25 - 2.5 * t))
ONCOMING_PERSON = ("person", lambda t: (0, 25 - 2.5 * t))
STANDING_PERSON = ("person", lambda t: (0, 12 - 1.2 * t))


def collect_keys(actor, profile):
    engine = GuidanceEngine(Settings(profile=profile), lambda cue: 1.0)
    observations = simulate_scene(9.5, actor, *COMPANIONS, fps=10)
    cues = [cue for observation in observations for cue in engine.step(observation.t, observation)]
    return [cue.key if cue.is_audible else "vibration" for cue in cues]


@pytest.mark.parametrize(
    ("actor", "profile", "expected_keys"),
    [
        (PASSER_BY, "cane", ["crowd", "vibration"]),
        (PASSER_BY, "guide-dog", ["crowd"]),
        (PASSER_BY, "low-vision", ["crowd", "notice"]),
        (ONCOMING_PERSON, "guide-dog", ["crowd", "urgent"]),
        (STANDING_PERSON, "cane", ["crowd", "notice", "urgent"]),
        (STANDING_PERSON, "guide-dog", ["crowd", "urgent"]),
    ],
)
def test_crowd_is_announced_once_and_each_profile_selects_its_notices(actor, profile, expected_keys):
    assert collect_keys(actor, profile) == expected_keys


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 30)), max_size=10))
def test_crowd_is_never_announced_twice_within_the_repeat_interval(segments):
    config = CrowdConfig()
    monitor = CrowdMonitor(config)
    counts = [person_count for person_count, duration_s in segments for _ in range(2 * duration_s)]
    cue_times = []
    for index, person_count in enumerate(counts):
        monitor.update(index / 2, [make_hazard()] * person_count)
        for request in monitor.request_cues(index / 2):
            request.on_start(None)
            assert all(request.cue.t - t >= config.repeat_interval_s for t in cue_times)
            cue_times.append(request.cue.t)
    assert cue_times or not any(count >= 6 and duration_s >= 10 for count, duration_s in segments)


@pytest.mark.parametrize(
    ("wearer_state", "clearance_m", "is_suppressed"),
    [
        (WearerState("standing", "kerb"), 4.0, True),
        (WearerState("standing", "kerb"), 0.0, False),
        (WearerState("standing", "road"), 4.0, False),
        (WearerState("standing", "unknown"), 4.0, False),
        (WearerState("walking", "sidewalk"), 4.0, False),
        (WearerState(), 4.0, False),
    ],
)
def test_car_that_is_turning_past_is_routine_only_for_a_wearer_standing_off_the_road(
    wearer_state, clearance_m, is_suppressed
):
    car = make_hazard(level=WarningLevel.URGENT, label="car", is_fast=True, clearance_m=clearance_m)
    (hazard,) = suppress_expected_hazards([car], "cane", is_crowded=False, wearer_state=wearer_state)
    assert (hazard.level is WarningLevel.NONE) == is_suppressed
