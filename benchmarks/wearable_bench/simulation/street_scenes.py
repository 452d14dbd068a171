"""Seeded street scenes. The wearer walks along z from the origin; x is to the right."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray
from wearable_bench.simulation.noise import generate_correlated_noise

DURATION_S = 10.0
FAR_TRAFFIC_FAMILY = "far traffic"
"""Reported separately, so it is not in FAMILIES."""
_M_S_PER_KM_H = 1 / 3.6
_COLLISION_MARGIN_M = 0.15
"""An actor collides if its path covers the camera or comes this close to it."""
_NEAR_MISS_PASS_T = DURATION_S - 0.5
_MEAN_SIZES_M = {
    "cyclist": (0.6, 1.75, 1.75),
    "car": (1.8, 1.55, 4.4),
    "bus": (2.5, 3.1, 11.0),
    "truck": (2.0, 2.3, 5.8),
    "dog": (0.3, 0.55, 0.8),
    "bench": (1.6, 0.85, 0.6),
    "fire hydrant": (0.35, 0.75, 0.35),
}


@dataclass(frozen=True)
class Actor:
    kind: str
    """A detector label, or "cyclist", which is detected as a person and a bicycle."""
    size_m: tuple[float, float, float]
    """Width, height and length."""
    positions_m: FloatArray
    """Shape (frames, 2): x and z of its centre."""
    headings_rad: FloatArray
    """Shape (frames,): the angle from z towards x."""
    collides: bool = False
    """It reaches the wearer at DURATION_S."""
    sidestep_t: float = 0.0
    """The time at which it leaves a collision course, if it does."""


@dataclass(frozen=True)
class SceneBuilder:
    """The frame times and the wearer's speed in one scene, and factories for its actors.

    In each factory, the actor passes the wearer at `pass_t` with `clearance_m` to its nearest edge. The sign of
    `clearance_m` selects the side, and None puts the actor on a collision course.
    """

    rng: Generator
    times: FloatArray
    """Shape (frames,): seconds from 0 to DURATION_S."""
    wearer_speed_m_s: float

    @property
    def dt(self) -> float:
        return float(self.times[1])

    def sample_sign(self) -> float:
        return float(self.rng.choice((-1, 1)))

    def sample_size_m(self, kind: str) -> tuple[float, float, float]:
        if kind == "person":
            is_child = self.rng.random() < 0.1
            height = self.rng.uniform(1.05, 1.4) if is_child else self.rng.normal(1.7, 0.09)
            return height * self.rng.uniform(0.27, 0.33), height, 0.3
        width, height, length = np.array(_MEAN_SIZES_M[kind]) * self.rng.normal(1, (0.04, 0.08, 0.06))
        return width, height, length

    def sample_vehicle_speed_m_s(self) -> float:
        return self.rng.uniform(15, 50) * _M_S_PER_KM_H

    def make_linear_actor(
        self, kind: str, speed_m_s: float, heading_rad: float, clearance_m: float | None, pass_t: float = DURATION_S
    ) -> Actor:
        """Return an actor with constant velocity."""
        size_m = self.sample_size_m(kind)
        width, _, length = size_m
        forward = np.array([math.sin(heading_rad), math.cos(heading_rad)])
        relative_velocity = speed_m_s * forward - (0, self.wearer_speed_m_s)
        along = relative_velocity / np.linalg.norm(relative_velocity)
        across = np.array([-along[1], along[0]])
        half_extent_across_m = (abs(forward @ across) * length + abs(forward @ along) * width) / 2
        half_extent_along_m = (abs(forward @ along) * length + abs(forward @ across) * width) / 2
        if clearance_m is None:
            offset_m = self.rng.uniform(-1, 1) * (half_extent_across_m + _COLLISION_MARGIN_M)
        else:
            offset_m = clearance_m + math.copysign(half_extent_across_m, clearance_m)
        wearer_position_m = np.array([0, self.wearer_speed_m_s * pass_t])
        pass_position_m = wearer_position_m + offset_m * across - half_extent_along_m * along
        return Actor(
            kind=kind,
            size_m=size_m,
            positions_m=pass_position_m + (self.times - pass_t)[:, None] * speed_m_s * forward,
            headings_rad=np.full(len(self.times), heading_rad),
            collides=clearance_m is None,
        )

    def make_pedestrian(self, heading_rad: float, clearance_m: float | None, pass_t: float = DURATION_S) -> Actor:
        """Return a person who drifts randomly about a straight line. The drift is zero at `pass_t`."""
        actor = self.make_linear_actor("person", self.rng.uniform(0.8, 1.7), heading_rad, clearance_m, pass_t)
        velocity_noise = generate_correlated_noise(self.rng, actor.positions_m.shape, self.dt, time_constant_s=2.0)
        drift_m = velocity_noise.cumsum(axis=0) * 0.04 * self.dt
        pass_index = min(int(np.searchsorted(self.times, pass_t)), len(drift_m) - 1)
        return replace(actor, positions_m=actor.positions_m + drift_m - drift_m[pass_index])

    def make_vehicle(
        self, kind: str, heading_rad: float, clearance_m: float | None, pass_t: float = DURATION_S
    ) -> Actor:
        return self.make_linear_actor(kind, self.sample_vehicle_speed_m_s(), heading_rad, clearance_m, pass_t)


def _make_head_on_actors(builder: SceneBuilder) -> list[Actor]:
    """A stationary obstacle or an oncoming pedestrian, on a collision course."""
    rng = builder.rng
    if builder.wearer_speed_m_s > 0 and rng.random() < 0.4:
        kind = str(rng.choice(("person", "bench", "fire hydrant", "car")))
        return [builder.make_linear_actor(kind, speed_m_s=0, heading_rad=math.pi, clearance_m=None)]
    return [builder.make_pedestrian(math.pi + rng.normal(0, 0.1), clearance_m=None)]


def _make_crossing_actors(builder: SceneBuilder) -> list[Actor]:
    """A pedestrian from the side, on a collision course or passing in front of the wearer."""
    rng = builder.rng
    heading_rad = builder.sample_sign() * rng.uniform(math.radians(90), math.radians(155))
    clearance_m = None if rng.random() < 0.7 else math.copysign(rng.uniform(0.9, 2.5), heading_rad)
    return [builder.make_pedestrian(heading_rad, clearance_m)]


def _make_near_miss_actors(builder: SceneBuilder) -> list[Actor]:
    """The minimum clearance is 0.65 m for a person (0.9 m centre to centre), 1 m for a cyclist, 1.5 m for a car."""
    rng = builder.rng
    kind = str(rng.choice(("person", "person", "cyclist", "car")))
    sign = builder.sample_sign()
    if kind == "person":
        return [builder.make_pedestrian(math.pi, sign * rng.uniform(0.65, 1.5), _NEAR_MISS_PASS_T)]
    min_clearance_m = 1.5 if kind == "car" else 1
    return [builder.make_vehicle(kind, math.pi, sign * (rng.uniform(0, 2) + min_clearance_m), _NEAR_MISS_PASS_T)]


def _make_parked_actors(builder: SceneBuilder) -> list[Actor]:
    """Four parked cars on one side and a bench on the other."""
    rng = builder.rng
    sign = builder.sample_sign()
    car_clearance_m = sign * rng.uniform(0.9, 2.5)
    actors = []
    for index in range(4):
        pass_t = (3 + 6 * index + rng.random()) / builder.wearer_speed_m_s
        actors.append(builder.make_linear_actor("car", 0, math.pi, car_clearance_m, pass_t))
    bench_clearance_m = -sign * rng.uniform(0.9, 2)
    actors.append(builder.make_linear_actor("bench", 0, math.pi / 2, bench_clearance_m, rng.uniform(5, 12)))
    return actors


def _make_walking_along_actors(builder: SceneBuilder) -> list[Actor]:
    """One to three people ahead, walking in the wearer's direction at about the wearer's speed."""
    rng = builder.rng
    actors = []
    for _ in range(rng.integers(1, 4)):
        start_m = np.array([rng.uniform(-1.5, 1.5), rng.uniform(2.5, 9)])
        speed_m_s = builder.wearer_speed_m_s + rng.uniform(-0.1, 0.3)
        actor = Actor(
            kind="person",
            size_m=builder.sample_size_m("person"),
            positions_m=start_m + builder.times[:, None] * (0, speed_m_s),
            headings_rad=np.zeros(len(builder.times)),
        )
        actors.append(actor)
    return actors


def _make_crowd_actors(builder: SceneBuilder) -> list[Actor]:
    """Five to eleven oncoming pedestrians who pass and, in half the scenes, one who collides."""
    rng = builder.rng
    clearances_m = [builder.sample_sign() * rng.uniform(0.65, 3.5) for _ in range(rng.integers(5, 12))]
    actors = [builder.make_pedestrian(math.pi, clearance_m, rng.uniform(3, 15)) for clearance_m in clearances_m]
    if rng.random() < 0.5:
        actors.append(builder.make_pedestrian(math.pi, clearance_m=None))
    return actors


def _make_cyclist_actors(builder: SceneBuilder) -> list[Actor]:
    return [builder.make_vehicle("cyclist", math.pi + builder.rng.uniform(-0.5, 0.5), clearance_m=None)]


def make_turning_car_actors(builder: SceneBuilder, clearance_m: float | None = None) -> list[Actor]:
    """A car turns by 20 to 90 degrees at a lateral 1.5 to 3 m/s², then drives straight for the last 0 to 4 s."""
    rng = builder.rng
    speed_m_s = builder.sample_vehicle_speed_m_s()
    car = builder.make_linear_actor("car", speed_m_s, math.pi + rng.uniform(-0.5, 0.5), clearance_m)
    remaining_turn_s = (DURATION_S - rng.uniform(0, 4) - builder.times).clip(0)
    lateral_acceleration = rng.uniform(1.5, 3)
    total_turn_rad = math.radians(rng.uniform(20, 90))
    remaining_turn_rad = np.minimum(remaining_turn_s * lateral_acceleration / speed_m_s, total_turn_rad)
    headings_rad = car.headings_rad + builder.sample_sign() * remaining_turn_rad
    displacements_m = speed_m_s * builder.dt * np.column_stack([np.sin(headings_rad), np.cos(headings_rad)])
    positions_m = car.positions_m[-1] + displacements_m.cumsum(axis=0) - displacements_m.sum(axis=0)
    return [replace(car, headings_rad=headings_rad, positions_m=positions_m)]


def _make_far_traffic_actors(builder: SceneBuilder) -> list[Actor]:
    """An oncoming car that passes 4 to 12 m to one side, and should not be announced."""
    clearance_m = builder.sample_sign() * builder.rng.uniform(4, 12)
    return [builder.make_vehicle("car", math.pi, clearance_m, _NEAR_MISS_PASS_T)]


type ActorFactory = Callable[[SceneBuilder], list[Actor]]
FAMILIES: dict[str, ActorFactory] = {
    "head-on": _make_head_on_actors,
    "crossing": _make_crossing_actors,
    "near miss": _make_near_miss_actors,
    "parked": _make_parked_actors,
    "walking along": _make_walking_along_actors,
    "crowd": _make_crowd_actors,
    "cyclist": _make_cyclist_actors,
    "turning car": make_turning_car_actors,
}


def get_family(scene_index: int) -> str:
    """Return the family of a scene. Consecutive indices cycle through FAMILIES."""
    return list(FAMILIES)[scene_index % len(FAMILIES)]


def generate_scene(
    family: str, rng: Generator, families: Mapping[str, ActorFactory] = FAMILIES
) -> tuple[SceneBuilder, list[Actor]]:
    """Sample a frame rate, the wearer's speed and the actors of one scene of `family`."""
    fps = int(rng.choice((10, 15, 30), p=(0.3, 0.5, 0.2)))
    is_standing = rng.random() < 0.15 and family != "parked"
    builder = SceneBuilder(
        rng=rng,
        times=np.arange(round(DURATION_S * fps) + 1) / fps,
        wearer_speed_m_s=0.0 if is_standing else rng.uniform(0.8, 1.5),
    )
    make_actors = _make_far_traffic_actors if family == FAR_TRAFFIC_FAMILY else families[family]
    return builder, make_actors(builder)


def find_colliding_actor(actors: list[Actor]) -> int | None:
    """Return the index of the actor that collides with the wearer, if any."""
    return next((index for index, actor in enumerate(actors) if actor.collides), None)
