"""Announcement of the kerb at which a crossing ends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from wearable.events import CueKey
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.messages import Cue
from wearable.walkway_messages import WearerState


@dataclass(frozen=True, kw_only=True)
class FarKerbConfig:
    max_distance_m: float = 4.0
    min_distance_m: float = 0.8
    """Nearer than this, the cane finds the kerb before the phrase ends."""
    confirmation_s: float = 0.35
    min_time_in_road_s: float = 1.0
    max_crossing_duration_s: float = 40.0
    """The wearer is crossing only for this long after a near kerb or a crosswalk. The mask also calls plazas road."""
    min_interval_s: float = 6.0


class FarKerbAnnouncer:
    def __init__(self, config: FarKerbConfig) -> None:
        self._config = config
        self._last_crossing_evidence_t = -math.inf
        self._last_off_road_t = -math.inf
        self._last_without_kerb_t = -math.inf
        self._last_announced_t = -math.inf

    def request_cues(self, now: float, wearer_state: WearerState, last_crosswalk_t: float) -> Iterator[CueRequest]:
        """`last_crosswalk_t` is when a crosswalk was last confirmed. One cue is given for each stay in the road."""
        config = self._config
        if wearer_state.location == "kerb":
            self._last_crossing_evidence_t = now
        self._last_crossing_evidence_t = max(self._last_crossing_evidence_t, last_crosswalk_t)
        if wearer_state.location != "road":
            self._last_off_road_t = now
        distance_m = wearer_state.far_kerb_m
        if distance_m is None or not config.min_distance_m <= distance_m <= config.max_distance_m:
            self._last_without_kerb_t = now

        is_crossing = (
            wearer_state.motion == "walking"
            and now - self._last_crossing_evidence_t <= config.max_crossing_duration_s
            and now - self._last_off_road_t >= config.min_time_in_road_s
        )
        is_new_kerb = (
            self._last_off_road_t > self._last_announced_t and now - self._last_announced_t >= config.min_interval_s
        )
        if is_crossing and is_new_kerb and now - self._last_without_kerb_t >= config.confirmation_s:
            cue = Cue(now, CueKey.FAR_KERB, distance_m=distance_m, closing_speed_m_s=wearer_state.speed_m_s or 0.0)
            yield CueRequest(cue, Admission.REMARK, self._record_announcement)

    def _record_announcement(self, started: StartedCue) -> None:
        self._last_announced_t = started.cue.t
