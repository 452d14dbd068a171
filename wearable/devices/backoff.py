"""Exponential backoff for reopening a failed device."""

import time

INITIAL_DELAY_S = 0.1
MAX_DELAY_S = 2.0
DELAY_MULTIPLIER = 1.1
RESET_AFTER_S = 10.0


class ExponentialBackoff:
    """The delay grows with the outage, so that a brief one ends quickly and a long one costs little power."""

    def __init__(self) -> None:
        self._delay_s = INITIAL_DELAY_S
        self._last_attempt_t = time.monotonic()

    def get_next_delay_s(self) -> float:
        """Call after each failure. The delay resets if the last attempt worked for RESET_AFTER_S."""
        now = time.monotonic()
        delay_s = INITIAL_DELAY_S if now - self._last_attempt_t > RESET_AFTER_S else self._delay_s
        self._delay_s = min(delay_s * DELAY_MULTIPLIER, MAX_DELAY_S)
        self._last_attempt_t = now + delay_s
        return delay_s
