"""`wearable bench crossings`: false "walk started" cues, and the latency of true ones, at simulated crossings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wearable.config import Settings
from wearable.events import CueKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Cue
from wearable_bench.simulation.crossing_scenes import FAMILIES, simulate_observations

_START_DEADLINE_S = 1.0
_FLASH_DEADLINE_S = 1.5
_MAX_START_DELAY_S = 2.0
"""A later "walk started" misleads the wearer about the remaining time, so it counts as false."""


@dataclass(frozen=True)
class CrossingOutcome:
    family: str
    false_starts: int
    start_in_time: bool | None
    """None if the scene has no visible start of walk."""
    flash_in_time: bool | None
    """None if the scene has no flashing phase."""
    phrase_count: int


def simulate_crossing(index: int, seed: int, renderer: CueRenderer) -> CrossingOutcome:
    """Simulate and score the scene that `seed` and `index` determine. Half the scenes have no country setting."""
    family = list(FAMILIES)[index % len(FAMILIES)]
    rng = np.random.default_rng([seed, index])
    scene = FAMILIES[family](rng)
    settings = Settings(country=scene.country if rng.random() < 0.5 else None)
    engine = GuidanceEngine(settings, renderer.get_duration_s)
    signal_cues = [
        cue
        for observation in simulate_observations(scene, rng)
        for cue in engine.step(observation.t, observation)
        if cue.bearing_deg is not None
    ]
    false_starts = sum(cue.key == CueKey.WALK_STARTED for cue in signal_cues)
    if _is_announced_within(signal_cues, CueKey.WALK_STARTED, scene.walk_start_t, _MAX_START_DELAY_S):
        false_starts -= 1
    return CrossingOutcome(
        family=family,
        false_starts=false_starts,
        start_in_time=_is_announced_within(signal_cues, CueKey.WALK_STARTED, scene.walk_start_t, _START_DEADLINE_S),
        flash_in_time=_is_announced_within(signal_cues, CueKey.FLASHING, scene.flash_start_t, _FLASH_DEADLINE_S),
        phrase_count=sum(cue.has_speech for cue in signal_cues),
    )


def _is_announced_within(cues: Sequence[Cue], key: CueKey, event_t: float | None, deadline_s: float) -> bool | None:
    """Return whether a cue with `key` follows `event_t` within `deadline_s`, or None if there is no such event."""
    if event_t is None:
        return None
    return any(cue.key == key and 0 <= cue.t - event_t <= deadline_s for cue in cues)


def run_benchmark(count: int, seed: int) -> Iterator[str]:
    renderer = CueRenderer(Settings())
    outcomes = [simulate_crossing(index, seed, renderer) for index in range(count)]
    for family in FAMILIES:
        if family_outcomes := [outcome for outcome in outcomes if outcome.family == family]:
            yield _format_summary(family, family_outcomes)
    yield _format_summary("all", outcomes)


def _format_summary(title: str, outcomes: Sequence[CrossingOutcome]) -> str:
    clauses = [f"{len(outcomes)} scenes", f"{sum(outcome.false_starts for outcome in outcomes)} false starts"]
    results_by_criterion = {
        f"starts within {_START_DEADLINE_S:g} s": [outcome.start_in_time for outcome in outcomes],
        f"flashing within {_FLASH_DEADLINE_S:g} s": [outcome.flash_in_time for outcome in outcomes],
    }
    for criterion, results in results_by_criterion.items():
        if scored := [result for result in results if result is not None]:
            clauses.append(f"{sum(scored)} of {len(scored)} {criterion} ({sum(scored) / len(scored):.1%})")
    clauses.append(f"{np.mean([outcome.phrase_count for outcome in outcomes]):.1f} phrases each")
    return f"Simulated, {title}: {'; '.join(clauses)}."
