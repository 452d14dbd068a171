"""The cue scheduler: the only component that decides which cue gets the single audio channel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from wearable.config import Verbosity
from wearable.events import CUE_SPECS, CueKey, Priority
from wearable.guidance.cue_request import Admission, CueRequest, SchedulerStatus, StartedCue
from wearable.messages import Cue

HUSH_DURATION_S = 30.0
_VIBRATION_DURATION_S = 1.0
"""An upper bound on the vibration of a signal cue or a hazard cue."""
_ANSWER_ADMISSIONS = (Admission.ANSWER, Admission.REPLACING_ANSWER)


class CueScheduler:
    def __init__(self, get_duration_s: Callable[[Cue], float]) -> None:
        """`get_duration_s` returns how long a cue sounds."""
        self._get_duration_s = get_duration_s
        self.status = SchedulerStatus()
        self._verbosity: Verbosity = "full"
        self._volume: float | None = None
        self._playing_cue: Cue | None = None
        self._last_start_t = -math.inf

    def configure_output(self, volume: float | None, verbosity: Verbosity) -> None:
        """Set the `volume` (None for that of the settings) and the `verbosity` of the cues that start from now on."""
        self._volume = volume
        self._verbosity = verbosity

    def submit(self, requests: Iterable[CueRequest]) -> StartedCue | None:
        """Start the first admissible one of `requests`, which are alternatives. The rest are not consumed."""
        for request in requests:
            if request.cue.key == CueKey.HUSH:  # takes effect even while a fault or an urgent warning blocks its tone
                self.status = replace(self.status, hushed_until_t=request.cue.t + HUSH_DURATION_S)
            if self._is_admissible(request):
                return self._start_cue(request)
        return None

    def _is_admissible(self, request: CueRequest) -> bool:
        cue = request.cue
        playing_priority = self.status.playing_priority
        is_free = not self.status.is_busy(cue.t)
        is_answering = not is_free and playing_priority is Priority.ASIDE
        has_priority = is_free or CUE_SPECS[cue.key].priority > playing_priority
        has_vibration_ended = cue.t - self._last_start_t >= _VIBRATION_DURATION_S
        match request.admission:
            case Admission.IMMEDIATE:
                return True
            case Admission.BY_PRIORITY:
                return has_priority
            case Admission.UP_TO_SIGNAL:
                return is_free or playing_priority <= Priority.SIGNAL
            case Admission.NOTICE:
                return has_priority and cue.hazard is not None and self.status.allows_spoken_notice(cue.t, cue.hazard)
            case Admission.REMARK:
                return (is_free and has_vibration_ended) or is_answering
            case Admission.WHEN_IDLE:
                return is_free and has_vibration_ended
            case Admission.HAPTIC_NOTICE:
                is_signal_vibration_over = playing_priority is Priority.SIGNAL and has_vibration_ended
                return is_free or playing_priority <= Priority.ROUTINE or is_signal_vibration_over
            case Admission.HAPTIC_TICK:
                return has_vibration_ended and (is_free or playing_priority is not Priority.FAULT)
            case Admission.ANSWER:
                return is_free
            case Admission.REPLACING_ANSWER:
                return is_free or is_answering

    def _start_cue(self, request: CueRequest) -> StartedCue:
        cue = self._apply_output_limits(request)
        if request.admission is not Admission.HAPTIC_TICK:
            self._last_start_t = cue.t
        if not cue.is_audible:
            return StartedCue(request, cue, end_t=cue.t, preempted_cue=None)

        rate_limiter = self.status.rate_limiter
        if request.admission is Admission.NOTICE or (request.admission is Admission.REMARK and cue.has_speech):
            rate_limiter = rate_limiter.with_cue(cue)
        preempted_cue = self._playing_cue if self.status.is_busy(cue.t) else None
        self._playing_cue = cue
        self.status = replace(
            self.status,
            playing_priority=Priority.ASIDE if request.admission in _ANSWER_ADMISSIONS else CUE_SPECS[cue.key].priority,
            busy_until_t=cue.t + self._get_duration_s(cue),
            rate_limiter=rate_limiter,
        )
        return StartedCue(request, cue, end_t=self.status.busy_until_t, preempted_cue=preempted_cue)

    def _apply_output_limits(self, request: CueRequest) -> Cue:
        """Return the requested cue with the hush, the rate limit, the verbosity and the volume applied."""
        cue = request.cue
        if request.admission in (Admission.REMARK, Admission.WHEN_IDLE) and self.status.is_hushed(cue.t):
            cue = replace(cue, is_audible=False)
        if request.admission is Admission.REMARK and not self.status.rate_limiter.has_capacity(cue.t):
            cue = replace(cue, has_speech=False)
        if cue.key == CueKey.NOTICE:
            cue = replace(cue, has_speech=self._verbosity != "tones", omits_distance=self._verbosity == "brief")
        return replace(cue, volume=self._volume) if cue.is_audible else cue
