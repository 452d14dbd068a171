"""Announcement of camera faults, device faults and their recovery."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from wearable.events import CUE_SPECS, CueKey, FaultKey
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.guidance.faults.camera_health import CameraHealthMonitor
from wearable.messages import CameraModality, Cue, Observation

_VISION_FAULT_REMINDER_S = 10.0
_CAMERA_FAULT_REMINDER_S = 120.0
"""The interval between reminders of one stopped camera while the other works."""
_BLANK_RECOVERY_DEBOUNCE_S = 1.5
_RECURRING_BLANK_RECOVERY_DEBOUNCE_S = 60.0
_RECURRENCE_WINDOW_S = 300.0
"""A blank image or a device fault that returns within this time of its recovery cue counts as recurring."""
_VISION_FAULT_RECURRENCE_WINDOW_S = 30.0
_RECURRING_RECOVERY_DEBOUNCE_S = 5.0
"""If a vision fault recurs, its recovery is announced only after this long without a fault."""
_RECOVERY_DEBOUNCE_S = 0.5
_SIGNAL_RECENCY_S = 2.0
_MAX_REMINDER_DELAY_S = 120.0
"""A reminder would pre-empt signal cues, so it waits for up to this long while a signal is in view."""
_VISION_FAULTS_BY_SEVERITY = (FaultKey.STALLED, FaultKey.FROZEN, FaultKey.BLANK, FaultKey.GLARE, FaultKey.BLURRED)
_BLANK_FAULTS: dict[CameraModality, FaultKey] = {"visible": FaultKey.VISIBLE_DARK, "thermal": FaultKey.THERMAL_COVERED}
_LOST_FAULTS: dict[CameraModality, FaultKey] = {"visible": FaultKey.VISIBLE_LOST, "thermal": FaultKey.THERMAL_LOST}
_CAMERA_RECOVERIES: dict[CameraModality, CueKey] = {
    "visible": CueKey.VISIBLE_RECOVERED,
    "thermal": CueKey.THERMAL_RECOVERED,
}


@dataclass(frozen=True)
class _DeviceFaultRule:
    recovery_key: CueKey | None = None
    reminder_interval_s: float = math.inf
    recurring_debounce_s: float = 60.0
    """If the fault is recurring, how long it must have been absent before its recovery is announced."""
    superseded_by: FaultKey | None = None
    """A more severe fault that implies this one."""


_DEVICE_FAULT_RULES = {  # most severe first
    FaultKey.SOUND_LOST: _DeviceFaultRule(
        CueKey.SOUND_RECOVERED, reminder_interval_s=30, recurring_debounce_s=_RECURRING_RECOVERY_DEBOUNCE_S
    ),
    FaultKey.BATTERY_EMPTY: _DeviceFaultRule(reminder_interval_s=120),
    FaultKey.SLOW: _DeviceFaultRule(CueKey.SPEED_RECOVERED, reminder_interval_s=300),
    FaultKey.MOTORS_LOST: _DeviceFaultRule(CueKey.MOTORS_RECOVERED, reminder_interval_s=300),
    FaultKey.BUTTONS_LOST: _DeviceFaultRule(CueKey.BUTTONS_RECOVERED, reminder_interval_s=300),
    FaultKey.UNDERVOLTAGE: _DeviceFaultRule(CueKey.POWER_RECOVERED, reminder_interval_s=300),
    FaultKey.BATTERY_LOW: _DeviceFaultRule(
        CueKey.BATTERY_RECOVERED, reminder_interval_s=600, superseded_by=FaultKey.BATTERY_EMPTY
    ),
    FaultKey.HOT: _DeviceFaultRule(CueKey.COOLED),
    FaultKey.MISMATCHED: _DeviceFaultRule(),
    FaultKey.ROTATED: _DeviceFaultRule(),
    FaultKey.RECORDING_LOST: _DeviceFaultRule(),
}


@dataclass
class _FaultRecord:
    """What has been announced about one of two cameras, or about one device fault."""

    announced_fault: FaultKey | None = None
    announced_t: float = -math.inf
    last_active_t: float = -math.inf
    recovered_t: float = -math.inf
    """When the recovery from a blank image or from the device fault was last announced."""
    is_recurring: bool = False


class FaultAnnouncer:
    def __init__(self, cameras: Sequence[CameraModality]) -> None:
        self._monitors = {camera: CameraHealthMonitor(camera) for camera in cameras}
        self._camera_records = {camera: _FaultRecord() for camera in cameras}
        self._device_records = {fault: _FaultRecord() for fault in _DEVICE_FAULT_RULES}
        self._device_faults: list[FaultKey] = []
        self._is_model_mismatched = False
        self._last_signal_t = -math.inf
        self._is_shutter_announced = False

        self.vision_fault: FaultKey | None = None
        """The most severe camera fault if no camera works, otherwise None."""
        self._announced_vision_faults: set[FaultKey] = set()
        """The faults that have been announced during the current loss of vision."""
        self._vision_fault_announced_t = -math.inf
        self._last_vision_fault_t = -math.inf
        self._vision_recovered_t = -math.inf
        self._is_vision_fault_recurring = False

        self._playing_key = CueKey.RECOVERED
        self._playing_until_t = -math.inf

    @property
    def active_faults(self) -> tuple[FaultKey, ...]:
        """Every current fault, most severe first."""
        camera_faults = [self.vision_fault] if self.vision_fault else map(self._get_camera_fault, self._monitors)
        device_faults = (fault for fault in self._device_faults if not self._is_superseded(fault))
        return (*filter(None, camera_faults), *device_faults)

    @property
    def inhibits_walk(self) -> bool:
        """Whether vision is too unreliable for a walk signal to be announced."""
        monitor = self._monitors.get("visible")
        is_visible_unreliable = monitor is not None and (monitor.fault is not None or monitor.is_freeze_suspected)
        return self.vision_fault is not None or is_visible_unreliable or FaultKey.SLOW in self._device_faults

    def is_camera_working(self, camera: CameraModality) -> bool:
        return camera in self._monitors and not self._monitors[camera].fault

    def update(
        self,
        now: float,
        observation: Observation | None,
        failed_cameras: Collection[CameraModality],
        device_faults: Collection[FaultKey],
    ) -> None:
        for camera, monitor in self._monitors.items():
            is_own_observation = observation and (observation.camera == camera or len(self._monitors) == 1)
            if monitor.update(now, observation if is_own_observation else None, camera in failed_cameras):
                self._camera_records[camera].last_active_t = now
        camera_faults = [monitor.fault for monitor in self._monitors.values()]
        self.vision_fault = None
        if all(camera_faults):
            self.vision_fault = next(fault for fault in _VISION_FAULTS_BY_SEVERITY if fault in camera_faults)
            self._last_vision_fault_t = now
        if observation and observation.signals:
            self._last_signal_t = now
        if observation and observation.has_model_mismatch:
            self._is_model_mismatched = True
        reported_faults = set(device_faults)
        if self._is_model_mismatched:
            reported_faults.add(FaultKey.MISMATCHED)
        if any(monitor.is_rotated for monitor in self._monitors.values()):
            reported_faults.add(FaultKey.ROTATED)
        self._device_faults = [fault for fault in _DEVICE_FAULT_RULES if fault in reported_faults]
        for fault in self._device_faults:
            self._device_records[fault].last_active_t = now

    def request_cues(self, now: float) -> Iterator[CueRequest]:
        """Yield alternatives, most important first."""
        if self.vision_fault:
            yield from self._request_vision_fault(now, self.vision_fault)
        elif self._announced_vision_faults:
            yield from self._request_vision_recovery(now)
        elif len(self._monitors) > 1:
            for camera in self._monitors:
                yield from self._request_camera_status(now, camera)
        yield from self._request_device_fault(now)
        yield from self._request_device_recoveries(now)
        yield from self._request_shutter_tick(now)

    def handle_preemption(self, now: float) -> None:
        """A fault whose cue is cut off is announced again, since its reminder may be minutes away."""
        if now >= self._playing_until_t:
            return  # the pre-empted cue was another producer's
        self._playing_until_t = now
        if any(fault.cue_key == self._playing_key for fault in self._announced_vision_faults):
            self._vision_fault_announced_t = -math.inf
        for record in (*self._camera_records.values(), *self._device_records.values()):
            if record.announced_fault and record.announced_fault.cue_key == self._playing_key:
                record.announced_t = -math.inf

    def _make_request(
        self, now: float, key: CueKey, record_announcement: Callable[[], None], is_new_fault: bool = False
    ) -> CueRequest:
        """A new fault does not wait for the end of a recovery cue or of a less severe fault."""

        def record_start(started: StartedCue) -> None:
            self._playing_key = key
            self._playing_until_t = started.end_t
            record_announcement()

        outranks_playing = now < self._playing_until_t and _rank_severity(key) < _rank_severity(self._playing_key)
        admission = Admission.IMMEDIATE if is_new_fault and outranks_playing else Admission.BY_PRIORITY
        return CueRequest(Cue(now, key), admission, record_start)

    def _request_vision_fault(self, now: float, fault: FaultKey) -> Iterator[CueRequest]:
        is_reminder_due = now - self._vision_fault_announced_t >= _VISION_FAULT_REMINDER_S
        if fault not in self._announced_vision_faults or is_reminder_due:
            record = partial(self._record_vision_fault, now, fault)
            yield self._make_request(now, fault.cue_key, record, is_new_fault=not self._announced_vision_faults)

    def _record_vision_fault(self, now: float, fault: FaultKey) -> None:
        if not self._announced_vision_faults:
            self._is_vision_fault_recurring = now - self._vision_recovered_t < _VISION_FAULT_RECURRENCE_WINDOW_S
        self._announced_vision_faults.add(fault)
        self._vision_fault_announced_t = now

    def _request_vision_recovery(self, now: float) -> Iterator[CueRequest]:
        if self._is_vision_fault_recurring and now - self._last_vision_fault_t < _RECURRING_RECOVERY_DEBOUNCE_S:
            return
        working_cameras = list(filter(self.is_camera_working, self._monitors))
        are_all_working = len(working_cameras) == len(self._monitors)
        key = CueKey.RECOVERED if are_all_working else _CAMERA_RECOVERIES[working_cameras[0]]
        yield self._make_request(now, key, partial(self._record_vision_recovery, now, working_cameras))

    def _record_vision_recovery(self, now: float, working_cameras: Sequence[CameraModality]) -> None:
        self._announced_vision_faults.clear()
        self._vision_recovered_t = now
        for camera in working_cameras:
            self._camera_records[camera].announced_fault = None

    def _get_camera_fault(self, camera: CameraModality) -> FaultKey | None:
        """Return the fault of one of two cameras."""
        fault = self._monitors[camera].fault
        if fault in (None, FaultKey.BLURRED, FaultKey.GLARE):
            return fault
        return _BLANK_FAULTS[camera] if fault == FaultKey.BLANK else _LOST_FAULTS[camera]

    def _request_camera_status(self, now: float, camera: CameraModality) -> Iterator[CueRequest]:
        """Walking between street lamps darkens the visible image repeatedly, so that fault has no reminder."""
        fault = self._get_camera_fault(camera)
        record = self._camera_records[camera]
        reminder_interval_s = math.inf if fault is FaultKey.VISIBLE_DARK else _CAMERA_FAULT_REMINDER_S
        is_reminder_due = fault is not None and self._is_reminder_due(now, record, reminder_interval_s)
        if fault == record.announced_fault and not is_reminder_due:
            return
        is_blank_recovery = fault is None and record.announced_fault == _BLANK_FAULTS[camera]
        is_recurring = record.announced_t - record.recovered_t < _RECURRENCE_WINDOW_S
        debounce_s = _RECURRING_BLANK_RECOVERY_DEBOUNCE_S if is_recurring else _BLANK_RECOVERY_DEBOUNCE_S
        if is_blank_recovery and now - record.last_active_t < debounce_s:
            return

        def record_status() -> None:
            record.announced_fault = fault
            record.announced_t = now
            if is_blank_recovery:
                record.recovered_t = now

        key = fault.cue_key if fault else _CAMERA_RECOVERIES[camera]
        yield self._make_request(now, key, record_status, is_new_fault=record.announced_fault is None)

    def _is_reminder_due(self, now: float, record: _FaultRecord, interval_s: float) -> bool:
        if now - self._last_signal_t < _SIGNAL_RECENCY_S:
            interval_s += _MAX_REMINDER_DELAY_S
        return now - record.announced_t >= interval_s

    def _is_superseded(self, fault: FaultKey) -> bool:
        return _DEVICE_FAULT_RULES[fault].superseded_by in self._device_faults

    def _request_device_fault(self, now: float) -> Iterator[CueRequest]:
        """Yield a request for the most severe device fault that is new or due for a reminder."""
        for fault in self._device_faults:
            record = self._device_records[fault]
            if self._is_superseded(fault):
                record.announced_fault = fault
                record.announced_t = now
                continue
            is_new_fault = record.announced_fault is None
            is_due = is_new_fault or self._is_reminder_due(now, record, _DEVICE_FAULT_RULES[fault].reminder_interval_s)
            is_implied_by_vision_fault = fault is FaultKey.SLOW and self.vision_fault is not None
            if is_due and not is_implied_by_vision_fault:
                record_announcement = partial(self._record_device_fault, now, fault)
                yield self._make_request(now, fault.cue_key, record_announcement, is_new_fault)
                return

    def _record_device_fault(self, now: float, fault: FaultKey) -> None:
        record = self._device_records[fault]
        if record.announced_fault is None:
            record.is_recurring = now - record.recovered_t < _RECURRENCE_WINDOW_S
        record.announced_fault = fault
        record.announced_t = now

    def _request_device_recoveries(self, now: float) -> Iterator[CueRequest]:
        for fault, record in self._device_records.items():
            rule = _DEVICE_FAULT_RULES[fault]
            debounce_s = rule.recurring_debounce_s if record.is_recurring else _RECOVERY_DEBOUNCE_S
            if record.announced_fault is None or now - record.last_active_t < debounce_s:
                continue
            if fault is FaultKey.SLOW and (self.vision_fault or self._announced_vision_faults):
                record.last_active_t = now  # a stalled detector is not at full speed
            elif rule.recovery_key is None:
                record.announced_fault = None
            else:
                yield self._make_request(now, rule.recovery_key, partial(self._record_device_recovery, now, fault))

    def _record_device_recovery(self, now: float, fault: FaultKey) -> None:
        if fault is FaultKey.SOUND_LOST:  # other faults may have reached the wearer only as vibration: repeat them
            self._vision_fault_announced_t = -math.inf
            for record in (*self._camera_records.values(), *self._device_records.values()):
                record.announced_t = -math.inf
        self._device_records[fault].announced_fault = None
        self._device_records[fault].recovered_t = now

    def _request_shutter_tick(self, now: float) -> Iterator[CueRequest]:
        """Yield one tick for each shutter pause during which no camera delivers frames."""
        if self.vision_fault or self._announced_vision_faults:
            return
        if not all(monitor.is_shutter_paused or monitor.fault for monitor in self._monitors.values()):
            self._is_shutter_announced = False
        elif not self._is_shutter_announced:
            yield CueRequest(Cue(now, CueKey.SHUTTER), on_start=self._record_shutter_tick)

    def _record_shutter_tick(self, _: StartedCue) -> None:
        self._is_shutter_announced = True


def _rank_severity(key: str) -> int:
    """Lower is more severe: a vision fault, one of two cameras, each device fault in turn, and last any recovery."""
    if key in _VISION_FAULTS_BY_SEVERITY:
        return 0
    if key in _DEVICE_FAULT_RULES:
        return 2 + list(_DEVICE_FAULT_RULES).index(FaultKey(key))
    return 1 if CUE_SPECS[key].kind == "fault" else 2 + len(_DEVICE_FAULT_RULES)
