import math
from dataclasses import replace

import pytest
from builders import make_observation
from walkway_builders import PlanWalker, make_transverse_segment

from wearable.config import Settings
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Crosswalk

RENDERER = CueRenderer(Settings())


def collect_crosswalk_events(duration_s, get_heading_deg, bearing_deg=0, is_near=True):
    """`get_heading_deg` maps a time to the crosswalk's heading, or to None while it is not detected."""
    engine = GuidanceEngine(Settings(), RENDERER.get_duration_s)
    events = []
    for frame_index in range(duration_s * 15):
        t = frame_index / 15
        heading_deg = get_heading_deg(t)
        crosswalk = None if heading_deg is None else Crosswalk(bearing_deg, heading_deg, is_near)
        cues = engine.step(t, make_observation(t, crosswalk=crosswalk))
        events += [RENDERER.render_cue(cue).to_event_record() for cue in cues]
    return [event for event in events if event["kind"] == "crosswalk"]


@pytest.mark.parametrize(
    ("bearing_deg", "text"), [(-22, "Crossing left"), (5, "Crossing ahead"), (20, "Crossing right")]
)
def test_aligned_wearer_gets_one_announcement(bearing_deg, text):
    (event,) = collect_crosswalk_events(20, lambda t: 8 * math.sin(t), bearing_deg)
    assert (event["text"], event["bearing_deg"]) == (text, bearing_deg)


def test_intermittent_detections_are_not_announced():
    assert not collect_crosswalk_events(20, lambda t: 0 if t % 1 < 0.5 else None)


def test_crosswalk_after_a_long_gap_is_announced_again():
    assert len(collect_crosswalk_events(40, lambda t: None if 5 < t < 8 or 12 < t < 30 else 0)) == 2


def test_misalignment_and_its_correction_are_announced():
    _, misaligned, aligned = collect_crosswalk_events(10, lambda t: 20 if t < 4 else 2)
    assert (misaligned["text"], misaligned["haptic"]) == ("Pointing too far left", "notice_left")
    assert aligned["text"] == "Lined up"


def test_veering_is_announced_after_one_second_and_repeated_twice():
    _, first, *repeats = collect_crosswalk_events(30, lambda t: 0 if t < 6 else -13)
    assert (first["text"], first["haptic"]) == ("Veering right", "notice_right")
    assert first["t"] == pytest.approx(7, abs=0.2)
    assert [event["text"] for event in repeats] == [None, None]


@pytest.mark.parametrize(
    ("get_heading_deg", "is_near"),
    [
        (lambda t: 30 * math.sin(1.5 * t), True),
        (lambda t: 15 if 5 < t < 5.7 else 0, True),
        (lambda t: 80, True),
        (lambda t: 20, False),
    ],
    ids=["head scanning", "brief head turn", "walking past", "distant crosswalk"],
)
def test_veering_is_not_announced(get_heading_deg, is_near):
    assert [event["key"] for event in collect_crosswalk_events(20, get_heading_deg, is_near=is_near)] == ["crosswalk"]


class CrossingWalker(PlanWalker):
    """Walks over a road from 10 to 20 m, on which stripes are detected while the wearer is within `stripe_range_m`."""

    def __init__(self, stripe_range_m):
        super().__init__([make_transverse_segment("road_from_m", 10), make_transverse_segment("road_to_m", 20)])
        self.stripe_range_m = stripe_range_m

    def make_observation(self, speed_m_s, yaw_rad):
        observation = super().make_observation(speed_m_s, yaw_rad)
        is_detected = self.stripe_range_m[0] <= self.z_m <= self.stripe_range_m[1]
        return replace(observation, crosswalk=Crosswalk(0, 0, self.z_m > 5) if is_detected else None)

    def list_crosswalk_events(self):
        events = [RENDERER.render_cue(cue).to_event_record() for cue in self.cues]
        return [event for event in events if event["kind"] == "crosswalk"]


def test_crosswalk_and_far_kerb_are_announced_before_they_are_reached():
    crosswalk, far_kerb = CrossingWalker((2, 16)).walk(18).list_crosswalk_events()
    assert crosswalk["text"] == "Crossing ahead, five metres"
    assert crosswalk["distance_m"] == pytest.approx(10 - 1.25 * crosswalk["t"], abs=0.5)
    assert (far_kerb["key"], far_kerb["text"]) == ("far_kerb", "Kerb ahead, two metres")
    assert far_kerb["distance_m"] == pytest.approx(20 - 1.25 * far_kerb["t"], abs=0.5)


def test_crosswalk_that_is_first_seen_from_the_road_is_not_called_ahead():
    assert [event["key"] for event in CrossingWalker((11.5, 16)).walk(18).list_crosswalk_events()] == ["far_kerb"]


def test_far_kerb_is_not_announced_without_a_crossing():
    walker = PlanWalker([make_transverse_segment("road_from_m", 0), make_transverse_segment("road_to_m", 12)]).walk(10)
    assert "far_kerb" not in [cue.key for cue in walker.cues]
