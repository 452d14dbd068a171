"""Regression gates on simulated scenes."""

from wearable.config import Settings
from wearable.feedback.renderer import CueRenderer
from wearable_bench.guidance import scenarios

GATE_SEED = 7919
"""No threshold may be tuned on this seed."""


def test_collisions_on_an_untuned_seed_are_announced_in_time():
    renderer = CueRenderer(Settings())
    outcomes = [scenarios.simulate_scenario(index, GATE_SEED, renderer) for index in range(96)]
    spoken_count, _, collision_count = scenarios.count_timely_warnings(outcomes)
    assert collision_count > 30
    assert spoken_count >= 0.9 * collision_count
    assert sum(outcome.false_urgent_count for outcome in outcomes) <= 1
