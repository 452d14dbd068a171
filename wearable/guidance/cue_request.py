"""The messages between the cue producers and the scheduler."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from wearable.events import Priority
from wearable.guidance.rate_limiter import RateLimiter
from wearable.messages import Cue, Hazard


class Admission(Enum):
    """The rule by which the scheduler decides whether a requested cue starts now."""

    IMMEDIATE = auto()
    """Always starts, and pre-empts any other cue."""
    BY_PRIORITY = auto()
    """Starts if the audio channel is free or plays a cue of lower priority."""
    UP_TO_SIGNAL = auto()
    """Pre-empts routine speech and an older signal cue, but neither a fault nor an urgent warning."""
    NOTICE = auto()
    """As BY_PRIORITY, if not hushed and within the rate limit."""
    REMARK = auto()
    """Starts when idle or over an answer. Over the rate limit it has no words; when hushed, no sound."""
    WHEN_IDLE = auto()
    """Starts only while nothing else sounds or vibrates. When hushed it has no sound."""
    HAPTIC_NOTICE = auto()
    """An inaudible cue, which starts unless it would cut into the vibration of a signal, fault or urgent cue."""
    HAPTIC_TICK = auto()
    """An inaudible, repeating cue, which yields to the vibration of any other cue and delays none."""
    ANSWER = auto()
    """Speech that the wearer asked for, hushed or not. It waits for the channel, and any other cue pre-empts it."""
    REPLACING_ANSWER = auto()
    """As ANSWER, but pre-empts another answer."""


@dataclass(frozen=True)
class SchedulerStatus:
    """An immutable snapshot of the scheduler, which producers may read."""

    playing_priority: Priority = Priority.ROUTINE
    """The priority of the latest audible cue."""
    busy_until_t: float = -math.inf
    """The time at which the latest audible cue ends."""
    hushed_until_t: float = -math.inf
    rate_limiter: RateLimiter = field(default_factory=RateLimiter)

    def is_busy(self, now: float) -> bool:
        return now < self.busy_until_t

    def is_hushed(self, now: float) -> bool:
        return now < self.hushed_until_t

    def allows_spoken_notice(self, now: float, hazard: Hazard) -> bool:
        return not self.is_hushed(now) and self.rate_limiter.allows_notice(now, hazard)


@dataclass(frozen=True)
class CueRequest:
    """A cue that a producer wants now. Requests are never queued: a refused one is rebuilt at the next step."""

    cue: Cue
    admission: Admission = Admission.BY_PRIORITY
    on_start: Callable[["StartedCue"], None] | None = None
    """Called by the engine if the cue starts, so that the producer can record what was announced."""


@dataclass(frozen=True)
class StartedCue:
    """The scheduler's result for an admitted request."""

    request: CueRequest
    cue: Cue
    """The requested cue with the volume, verbosity, hush and rate limit applied."""
    end_t: float
    """The time at which the cue's sound ends; its start time if it is inaudible."""
    preempted_cue: Cue | None
    """The cue whose sound this one cut off."""
