"""The watchdog for one camera: it turns a missing, blank, frozen or impaired image into a debounced fault."""

import math
from collections import deque
from dataclasses import dataclass

from wearable.events import FaultKey
from wearable.messages import CameraModality, Observation


@dataclass(frozen=True)
class CameraHealthConfig:
    timeout_s: float = 0.8
    """How long a fault condition must last before it is a fault."""
    impairment_timeout_s: float = 2.2
    """The timeout for blur and glare. Motion blur, refocusing and passing headlights are shorter."""
    freeze_suspicion_s: float = 0.3
    """After this long without a live frame, a walk reading is withdrawn, although the freeze is not yet a fault."""
    max_latency_s: float = 0.15
    """The timeout runs from a frame's capture, but from at most this long ago: a slow detector has not stalled."""
    first_frame_timeout_s: float = 2.0
    thermal_warm_up_s: float = 3.5
    """A thermal camera starts with noise, or with its shutter closed."""
    recovery_debounce_s: float = 0.5
    """An intermittent fault is one fault, unless its gaps are longer than this."""
    max_shutter_pause_count: int = 2
    shutter_pause_window_s: float = 15.0
    """A working shutter pauses the video at most `max_shutter_pause_count` times within this window."""


@dataclass
class _Condition:
    """One symptom of a camera, which becomes a fault when it has been present for its timeout."""

    is_present: bool
    last_absent_t: float


class CameraHealthMonitor:
    def __init__(self, camera: CameraModality = "visible", config: CameraHealthConfig | None = None) -> None:
        self._config = config or CameraHealthConfig()
        self.fault: FaultKey | None = None
        self.is_shutter_paused = False
        """The video has stopped, but for no longer than the camera's shutter explains."""
        self.is_freeze_suspected = False
        self.is_rotated = False
        self._has_glare = False
        self._is_thermal = camera == "thermal"
        self._max_shutter_pause_s = 0.0
        self._stall = _Condition(is_present=True, last_absent_t=self._config.first_frame_timeout_s)
        """Always present: each observation restarts its timeout."""
        self._conditions = {FaultKey.STALLED: self._stall}
        """Most severe first."""
        self._last_fault_t = 0.0
        self._last_new_frame_t = 0.0
        self._warm_up_end_t = self._config.thermal_warm_up_s
        pause_count = self._config.max_shutter_pause_count
        self._shutter_pause_times = deque([-math.inf] * pause_count, maxlen=pause_count)

    def update(self, now: float, observation: Observation | None, has_failed: bool = False) -> FaultKey | None:
        """Return the current fault. `has_failed` means that a lack of frames is known not to be a shutter pause."""
        config = self._config
        timeouts_s = self._compute_timeouts(has_failed)
        if observation:
            self._record_observation(now, observation, timeouts_s)
        elif has_failed and self._stall.last_absent_t > now:
            self._stall.last_absent_t = 0.0  # No first frame will arrive, so do not wait for it.

        is_warming_up = self._is_thermal and now < self._warm_up_end_t and not has_failed
        timed_out_fault = None if is_warming_up else self._find_timed_out_fault(now, timeouts_s)
        if timed_out_fault:
            self.fault = timed_out_fault
            self._last_fault_t = now
        elif observation and observation.is_usable and now - self._last_fault_t >= config.recovery_debounce_s:
            self.fault = None

        has_shutter = self._max_shutter_pause_s > 0
        has_video_stopped = now - self._last_new_frame_t > config.timeout_s
        self.is_shutter_paused = has_shutter and has_video_stopped and not self.fault and not is_warming_up
        return self.fault

    def _compute_timeouts(self, has_failed: bool) -> dict[FaultKey, float]:
        """A stall or a freeze gets a longer timeout while a shutter pause could explain it."""
        config = self._config
        is_pause_rate_normal = self._last_new_frame_t - self._shutter_pause_times[0] > config.shutter_pause_window_s
        pause_timeout_s = config.timeout_s
        if is_pause_rate_normal and not has_failed and not self.fault:
            pause_timeout_s = max(config.timeout_s, self._max_shutter_pause_s)
        return {
            FaultKey.STALLED: pause_timeout_s,
            FaultKey.BLANK: config.timeout_s,
            FaultKey.FROZEN: pause_timeout_s,
            FaultKey.BLURRED: config.impairment_timeout_s,
        }

    def _find_timed_out_fault(self, now: float, timeouts_s: dict[FaultKey, float]) -> FaultKey | None:
        for fault, condition in self._conditions.items():
            if condition.is_present and now - condition.last_absent_t > timeouts_s[fault]:
                # Glare saturates the image partly or completely, and shares the timers of those two symptoms.
                is_glare = self._has_glare and fault in (FaultKey.BLANK, FaultKey.BLURRED)
                return FaultKey.GLARE if is_glare else fault
        return None

    def _record_observation(self, now: float, observation: Observation, timeouts_s: dict[FaultKey, float]) -> None:
        config = self._config
        self._is_thermal = observation.camera == "thermal"
        self._max_shutter_pause_s = observation.max_shutter_pause_s
        frame_gap_s = now - self._stall.last_absent_t
        is_reconnected = self.fault is FaultKey.STALLED and frame_gap_s > config.timeout_s
        if is_reconnected and observation.is_blank:
            self._warm_up_end_t = now + config.thermal_warm_up_s

        capture_t = min(max(observation.t, now - config.max_latency_s), now)
        self._stall.last_absent_t = capture_t
        self._has_glare = observation.impairment == "glare"
        self.is_freeze_suspected = observation.frozen_s >= config.freeze_suspicion_s
        self.is_rotated = observation.orientation_correction_deg != 0
        # Until it is a fault, a blank frame continues an impairment, so that alternating between them is not missed.
        is_impaired = observation.impairment is not None or (observation.is_blank and not self.fault)
        symptoms = {
            FaultKey.BLANK: observation.is_blank,
            FaultKey.FROZEN: observation.is_repeated,
            FaultKey.BLURRED: is_impaired and not self._is_thermal,
        }
        for fault, is_present in symptoms.items():
            condition = self._conditions.setdefault(fault, _Condition(is_present, last_absent_t=capture_t))
            condition.is_present = is_present
            if not is_present or frame_gap_s > timeouts_s[fault]:
                condition.last_absent_t = capture_t
        # A freeze that is not bit-exact is recognised some frames after its onset. Darkness and fog imitate one.
        if self._is_thermal or not (observation.is_blank or observation.impairment):
            freeze = self._conditions[FaultKey.FROZEN]
            freeze.last_absent_t = min(freeze.last_absent_t, capture_t - observation.frozen_s)

        if not observation.is_repeated:
            if self.is_shutter_paused:
                self._shutter_pause_times.append(now)
            self._last_new_frame_t = now
            if not observation.is_blank:
                self._warm_up_end_t = 0.0
