from itertools import pairwise

import numpy as np
import pytest
from builders import make_observation, project_box, simulate_scene
from hypothesis import given
from hypothesis import strategies as st

from wearable.config import Preferences, Settings, SpeechSettings
from wearable.events import BLIND_SPOT_KEYS, CUE_SPECS, Button, Priority
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Cue

RENDERER = CueRenderer(Settings())
FIRST_START = Preferences(introduced=False)


def simulate_static_scene(duration_s, *objects, **fields):
    return [make_observation(index / 15, objects, **fields) for index in range(duration_s * 15)]


def simulate_oncoming(x_m=0.0, label="person", *size_m):
    return list(simulate_scene(7, (label, lambda t: (x_m, 18 - 2.5 * t), *size_m)))


def make_engine(profile="cane", **options):
    return GuidanceEngine(Settings(profile=profile), RENDERER.get_duration_s, **options)


def run_engine(observations, presses=(), device_faults=(), engine=None):
    """`presses` are pairs of a time and a button."""
    engine = engine or make_engine()
    cues = []
    for index, observation in enumerate(observations):
        buttons = {button for t, button in presses if round(t * 15) == index}
        cues += engine.step(observation.t, observation, buttons, device_faults=device_faults)
    return cues


def get_texts(cues):
    return [RENDERER.render_cue(cue).text for cue in cues]


def get_keys(cues):
    return [cue.key for cue in cues]


def test_describe_names_the_nearest_three_sectors():
    objects = [("person", project_box(x_m, z_m)) for x_m, z_m in ((-1.7, 4.5), (-2.9, 6), (0, 10.5))]
    objects += [("bench", project_box(2.2, 5.3, 0, 0.85, 0.6)), ("car", project_box(9, 22, 0, 1.55, 1.8))]
    cues = run_engine(simulate_static_scene(12, *objects), [(1, "describe")])
    assert get_texts(cues) == ["People left, five metres", "Bench right, six metres", "Person ahead, ten metres"]
    assert all(later.t >= cue.t + RENDERER.get_duration_s(cue) for cue, later in pairwise(cues))


def test_describe_of_an_empty_scene_says_nothing_recognised_even_when_hushed():
    cues = run_engine(simulate_static_scene(6), [(1, "hush"), (2, "describe")])
    assert get_texts(cues) == [None, "Recognised nothing"]


def test_describe_and_status_report_the_fault_when_no_camera_works():
    observations = simulate_static_scene(9, is_blank=True)
    assert get_keys(run_engine(observations, [(4, "describe")])) == ["blank", "blank"]
    assert "running" not in get_keys(run_engine(observations, [(4, "status")]))


def test_object_that_disappears_before_its_phrase_is_not_described():
    near_person = ("person", project_box(-1.7, 4.5))
    far_person = ("person", project_box(0, 10.5))
    observations = [
        make_observation(index / 15, [near_person, far_person] if index < 16 else [near_person]) for index in range(90)
    ]
    assert [cue.hazard.direction for cue in run_engine(observations, [(1, "describe")])] == ["left"]


def test_double_press_of_describe_gives_the_status():
    cues = run_engine(simulate_static_scene(9), [(1, "describe"), (1.4, "describe")])
    assert get_texts(cues[1:]) == ["Device running", "Volume four", "Full notices"]
    assert cues[1].t == pytest.approx(1.4)


def test_status_lists_the_active_faults():
    cues = run_engine(simulate_static_scene(12), [(5, "status")], ["battery_low", "hot"])
    assert get_texts(cues)[2:4] == ["Battery low", "Device hot, vision slower"]


def test_hush_cancels_an_answer():
    cues = run_engine(simulate_static_scene(9), [(1, "status"), (1.2, "hush")])
    assert [(cue.key, cue.t) for cue in cues] == [("running", 1), ("hush", 1.2)]


def get_first_critical_cues(cues):
    """Return the first fault or urgent cue of each key; describe may repeat a fault."""
    return {cue.key: cue for cue in reversed(cues) if CUE_SPECS[cue.key].priority >= Priority.FAULT}


COLLISION_THEN_BLANK = [
    *simulate_scene(3, ("person", lambda t: (0, 10 - 2.5 * t))),
    *(make_observation(3 + index / 15, is_blank=True) for index in range(30)),
]
EXPECTED_CRITICAL_CUES = get_first_critical_cues(run_engine(COLLISION_THEN_BLANK))


@given(st.lists(st.tuples(st.floats(0, 7), st.sampled_from(Button)), max_size=12), st.booleans())
def test_no_button_presses_delay_or_attenuate_an_urgent_warning_or_a_fault(presses, is_introduced):
    engine = make_engine(preferences=Preferences(is_introduced))
    actual_cues = get_first_critical_cues(run_engine(COLLISION_THEN_BLANK, presses, engine=engine))
    assert actual_cues.keys() == EXPECTED_CRITICAL_CUES.keys() == {"urgent", "blank"}
    for key, cue in actual_cues.items():
        actual = RENDERER.render_cue(cue)
        expected = RENDERER.render_cue(EXPECTED_CRITICAL_CUES[key])
        assert (cue.t, actual.text, actual.haptic_pattern) == (expected.cue.t, expected.text, expected.haptic_pattern)
        assert np.abs(actual.stereo).max() >= np.abs(expected.stereo).max()


def test_notice_preempts_an_answer():
    notice = run_engine(simulate_oncoming())[0]
    cues = run_engine(simulate_oncoming(), [(notice.t - 0.4, "status")])
    assert get_keys(cues[:2]) == ["running", "notice"]
    assert cues[1] == notice


@pytest.mark.parametrize(("button", "steps"), [("quieter", "32111"), ("louder", "55555"), ("volume", "51234")])
def test_louder_and_quieter_clamp_and_the_volume_button_wraps(button, steps):
    cues = run_engine(simulate_static_scene(3), [(index / 3, button) for index in range(5)])
    assert get_keys(cues) == [f"volume_{step}" for step in steps]


def test_volume_buttons_attenuate_only_routine_cues():
    def compute_gain(key, volume):
        adjusted = RENDERER.render_cue(Cue(0, key, volume=volume))
        return adjusted.stereo.max() / RENDERER.render_cue(Cue(0, key)).stereo.max()

    assert compute_gain("ready", 0.2) == pytest.approx(0.25)
    assert compute_gain("signal_changed", 0.2) == compute_gain("frozen", 0.2) == 1
    assert compute_gain("frozen", 1.0) == pytest.approx(1.25)
    assert run_engine(simulate_oncoming(), [(0, "quieter")])[1].volume == 0.55


@pytest.mark.parametrize(("press_count", "text"), [(0, "Person ahead, eight metres"), (1, "Person ahead"), (2, None)])
def test_verbosity_shortens_only_notices(press_count, text):
    presses = [(index / 5, "verbosity") for index in range(press_count)]
    cues = [cue for cue in run_engine(simulate_oncoming(), presses) if cue.hazard]
    assert get_texts(cues) == [text, "Person ahead"]
    assert RENDERER.render_cue(cues[0]).stereo.any()


def test_first_start_announces_the_blind_spots_after_ready():
    engine = make_engine(announce_ready=True, preferences=FIRST_START)
    assert get_keys(run_engine(simulate_static_scene(16), engine=engine)) == ["ready", *BLIND_SPOT_KEYS]
    next_engine = make_engine(announce_ready=True, preferences=engine.preferences)
    assert get_keys(run_engine(simulate_static_scene(5), engine=next_engine)) == ["ready"]


@pytest.mark.parametrize(
    ("observations", "presses"),
    [
        (simulate_static_scene(4), []),
        (simulate_static_scene(20), [(3, "hush")]),
        (simulate_static_scene(20), [(10.5, "hush")]),
        (simulate_oncoming() + simulate_static_scene(30)[105:], []),
    ],
    ids=["switched off", "hushed", "hushed during the last", "pre-empted"],
)
def test_interrupted_blind_spots_are_not_marked_as_introduced(observations, presses):
    engine = make_engine(announce_ready=True, preferences=FIRST_START)
    assert BLIND_SPOT_KEYS[0] in get_keys(run_engine(observations, presses, engine=engine))
    assert not engine.preferences.introduced


def test_blind_spots_are_not_announced_while_sound_is_lost():
    cues = run_engine(simulate_static_scene(20), [], ["sound_lost"], make_engine(preferences=FIRST_START))
    assert not set(get_keys(cues)) & set(BLIND_SPOT_KEYS)


def test_start_announces_the_stored_preferences():
    engine = make_engine(announce_ready=True, preferences=Preferences(volume=0.3, verbosity="tones"))
    assert get_texts(run_engine(simulate_static_scene(6), engine=engine)) == ["Ready", "Volume two", "Notices as tones"]


@pytest.mark.parametrize(
    ("observations", "cane_keys", "guide_dog_keys", "low_vision_keys"),
    [
        (simulate_oncoming(), ["notice", "urgent"], ["notice", "urgent"], ["notice", "urgent"]),
        (simulate_oncoming(0.9), ["notice"], [], ["notice"]),
        (simulate_oncoming(1.6), [], [], ["notice"]),
        (simulate_oncoming(0.0, "bench", 0.85, 0.6), ["notice", "urgent"], ["urgent"], ["notice", "urgent"]),
        (simulate_oncoming(0.6, "dog", 0.55, 0.3), ["notice"], ["notice"], ["notice"]),
    ],
    ids=["collision", "passer-by", "wide passer-by", "bench", "dog"],
)
def test_profile_selects_the_notices(observations, cane_keys, guide_dog_keys, low_vision_keys):
    engines = map(make_engine, ("cane", "guide-dog", "low-vision"))
    actual_keys = [get_keys(run_engine(observations, engine=engine)) for engine in engines]
    assert actual_keys == [cane_keys, guide_dog_keys, low_vision_keys]


def test_low_vision_profile_defaults_to_clock_directions():
    assert Settings(profile="low-vision").directions == "clock"
    assert Settings(profile="low-vision", speech=SpeechSettings(directions="sides")).directions == "sides"
