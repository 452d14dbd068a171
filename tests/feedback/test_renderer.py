import re

import numpy as np
import pytest
from builders import make_hazard
from hypothesis import given
from hypothesis import strategies as st

from wearable.config import Settings, SpeechSettings
from wearable.events import CUE_SPECS
from wearable.feedback import phrases
from wearable.feedback.earcons import HAPTIC_PATTERNS
from wearable.feedback.renderer import CueRenderer
from wearable.feedback.samples import SAMPLE_RATE
from wearable.feedback.voice_pack import VoicePack
from wearable.messages import Cue
from wearable.object_classes import OBJECT_CLASSES


@pytest.fixture(scope="module")
def renderer():
    return CueRenderer(Settings())


@pytest.mark.parametrize(
    ("cue", "settings", "text"),
    [
        (Cue(0, "notice", make_hazard(direction="left")), Settings(), "Person left, six metres"),
        (
            Cue(0, "notice", make_hazard(closing_speed_m_s=2.2), has_multiple_hazards=True),
            Settings(),
            "People ahead, three metres",
        ),
        (Cue(0, "notice", make_hazard(distance_m=3.1)), Settings(country="us"), "Person ahead, ten feet"),
        (Cue(0, "notice", make_hazard(label="car", is_fast=True)), Settings(), "Car ahead, approaching"),
        (Cue(0, "urgent", make_hazard(label="kite")), Settings(), "Obstacle ahead"),
        (
            Cue(0, "urgent", make_hazard(bearing_deg=-28)),
            Settings(speech=SpeechSettings(directions="clock")),
            "Person eleven o'clock",
        ),
        (Cue(0, "notice", make_hazard(), is_audible=False), Settings(), None),
    ],
)
def test_hazard_phrase_wording(cue, settings, text):
    assert phrases.format_english_sentence(phrases.select_fragments(cue, settings)) == text


def test_no_phrase_grants_permission_or_contains_a_negation():
    assert not re.search(r"\b(safe|clear|go|cross|free|no|not|don't)\b", " ".join(phrases.list_cue_fragments()))


def test_bundled_voice_has_every_fragment():
    voice = VoicePack("en")
    for fragment in phrases.list_cue_fragments():
        assert 0.15 < voice.get_duration_s((fragment,)) < 3
        assert np.abs(voice.concatenate_fragments((fragment,))).max() > 0.2


@given(
    st.builds(
        make_hazard,
        label=st.sampled_from([*OBJECT_CLASSES, "kite"]),
        bearing_deg=st.floats(-180, 180),
        distance_m=st.floats(0, 500),
        closing_speed_m_s=st.floats(-30, 30),
        is_fast=st.booleans(),
    ),
    st.builds(
        SpeechSettings,
        directions=st.sampled_from(["sides", "clock"]),
        units=st.sampled_from(["metres", "feet", "steps"]),
    ),
)
def test_hazard_phrase_is_short_and_uses_known_fragments(hazard, speech):
    fragments = phrases.select_fragments(Cue(0, "notice", hazard), Settings(speech=speech))
    assert set(fragments) <= set(phrases.list_cue_fragments())
    max_word_count = 6 if " " in fragments[0] else 5
    assert len(" ".join(fragments).split()) <= max_word_count


@pytest.mark.parametrize(("direction", "bearing_deg", "louder_channel"), [("left", -5, 0), ("right", 30, 1)])
def test_audio_and_vibration_are_on_the_hazard_side(renderer, direction, bearing_deg, louder_channel):
    cue = Cue(0, "notice", make_hazard(direction=direction, bearing_deg=bearing_deg))
    rendered = renderer.render_cue(cue)
    channel_levels = rendered.stereo.std(axis=0)
    assert channel_levels[louder_channel] > 2 * channel_levels[1 - louder_channel] > 0
    assert rendered.motor_side == direction
    assert len(rendered.stereo) / SAMPLE_RATE == pytest.approx(renderer.get_duration_s(cue), abs=0.001)


def test_every_hazard_signal_and_fault_has_a_haptic_pattern():
    assert all(
        spec.haptic_pattern in HAPTIC_PATTERNS
        for spec in CUE_SPECS.values()
        if spec.kind in ("hazard", "signal", "fault")
    )
    assert len(set(HAPTIC_PATTERNS.values())) == len(HAPTIC_PATTERNS) <= 5
