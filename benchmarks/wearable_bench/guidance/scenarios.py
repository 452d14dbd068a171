"""`wearable bench scenarios`: warning lead times and the false urgent rate in simulated street scenes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wearable.config import Profile, Settings
from wearable.events import CueKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.config import GuidanceConfig
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Observation
from wearable_bench.simulation.camera_simulator import ActorIndexByBox, simulate_camera
from wearable_bench.simulation.everyday_scenes import EVERYDAY_FAMILIES
from wearable_bench.simulation.sensor_model import NOMINAL_SENSOR, STREET_SENSOR, SensorModel
from wearable_bench.simulation.street_scenes import (
    DURATION_S,
    FAMILIES,
    FAR_TRAFFIC_FAMILY,
    find_colliding_actor,
    generate_scene,
    get_family,
)

type LabelledObservation = tuple[Observation, ActorIndexByBox]
SENSORS = {"nominal": NOMINAL_SENSOR, "street": STREET_SENSOR}
_DEFAULT_CONFIG = GuidanceConfig()
_VISIBILITY_WINDOW_S = 0.5
_MIN_VISIBLE_FRACTION = 0.9
"""A collision is scored if its actor is in view in more than this fraction of the window before the deadline."""


@dataclass(frozen=True)
class SpokenWarning:
    lead_s: float
    """From the start of the warning to the end of the scene, when any collision happens."""
    is_urgent: bool
    actor_index: int | None
    """None if the hazard's track last matched a false positive."""


@dataclass(frozen=True)
class ScenarioOutcome:
    family: str
    deadline_s: float | None
    """The required lead time of a warning; None if no actor collides."""
    in_view: bool
    spoken_lead_s: float
    """Lead time of the first spoken warning about the colliding actor; zero if there was none."""
    urgent_lead_s: float
    """The same for the first urgent warning."""
    false_urgent_count: int
    routine_count: int


def get_deadline_s(family: str) -> float:
    """Return how long before a collision its warning must start."""
    return 3.0 if family in ("cyclist", "turning car") else 2.0


def collect_spoken_warnings(engine: GuidanceEngine, frames: Iterable[LabelledObservation]) -> list[SpokenWarning]:
    """Run `engine` over `frames`, and attribute each audible hazard cue to an actor."""
    actor_by_track: dict[int, int | None] = {}
    warnings = []
    for observation, actor_by_box in frames:
        cues = engine.step(observation.t, observation)
        actor_by_track |= {hazard.hazard_id: actor_by_box.get(hazard.box) for hazard in engine.hazards if hazard.box}
        for cue in cues:
            if cue.hazard and cue.is_audible:
                # A track that has just split from a two-camera pair has no box yet, so it inherits the pair's actor.
                paired_actor_index = actor_by_track.get(cue.hazard.split_from_id or 0)
                warning = SpokenWarning(
                    lead_s=DURATION_S - observation.t,
                    is_urgent=cue.key == CueKey.URGENT,
                    actor_index=actor_by_track.get(cue.hazard.hazard_id, paired_actor_index),
                )
                warnings.append(warning)
    return warnings


def select_true_warnings(warnings: Iterable[SpokenWarning], colliding_index: int | None) -> list[SpokenWarning]:
    """Return the warnings about the colliding actor."""
    if colliding_index is None:
        return []
    return [warning for warning in warnings if warning.actor_index == colliding_index]


def count_false_urgent(warnings: Sequence[SpokenWarning], colliding_index: int | None) -> int:
    """Count the urgent warnings about anything but the colliding actor."""
    urgent_warnings = [warning for warning in warnings if warning.is_urgent]
    return len(urgent_warnings) - len(select_true_warnings(urgent_warnings, colliding_index))


def simulate_scenario(
    index: int,
    seed: int,
    renderer: CueRenderer,
    family: str | None = None,
    profile: Profile = "cane",
    sensor: SensorModel = NOMINAL_SENSOR,
    config: GuidanceConfig = _DEFAULT_CONFIG,
) -> ScenarioOutcome:
    """Simulate and score the scene that `seed` and `index` determine. `renderer` supplies the cues' durations."""
    family = family or get_family(index)
    builder, actors = generate_scene(family, np.random.default_rng([seed, index]), FAMILIES | EVERYDAY_FAMILIES)
    recording = simulate_camera(builder, actors, sensor)
    engine = GuidanceEngine(Settings(profile=profile), renderer.get_duration_s, config=config)
    warnings = collect_spoken_warnings(engine, zip(recording.observations, recording.actor_indices, strict=True))
    colliding_index = find_colliding_actor(actors)
    true_warnings = select_true_warnings(warnings, colliding_index)
    deadline_s = None
    in_view = False
    if colliding_index is not None:
        deadline_s = get_deadline_s(family)
        window_centre_t = DURATION_S - deadline_s - _VISIBILITY_WINDOW_S / 2
        is_in_window = np.abs(window_centre_t - builder.times) <= _VISIBILITY_WINDOW_S / 2
        in_view = bool(recording.in_view[colliding_index, is_in_window].mean() > _MIN_VISIBLE_FRACTION)
    return ScenarioOutcome(
        family=family,
        deadline_s=deadline_s,
        in_view=in_view,
        spoken_lead_s=max((warning.lead_s for warning in true_warnings), default=0.0),
        urgent_lead_s=max((warning.lead_s for warning in true_warnings if warning.is_urgent), default=0.0),
        false_urgent_count=count_false_urgent(warnings, colliding_index),
        routine_count=sum(not warning.is_urgent for warning in warnings),
    )


def count_timely_warnings(outcomes: Sequence[ScenarioOutcome]) -> tuple[int, int, int]:
    """Return the number of in-view collisions warned of in time, the number urgent in time, and the total."""
    scored = [(outcome, outcome.deadline_s) for outcome in outcomes if outcome.deadline_s and outcome.in_view]
    spoken_count = sum(outcome.spoken_lead_s >= deadline_s for outcome, deadline_s in scored)
    urgent_count = sum(outcome.urgent_lead_s >= deadline_s for outcome, deadline_s in scored)
    return spoken_count, urgent_count, len(scored)


def run_benchmark(count: int, seed: int, noise: str = "nominal") -> Iterator[str]:
    """`noise` is a key of `SENSORS`."""
    simulate = partial(simulate_scenario, seed=seed, renderer=CueRenderer(Settings()), sensor=SENSORS[noise])
    outcomes = [simulate(index) for index in range(count)]
    for family in FAMILIES:
        if family_outcomes := [outcome for outcome in outcomes if outcome.family == family]:
            yield _format_summary(family, family_outcomes)
    yield _format_summary("all", outcomes)
    extra_indices = range(count, count + count // len(FAMILIES))
    far_outcomes = [simulate(index, family=FAR_TRAFFIC_FAMILY) for index in extra_indices]
    noticed_count = sum(outcome.routine_count > 0 for outcome in far_outcomes)
    urgent_count = sum(outcome.false_urgent_count > 0 for outcome in far_outcomes)
    yield (
        f"Simulated, apart from these: of {len(far_outcomes)} cars passing 4 to 12 m off, "
        f"{noticed_count} noticed, {urgent_count} urgent."
    )
    for family in EVERYDAY_FAMILIES:
        if family_outcomes := [simulate(index, family=family) for index in extra_indices[::2]]:
            yield _format_summary(f"apart from these, {family}", family_outcomes)


def _format_summary(title: str, outcomes: Sequence[ScenarioOutcome]) -> str:
    clauses = [f"{len(outcomes)} scenes"]
    spoken_count, urgent_count, scored_count = count_timely_warnings(outcomes)
    if scored_count:
        out_of_view_count = sum(outcome.deadline_s is not None for outcome in outcomes) - scored_count
        median_lead_s = np.median([outcome.urgent_lead_s for outcome in outcomes if outcome.in_view])
        clauses.append(
            f"{spoken_count} of {scored_count} warned in time ({spoken_count / scored_count:.1%}), "
            f"{urgent_count} urgently ({urgent_count / scored_count:.1%}), "
            f"median urgent lead {median_lead_s:.1f} s, {out_of_view_count} more out of view"
        )
    minutes = len(outcomes) * DURATION_S / 60
    false_urgent_count = sum(outcome.false_urgent_count for outcome in outcomes)
    clauses.append(f"{false_urgent_count} false urgent ({10 * false_urgent_count / minutes:.2f} in 10 minutes)")
    clauses.append(f"{sum(outcome.routine_count for outcome in outcomes) / minutes:.1f} routine a minute")
    return f"Simulated, {title}: {'; '.join(clauses)}."
