from itertools import pairwise

import pytest
from builders import make_guidance_engine, make_hazard, make_observation, simulate_scene

from wearable.events import CUE_SPECS, CueKey, FaultKey
from wearable.messages import HazardKind, WarningLevel

FAULTY_OBSERVATIONS = {
    "stalled": lambda t: None,
    "frozen": lambda t: make_observation(t, is_repeated=True),
    "blank": lambda t: make_observation(t, is_blank=True),
}


def run_engine(duration_s, get_observation, engine=None):
    engine = engine or make_guidance_engine()
    return [cue for step in range(duration_s * 20) for cue in engine.step(step / 20, get_observation(step / 20))]


@pytest.mark.parametrize("fault", FAULTY_OBSERVATIONS)
def test_fault_and_recovery_are_each_announced_within_one_second(fault):
    cues = run_engine(12, lambda t: FAULTY_OBSERVATIONS[fault](t) if 4 <= t < 8 else make_observation(t))
    assert [cue.key for cue in cues] == [fault, "recovered"]
    assert 4 < cues[0].t <= 5
    assert 8 < cues[1].t <= 9


def test_persistent_fault_is_repeated_and_suppresses_the_heartbeat():
    cues = run_engine(70, FAULTY_OBSERVATIONS["blank"])
    assert {cue.key for cue in cues} == {"blank"}
    assert len(cues) > 5


def test_heartbeat_follows_30_s_of_silence():
    cues = run_engine(70, make_observation)
    assert [(round(cue.t, -1), cue.key) for cue in cues] == [(30, "heartbeat"), (60, "heartbeat")]


@pytest.mark.parametrize("fault", [None, "blank", "stalled"])
def test_ready_is_announced_only_if_the_camera_works(fault):
    cues = run_engine(4, FAULTY_OBSERVATIONS.get(fault, make_observation), make_guidance_engine(announce_ready=True))
    assert [cue.key for cue in cues] == [fault or "ready"]


def test_delayed_observation_is_extrapolated_to_the_current_time():
    def get_first_distance_m(delay_s):
        engine = make_guidance_engine()
        observations = simulate_scene(8, ("person", lambda t: (0, 20 - 2.5 * t)))
        cues = (cue for observation in observations for cue in engine.step(observation.t + delay_s, observation))
        return next(cue.hazard.distance_m for cue in cues if cue.hazard)

    assert get_first_distance_m(0) - get_first_distance_m(0.4) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("argument", ["pressed_buttons", "device_faults"])
def test_misspelt_button_or_fault_raises(argument):
    with pytest.raises(ValueError, match="batery_low"):
        make_guidance_engine().step(0, **{argument: ["batery_low"]})


def test_every_key_has_a_cue_spec():
    assert list(CUE_SPECS) == list(CueKey)
    assert all(CUE_SPECS[fault.cue_key].kind == "fault" for fault in FaultKey)


class PoleSource:
    """A hazard source with one pole on the left of the path, which the wearer reaches at 4 s."""

    def update(self, observation):
        pass

    def get_hazards(self, now):
        level = WarningLevel.URGENT if now > 2.5 else WarningLevel.NOTICE
        pole = make_hazard(1000, level, label="pole", kind=HazardKind.WALKWAY, direction="left", ttc_s=4 - now)
        return [pole] if now < 4 else []

    def get_frame_hazards(self, observation):
        return self.get_hazards(observation.t)


def test_walkway_hazard_is_announced_and_its_motor_pulses_faster_as_it_nears():
    engine = make_guidance_engine()
    engine._hazard_sources.append(PoleSource())
    cues = run_engine(6, make_observation, engine)
    assert [cue.key for cue in cues if cue.is_audible] == ["notice", "urgent"]
    pulses = [cue for cue in cues if cue.key == "proximity"]
    assert {cue.side for cue in pulses} == {"left"}
    intervals_s = [later.t - earlier.t for earlier, later in pairwise(pulses)]
    assert intervals_s[-1] < 0.6 * intervals_s[0]
    assert pulses[-1].t < 4
