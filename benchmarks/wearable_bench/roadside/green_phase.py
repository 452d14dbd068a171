"""Simulates one green phase, with one slow pedestrian and the real controller."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from wearable.roadside.controller import CrossingController
from wearable.roadside.groups import MAX_EXTENSION_S, MOBILITY_CLASSES, MobilityGroup
from wearable.roadside.messages import CameraResult, PhaseUpdate
from wearable.roadside.polygon import contains_point
from wearable.roadside.site import MAX_CAMERAS, ExtensionRules
from wearable.roadside.tracker import get_foot_point
from wearable_bench.roadside.pole_cameras import (
    CROSSING_LENGTH_M,
    MissModel,
    SimulatedPedestrian,
    make_crossing_config,
    simulate_detections,
)

REQUIRED_EXTENSION_P95_S: dict[MobilityGroup, float] = {"walking": 5.8, "visual": 7.9, "burden": 2.7}
"""The extension that suffices for 95% of each group, from the paper's section IV."""
GREEN_S = 12
_NORMAL_END_T = 6
"""The simulation starts this long before the unextended end of green. Earlier frames do not affect the extension."""
_SPEED_LOG_STD = 0.2
_SPEED_CHANGE_INTERVAL_S = 2.0


@dataclass(frozen=True)
class GreenPhaseOutcome:
    group: MobilityGroup
    required_extension_s: float
    extension_s: int
    is_success: bool
    """The pedestrian had crossed by the first of the empty frames that established their absence."""
    latency_s: float | None
    """From the last detection on the crossing to the end of the extension; None unless absence ended an extension."""

    @property
    def is_real_success(self) -> bool:
        return self.extension_s >= self.required_extension_s

    @property
    def is_within_cap(self) -> bool:
        return self.required_extension_s <= MAX_EXTENSION_S[self.group]


def simulate_green_phase(
    index: int, seed: int, rules: ExtensionRules, frame_interval_s: float, miss_model: MissModel
) -> GreenPhaseOutcome:
    """The pedestrian, their trajectory and their missed detections depend only on `index` and `seed`."""
    rng = np.random.default_rng([seed, index])
    group = list(REQUIRED_EXTENSION_P95_S)[index % len(REQUIRED_EXTENSION_P95_S)]
    required_extension_s = rng.exponential(REQUIRED_EXTENSION_P95_S[group] / math.log(20))
    label = rng.choice([name for name, class_group in MOBILITY_CLASSES.items() if class_group == group])
    pedestrian = SimulatedPedestrian(str(label), miss_model, seed=(seed, index, 1), start_t=0)
    across_m = rng.uniform(-1.5, 1.5)
    arrival_t = _NORMAL_END_T + required_extension_s
    waypoint_times, waypoints_m = _sample_trajectory(arrival_t, rng)
    crossing = make_crossing_config(GREEN_S)
    controller = CrossingController(crossing, rules, MOBILITY_CLASSES)
    first_frame_t = rng.uniform(0, frame_interval_s)
    extension_s = 0
    last_detection_t = 0.0
    for frame_index in itertools.count():
        # A crossing's two cameras are adjacent in the round robin of MAX_CAMERAS.
        round_index, camera_index = divmod(frame_index, 2)
        t = first_frame_t + frame_interval_s * (round_index + camera_index / MAX_CAMERAS)
        # The signal decides whether to end green at each whole second.
        while (end_t := _NORMAL_END_T + extension_s) <= t:
            if controller.compute_request(end_t - 1e-6).extend_s <= extension_s:
                is_absent = group not in controller.get_present_groups(end_t)
                validation_t = min(last_detection_t + frame_interval_s, end_t) if is_absent else end_t
                return GreenPhaseOutcome(
                    group=group,
                    required_extension_s=required_extension_s,
                    extension_s=extension_s,
                    is_success=validation_t >= arrival_t,
                    latency_s=end_t - last_detection_t if is_absent and extension_s else None,
                )
            extension_s += 1
        along_m = float(np.interp(t, waypoint_times, waypoints_m))
        detections = simulate_detections(camera_index, t, [(pedestrian, along_m, across_m)])
        polygon = crossing.camera[camera_index].polygon
        if any(contains_point(polygon, *get_foot_point(box)) for box in detections.boxes.tolist()):
            last_detection_t = t
        controller.update_phase(PhaseUpdate(t, green=True, remaining_s=_NORMAL_END_T - t))
        controller.update_camera(camera_index, CameraResult(t, detections))
    raise AssertionError("unreachable: itertools.count() is infinite")


def _sample_trajectory(arrival_t: float, rng: np.random.Generator) -> tuple[list[float], list[float]]:
    """Return waypoint times and `along_m` values, from one kerb at the start of green to the other at `arrival_t`."""
    times = np.arange(_NORMAL_END_T - GREEN_S, arrival_t + 30, _SPEED_CHANGE_INTERVAL_S)
    progress = np.cumsum([0, *rng.lognormal(0, _SPEED_LOG_STD, len(times) - 1)])
    return times.tolist(), (progress * CROSSING_LENGTH_M / np.interp(arrival_t, times, progress)).tolist()
