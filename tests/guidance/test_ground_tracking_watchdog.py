import pytest
from builders import collect_cues, make_guidance_engine, make_observation
from walkway_builders import KEYFRAME_INTERVAL_S, make_profile

from wearable.events import Button, CueKey
from wearable.walkway_messages import EgoMotion, WalkwayObservation


@pytest.mark.parametrize(
    ("is_tracked_at", "expected_times"),
    [
        (lambda t: True, []),
        (lambda t: t % 5 < 1, []),
        (lambda t: not 10 <= t < 20, [15]),
        (lambda t: t < 10, [15, 135]),
    ],
    ids=["tracked", "short dropouts", "one loss", "permanent loss"],
)
def test_lasting_loss_of_ground_tracking_is_announced_every_two_minutes(is_tracked_at, expected_times):
    profile = make_profile([], z_m=0)
    times = [index * KEYFRAME_INTERVAL_S for index in range(700)]
    observations = [
        make_observation(t, walkway=WalkwayObservation(EgoMotion(0, 0, 0.01, is_tracked=is_tracked_at(t)), profile))
        for t in times
    ]

    announcement_times = [cue.t for cue in collect_cues(observations) if cue.key == CueKey.GROUND_UNTRACKED]

    assert announcement_times == pytest.approx(expected_times, abs=0.5)


@pytest.mark.parametrize(("hush_index", "expected_count"), [(25, 1), (28, 2)], ids=["when due", "while spoken"])
def test_hush_does_not_hide_the_loss_of_ground_tracking(hush_index, expected_count):
    walkway = WalkwayObservation(EgoMotion(0, 0, 0.01), make_profile([], z_m=0))
    engine = make_guidance_engine()
    cues = []
    for index in range(50):
        t = index * KEYFRAME_INTERVAL_S
        cues += engine.step(t, make_observation(t, walkway=walkway), [Button.HUSH] if index == hush_index else [])

    announcements = [cue for cue in cues if cue.key == CueKey.GROUND_UNTRACKED]

    assert [cue.is_audible for cue in announcements] == [True] * expected_count
