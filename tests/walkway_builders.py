"""Exact free-space profiles of a street plan, for testing walkway guidance without images."""

import math
from dataclasses import dataclass

import numpy as np

from wearable.config import Preferences, Settings
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Detections, Observation
from wearable.walkway_messages import (
    MAX_RANGE_M,
    PROFILE_COLUMN_COUNT,
    EgoMotion,
    FreeSpaceProfile,
    SurfaceClass,
    WalkwayObservation,
)

KEYFRAME_INTERVAL_S = 0.2
HALF_WIDTH_TAN = 0.65
NEAREST_VISIBLE_DEPTH_M = 3.3
COLUMN_BEARINGS = np.arctan(((np.arange(PROFILE_COLUMN_COUNT) + 0.5) / PROFILE_COLUMN_COUNT * 2 - 1) * HALF_WIDTH_TAN)
NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), ())


@dataclass(frozen=True)
class Segment:
    """A line on the ground plan, from `start` to `end` in (x, z) metres. `layer` names a field of the profile."""

    layer: str
    start: tuple[float, float]
    end: tuple[float, float]
    surface_class: SurfaceClass = SurfaceClass.STRUCTURE


def make_pole(x_m, z_m, width_m=0.12):
    return Segment("obstacle_m", (x_m - width_m / 2, z_m), (x_m + width_m / 2, z_m), SurfaceClass.POLE)


def make_transverse_segment(layer, z_m):
    return Segment(layer, (-20, z_m), (20, z_m))


def compute_ranges(segment, z_m, yaw_rad):
    """Intersect each column's ray from (0, `z_m`) with `segment`."""
    ray_x = np.sin(COLUMN_BEARINGS + yaw_rad)
    ray_z = np.cos(COLUMN_BEARINGS + yaw_rad)
    start_x = segment.start[0]
    start_z = segment.start[1] - z_m
    edge_x, edge_z = np.subtract(segment.end, segment.start)
    determinant = ray_x * edge_z - ray_z * edge_x + 1e-12
    ranges_m = (start_x * edge_z - start_z * edge_x) / determinant
    fraction = (start_x * ray_z - start_z * ray_x) / determinant
    return np.where((ranges_m > 0) & (ranges_m < MAX_RANGE_M) & (fraction >= 0) & (fraction <= 1), ranges_m, np.inf)


def make_profile(segments, z_m, yaw_rad=0.0, stairs_slope=0):
    """As from a mask alone: whatever starts below the bottom of the image has no range."""
    visible_from_m = NEAREST_VISIBLE_DEPTH_M / np.cos(COLUMN_BEARINGS)
    names = ("obstacle_m", "overhead_m", "stairs_m", "drop_m", "road_from_m", "road_to_m")
    layers = {name: np.full(PROFILE_COLUMN_COUNT, np.inf) for name in names}
    obstacle_class = np.zeros(PROFILE_COLUMN_COUNT, np.uint8)
    for segment in segments:
        ranges_m = compute_ranges(segment, z_m, yaw_rad)
        if segment.layer == "obstacle_m":
            obstacle_class[ranges_m < layers["obstacle_m"]] = segment.surface_class
        if segment.layer in ("road_from_m", "road_to_m") and segment.start[1] == segment.end[1] <= z_m:
            ranges_m = np.zeros(PROFILE_COLUMN_COUNT)
        layers[segment.layer] = np.minimum(layers[segment.layer], ranges_m)
    layers["visible_to_m"] = np.minimum(layers["obstacle_m"], layers["drop_m"])
    for name in ("obstacle_m", "stairs_m", "drop_m"):
        layers[name] = np.where(layers[name] > visible_from_m, layers[name], np.inf)
    return FreeSpaceProfile(
        half_width_tan=HALF_WIDTH_TAN,
        visible_from_m=visible_from_m.astype(np.float16),
        obstacle_class=obstacle_class,
        obstacle_weight=np.full(PROFILE_COLUMN_COUNT, 0.6, np.float16),
        stairs_slope=np.full(PROFILE_COLUMN_COUNT, stairs_slope, np.float16),
        **{name: values.astype(np.float16) for name, values in layers.items()},
    )


class PlanWalker:
    """Carries a camera along the z axis of a plan, and feeds a guidance engine."""

    def __init__(self, segments, settings=None, stairs_slope=0):
        self.segments = segments
        self.engine = GuidanceEngine(settings or Settings(), lambda cue: 0.5, preferences=Preferences())
        self.stairs_slope = stairs_slope
        self.cues = []
        self.t = 0.0
        self.z_m = 0.0
        self.yaw_rad = 0.0

    def make_observation(self, speed_m_s, yaw_rad):
        step_m = speed_m_s * KEYFRAME_INTERVAL_S
        ego_motion = EgoMotion(
            pitch_rad=0.0,
            roll_rad=0.0,
            pitch_std_rad=0.01,
            yaw_change_rad=yaw_rad - self.yaw_rad,
            right_m=-step_m * math.sin(yaw_rad),
            forward_m=step_m * math.cos(yaw_rad),
            is_tracked=True,
        )
        self.t += KEYFRAME_INTERVAL_S
        self.z_m += step_m
        self.yaw_rad = yaw_rad
        walkway = WalkwayObservation(ego_motion, make_profile(self.segments, self.z_m, yaw_rad, self.stairs_slope))
        return Observation(self.t, (640, 480), 492.0, NO_DETECTIONS, walkway=walkway)

    def walk(self, duration_s, speed_m_s=1.25, get_yaw_rad=lambda t: 0.0, pressed_buttons=()):
        for index in range(round(duration_s / KEYFRAME_INTERVAL_S)):
            observation = self.make_observation(speed_m_s, get_yaw_rad(self.t))
            self.cues += self.engine.step(self.t, observation, pressed_buttons if index == 0 else ())
            self.cues += self.engine.step(self.t + KEYFRAME_INTERVAL_S / 2)
        return self

    def list_warnings(self):
        return [(cue.key, cue.hazard.label) for cue in self.cues if cue.key in ("notice", "urgent")]
