"""Selection of the hazard to announce: each hazard is announced once per warning level."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from wearable.events import CUE_SPECS, CueKey
from wearable.guidance.cue_request import Admission, CueRequest, SchedulerStatus, StartedCue
from wearable.guidance.hazards.profiles import is_pedestrian
from wearable.messages import Cue, Hazard, HazardKind, WarningLevel
from wearable.object_classes import ObjectGroup, get_hazard_class

_RECORD_TIMEOUT_S = 10.0
_RECENT_CUE_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class HazardAnnouncerConfig:
    haptic_notice_interval_s: float = 2.5
    """The minimum time from any hazard cue to a vibration-only notice."""
    muted_notice_interval_s: float = 10.0
    """The same for a passer-by in a crowd."""
    muted_notice_min_ttc_s: float = 1.5
    urgent_interval_s: float = 0.8
    """The minimum time between urgent warnings, in which the first one's noun is spoken."""
    duplicate_window_s: float = 2.0
    """A phrase also covers similar hazards in the same direction that appear within this time."""
    companion_distance_m: float = 2.0
    """Similar hazards closer together than this share one phrase."""
    urgent_rearm_s: float = 4.0
    """A hazard that has not been urgent for this long can be announced as urgent again."""


@dataclass
class _AnnouncementRecord:
    """What has been announced about one hazard id."""

    announced_level: WarningLevel = WarningLevel.NONE
    pending_since_t: float | None = None
    was_audible: bool = False
    """False while the hazard has been announced only by vibration."""
    last_urgent_t: float = -math.inf
    last_seen_t: float = 0.0


class HazardAnnouncer:
    """No phrase is queued: each request is built from the hazards of the current step."""

    def __init__(self, config: HazardAnnouncerConfig) -> None:
        self._config = config
        self._records: dict[int, _AnnouncementRecord] = {}
        self._recent_cues: deque[Cue] = deque(maxlen=_RECENT_CUE_COUNT)
        self._last_urgent_cue_t = -math.inf
        self._last_cue_t = -math.inf

    def request_cues(
        self, now: float, hazards: Sequence[Hazard], status: SchedulerStatus, mute_passers_by: bool = False
    ) -> Iterator[CueRequest]:
        """Yield at most one request, for the most pressing hazard whose level has not been announced."""
        pending_hazards = [hazard for hazard in hazards if self._update_record(now, hazard, status)]
        self._records = {
            hazard_id: record
            for hazard_id, record in self._records.items()
            if now - record.last_seen_t < _RECORD_TIMEOUT_S
        }
        if mute_passers_by:
            pending_hazards = [
                hazard for hazard in pending_hazards if not _is_passer_by(hazard) or self._is_vibration_due(now, hazard)
            ]
        if not pending_hazards:
            return
        selected = min(pending_hazards, key=_rank_hazard)
        is_muted = mute_passers_by and _is_passer_by(selected)
        admission = Admission.HAPTIC_NOTICE if is_muted else self._select_admission(now, selected, status)
        if admission is None:
            return
        companions = [
            hazard
            for hazard in hazards
            if hazard.hazard_id != selected.hazard_id and self._is_companion(selected, hazard)
        ]
        covered_hazards = [selected, *companions]
        person_count = sum(get_hazard_class(hazard).group is ObjectGroup.PERSON for hazard in covered_hazards)
        cue = Cue(
            now,
            CueKey.URGENT if selected.level is WarningLevel.URGENT else CueKey.NOTICE,
            selected,
            has_multiple_hazards=person_count > 1,
            is_audible=admission is not Admission.HAPTIC_NOTICE,
        )
        yield CueRequest(cue, admission, partial(self._record_announcement, covered_hazards))

    def _is_vibration_due(self, now: float, passer_by: Hazard) -> bool:
        is_spaced = now - self._last_cue_t >= self._config.muted_notice_interval_s
        return is_spaced and (passer_by.ttc_s or 0) >= self._config.muted_notice_min_ttc_s

    def _update_record(self, now: float, hazard: Hazard, status: SchedulerStatus) -> bool:
        """Update the record of `hazard`, and return whether its current level is still to be announced."""
        if hazard.split_from_id in self._records and hazard.hazard_id not in self._records:
            self._records[hazard.hazard_id] = replace(self._records[hazard.split_from_id])
        record = self._records.setdefault(hazard.hazard_id, _AnnouncementRecord())
        record.last_seen_t = now
        if hazard.level is WarningLevel.URGENT:
            record.last_urgent_t = now
        elif record.announced_level is WarningLevel.URGENT and now - record.last_urgent_t > self._config.urgent_rearm_s:
            record.announced_level = WarningLevel.NOTICE  # a second approach gets a second urgent warning
        if hazard.is_on_collision_course and not record.was_audible and status.allows_spoken_notice(now, hazard):
            # It was announced only by vibration while passing, but is now on a collision course.
            record.announced_level = WarningLevel.NONE
        if hazard.level > record.announced_level and (duplicates := self._find_duplicate_cues(now, hazard)):
            record.announced_level = hazard.level
            record.was_audible = record.was_audible or any(cue.is_audible for cue in duplicates)
        is_pending = hazard.level > record.announced_level
        if not is_pending:
            record.pending_since_t = None
        elif record.pending_since_t is None:
            record.pending_since_t = now
        return is_pending

    def _find_duplicate_cues(self, now: float, hazard: Hazard) -> list[Cue]:
        """Return the recent cues that cover `hazard` too: the next person of a crowd, or an object tracked twice."""
        return [
            cue
            for cue in self._recent_cues
            if now - cue.t < self._config.duplicate_window_s
            and cue.hazard is not None
            and cue.hazard.level >= hazard.level
            and (cue.is_audible or not hazard.is_on_collision_course)
            and _is_similar(cue.hazard, hazard)
            and cue.hazard.direction == hazard.direction
        ]

    def _select_admission(self, now: float, hazard: Hazard, status: SchedulerStatus) -> Admission | None:
        """Return how to announce `hazard`, or None if it must wait."""
        if hazard.level is WarningLevel.URGENT:
            return Admission.IMMEDIATE if now - self._last_urgent_cue_t >= self._config.urgent_interval_s else None
        pending_since_t = self._records[hazard.hazard_id].pending_since_t
        is_fresh = pending_since_t is not None and now - pending_since_t <= CUE_SPECS[CueKey.NOTICE].lifetime_s
        # A collision course is still worth words when the phrase that blocked it ends.
        is_unblocked_collision = hazard.is_on_collision_course and not status.is_busy(now)
        if (is_fresh or is_unblocked_collision) and status.allows_spoken_notice(now, hazard):
            return Admission.NOTICE
        return Admission.HAPTIC_NOTICE if now - self._last_cue_t >= self._config.haptic_notice_interval_s else None

    def _record_announcement(self, covered_hazards: Sequence[Hazard], started: StartedCue) -> None:
        cue = started.cue
        cue_level = covered_hazards[0].level
        for hazard in covered_hazards:
            record = self._records[hazard.hazard_id]
            covered_level = min(max(hazard.level, WarningLevel.NOTICE), cue_level)
            record.announced_level = max(record.announced_level, covered_level)
            record.was_audible = record.was_audible or cue.is_audible
            record.pending_since_t = None
        self._recent_cues.append(cue)
        self._last_cue_t = cue.t
        if cue_level is WarningLevel.URGENT:
            self._last_urgent_cue_t = cue.t

    def _is_companion(self, selected: Hazard, other: Hazard) -> bool:
        """Return whether the phrase for `selected` covers `other` too."""
        if not _is_similar(selected, other) or other.ttc_s is None:
            return False
        if other.level >= selected.level and other.direction == selected.direction:
            return True
        needs_own_cue = other.level is WarningLevel.URGENT or (
            other.is_on_collision_course and not selected.is_on_collision_course
        )
        return not needs_own_cue and _compute_separation_m(selected, other) < self._config.companion_distance_m


def _is_passer_by(hazard: Hazard) -> bool:
    return is_pedestrian(hazard) and hazard.level is WarningLevel.NOTICE and not hazard.is_on_collision_course


def _rank_hazard(hazard: Hazard) -> tuple[int, bool, float]:
    """The sort key: by level, then collision courses first, then by time to contact."""
    return -hazard.level, not hazard.is_on_collision_course, math.inf if hazard.ttc_s is None else hazard.ttc_s


def _is_similar(first: Hazard, second: Hazard) -> bool:
    """Return whether one noun describes both hazards."""
    if HazardKind.WALKWAY in (first.kind, second.kind):
        return first.label == second.label
    return get_hazard_class(first).group is get_hazard_class(second).group


def _compute_separation_m(first: Hazard, second: Hazard) -> float:
    angle = math.radians(first.bearing_deg - second.bearing_deg)
    return math.hypot(first.distance_m - second.distance_m * math.cos(angle), second.distance_m * math.sin(angle))
