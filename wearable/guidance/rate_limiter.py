"""The rate limiter for routine speech, which keeps the wearer's hearing free for traffic."""

from dataclasses import dataclass, replace

from wearable.messages import Cue, Hazard

MAX_ROUTINE_CUES_PER_MINUTE = 6
_WINDOW_S = 60.0
_PASSING_NOTICE_INTERVAL_S = _WINDOW_S / MAX_ROUTINE_CUES_PER_MINUTE
"""Notices of passing objects are spaced evenly, so that one busy moment does not use the whole minute's capacity."""
_MIN_TRAFFIC_SPEED_M_S = 15 / 3.6


@dataclass(frozen=True)
class RateLimiter:
    """An immutable sliding window of the latest routine cues."""

    recent_cues: tuple[Cue, ...] = ()

    def with_cue(self, cue: Cue) -> "RateLimiter":
        return replace(self, recent_cues=(*self.recent_cues, cue)[-MAX_ROUTINE_CUES_PER_MINUTE:])

    def has_capacity(self, now: float, is_on_collision_course: bool = False) -> bool:
        """The window's last slot is reserved for a hazard that is `is_on_collision_course`."""
        capacity = MAX_ROUTINE_CUES_PER_MINUTE if is_on_collision_course else MAX_ROUTINE_CUES_PER_MINUTE - 1
        return sum(now - cue.t <= _WINDOW_S for cue in self.recent_cues) < capacity

    def allows_notice(self, now: float, hazard: Hazard) -> bool:
        return self.has_capacity(now, hazard.is_on_collision_course) and (
            hazard.is_on_collision_course or self._is_spaced(now, hazard)
        )

    def _is_spaced(self, now: float, hazard: Hazard) -> bool:
        """A notice of passing traffic is spaced only from other traffic, not from passing people."""
        return all(
            now - cue.t >= _PASSING_NOTICE_INTERVAL_S
            for cue in self.recent_cues
            if cue.hazard and (_is_traffic(cue.hazard) or not _is_traffic(hazard))
        )


def _is_traffic(hazard: Hazard) -> bool:
    return hazard.is_fast and hazard.closing_speed_m_s > _MIN_TRAFFIC_SPEED_M_S
