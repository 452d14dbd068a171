"""Vibration pulses that speed up as a fixed hazard in the wearer's path gets nearer."""

import math
from collections.abc import Iterator, Sequence

from wearable.events import CueKey
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.messages import Cue, Hazard, HazardKind, WarningLevel

_INTERVAL_PER_TTC = 0.3
_MIN_INTERVAL_S = 0.35
"""One pulse lasts 0.2 s, and a motor needs the remainder to spin down."""
_MAX_INTERVAL_S = 1.0


class ProximityPulser:
    """Pulses the motor on the side of the nearest walkway hazard, so that the wearer can steer round it."""

    def __init__(self) -> None:
        self._last_pulse_t = -math.inf

    def request_cues(self, now: float, hazards: Sequence[Hazard]) -> Iterator[CueRequest]:
        approaches = [
            (hazard.ttc_s, hazard.direction) for hazard in hazards if hazard.ttc_s is not None and _is_in_path(hazard)
        ]
        if not approaches:
            return
        ttc_s, direction = min(approaches)
        interval_s = min(max(_INTERVAL_PER_TTC * ttc_s, _MIN_INTERVAL_S), _MAX_INTERVAL_S)
        if now - self._last_pulse_t >= interval_s:
            cue = Cue(now, CueKey.PROXIMITY, is_audible=False, side=direction)
            yield CueRequest(cue, Admission.HAPTIC_TICK, self._record_pulse)

    def _record_pulse(self, started: StartedCue) -> None:
        self._last_pulse_t = started.cue.t


def _is_in_path(hazard: Hazard) -> bool:
    return hazard.kind is HazardKind.WALKWAY and hazard.is_on_collision_course and hazard.level >= WarningLevel.NOTICE
