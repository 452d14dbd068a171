"""Tracks whether the signal is green and when that green would end unextended. A request needs both."""

import math

from wearable.roadside.messages import PhaseUpdate, RoadsideFault

PHASE_TIMEOUT_S = 2.0
_PHASE_DEBOUNCE_S = 1.0
"""Minimum red before a new green phase. Rejects flashing, electrical glitches and a backlog of old lines."""


class PhaseTracker:
    def __init__(self, green_s: float) -> None:
        self._green_s = green_s
        self._last_phase = PhaseUpdate(-math.inf, None)
        self._phase_change_t = 0.0
        self.green_end_t: float | None = None
        """Kept through a phase timeout: if a later green has started meanwhile, this value errs on the early side."""

    def update_phase(self, phase: PhaseUpdate) -> None:
        was_green = self.is_green(phase.t)
        follows_stable_red = was_green is False and phase.t - self._phase_change_t >= _PHASE_DEBOUNCE_S
        if phase.green != was_green:
            self._phase_change_t = phase.t
        self._last_phase = phase
        if phase.green is False:
            self.green_end_t = None
        elif phase.green:
            if follows_stable_red:
                self.green_end_t = phase.t + self._green_s
            # A signal may include the extension in remaining_s. Freezing green_end_t keeps the maximum effective.
            is_extending = self.green_end_t is not None and phase.t >= self.green_end_t
            if phase.remaining_s is not None and phase.remaining_s > 0 and not is_extending:
                self.green_end_t = phase.t + phase.remaining_s

    def is_green(self, now: float) -> bool | None:
        """Return None if the phase is unknown, or older than PHASE_TIMEOUT_S."""
        return self._last_phase.green if now - self._last_phase.t <= PHASE_TIMEOUT_S else None

    def get_fault(self, now: float) -> RoadsideFault | None:
        if (is_green := self.is_green(now)) is None:
            return "no_phase" if now > PHASE_TIMEOUT_S else None
        is_stable = now - self._phase_change_t >= _PHASE_DEBOUNCE_S
        return "start_unseen" if is_green and is_stable and self.green_end_t is None else None
