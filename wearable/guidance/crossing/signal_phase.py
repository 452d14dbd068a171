"""Estimation of one signal's phase from its per-frame lamp readings. Ambiguous readings give no phase."""

from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import pairwise

from wearable.messages import LIT_LAMP_STATES, LampState

_HISTORY_DURATION_S = 4.0
_MIN_FLASH_FRAME_RATE_HZ = 9
"""Below this frame rate, the lit half of a flash may cover a single frame."""


class Phase(StrEnum):
    """Each value equals that of the `CueKey` that announces the phase."""

    DONT_WALK = auto()
    WALK_STARTED = auto()
    WALK_ALREADY_ON = auto()
    FLASHING = auto()
    GONE_DARK = auto()


WALK_PHASES = (Phase.WALK_STARTED, Phase.WALK_ALREADY_ON)


@dataclass(frozen=True, kw_only=True)
class SignalSequence:
    """A country's sequence of phases. The defaults assume nothing about the country."""

    dont_walk_may_flash: bool = True
    flashing_follows_walk: bool = False
    """Walk is always followed by the flashing hand, so there is no need to wait for its first flash."""
    dark_follows_walk: bool = False


SIGNAL_SEQUENCES = {
    **dict.fromkeys(("US", "CA"), SignalSequence(flashing_follows_walk=True)),
    "GB": SignalSequence(dont_walk_may_flash=False, dark_follows_walk=True),
    **dict.fromkeys(("DE", "CN", "KR", "JP"), SignalSequence(dont_walk_may_flash=False)),
}


@dataclass(frozen=True, kw_only=True)
class SignalPhaseConfig:
    min_dont_walk_before_start_s: float = 1.5
    min_walk_after_start_s: float = 0.4
    min_uncontradicted_walk_s: float = 0.3
    """The part of `min_walk_after_start_s` that must be free of any don't-walk reading."""
    max_start_age_s: float = 1.2
    max_reading_gap_s: float = 0.5
    min_frame_count: int = 3
    min_agreement: float = 0.6
    """The fraction of the frames in an interval that must show the same lamp."""
    walk_timeout_s: float = 0.4
    phase_timeout_s: float = 1.0
    min_steady_s: float = 0.8
    """Longer than the lit half of any flash."""
    min_change_s: float = 0.25
    min_flash_off_s: float = 0.17
    """The shortest dark half of a flash. LEDs that beat with the shutter are off for less."""
    max_flash_off_s: float = 0.85
    distinct_flash_off_s: float = 0.35


_DEFAULT_CONFIG = SignalPhaseConfig()


class SignalPhaseEstimator:
    def __init__(self, sequence: SignalSequence, config: SignalPhaseConfig = _DEFAULT_CONFIG) -> None:
        self._sequence = sequence
        self._config = config
        self._readings: list[tuple[float, LampState | None]] = []
        self._phase: Phase | None = None
        self._last_evidence_t = 0.0
        self._last_walk_evidence_t = -_HISTORY_DURATION_S

    def get_phase(self, now: float) -> Phase | None:
        """Return the current phase, which expires unless readings continue to support it."""
        timeout_s = self._config.walk_timeout_s if self._phase in WALK_PHASES else self._config.phase_timeout_s
        if now - self._last_evidence_t >= timeout_s:
            self._phase = None
        return self._phase

    def add_reading(self, t: float, lamp: LampState | None) -> None:
        """`lamp` is None if the signal was not detected. A reading that is no newer than the last is ignored."""
        if self._readings and t <= self._readings[-1][0]:
            return
        self._readings = [reading for reading in self._readings if t - reading[0] <= _HISTORY_DURATION_S]
        self._readings.append((t, lamp))
        current_phase = self.get_phase(t)
        if current_phase in WALK_PHASES:
            self._last_walk_evidence_t = self._last_evidence_t
        if inferred_phase := self._infer_phase(t, lamp, current_phase):
            self._phase = inferred_phase
            self._last_evidence_t = t

    def _infer_phase(self, t: float, lamp: LampState | None, current_phase: Phase | None) -> Phase | None:
        """Return the phase that the newest reading supports, if any."""
        config = self._config
        last_lit_lamp = next((reading for _, reading in reversed(self._readings) if reading in LIT_LAMP_STATES), None)
        may_flash = last_lit_lamp == "walk" or self._sequence.dont_walk_may_flash
        if last_lit_lamp and may_flash and self._is_flashing(t, last_lit_lamp):
            return Phase.FLASHING
        if lamp is None:
            return None
        steady_s = self._measure_steady_s(lamp)
        was_walk = current_phase in WALK_PHASES
        if lamp == "walk":
            if was_walk:
                return current_phase
            if current_phase is Phase.DONT_WALK and self._has_walk_started():
                return Phase.WALK_STARTED
            if steady_s >= config.min_steady_s:
                return Phase.WALK_ALREADY_ON
        elif lamp == "dont_walk":
            if was_walk and steady_s >= config.min_change_s:
                return Phase.FLASHING if self._sequence.flashing_follows_walk else Phase.DONT_WALK
            if current_phase is Phase.DONT_WALK or steady_s >= config.min_steady_s:
                return Phase.DONT_WALK
        elif lamp == "dark" and self._sequence.dark_follows_walk:
            has_gone_dark = was_walk and steady_s >= config.distinct_flash_off_s - 0.05
            if current_phase is Phase.GONE_DARK or has_gone_dark:
                return Phase.GONE_DARK
        return None

    def _measure_steady_s(self, lamp: LampState) -> float:
        """Return how long `lamp` has been read, ignoring breaks that are too short to be a flash."""
        times = self._find_on_intervals(lamp)[-1]
        has_enough_frames = len(times) >= self._config.min_frame_count
        if has_enough_frames and self._compute_fraction(lamp, times[0], times[-1]) >= self._config.min_agreement:
            return _get_duration_s(times)
        return 0.0

    def _is_flashing(self, t: float, lamp: LampState) -> bool:
        """Flashing needs two dark halves in a row, or one that was distinctly dark or came just after walk ended."""
        config = self._config
        on_intervals = [times for times in self._find_on_intervals(lamp) if len(times) > 1 or self._is_frame_rate_low()]
        if len(on_intervals) < 2 or _get_duration_s(on_intervals[-1]) >= config.min_steady_s:
            return False
        off_durations_s = [self._measure_off_s(before[-1], after[0]) for before, after in pairwise(on_intervals)]
        last_off_s = off_durations_s[-1]
        current_off_s = self._measure_off_s(on_intervals[-1][-1], t)
        if not config.min_flash_off_s <= last_off_s <= config.max_flash_off_s or current_off_s > config.max_flash_off_s:
            return False
        was_distinctly_off = last_off_s >= config.distinct_flash_off_s
        if lamp == "dont_walk" and not was_distinctly_off:
            return False  # only green flashes faster than 1 Hz
        previous_interval = on_intervals[-2]
        off_readings = [
            reading for reading_t, reading in self._readings if reading_t > previous_interval[-1] and reading != lamp
        ]
        if sum(reading in ("dark", None) for reading in off_readings) < len(off_readings) / 2:
            return False  # a lamp was lit, and the classifier was wrong or unsure

        was_previous_on_brief = _get_duration_s(previous_interval) < config.min_steady_s
        is_off_again = current_off_s >= config.min_flash_off_s
        was_off_before = len(off_durations_s) > 1 and off_durations_s[-2] <= config.max_flash_off_s
        if is_off_again or (was_off_before and was_previous_on_brief):
            return True
        began_just_after_walk = 0 < previous_interval[0] - self._last_walk_evidence_t < config.phase_timeout_s
        follows_walk = lamp == "dont_walk" and was_previous_on_brief and began_just_after_walk
        was_read_as_dark = off_readings.count("dark") >= config.min_agreement * len(off_readings)
        return was_distinctly_off and (follows_walk or was_read_as_dark)

    def _is_frame_rate_low(self) -> bool:
        return len(self._readings) < _MIN_FLASH_FRAME_RATE_HZ * (self._readings[-1][0] - self._readings[0][0])

    def _measure_off_s(self, last_lit_t: float, end_t: float) -> float:
        """Measure from the first frame without the lamp, because dropped frames are not darkness."""
        return end_t - next((t for t, _ in self._readings if last_lit_t < t < end_t), end_t)

    def _has_walk_started(self) -> bool:
        """Return whether the readings show an unbroken change from steady don't-walk to walk."""
        config = self._config
        dont_walk_times = self._get_times_after_last_gap(self._get_reading_times("dont_walk"))
        if not dont_walk_times:
            return False
        all_walk_times = self._get_reading_times("walk")
        walk_times = [t for t in all_walk_times if t > dont_walk_times[-1]]
        if len(walk_times) < config.min_frame_count:
            return False
        if _subtract_times(walk_times[-1], walk_times[0]) < config.min_uncontradicted_walk_s:
            return False
        transition_times = [dont_walk_times[-1], *walk_times]
        if self._get_times_after_last_gap(transition_times) != transition_times:
            return False
        # The last don't-walk readings may be misreadings after the change, so each is tried as the end of the phase.
        latest_t = walk_times[-1]
        for end_t in dont_walk_times:
            if latest_t - end_t > config.max_start_age_s or not self._was_steady_dont_walk(dont_walk_times[0], end_t):
                continue
            start_t = next(t for t in all_walk_times if t > end_t)
            is_long_enough = _subtract_times(latest_t, start_t) >= config.min_walk_after_start_s
            if is_long_enough and self._compute_fraction("walk", start_t, latest_t) >= config.min_agreement:
                return True
        return False

    def _was_steady_dont_walk(self, start_t: float, end_t: float) -> bool:
        config = self._config
        window_start_t = end_t - config.min_dont_walk_before_start_s
        return (
            end_t - start_t >= config.min_dont_walk_before_start_s
            and self._compute_fraction("dont_walk", window_start_t, end_t) >= config.min_agreement
            and 3 * self._compute_fraction("walk", window_start_t, end_t) < config.min_agreement
        )

    def _find_on_intervals(self, lamp: LampState) -> list[list[float]]:
        """Return the times of the `lamp` readings, split at each gap in the frames and each flash-length break."""
        intervals: list[list[float]] = []
        off_since_t = None
        for t, reading in self._readings:
            if reading != lamp:
                if off_since_t is None:
                    off_since_t = t
                continue
            was_off = off_since_t is not None and t - off_since_t >= self._config.min_flash_off_s
            if not intervals or was_off or t - intervals[-1][-1] > self._config.max_reading_gap_s:
                intervals.append([])
            intervals[-1].append(t)
            off_since_t = None
        return intervals

    def _get_reading_times(self, lamp: LampState) -> list[float]:
        return [t for t, reading in self._readings if reading == lamp]

    def _get_times_after_last_gap(self, times: list[float]) -> list[float]:
        max_gap_s = self._config.max_reading_gap_s
        gap_indices = (index for index in range(1, len(times)) if times[index] - times[index - 1] > max_gap_s)
        return times[max(gap_indices, default=0) :]

    def _compute_fraction(self, lamp: LampState, start_t: float, end_t: float) -> float:
        """Return the fraction of the readings from `start_t` to `end_t` that are `lamp`."""
        readings = [reading for t, reading in self._readings if start_t <= t <= end_t]
        return readings.count(lamp) / len(readings)


def _get_duration_s(times: list[float]) -> float:
    return times[-1] - times[0]


def _subtract_times(end_t: float, start_t: float) -> float:
    """Round the difference, so that three frames of 0.1 s always make 0.3 s."""
    return round(end_t - start_t, 6)
