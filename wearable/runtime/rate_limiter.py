"""The frame rate limiter: perception gets every frame, unless the scene is still or the device is hot."""

import math

from wearable.messages import PerceptionRequest

IDLE_DELAY_S = 2.0
"""The scene counts as still after this long without motion."""
IDLE_FRAME_INTERVAL_S = 0.18
"""Keeps 5 frames a second, with a margin for a late frame."""
HOT_FRAME_INTERVAL_S = 0.1


class FrameRateLimiter:
    def __init__(self) -> None:
        self._last_motion_t = 0.0
        self._last_frame_t = -math.inf
        self._last_accepted_t = -math.inf

    def accept_frame(self, t: float, has_motion: bool, request: PerceptionRequest) -> bool:
        """Return whether to process the frame at time `t`. Call with every frame.

        A frame is skipped only if the next one is expected within the maximum interval after the last accepted frame.
        """
        if has_motion:
            self._last_motion_t = t
        expected_next_t = t + (t - self._last_frame_t)
        self._last_frame_t = t
        if expected_next_t - self._last_accepted_t <= self._get_max_interval_s(t, request):
            return False
        self._last_accepted_t = t
        return True

    def _get_max_interval_s(self, t: float, request: PerceptionRequest) -> float:
        if t < request.full_rate_until_t:
            return 0.0
        if t - self._last_motion_t >= IDLE_DELAY_S:
            return IDLE_FRAME_INTERVAL_S
        return HOT_FRAME_INTERVAL_S if request.is_device_hot else 0.0
