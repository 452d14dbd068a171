"""Two simulated cameras on a crossing's signal poles, and a detector that misses people.

Ground positions are `along_m`, from the first kerb along the crossing, and `across_m`, from its centre line.
"""

import math
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wearable.messages import Detections
from wearable.roadside.polygon import Point
from wearable.roadside.site import CrossingConfig, SiteCameraConfig

CROSSING_LENGTH_M = 12.8
CROSSING_WIDTH_M = 4.0
FRAME_SIZE = (640, 512)
_FOCAL_PX = 460.0
_CAMERA_HEIGHT_M = 5.0
_CAMERA_SETBACK_M = 4.0
_CAMERA_LATERAL_OFFSET_M = 1.5
_CAMERA_TILT_RAD = math.radians(32)
_PERSON_WIDTH_M = 0.6
_PERSON_HEIGHT_M = 1.7
_EDGE_NOISE_STD = 0.03
"""As a fraction of the box's height."""


@dataclass(frozen=True)
class MissModel:
    """Missed detections last exponentially distributed times, so a higher frame rate does not shorten them."""

    dropout_fraction: float = 0.2
    """The fraction of time for which one camera misses a person, independently of the other camera."""
    mean_dropout_s: float = 0.2
    occlusion_fraction: float = 0.034
    """The fraction of time for which both cameras miss a person. Fitted to Table V's real success rate at N = 2."""
    mean_occlusion_s: float = 1.0


class _OnOffProcess:
    """A two-state Markov process in continuous time, which is on for `on_fraction` of the time."""

    def __init__(self, on_fraction: float, mean_on_s: float, rng: np.random.Generator, start_t: float) -> None:
        self._mean_on_s = mean_on_s
        self._mean_off_s = mean_on_s * (1 - on_fraction) / max(on_fraction, 1e-12)
        self._rng = rng
        self._transition_times = [start_t]
        """The process turns off at even indices, and on at odd indices."""
        if rng.random() < on_fraction:
            self._transition_times.append(start_t)

    def is_on(self, t: float) -> bool:
        transitions = self._transition_times
        while transitions[-1] <= t:
            mean_duration_s = self._mean_on_s if len(transitions) % 2 == 0 else self._mean_off_s
            transitions.append(transitions[-1] + self._rng.exponential(mean_duration_s))
        return bisect(transitions, t) % 2 == 0


class SimulatedPedestrian:
    """One person's detections. The same `seed` gives the same missed intervals at any frame times."""

    def __init__(self, label: str, miss_model: MissModel, seed: Iterable[int], start_t: float) -> None:
        self.label = label
        self._rng, occlusion_rng, *camera_rngs = map(np.random.default_rng, np.random.SeedSequence(list(seed)).spawn(4))
        self._occlusion = _OnOffProcess(
            miss_model.occlusion_fraction, miss_model.mean_occlusion_s, occlusion_rng, start_t
        )
        self._dropouts = [
            _OnOffProcess(miss_model.dropout_fraction, miss_model.mean_dropout_s, rng, start_t) for rng in camera_rngs
        ]

    def sample_box(self, camera_index: int, t: float, along_m: float, across_m: float) -> list[float] | None:
        """Return x1, y1, x2, y2 in pixels, or None if the person is missed or out of view."""
        is_missed = self._occlusion.is_on(t) or self._dropouts[camera_index].is_on(t)
        if is_missed or not -2 < along_m < CROSSING_LENGTH_M + 2:
            return None
        x, bottom = _project_point(camera_index, along_m, across_m, height_m=0)
        _, top = _project_point(camera_index, along_m, across_m, _PERSON_HEIGHT_M)
        half_width = (bottom - top) * _PERSON_WIDTH_M / _PERSON_HEIGHT_M / 2
        edges = (x - half_width, top, x + half_width, bottom)
        errors = self._rng.normal(0, _EDGE_NOISE_STD * (bottom - top), 4).tolist()
        x1, y1, x2, y2 = (
            min(max(edge + error, 0), limit) for edge, error, limit in zip(edges, errors, FRAME_SIZE * 2, strict=True)
        )
        return [x1, y1, x2, y2] if x1 < x2 and y1 < y2 else None


type PositionedPedestrian = tuple[SimulatedPedestrian, float, float]
"""A pedestrian with their `along_m` and `across_m`."""


def simulate_detections(camera_index: int, t: float, pedestrians: Iterable[PositionedPedestrian]) -> Detections:
    labels = []
    boxes = []
    for pedestrian, along_m, across_m in pedestrians:
        if box := pedestrian.sample_box(camera_index, t, along_m, across_m):
            labels.append(pedestrian.label)
            boxes.append(box)
    return Detections(np.array(boxes).reshape(-1, 4), np.ones(len(labels)), tuple(labels))


def make_crossing_config(green_s: float) -> CrossingConfig:
    half_width_m = CROSSING_WIDTH_M / 2
    corners = [
        (0, -half_width_m),
        (0, half_width_m),
        (CROSSING_LENGTH_M, half_width_m),
        (CROSSING_LENGTH_M, -half_width_m),
    ]
    cameras = tuple(
        SiteCameraConfig(source=index, polygon=tuple(_project_point(index, *corner, height_m=0) for corner in corners))
        for index in (0, 1)
    )
    return CrossingConfig(name="simulated", green_s=green_s, camera=cameras)


def _project_point(camera_index: int, along_m: float, across_m: float, height_m: float) -> Point:
    """Return the point's pixel coordinates. The cameras face each other from behind the two kerbs."""
    if camera_index == 1:
        along_m = CROSSING_LENGTH_M - along_m
        across_m = -across_m
    forward_m = along_m + _CAMERA_SETBACK_M
    down_m = _CAMERA_HEIGHT_M - height_m
    x = across_m + _CAMERA_LATERAL_OFFSET_M
    y = down_m * math.cos(_CAMERA_TILT_RAD) - forward_m * math.sin(_CAMERA_TILT_RAD)
    depth = forward_m * math.cos(_CAMERA_TILT_RAD) + down_m * math.sin(_CAMERA_TILT_RAD)
    return FRAME_SIZE[0] / 2 + _FOCAL_PX * x / depth, FRAME_SIZE[1] / 2 + _FOCAL_PX * y / depth
