"""Which faults and recoveries are announced, and when."""

from dataclasses import replace
from itertools import pairwise

import pytest
from builders import make_observation
from hypothesis import given, settings
from hypothesis import strategies as st

from wearable.config import Settings
from wearable.events import CueKey, FaultKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.guidance.faults.announcer import FaultAnnouncer
from wearable.messages import Signal

RENDERER = CueRenderer(Settings())
RECOVERY_KEYS = {
    "sound_lost": "sound_recovered",
    "slow": "speed_recovered",
    "motors_lost": "motors_recovered",
    "buttons_lost": "buttons_recovered",
    "undervoltage": "power_recovered",
    "battery_low": "battery_recovered",
    "hot": "cooled",
}


def simulate_cues(duration_s, get_faults=lambda t: (), observe=make_observation):
    """Step the engine at 10 Hz. Return the key and time of every cue except the periodic ticks."""
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s)
    times = [tick / 10 for tick in range(round(duration_s * 10))]
    cues = [cue for t in times for cue in engine.step(t, observe(t), device_faults=get_faults(t))]
    return [(cue.key, cue.t) for cue in cues if cue.key not in ("heartbeat", "waiting", "walking")]


def get_keys(cues):
    return [key for key, _ in cues]


def make_signal_observer(walk_start_t):
    return lambda t: make_observation(t, signals=(Signal(320, 200, 30, "walk" if t > walk_start_t else "dont_walk"),))


@pytest.mark.parametrize("fault", RECOVERY_KEYS)
def test_fault_and_recovery_are_each_announced_once_within_one_second(fault):
    fault_cue, (recovery_key, recovery_t) = simulate_cues(20, lambda t: [fault] if 3 <= t < 12 else [])
    assert fault_cue == (fault, 3)
    assert recovery_key == RECOVERY_KEYS[fault]
    assert 12 < recovery_t <= 13


@pytest.mark.parametrize("fault", [*RECOVERY_KEYS, "recording_lost"])
def test_fault_withdraws_walk_and_walk_start_is_not_repeated(fault):
    keys = get_keys(simulate_cues(16, lambda t: [fault] if t >= 6 else [], make_signal_observer(3)))
    expected_keys = ["dont_walk", "walk_started", fault, "signal_lost"]
    if fault != "slow":
        expected_keys.append("walk_already_on")
    assert keys == expected_keys


def test_stall_timeout_runs_from_capture_time():
    ((key, t),) = simulate_cues(5, observe=lambda t: make_observation(t - 0.15) if t < 3.15 else None)
    assert key == "stalled"
    assert t - 2.95 <= 0.9


def test_slow_detector_inhibits_walk():
    keys = get_keys(simulate_cues(15, lambda t: ["slow"], make_signal_observer(6)))
    assert not [key for key in keys if key.startswith("walk")]


def test_recurring_undervoltage_is_debounced():
    keys = get_keys(simulate_cues(200, lambda t: ["undervoltage"] if t < 120 and t % 8 < 1 else []))
    assert keys == ["undervoltage", "power_recovered"] * 2


def test_intermittent_blank_image_is_debounced():
    cues = simulate_cues(80, observe=lambda t: make_observation(t, is_blank=t < 60 and t % 5 < 2))
    assert get_keys(cues).count("recovered") == 2
    assert get_keys(cues)[-1] == "recovered"
    assert all(next_t - t >= 10 for (_, t), (_, next_t) in pairwise(cues[2:-1]))


def test_vision_fault_preempts_device_fault_which_is_then_repeated():
    cues = simulate_cues(9, lambda t: ["hot"] if t >= 3 else [], lambda t: make_observation(t) if t < 3 else None)
    assert get_keys(cues) == ["hot", "stalled", "hot"]
    assert cues[1][1] < 4


def test_fault_during_audio_loss_is_repeated_after_audio_recovery():
    def get_faults(t):
        return [fault for fault, is_active in (("sound_lost", 1 < t < 10), ("hot", t > 5)) if is_active]

    assert get_keys(simulate_cues(20, get_faults)) == ["sound_lost", "hot", "sound_recovered", "hot"]


def test_empty_battery_supersedes_low_and_reminder_is_deferred_at_signal():
    def get_faults(t):
        return ["battery_low", "battery_empty"] if t < 130 else []

    assert get_keys(simulate_cues(135, get_faults)) == ["battery_empty", "battery_empty", "battery_recovered"]
    assert get_keys(simulate_cues(125, get_faults, make_signal_observer(999))).count("battery_empty") == 1


def test_active_faults_are_sorted_by_severity():
    announcer = FaultAnnouncer(("visible", "thermal"))
    device_faults = [FaultKey.HOT, FaultKey.BATTERY_LOW, FaultKey.BATTERY_EMPTY]
    for tick in range(50):
        announcer.update(tick / 10, make_observation(tick / 10), ["thermal"], device_faults)
    assert announcer.active_faults == ("thermal_lost", "battery_empty", "hot")


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sets(st.sampled_from(list(RECOVERY_KEYS))), st.booleans()), min_size=1, max_size=5))
def test_last_announcement_of_each_fault_matches_final_state(states):
    """Each state, a set of device faults and whether the image is blank, lasts 2 s. The last set then persists."""
    final_faults = states[-1][0]

    def get_state(t):
        return states[int(t / 2)] if t < 2 * len(states) else (final_faults, False)

    cues = simulate_cues(
        2 * len(states) + 85, lambda t: get_state(t)[0], lambda t: make_observation(t, is_blank=get_state(t)[1])
    )
    for fault, recovery_key in (*RECOVERY_KEYS.items(), ("blank", "recovered")):
        last_key = [recovery_key, *(key for key in get_keys(cues) if key in (fault, recovery_key))][-1]
        assert last_key == (fault if fault in final_faults else recovery_key)


@pytest.mark.parametrize(("impairment", "expected_key"), [("blur", "blurred"), ("glare", "glare")])
def test_lasting_impairment_is_announced_within_three_seconds(impairment, expected_key):
    def observe(t):
        is_impaired = 1 <= t < 2.5 or 4 <= t < 10
        return make_observation(t, impairment=impairment if is_impaired else None)

    cues = simulate_cues(14, observe=observe)
    assert get_keys(cues) == [expected_key, "recovered"]
    assert 6 < cues[0][1] <= 7


def test_alternating_blank_and_blurred_frames_are_a_fault():
    def observe(t):
        return make_observation(t, is_blank=True) if t % 1 < 0.5 else make_observation(t, impairment="blur")

    assert get_keys(simulate_cues(3, observe=observe)) == ["blurred"]


def test_blur_while_lens_is_uncovered_is_not_a_second_fault():
    def observe(t):
        return make_observation(t, is_blank=1 <= t < 6, impairment="blur" if 6 <= t < 7 else None)

    assert get_keys(simulate_cues(10, observe=observe)) == ["blank", "recovered"]


def test_freeze_withdraws_walk_before_it_is_a_fault():
    observe_signal = make_signal_observer(3)

    def observe(t):
        frozen_s = t - 6 if t > 6.15 else 0.0
        return replace(observe_signal(t), is_repeated=frozen_s > 0, frozen_s=frozen_s)

    cues = simulate_cues(9, observe=observe)
    assert get_keys(cues) == ["dont_walk", "walk_started", "signal_lost", "frozen"]
    assert cues[2][1] <= 6.4
    assert cues[3][1] <= 7


def test_corrected_orientation_is_announced_once():
    cues = simulate_cues(20, observe=lambda t: make_observation(t, orientation_correction_deg=180 if t >= 2 else 0))
    assert cues == [("rotated", 2)]


def iterate_step_cues(engine, duration_s, observe, has_thermal_camera):
    """Step `engine` at 10 Hz, and yield each time with its cues. The thermal camera always works."""
    for tick in range(round(duration_s * 10)):
        t = tick / 10
        cues = engine.step(t, observe(t))
        if has_thermal_camera:
            cues += engine.step(t, make_observation(t, camera="thermal", is_monochrome=True))
        yield t, cues


@pytest.mark.parametrize(("cameras", "key"), [(("visible",), "blank"), (("visible", "thermal"), "visible_dark")])
def test_camera_fault_that_an_urgent_warning_cuts_off_is_repeated(cameras, key):
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s, cameras=cameras)
    fault_times = []
    for t, cues in iterate_step_cues(engine, 9, lambda t: make_observation(t, is_blank=t > 1), "thermal" in cameras):
        fault_times += [cue.t for cue in cues if cue.key == key]
        if fault_times == [t]:
            engine.force_cue(t, CueKey.URGENT)
    first_t, second_t = fault_times
    assert second_t - first_t < 1


@pytest.mark.parametrize(("impairment", "key"), [("blur", "blurred"), ("glare", "glare")])
def test_impaired_visible_camera_gives_no_walk_beside_a_working_thermal_camera(impairment, key):
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s, cameras=("visible", "thermal"))
    observe_signal = make_signal_observer(8)
    steps = iterate_step_cues(engine, 12, lambda t: replace(observe_signal(t), impairment=impairment), True)
    assert [cue.key for _, cues in steps for cue in cues if cue.key != "waiting"] == ["dont_walk", key, "signal_lost"]


def test_freeze_of_a_blurred_image_withdraws_walk_at_once():
    observe_signal = make_signal_observer(3)

    def observe(t):
        return replace(observe_signal(t), impairment="blur", frozen_s=t - 6) if t > 6.15 else observe_signal(t)

    cues = simulate_cues(10, observe=observe)
    assert get_keys(cues) == ["dont_walk", "walk_started", "signal_lost", "blurred"]
    assert cues[2][1] <= 6.4
