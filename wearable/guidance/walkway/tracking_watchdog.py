"""Detects a lasting loss of ground tracking. Without the wearer's motion, no walkway warning can be given."""

import math

from wearable.messages import Observation

TRACKING_TIMEOUT_S = 5.0
MIN_ANNOUNCEMENT_INTERVAL_S = 120.0


class GroundTrackingWatchdog:
    def __init__(self) -> None:
        self._untracked_since_t: float | None = None
        self._last_announcement_t = -math.inf

    def check_observation(self, observation: Observation, has_vision_fault: bool) -> bool:
        """Return True if the loss should be announced now. A vision fault has its own announcement."""
        if observation.walkway is None:
            return False
        if observation.walkway.ego_motion.is_tracked or has_vision_fault:
            self._untracked_since_t = None
            return False
        t = observation.t
        if self._untracked_since_t is None:
            self._untracked_since_t = t
        has_timed_out = t - self._untracked_since_t >= TRACKING_TIMEOUT_S
        if not has_timed_out or t - self._last_announcement_t < MIN_ANNOUNCEMENT_INTERVAL_S:
            return False
        self._last_announcement_t = t
        return True
