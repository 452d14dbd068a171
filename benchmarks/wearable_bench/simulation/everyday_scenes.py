"""Scene families modelled on the real clips, in which nothing collides, and one of arbitrary single encounters."""

import math
from dataclasses import replace

import numpy as np

from wearable_bench.simulation.noise import generate_correlated_noise
from wearable_bench.simulation.street_scenes import (
    DURATION_S,
    Actor,
    ActorFactory,
    SceneBuilder,
    make_turning_car_actors,
)

_WANDER_M_S = 0.1
"""The standard deviation of a real pedestrian's sideways speed."""
_SIDESTEP_DURATION_S = 1.0
_SPEED_RANGES_M_S = {
    "person": (0, 2.2),
    "dog": (0, 2),
    "cyclist": (3, 12),
    "car": (0, 14),
    "truck": (0, 12),
    "bus": (0, 12),
}


def _add_wander(builder: SceneBuilder, actor: Actor, anchor_t: float) -> Actor:
    """Return `actor` with a random walk added to its path. The walk is zero at `anchor_t`."""
    velocity_noise = generate_correlated_noise(builder.rng, actor.positions_m.shape, builder.dt, time_constant_s=1.5)
    drift_m = velocity_noise.cumsum(axis=0) * _WANDER_M_S * builder.dt
    anchor_index = min(int(np.searchsorted(builder.times, anchor_t)), len(drift_m) - 1)
    return replace(actor, positions_m=actor.positions_m + drift_m - drift_m[anchor_index])


def _make_sidestepping_pedestrian(builder: SceneBuilder, pass_t: float) -> Actor:
    """Return an oncoming person who leaves a collision course 1 to 4 s before contact."""
    sign = builder.sample_sign()
    actor = builder.make_pedestrian(math.pi, sign * builder.rng.uniform(0.35, 0.8), pass_t)
    sidestep_t = pass_t - builder.rng.uniform(1, 4)
    remaining_fraction = 1 - ((builder.times - sidestep_t) / _SIDESTEP_DURATION_S).clip(0, 1)
    lateral_offset_m = np.interp(pass_t, builder.times, actor.positions_m[:, 0]) - builder.rng.normal(0, 0.2)
    shifts_m = np.outer(remaining_fraction, (-lateral_offset_m, 0))
    return replace(actor, positions_m=actor.positions_m + shifts_m, sidestep_t=sidestep_t)


def _make_companion(builder: SceneBuilder) -> Actor:
    """Return a person just ahead who walks along with the wearer, often so near that the image truncates them."""
    rng = builder.rng
    start_m = np.array([rng.uniform(-1.3, 1.3), rng.uniform(1.6, 6)])
    velocity_m_s = (0, builder.wearer_speed_m_s + rng.uniform(0, 0.15))
    positions_m = start_m + builder.times[:, None] * velocity_m_s
    actor = Actor("person", builder.sample_size_m("person"), positions_m, np.zeros(len(builder.times)))
    return _add_wander(builder, actor, anchor_t=DURATION_S / 2)


def _make_busy_pavement_actors(builder: SceneBuilder) -> list[Actor]:
    """About one person passes each second, as in the crowd clips, and one in twelve sidesteps late."""
    rng = builder.rng
    actors = [_make_companion(builder) for _ in range(rng.integers(1, 4))]
    for _ in range(rng.integers(7, 15)):
        pass_t = rng.uniform(1, 14)
        if rng.random() < 1 / 12:
            actor = _make_sidestepping_pedestrian(builder, pass_t)
        else:
            heading_rad = math.pi + rng.normal(0, 0.8 if rng.random() < 0.2 else 0.08)
            actor = builder.make_pedestrian(heading_rad, builder.sample_sign() * rng.uniform(0.45, 2.5), pass_t)
        actors.append(_add_wander(builder, actor, pass_t))
    return actors


def _make_cross_traffic_actors(builder: SceneBuilder) -> list[Actor]:
    """Up to three vehicles cross 2.5 to 20 m in front of the wearer."""
    rng = builder.rng
    heading_rad = builder.sample_sign() * rng.uniform(math.radians(70), math.radians(150))
    clearance_m = math.copysign(2.5 * 8 ** rng.random(), heading_rad)
    speed_m_s = builder.sample_vehicle_speed_m_s()
    return [
        builder.make_linear_actor(str(rng.choice(("car", "car", "truck"))), speed_m_s, heading_rad, clearance_m, pass_t)
        for pass_t in (9.5, 6.5, 3.5)[: rng.integers(1, 4)]
    ]


def _make_queue_actors(builder: SceneBuilder) -> list[Actor]:
    """A row of parked or crawling cars beside the path, which occlude each other."""
    rng = builder.rng
    speed_m_s = rng.uniform(0.5, 5) if rng.random() < 0.4 or not builder.wearer_speed_m_s else 0.0
    closing_speed_m_s = speed_m_s + builder.wearer_speed_m_s
    clearance_m = builder.sample_sign() * (rng.uniform(1.8, 6) if speed_m_s else rng.uniform(0.6, 5))
    distances_m = rng.uniform(5.5, 9, size=5).cumsum() + rng.uniform(-2, 8)
    return [
        builder.make_linear_actor("car", speed_m_s, math.pi, clearance_m, distance_m / closing_speed_m_s)
        for distance_m in distances_m
    ]


def _make_background_actors(builder: SceneBuilder) -> list[Actor]:
    """Vehicles, riders and people across the street or the junction, who stand, cross the view or move away."""
    rng = builder.rng
    actors = []
    for _ in range(rng.integers(2, 5)):
        kind = str(rng.choice(("car", "car", "car", "truck", "cyclist", "person")))
        speed_m_s = 0.0 if rng.random() < 0.4 else rng.uniform(*_SPEED_RANGES_M_S[kind])
        heading_rad = rng.uniform(-2.0, 2.0)
        range_m = rng.uniform(8, 45)
        in_view_t = rng.uniform(0, DURATION_S)
        position_m = np.array([range_m * rng.uniform(-0.6, 0.6), range_m + builder.wearer_speed_m_s * DURATION_S])
        velocity_m_s = speed_m_s * np.array([math.sin(heading_rad), math.cos(heading_rad)])
        positions_m = position_m + np.outer(builder.times - in_view_t, velocity_m_s)
        actors.append(Actor(kind, builder.sample_size_m(kind), positions_m, np.full(len(positions_m), heading_rad)))
    return actors


def _make_car_park_actors(builder: SceneBuilder) -> list[Actor]:
    """Parked cars at any angle, which overlap in the image and stay at least 6 m ahead of the wearer."""
    rng = builder.rng
    frame_count = len(builder.times)
    actors = []
    for _ in range(rng.integers(3, 7)):
        range_m = rng.uniform(9, 40)
        position_m = (range_m * rng.uniform(-0.5, 0.5), range_m + builder.wearer_speed_m_s * DURATION_S)
        headings_rad = np.full(frame_count, rng.uniform(0, math.pi))
        actors.append(Actor("car", builder.sample_size_m("car"), np.tile(position_m, (frame_count, 1)), headings_rad))
    return actors


def _make_turning_past_actors(builder: SceneBuilder) -> list[Actor]:
    """A car that turns like those that collide, but passes 3 to 12 m to one side."""
    return make_turning_car_actors(builder, builder.sample_sign() * builder.rng.uniform(3, 12))


def make_single_encounter_actors(builder: SceneBuilder) -> list[Actor]:
    """One object of any class, speed and heading. It collides in a third of the scenes."""
    rng = builder.rng
    kind = str(rng.choice(("person",) * 5 + ("cyclist", "car") * 3 + ("dog", "truck", "bus", "bench", "fire hydrant")))
    is_stationary = kind not in _SPEED_RANGES_M_S or (kind != "cyclist" and rng.random() < 0.3)
    speed_m_s = 0.0 if is_stationary else rng.uniform(*_SPEED_RANGES_M_S[kind])
    if kind == "person" and rng.random() < 0.1:
        speed_m_s = rng.uniform(2.5, 7)  # a runner, or the rider of an undetected scooter
    speed_m_s = max(speed_m_s, 0.6 - builder.wearer_speed_m_s)
    heading_rad = math.pi + rng.normal(0, 0.6 if rng.random() < 0.4 else 0.1)
    if kind == "person" and builder.wearer_speed_m_s and rng.random() < 0.1:  # a slow walker who is caught up
        speed_m_s = builder.wearer_speed_m_s * rng.uniform(0.1, 0.5)
        heading_rad = 0.0
    max_clearance_m = 6 if speed_m_s > 2.5 else 2.5
    clearance_m = None if rng.random() < 1 / 3 else builder.sample_sign() * rng.uniform(0.3, max_clearance_m)
    return [builder.make_linear_actor(kind, speed_m_s, heading_rad, clearance_m)]


EVERYDAY_FAMILIES: dict[str, ActorFactory] = {
    "busy pavement": _make_busy_pavement_actors,
    "cross traffic": _make_cross_traffic_actors,
    "background": _make_background_actors,
    "queue": _make_queue_actors,
    "turning past": _make_turning_past_actors,
    "car park": _make_car_park_actors,
}
