"""Detection of a crowd, which is announced once in place of the people in it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wearable.events import CueKey
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.messages import Cue, Hazard
from wearable.object_classes import ObjectGroup, get_hazard_class


@dataclass(frozen=True, kw_only=True)
class CrowdConfig:
    radius_m: float = 10.0
    enter_count: float = 5.0
    """A crowd begins when the moving average of the number of people within `radius_m` reaches this."""
    time_constant_s: float = 1.5
    hold_count: float = 3.0
    exit_debounce_s: float = 8.0
    """A crowd ends when the average has been below `hold_count` for this long."""
    repeat_interval_s: float = 60.0
    """A crowd that begins sooner than this after the last one ended is not announced."""


class CrowdMonitor:
    def __init__(self, config: CrowdConfig) -> None:
        self.is_crowded = False
        self._config = config
        self._mean_count = 0.0
        self._last_update_t: float | None = None
        self._last_dense_t = -math.inf
        self._is_announcement_pending = False

    def update(self, now: float, hazards: Sequence[Hazard]) -> None:
        config = self._config
        count = sum(
            get_hazard_class(hazard).group is ObjectGroup.PERSON and hazard.distance_m <= config.radius_m
            for hazard in hazards
        )
        dt = 0.0 if self._last_update_t is None else max(now - self._last_update_t, 0)
        self._last_update_t = now
        self._mean_count += (count - self._mean_count) * (1 - math.exp(-dt / config.time_constant_s))
        if not self.is_crowded and self._mean_count >= config.enter_count:
            self.is_crowded = True
            self._is_announcement_pending = now - self._last_dense_t >= config.repeat_interval_s
        if self.is_crowded and self._mean_count >= config.hold_count:
            self._last_dense_t = now
        elif now - self._last_dense_t > config.exit_debounce_s:
            self.is_crowded = False

    def request_cues(self, now: float) -> Iterator[CueRequest]:
        is_still_dense = self.is_crowded and self._last_dense_t == now
        if self._is_announcement_pending and is_still_dense:
            yield CueRequest(Cue(now, CueKey.CROWD), Admission.REMARK, self._record_announcement)

    def _record_announcement(self, _: StartedCue) -> None:
        self._is_announcement_pending = False
