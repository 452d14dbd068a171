"""Announcement of the pedestrian signal: a state machine over the last announced phase."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from wearable.events import CUE_SPECS, CueKey
from wearable.guidance.crossing.signal_phase import (
    SIGNAL_SEQUENCES,
    WALK_PHASES,
    Phase,
    SignalPhaseConfig,
    SignalPhaseEstimator,
    SignalSequence,
)
from wearable.guidance.crossing.signal_selector import SignalSelector, SignalSelectorConfig
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.messages import Cue, Observation


@dataclass(frozen=True, kw_only=True)
class SignalAnnouncerConfig:
    selector: SignalSelectorConfig = field(default_factory=SignalSelectorConfig)
    phase: SignalPhaseConfig = field(default_factory=SignalPhaseConfig)
    pulse_interval_s: float = 2.0
    loss_debounce_s: float = 1.0
    """The delay before the loss of a phase other than walk is announced. The pulse stops without delay."""
    reacquisition_delay_s: float = 3.0
    """The minimum time from "signal lost" to the announcement of a steady phase."""
    phrase_repeat_interval_s: float = 15.0
    """A phrase that recurs sooner is replaced by its earcon."""
    min_withdrawal_duration_s: float = 0.3
    """Long enough to recognise an earcon. A cue that withdraws walk is repeated if it is pre-empted sooner."""
    recent_change_s: float = 4.0
    search_timeout_s: float = 4.0
    search_request_duration_s: float = 60.0
    monochrome_debounce_s: float = 3.0


class _State(Enum):
    """The last announced phase. A started signal cue moves to the state of the phase that it announces."""

    NO_SIGNAL = auto()
    DONT_WALK = auto()
    WALK_STARTED = auto()
    WALK_ALREADY_ON = auto()
    FLASHING = auto()
    GONE_DARK = auto()
    WALK_REVOKED = auto()
    """Walk was announced, and then inhibited or its withdrawal cut off. No walk is read until a cue withdraws it."""


class _ButtonState(Enum):
    """The progress of the answer to the crossing button."""

    IDLE = auto()
    ANSWER_PENDING = auto()
    SEARCHING = auto()
    """The SEARCHING cue has been given; a reading or a timeout is to follow."""


_STATE_BY_PHASE: dict[Phase | None, _State] = {None: _State.NO_SIGNAL} | {phase: _State[phase.name] for phase in Phase}
_WALK_STATES = (_State.WALK_STARTED, _State.WALK_ALREADY_ON, _State.WALK_REVOKED)


class SignalAnnouncer:
    def __init__(self, country: str | None, config: SignalAnnouncerConfig) -> None:
        self._config = config
        self._sequence = SIGNAL_SEQUENCES.get((country or "").upper(), SignalSequence())
        self._selector = SignalSelector(config.selector)
        self._phase_estimator = SignalPhaseEstimator(self._sequence, config.phase)
        self._phase: Phase | None = None
        self._phase_since_t = -math.inf
        self._last_crossable_t = -math.inf
        """When the phase was last one in which the wearer may be crossing: any but don't-walk."""

        self._state = _State.NO_SIGNAL
        self._state_since_t = -math.inf
        self._last_cue_t = -math.inf
        self._last_spoken_t: dict[CueKey, float] = {}
        self._withdrawal_cue: Cue | None = None
        """The latest cue that withdrew an announced walk."""
        self._button_state = _ButtonState.IDLE
        self._button_pressed_t = -math.inf

        self._last_colour_t: float | None = None
        self._is_monochrome = False
        self._is_monochrome_announced = False

    def is_search_requested(self, now: float) -> bool:
        """Return whether the crossing button was pressed recently."""
        return now - self._button_pressed_t < self._config.search_request_duration_s

    def update(self, observation: Observation, head_pose: HeadPoseEstimator) -> None:
        self._update_monochrome(observation)
        previous_selection_id = self._selector.selection_id
        lamp = self._selector.update(observation, head_pose)
        if self._selector.selection_id != previous_selection_id:
            self._reset_phase_estimator()
        self._phase_estimator.add_reading(observation.t, lamp)

    def request_cues(
        self, now: float, is_button_pressed: bool, is_thermal_only: bool = False, is_walk_inhibited: bool = False
    ) -> Iterator[CueRequest]:
        """`is_thermal_only` means that the visible one of two cameras has failed, which was announced as a fault.

        While `is_walk_inhibited`, walk is not read, and an announced walk is withdrawn.
        """
        self._update_phase(now, is_walk_inhibited)
        if is_button_pressed:
            self._button_state = _ButtonState.ANSWER_PENDING
            self._button_pressed_t = now
            self._is_monochrome_announced = False
        if key := self._select_transition_key(now):
            cue = Cue(now, key, bearing_deg=self._selector.bearing_deg, has_speech=self._needs_speech(now, key))
            yield CueRequest(cue, Admission.UP_TO_SIGNAL, self._apply_transition)
        else:
            yield from self._request_status_cue(now, is_thermal_only)

    def handle_preemption(self, now: float, preempted_cue: Cue) -> None:
        """If `preempted_cue` withdrew walk and was cut off at once, walk is still the last reading that was heard."""
        if preempted_cue == self._withdrawal_cue and now - preempted_cue.t < self._config.min_withdrawal_duration_s:
            self._state = _State.WALK_REVOKED
            self._last_spoken_t.pop(preempted_cue.key, None)

    @property
    def _is_answer_pending(self) -> bool:
        return self._button_state is _ButtonState.ANSWER_PENDING

    @property
    def _is_phase_announced(self) -> bool:
        return self._state is _STATE_BY_PHASE[self._phase]

    def _reset_phase_estimator(self) -> None:
        self._phase_estimator = SignalPhaseEstimator(self._sequence, self._config.phase)

    def _update_monochrome(self, observation: Observation) -> None:
        if not observation.is_monochrome or observation.is_blank or self._last_colour_t is None:
            self._last_colour_t = observation.t
        if observation.camera == "thermal":
            self._is_monochrome = not observation.is_blank
        else:
            self._is_monochrome = observation.t - self._last_colour_t > self._config.monochrome_debounce_s

    def _update_phase(self, now: float, is_walk_inhibited: bool) -> None:
        if is_walk_inhibited and self._state in _WALK_STATES:
            self._state = _State.WALK_REVOKED
        phase = self._phase_estimator.get_phase(now)
        if phase not in (None, Phase.DONT_WALK):
            self._last_crossable_t = now
        if phase in WALK_PHASES and (is_walk_inhibited or self._state is _State.WALK_REVOKED):
            self._reset_phase_estimator()
            phase = None
        if phase is not self._phase:
            self._phase = phase
            self._phase_since_t = now

    def _select_transition_key(self, now: float) -> CueKey | None:
        """Return the cue that takes the wearer from the current state to the current phase, if one is due."""
        phase_age_s = now - self._phase_since_t
        if self._phase is None:
            if self._state is _State.NO_SIGNAL:
                return None
            is_loss_due = self._state in _WALK_STATES or phase_age_s >= self._config.loss_debounce_s
            return CueKey.SIGNAL_LOST if is_loss_due else None
        if self._is_phase_announced and not self._is_answer_pending:
            return None
        if self._phase is Phase.WALK_STARTED:
            # "Walk started" is said once, and only while the start is fresh.
            is_fresh_start = not self._is_phase_announced and phase_age_s <= CUE_SPECS[CueKey.WALK_STARTED].lifetime_s
            return CueKey.WALK_STARTED if is_fresh_start else CueKey.WALK_STARTED_EARLIER
        was_just_lost = (
            self._state is _State.NO_SIGNAL and now - self._state_since_t < self._config.reacquisition_delay_s
        )
        if was_just_lost and self._phase is not Phase.FLASHING and not self._is_answer_pending:
            return None
        if self._phase is Phase.DONT_WALK:
            return self._select_dont_walk_key(now)
        return CueKey(self._phase.value)

    def _select_dont_walk_key(self, now: float) -> CueKey:
        time_since_crossable_s = now - self._last_crossable_t
        has_just_changed = not self._is_phase_announced and time_since_crossable_s <= self._config.recent_change_s
        return CueKey.SIGNAL_CHANGED if has_just_changed else CueKey.DONT_WALK

    def _needs_speech(self, now: float, key: CueKey) -> bool:
        if key is CueKey.SIGNAL_LOST and self._state is _State.DONT_WALK and not self.is_search_requested(now):
            return False  # most likely the wearer has looked away or walked on
        if self._is_answer_pending or key in (CueKey.WALK_STARTED, CueKey.SIGNAL_CHANGED):
            return True
        return now - self._last_spoken_t.get(key, -math.inf) > self._config.phrase_repeat_interval_s

    def _apply_transition(self, started: StartedCue) -> None:
        cue = started.cue
        if self._state in _WALK_STATES and self._phase not in WALK_PHASES:
            self._withdrawal_cue = cue
        self._state = _STATE_BY_PHASE[self._phase]
        self._state_since_t = cue.t
        self._last_cue_t = cue.t
        self._button_state = _ButtonState.IDLE
        if cue.key == CueKey.WALK_STARTED:
            self._last_spoken_t.clear()  # whichever cue withdraws the walk must have words
        elif cue.has_speech:
            self._last_spoken_t[cue.key] = cue.t

    def _request_status_cue(self, now: float, is_thermal_only: bool) -> Iterator[CueRequest]:
        has_search_timed_out = now - self._button_pressed_t > self._config.search_timeout_s
        is_pulse_due = now - self._last_cue_t >= self._config.pulse_interval_s
        if self._is_monochrome or (is_thermal_only and self._is_answer_pending):
            if not self._is_monochrome_announced:
                yield CueRequest(Cue(now, CueKey.NO_COLOUR), on_start=self._record_monochrome_announcement)
        elif self._is_answer_pending:
            yield CueRequest(
                Cue(now, CueKey.SEARCHING), on_start=partial(self._set_button_state, _ButtonState.SEARCHING)
            )
        elif self._button_state is _ButtonState.SEARCHING and has_search_timed_out:
            yield CueRequest(Cue(now, CueKey.NO_SIGNAL), on_start=partial(self._set_button_state, _ButtonState.IDLE))
        elif self._phase and self._is_phase_announced and is_pulse_due:
            key = CueKey.WALKING if self._phase is Phase.WALK_STARTED else CueKey.WAITING
            yield CueRequest(Cue(now, key), Admission.WHEN_IDLE, self._record_pulse)

    def _set_button_state(self, state: _ButtonState, _: StartedCue) -> None:
        self._button_state = state

    def _record_monochrome_announcement(self, _: StartedCue) -> None:
        self._is_monochrome_announced = True
        self._button_state = _ButtonState.IDLE

    def _record_pulse(self, started: StartedCue) -> None:
        self._last_cue_t = started.cue.t
