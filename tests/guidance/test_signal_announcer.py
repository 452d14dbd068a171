"""Pedestrian signals, from per-frame readings to cues."""

import math
from itertools import pairwise

import pytest
from builders import make_observation, project_box
from hypothesis import example, given, settings
from hypothesis import strategies as st

from wearable.config import Settings
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
from wearable.events import CUE_SPECS, Button, CueKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.crossing.signal_phase import SIGNAL_SEQUENCES, WALK_PHASES, SignalPhaseEstimator, SignalSequence
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Signal
from wearable_bench.guidance import crossings

FPS = 20
RENDERER = CueRenderer(Settings())
RED = "dont_walk"
GREEN = "walk"


def make_signal(lamp, bearing_deg=0, size_px=30, elevation_deg=5):
    x, y = (FOCAL_PX * math.tan(math.radians(angle_deg)) for angle_deg in (bearing_deg, -elevation_deg))
    return Signal(FRAME_SIZE[0] / 2 + x, FRAME_SIZE[1] / 2 + y, size_px, lamp)


def collect_events(*segments, country=None, press_t=None, kind="signal"):
    """Each segment is a duration in seconds, a lamp or a list of signals, and optionally more observation fields."""
    engine = GuidanceEngine(Settings(country=country), RENDERER.get_duration_s)
    events = []
    frame_index = 0
    for duration_s, content, *extra_fields in segments:
        signals = [make_signal(content)] if isinstance(content, str) else content or []
        for _ in range(round(duration_s * FPS)):
            t = frame_index / FPS
            frame_index += 1
            observation = make_observation(t, signals=tuple(signals), **dict(*extra_fields))
            cues = engine.step(t, observation, [Button.CROSSING] if t == press_t else [])
            events += [RENDERER.render_cue(cue).to_event_record() for cue in cues]
    return [event for event in events if kind in (None, event["kind"])]


def get_keys(events):
    return [event["key"] for event in events]


def make_flashing_segments(lamp, period_s, off_reading="dark", flash_count=5):
    """Red starts with its lit half, and green with its dark half."""
    lit_half = period_s / 2, lamp
    dark_half = period_s / 2, off_reading
    return ([lit_half, dark_half] if lamp == RED else [dark_half, lit_half]) * flash_count


@pytest.mark.parametrize("country", [None, "fr", *SIGNAL_SEQUENCES])
def test_full_cycle_announces_each_change(country):
    dont_walk, start, *_, change = collect_events((3, RED), (4, GREEN), (3, RED), country=country)
    assert (dont_walk["key"], dont_walk["text"]) == ("dont_walk", "Signal red")
    assert (start["key"], start["haptic"]) == ("walk_started", "walk_started_both")
    assert 3.3 <= start["t"] <= 4
    assert (change["key"], change["text"]) == ("dont_walk", "Signal changed")


@pytest.mark.parametrize(
    "segments",
    [
        [(3, GREEN)],
        [(1.3, RED), (3, GREEN)],
        [(3, RED), (0.6, None), (3, GREEN)],
        [(3, RED), (0.6, "dark"), (3, GREEN)],
        [(3, RED), (3, [make_signal(GREEN, size_px=70)])],
        [(3, RED), (0.35, None, {"rotation_rad": None}), (3, GREEN)],
    ],
    ids=["no red", "short red", "occluded", "dark between", "nearer signal", "unmeasured rotation"],
)
def test_unobserved_start_is_announced_as_already_on(segments):
    events = collect_events(*segments)
    assert "walk_started" not in get_keys(events)
    assert (events[-1]["key"], events[-1]["haptic"]) == ("walk_already_on", "waiting_both")
    assert "start missed" in events[-1]["text"]


@pytest.mark.parametrize(
    "segments",
    [
        [(3, [make_signal(RED), make_signal(RED, 4, 16)]), (3, [make_signal(RED), make_signal(GREEN, 4, 16)])],
        [
            (3, [make_signal(RED), make_signal(RED, 4, 16)]),
            (3, [make_signal(RED, 4, 16)]),
            (3, [make_signal(GREEN, 4, 16)]),
        ],
        [(3, [make_signal(RED, -12), make_signal(RED, 12)]), (3, [make_signal(GREEN, -12), make_signal(RED, 12)])],
        [(3, RED), (3, [make_signal(GREEN, 12)])],
        [(3, [make_signal(RED, elevation_deg=-15)]), (3, [make_signal(GREEN, elevation_deg=-15)])],
        [(3, RED), (0.1, GREEN), (0.6, GREEN, {"is_repeated": True}), (1, RED)],
        [(3, RED), (0.3, GREEN), (3, RED)],
    ],
    ids=["island", "island behind a bus", "two similar signals", "shop sign", "reflection", "frozen", "misreading"],
)
def test_no_walk_is_announced(segments):
    assert not set(get_keys(collect_events(*segments))) & set(WALK_PHASES)


def test_turning_to_another_crossing_restarts_the_selection():
    turning = {"rotation_rad": (0, math.radians(15), 0)}
    assert get_keys(collect_events((3, RED), (0.3, None, turning), (4, GREEN)))[-1] == "walk_already_on"


@pytest.mark.parametrize("next_reading", [None, "dark", "unknown"])
def test_walk_is_withdrawn_within_half_a_second(next_reading):
    *_, lost = collect_events((3, RED), (0.6, GREEN), (2, next_reading))
    assert (lost["key"], lost["text"]) == ("signal_lost", "Signal lost")
    assert lost["t"] <= 3.6 - 1 / FPS + 0.5


def test_walk_is_withdrawn_when_frames_stop():
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s)
    cues = []
    for index in range(51):
        observation = make_observation(index / FPS, signals=(make_signal(GREEN),)) if index <= 40 else None
        cues += engine.step(index / FPS, observation)
    assert cues[-1].key == "signal_lost"


@pytest.mark.parametrize("off_reading", ["dark", None])
@pytest.mark.parametrize("is_country_set", [True, False])
@pytest.mark.parametrize(("country", "lamp", "period_s"), [("US", RED, 1), ("GB", GREEN, 0.8), ("JP", GREEN, 0.5)])
def test_flashing_is_announced_in_time_and_is_never_a_start(country, lamp, period_s, off_reading, is_country_set):
    flashing = make_flashing_segments(lamp, period_s, off_reading)
    events = collect_events((3, GREEN), *flashing, (3, RED), country=country if is_country_set else None)
    assert 3 < events[get_keys(events).index("flashing")]["t"] <= 4.5
    assert not set(get_keys(events[1:])) & set(WALK_PHASES)


def test_arrival_during_flashing_green_announces_only_flashing():
    assert get_keys(collect_events(*make_flashing_segments(GREEN, 1))) == ["flashing"]


def test_intermittent_unknown_readings_are_not_flashing():
    assert "flashing" not in get_keys(collect_events(*make_flashing_segments(RED, 1, "unknown")))


def test_brief_false_signal_does_not_replace_the_selected_one():
    selected = make_signal(RED, 20)
    segments = (3, [selected]), (0.2, [selected, make_signal(RED)]), (1, [selected]), (2, [make_signal(GREEN, 20)])
    assert "walk_started" in get_keys(collect_events(*segments))


def test_dark_phase_is_announced_only_in_britain():
    assert collect_events((3, GREEN), (2, "dark"), country="GB")[-1]["text"] == "Signal gone dark"
    assert collect_events((3, GREEN), (2, "dark"), country="DE")[-1]["text"] == "Signal lost"


def test_unobserved_change_to_red_is_reported_as_the_lamp():
    events = collect_events((3, RED), (3, GREEN), (10, None), (3, RED))
    assert (events[-1]["key"], events[-1]["text"]) == ("dont_walk", "Signal red")


def test_pulse_stops_when_the_reading_is_lost():
    pulse_times = [event["t"] for event in collect_events((10, RED), (10, None), kind="status")]
    assert [later - earlier for earlier, later in pairwise(pulse_times)] == pytest.approx([2] * 4, abs=0.1)
    assert pulse_times[-1] <= 11


def test_intermittent_reading_gives_few_phrases():
    assert sum(bool(event["text"]) for event in collect_events(*[(2, GREEN), (2, None)] * 15)) <= 8


def test_button_repeats_the_reading_but_never_the_start():
    events = collect_events((3, RED), (6, GREEN), press_t=7)
    assert get_keys(events) == ["dont_walk", "walk_started", "walk_already_on"]


def test_button_without_a_signal_searches_and_times_out():
    assert get_keys(collect_events((8, None), press_t=1, kind=None)) == ["searching", "no_signal"]


def test_monochrome_camera_is_announced_once():
    assert get_keys(collect_events((25, None, {"is_monochrome": True}), kind=None)) == ["no_colour"]


def test_start_delayed_by_an_urgent_warning_is_not_announced_as_a_start():
    engine = GuidanceEngine(Settings(), lambda cue: 1.5)
    cues = []
    for index in range(8 * FPS):
        t = index / FPS
        urgent_t = next((cue.t for cue in cues if cue.key == "urgent"), math.inf)
        signal = make_signal(GREEN if t > urgent_t else RED)
        cues += engine.step(t, make_observation(t, [("person", project_box(0, 20 - 2.4 * t))], signals=(signal,)))
    keys = [cue.key for cue in cues if cue.key != "waiting" and cue.is_audible]
    assert keys == ["dont_walk", "notice", "urgent", "walk_started_earlier"]


def test_each_signal_state_has_a_distinct_earcon():
    keys = ("dont_walk", "walk_started", "walk_already_on", "flashing", "signal_lost")
    assert len({CUE_SPECS[key].earcon for key in keys}) == len(keys)
    assert [key for key, spec in CUE_SPECS.items() if spec.haptic_pattern == "walk_started"] == ["walk_started"]


READING_RUNS = st.tuples(
    st.sampled_from([RED, RED, GREEN, GREEN, "dark", "unknown", None]),
    st.sampled_from([1, 1, 2, 3, 5, 9, 16, 50]),
    st.sampled_from([0, 0.033, 0.1, 0.1, 0.26, 0.6]),
)
"""A lamp, a frame count and a frame interval."""


@settings(max_examples=400)
@example([(RED, 16, 0.1), (RED, 1, 0.1), (GREEN, 9, 0.1)], SignalSequence())
@given(st.lists(READING_RUNS, max_size=12), st.sampled_from([SignalSequence(), *SIGNAL_SEQUENCES.values()]))
def test_any_readings_give_walk_only_with_the_required_evidence(runs, sequence):
    estimator = SignalPhaseEstimator(sequence)
    readings = []
    t = 0.0
    previous_phase = None
    for lamp, dt in [(lamp, dt) for lamp, frame_count, dt in runs for _ in range(frame_count)]:
        t += dt
        estimator.add_reading(t, lamp)
        if dt or not readings:
            readings.append((t, lamp))
        phase = estimator.get_phase(t)
        if phase in WALK_PHASES:
            assert any(reading == GREEN and t - reading_t <= 0.5 for reading_t, reading in readings)
        if phase == "walk_started" != previous_phase:
            red_times = [reading_t for reading_t, reading in readings if reading == RED]
            green_times = [
                reading_t for reading_t, reading in readings if reading == GREEN and reading_t > red_times[-1]
            ]
            assert len(green_times) >= 3
            assert green_times[-1] - green_times[0] >= 0.3 - 1e-6
            red_start_t = max(red_t for red_t in red_times if red_t <= red_times[-1] - 1.5 + 1e-9)
            evidence_times = [red_t for red_t in red_times if red_t >= red_start_t] + green_times
            assert all(later - earlier <= 0.5 for earlier, later in pairwise(evidence_times))
        previous_phase = phase


def test_simulated_crossings_give_timely_starts_and_no_false_start():
    outcomes = [crossings.simulate_crossing(index, 1, RENDERER) for index in range(260)]
    timely_flags = [outcome.start_in_time for outcome in outcomes if outcome.start_in_time is not None]
    assert not any(outcome.false_starts for outcome in outcomes)
    assert sum(timely_flags) >= 0.95 * len(timely_flags) > 0


def test_brief_false_red_beside_the_selected_signal_does_not_hide_the_start():
    segments = (3, RED), (0.2, GREEN), (0.3, [make_signal(GREEN), make_signal(RED, 6)]), (2, GREEN)
    assert get_keys(collect_events(*segments)) == ["dont_walk", "walk_started"]


@pytest.mark.parametrize(("next_lamp", "withdrawal_key"), [(None, "signal_lost"), (RED, "signal_changed")])
@pytest.mark.parametrize("preempting_key", [CueKey.URGENT, CueKey.HUSH])
@pytest.mark.parametrize(("delay_s", "expected_count"), [(0.1, 2), (0.7, 1)])
def test_withdrawal_of_walk_is_repeated_if_its_earcon_is_cut_off(
    next_lamp, withdrawal_key, preempting_key, delay_s, expected_count
):
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s)
    withdrawals = []
    for index in range(10 * FPS):
        t = index / FPS
        lamp = RED if t < 3 else GREEN if t < 6 else next_lamp
        cues = engine.step(t, make_observation(t, signals=(make_signal(lamp),) if lamp else ()))
        withdrawals += [cue for cue in cues if cue.key == withdrawal_key]
        if withdrawals and t == pytest.approx(withdrawals[0].t + delay_s):
            engine.force_cue(t, preempting_key)
    assert [cue.has_speech for cue in withdrawals] == [True] * expected_count
