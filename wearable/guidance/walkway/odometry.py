"""The wearer's position on the ground, speed and direction of travel, integrated from ego-motion."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from wearable.walkway_messages import EgoMotion, Motion

_STRIDE_S = 1.1
"""The head sways from side to side once in this time, so the displacement over it is the direction of travel."""
_SPEED_WINDOW_S = 0.55
_MIN_HISTORY_S = 0.35
_START_SPEED_M_S = 0.35
_STOP_SPEED_M_S = 0.22
_MAX_UNTRACKED_S = 1.5
"""Dead reckoning lasts this long: enough to reach a plain wall that has filled the image."""


@dataclass(frozen=True)
class GroundPose:
    """A position and an azimuth in the odometry frame. Azimuth 0 is along z, and increases towards x (right)."""

    x_m: float
    z_m: float
    azimuth_rad: float

    def convert_to_world(self, right_m: float, forward_m: float) -> tuple[float, float]:
        sine = math.sin(self.azimuth_rad)
        cosine = math.cos(self.azimuth_rad)
        return self.x_m + cosine * right_m + sine * forward_m, self.z_m - sine * right_m + cosine * forward_m

    def convert_to_local(self, x_m: float, z_m: float) -> tuple[float, float]:
        """Return how far right and forward of this pose a world point is."""
        sine = math.sin(self.azimuth_rad)
        cosine = math.cos(self.azimuth_rad)
        x_offset_m = x_m - self.x_m
        z_offset_m = z_m - self.z_m
        return cosine * x_offset_m - sine * z_offset_m, sine * x_offset_m + cosine * z_offset_m

    def compute_distance_m(self, other: "GroundPose") -> float:
        return math.hypot(self.x_m - other.x_m, self.z_m - other.z_m)


class Odometry:
    def __init__(self) -> None:
        self.head_pose = GroundPose(0.0, 0.0, 0.0)
        self.motion: Motion = "unknown"
        self.speed_m_s = 0.0
        self.travel_azimuth_rad = 0.0
        """Equal to the head's azimuth unless the wearer is walking."""
        self.turn_rate_rad_s = 0.0
        """Of the direction of travel, not of the head."""
        self._history: deque[tuple[float, GroundPose]] = deque()
        self._last_tracked_t = -math.inf

    @property
    def travel_pose(self) -> GroundPose:
        return GroundPose(self.head_pose.x_m, self.head_pose.z_m, self.travel_azimuth_rad)

    def update(self, t: float, ego_motion: EgoMotion) -> None:
        azimuth_rad = self.head_pose.azimuth_rad + ego_motion.yaw_change_rad
        turned_pose = GroundPose(self.head_pose.x_m, self.head_pose.z_m, azimuth_rad)
        self.head_pose = GroundPose(
            *turned_pose.convert_to_world(ego_motion.right_m, ego_motion.forward_m), azimuth_rad
        )
        if ego_motion.is_tracked:
            self._last_tracked_t = t
        elif t - self._last_tracked_t > _MAX_UNTRACKED_S:
            self._history.clear()
        self._history.append((t, self.head_pose))
        while len(self._history) > 2 and t - self._history[1][0] >= 2 * _STRIDE_S:
            self._history.popleft()

        self.travel_azimuth_rad = azimuth_rad
        self.turn_rate_rad_s = 0.0
        history_s = t - self._history[0][0]
        if history_s < _MIN_HISTORY_S:
            self.motion = "unknown"
            self.speed_m_s = 0.0
            return
        window_s = min(_SPEED_WINDOW_S, history_s)
        self.speed_m_s = math.hypot(*self._compute_displacement_m(t - window_s, t)) / window_s
        min_speed_m_s = _STOP_SPEED_M_S if self.motion == "walking" else _START_SPEED_M_S
        self.motion = "walking" if self.speed_m_s >= min_speed_m_s else "standing"
        if self.motion == "walking":
            self.travel_azimuth_rad = math.atan2(*self._compute_displacement_m(t - _STRIDE_S, t))
            earlier_displacement_m = self._compute_displacement_m(t - 2 * _STRIDE_S, t - _STRIDE_S)
            if math.hypot(*earlier_displacement_m) >= _START_SPEED_M_S * _STRIDE_S:
                turn_rad = math.remainder(self.travel_azimuth_rad - math.atan2(*earlier_displacement_m), math.tau)
                self.turn_rate_rad_s = turn_rad / _STRIDE_S

    def _compute_displacement_m(self, start_t: float, end_t: float) -> tuple[float, float]:
        times = [t for t, _ in self._history]
        start_x_m, end_x_m = np.interp((start_t, end_t), times, [pose.x_m for _, pose in self._history]).tolist()
        start_z_m, end_z_m = np.interp((start_t, end_t), times, [pose.z_m for _, pose in self._history]).tolist()
        return end_x_m - start_x_m, end_z_m - start_z_m
