"""A left and a right vibration motor on GPIO pins."""

import queue
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, override

from wearable.config import MotorSettings
from wearable.devices.gpio import PIN_CHECK_INTERVAL_S, GpioDevices, SupervisedGpioDevice, open_gpio_devices


class _Pattern(NamedTuple):
    durations_s: Sequence[float]
    side: str


class VibrationMotors(SupervisedGpioDevice):
    """Patterns play on the supervisor thread and end by themselves, even if the caller hangs."""

    def __init__(self, settings: MotorSettings, *, required: bool = True) -> None:
        self._settings = settings
        self._patterns: queue.SimpleQueue[_Pattern | None] = queue.SimpleQueue()
        super().__init__("motors", required=required)

    def play_pattern(self, durations_s: Sequence[float], side: str) -> None:
        """Pre-empt the current pattern. `durations_s` alternates on and off; `side` is "left", "right" or "both"."""
        if self.is_alive:
            self._patterns.put(_Pattern(durations_s, side))

    @override
    def close(self) -> None:
        self._stop_requested.set()
        self._patterns.put(None)
        super().close()

    @override
    def _open_pins(self) -> tuple[GpioDevices, ExitStack]:
        pins = {"left": self._settings.left_pin, "right": self._settings.right_pin}
        return open_gpio_devices("motors", "PWMOutputDevice", pins)

    @override
    def _serve_pins(self, devices: GpioDevices) -> None:
        pattern: _Pattern | None = _Pattern(durations_s=(), side="both")
        step_index = 0
        try:
            while pattern is not None:
                is_playing = step_index < len(pattern.durations_s)
                is_on_step = is_playing and step_index % 2 == 0
                self._drive_motors(devices, pattern.side if is_on_step else None)
                self.is_alive = True
                timeout_s = pattern.durations_s[step_index] if is_playing else PIN_CHECK_INTERVAL_S
                try:
                    pattern = self._patterns.get(timeout=timeout_s)
                    step_index = 0
                except queue.Empty:
                    step_index += 1
        finally:
            for motor in devices.values():
                with suppress(Exception):  # the other motor must still stop
                    motor.value = 0

    def _drive_motors(self, motors: GpioDevices, active_side: str | None) -> None:
        for side, motor in motors.items():
            motor.value = self._settings.strength if active_side in (side, "both") else 0
