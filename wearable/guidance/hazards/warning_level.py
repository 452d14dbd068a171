"""The warning level of one track: none, a notice or an urgent warning."""

import math
from dataclasses import dataclass, replace

from wearable.guidance.hazards.closest_approach import ClosestApproach
from wearable.guidance.hazards.risk_model import Risk
from wearable.messages import WarningLevel

_MIN_UNDECIDED_PROBABILITY = 0.25
"""Above this collision probability, a late pass is not announced as one: it may be a collision in the next frames."""
_MIN_ESCALATION_PROBABILITY = 0.1
"""Below this collision probability, a notice is not expected to become urgent within its delay."""


@dataclass(frozen=True, kw_only=True)
class WarningThresholds:
    """Each rule raises its level within a time to contact, if the smoothed probability exceeds its threshold."""

    notice_ttc_s: float
    notice_probability: float
    late_notice_ttc_range_s: tuple[float, float]
    late_notice_probability: float
    """A lower threshold for the last moments at which a notice is still in time."""
    urgent_ttc_s: float
    urgent_probability: float
    sudden_probability: float = 0.0
    """The minimum for any level nearer than `late_notice_ttc_range_s`, where a true collision is unmistakable."""
    close_pass_ttc_s: float = 0.0
    close_pass_probability: float = 1.0
    """The probability of a collision or of a pass within reach that gives a notice."""
    min_ttc_s: float = 0.0
    """No level is newly raised with less time than this left."""
    min_closing_speed_m_s: float = 0.0
    """A slower approach gives only a late notice of a collision."""
    notice_delay_s: float = 0.0
    """Near `urgent_ttc_s`, a notice waits this long, because an urgent warning would cut it off before its noun."""
    time_constant_s: float = 0.25
    """Of the probabilities' moving average: the sway of one step is not a change of course."""


# Someone within a second of contact who gave no earlier sign is nearly always an error of a truncated box.
_PEDESTRIAN_THRESHOLDS = WarningThresholds(
    notice_ttc_s=5.0,
    notice_probability=0.65,
    late_notice_ttc_range_s=(1.8, 2.8),
    late_notice_probability=0.5,
    urgent_ttc_s=2.7,
    urgent_probability=0.7,
    close_pass_ttc_s=4.0,
    close_pass_probability=0.7,
    min_ttc_s=1.1,
    min_closing_speed_m_s=0.7,
    notice_delay_s=0.45,
)
_TRAFFIC_THRESHOLDS = WarningThresholds(
    notice_ttc_s=8.0,
    notice_probability=0.65,
    late_notice_ttc_range_s=(2.5, 4.5),
    late_notice_probability=0.36,
    urgent_ttc_s=3.9,
    urgent_probability=0.7,
    close_pass_ttc_s=4.0,
    sudden_probability=0.85,
    close_pass_probability=0.85,
    time_constant_s=0.18,
)
_UNCONFIRMED_TRAFFIC_THRESHOLDS = replace(
    _TRAFFIC_THRESHOLDS, notice_ttc_s=5.0, late_notice_probability=0.6, urgent_probability=0.85
)
_CROWD_THRESHOLDS = replace(
    _PEDESTRIAN_THRESHOLDS,
    notice_probability=0.75,
    late_notice_ttc_range_s=(1.5, 2.8),
    late_notice_probability=0.45,
    urgent_probability=0.93,
    close_pass_probability=0.8,
    notice_delay_s=0.25,
)
_TWO_WHEELER_THRESHOLDS = replace(
    _TRAFFIC_THRESHOLDS,
    late_notice_ttc_range_s=(2.5, 6.0),
    late_notice_probability=0.22,
    urgent_probability=0.6,
    time_constant_s=0.12,
)


@dataclass(frozen=True, kw_only=True)
class WarningConfig:
    pedestrian: WarningThresholds = _PEDESTRIAN_THRESHOLDS
    pedestrian_in_crowd: WarningThresholds = _CROWD_THRESHOLDS
    """In a crowd, boxes are less reliable, and many people hold a collision course until they sidestep."""
    obstacle: WarningThresholds = WarningThresholds(
        notice_ttc_s=5.0,
        notice_probability=0.6,
        late_notice_ttc_range_s=(1.5, 3.5),
        late_notice_probability=0.4,
        urgent_ttc_s=3.0,
        urgent_probability=0.75,
        close_pass_ttc_s=4.0,
        close_pass_probability=0.9,
    )
    """For fixed objects, and for vehicles that are parked or crawling. Unlike a passer-by, they cannot step aside."""
    traffic: WarningThresholds = _TRAFFIC_THRESHOLDS
    """For anything faster than walking explains."""
    unconfirmed_traffic: WarningThresholds = _UNCONFIRMED_TRAFFIC_THRESHOLDS
    """For a vehicle whose measured speed is not yet significant: a distant parked car's box may drift as fast."""
    two_wheeler: WarningThresholds = _TWO_WHEELER_THRESHOLDS
    """A rider is small and is detected late, and is quiet, so less evidence is required."""
    min_track_score: float = 0.4
    """A track with a lower mean score is not trusted to carry a person, and `wearable detect` omits such boxes."""
    min_late_notice_score: float = 0.52
    min_urgent_score: float = 0.45
    hysteresis_factor: float = 0.6
    """A raised level stays until its probability falls below this fraction of the threshold."""


class WarningLevelFilter:
    def __init__(self, config: WarningConfig) -> None:
        self.level = WarningLevel.NONE
        self.is_on_collision_course = False
        self.last_update_t = -math.inf
        self._config = config
        self._last_clear_t = -math.inf
        self._collision_probability = 0.0
        self._close_pass_probability = 0.0

    def clear_level(self, t: float, thresholds: WarningThresholds) -> None:
        """Advance to time `t` for an object that is not approaching."""
        self._smooth_probabilities(t, 0.0, 0.0, thresholds)
        self._last_clear_t = t
        self.level = WarningLevel.NONE
        self.is_on_collision_course = False

    def update(
        self, t: float, risk: Risk, thresholds: WarningThresholds, approach: ClosestApproach, score: float
    ) -> None:
        """`score` is the track's mean detection score."""
        self._smooth_probabilities(t, risk.collision_probability, risk.close_pass_probability, thresholds)
        min_late_ttc_s, max_late_ttc_s = thresholds.late_notice_ttc_range_s
        is_late = min_late_ttc_s <= risk.ttc_s <= max_late_ttc_s and score >= self._config.min_late_notice_score
        is_too_late = min(risk.ttc_s, approach.ttc_s or 0) < thresholds.min_ttc_s
        is_closing_fast = approach.closing_speed_m_s >= thresholds.min_closing_speed_m_s

        notice_probability = thresholds.late_notice_probability if is_late else thresholds.notice_probability
        was_on_course = self.is_on_collision_course
        is_on_course = self._is_collision_likely(risk, thresholds, notice_probability, is_raised=was_on_course)
        self.is_on_collision_course = is_on_course and (was_on_course or not is_too_late)
        notice_ttc_s = thresholds.notice_ttc_s if is_closing_fast else max_late_ttc_s
        is_collision_due = self.is_on_collision_course and risk.ttc_s <= notice_ttc_s

        level = WarningLevel.NONE
        if is_closing_fast and self._is_urgent(risk, thresholds, score):
            level = WarningLevel.URGENT
        elif is_collision_due or (is_closing_fast and self._is_close_pass_due(risk, thresholds, is_late)):
            level = WarningLevel.NOTICE
        else:
            self._last_clear_t = t
        is_delayed = level is WarningLevel.NOTICE and self._is_notice_delayed(t, risk, thresholds)
        self.level = min(level, self.level) if is_too_late or is_delayed else level

    def _is_collision_likely(
        self, risk: Risk, thresholds: WarningThresholds, min_probability: float, is_raised: bool
    ) -> bool:
        if risk.ttc_s < thresholds.late_notice_ttc_range_s[0]:
            min_probability = max(min_probability, thresholds.sudden_probability)
        return self._exceeds_threshold(self._collision_probability, min_probability, is_raised)

    def _is_urgent(self, risk: Risk, thresholds: WarningThresholds, score: float) -> bool:
        was_urgent = self.level is WarningLevel.URGENT
        is_likely = self._is_collision_likely(risk, thresholds, thresholds.urgent_probability, is_raised=was_urgent)
        return is_likely and risk.ttc_s <= thresholds.urgent_ttc_s and score >= self._config.min_urgent_score

    def _is_close_pass_due(self, risk: Risk, thresholds: WarningThresholds, is_late: bool) -> bool:
        is_likely = self._exceeds_threshold(
            self._close_pass_probability, thresholds.close_pass_probability, is_raised=bool(self.level)
        )
        is_undecided = is_late and self._collision_probability > _MIN_UNDECIDED_PROBABILITY
        return is_likely and not is_undecided and risk.ttc_s <= thresholds.close_pass_ttc_s

    def _is_notice_delayed(self, t: float, risk: Risk, thresholds: WarningThresholds) -> bool:
        may_become_urgent = self._collision_probability > _MIN_ESCALATION_PROBABILITY
        is_near_urgent = risk.ttc_s <= thresholds.urgent_ttc_s + thresholds.notice_delay_s
        return may_become_urgent and is_near_urgent and t - self._last_clear_t < thresholds.notice_delay_s

    def _smooth_probabilities(
        self, t: float, collision: float, close_pass: float, thresholds: WarningThresholds
    ) -> None:
        dt = min(t - self.last_update_t, thresholds.time_constant_s)  # one sample after a gap must not decide alone
        gain = 1 - math.exp(-dt / thresholds.time_constant_s)
        self.last_update_t = t
        self._collision_probability += gain * (collision - self._collision_probability)
        self._close_pass_probability += gain * (close_pass - self._close_pass_probability)

    def _exceeds_threshold(self, probability: float, threshold: float, is_raised: bool) -> bool:
        return probability > (threshold * self._config.hysteresis_factor if is_raised else threshold)
