"""The hush, describe and crossing buttons, on GPIO pins and in a terminal."""

import os
import queue
import select
import sys
import time
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, override

from wearable.config import VOLUME_STEPS, ButtonSettings
from wearable.devices.gpio import (
    PIN_CHECK_INTERVAL_S,
    GpioDevices,
    SupervisedGpioDevice,
    open_gpio_devices,
    wake_edge_detection,
)
from wearable.events import Button

GLITCH_FILTER_S = 0.005
"""lgpio reports an edge only after the level has been stable this long, so it delays every press and hides any shorter
tap. It is just long enough to reject interference from the motors."""
DEBOUNCE_S = 0.03
"""A press is reported on its leading edge, unless it follows another edge within this time."""
HOLD_TIME_S = 1.5


class _HoldAction(NamedTuple):
    button: Button
    max_repeat_count: int


# A stuck describe button completes one cycle of the volume steps, and so leaves the volume unchanged.
# People lean on the crossing button while they wait, so holding it does nothing.
HOLD_ACTIONS = {
    Button.HUSH: _HoldAction(Button.VERBOSITY, max_repeat_count=1),
    Button.DESCRIBE: _HoldAction(Button.VOLUME, max_repeat_count=len(VOLUME_STEPS)),
}
KEY_BINDINGS = {
    b"c": Button.CROSSING,
    b"d": Button.DESCRIBE,
    b"s": Button.STATUS,
    b"+": Button.LOUDER,
    b"-": Button.QUIETER,
    b"v": Button.VERBOSITY,
}


class ButtonInput:
    def __init__(self, settings: ButtonSettings, *, required: bool = True) -> None:
        """If a pin cannot be opened, raise `UserError` when `required`; otherwise the other buttons still work."""
        pins = {
            Button.HUSH: settings.hush_pin,
            Button.DESCRIBE: settings.describe_pin,
            Button.CROSSING: settings.crossing_pin,
        }
        with ExitStack() as stack:
            self._gpio_buttons = [
                stack.enter_context(closing(_GpioButton(button, pin, required=required)))
                for button, pin in pins.items()
                if pin is not None
            ]
            self._stack = stack.pop_all()

    @property
    def is_alive(self) -> bool:
        """False while the pin of any configured button cannot be read."""
        return all(gpio_button.is_alive for gpio_button in self._gpio_buttons)

    def poll_presses(self) -> set[Button]:
        """Return the presses since the last call. In a terminal, a line that is not in KEY_BINDINGS is hush."""
        presses = {KEY_BINDINGS.get(line.strip().lower(), Button.HUSH) for line in _read_terminal().splitlines()}
        for gpio_button in self._gpio_buttons:
            presses |= gpio_button.poll_presses()
        return presses

    def close(self) -> None:
        self._stack.close()


class _GpioButton(SupervisedGpioDevice):
    """One switch between a pin and ground."""

    def __init__(self, button: Button, pin: int, *, required: bool) -> None:
        self._button = button
        self._pin = pin
        self._presses: queue.SimpleQueue[Button] = queue.SimpleQueue()
        self._pin_factory: Any = None
        self._last_edge_ticks: Any = None
        self._is_down = False
        self._pressed_t = 0.0
        self._hold_repeat_count = 0
        super().__init__(f"{button}-button", required=required)

    def poll_presses(self) -> set[Button]:
        presses = {self._presses.get() for _ in range(self._presses.qsize())}
        hold_action = HOLD_ACTIONS.get(self._button)
        if hold_action and self._is_hold_due() and self._hold_repeat_count < hold_action.max_repeat_count:
            self._hold_repeat_count += 1
            presses.add(hold_action.button)
        return presses

    def _is_hold_due(self) -> bool:
        if not (self._is_down and self.is_alive):
            return False
        return time.monotonic() - self._pressed_t >= HOLD_TIME_S * (self._hold_repeat_count + 1)

    @override
    def _open_pins(self) -> tuple[GpioDevices, ExitStack]:
        devices, stack = open_gpio_devices(
            "buttons", "DigitalInputDevice", {self._button: self._pin}, pull_up=True, bounce_time=GLITCH_FILTER_S
        )
        self._is_down = False
        self._pin_factory = devices[self._button].pin_factory
        # The pin's callback carries the driver's timestamp, so debouncing holds even if this process is scheduled late.
        devices[self._button].pin.when_changed = self._handle_edge
        return devices, stack

    @override
    def _serve_pins(self, devices: GpioDevices) -> None:
        while True:
            _ = devices[self._button].value  # raises if the pin has failed
            wake_edge_detection(self._pin_factory)
            self.is_alive = True
            if self._stop_requested.wait(PIN_CHECK_INTERVAL_S):
                return

    def _handle_edge(self, ticks: Any, level: int) -> None:
        is_down = not level
        is_bounce = (
            self._last_edge_ticks is not None
            and self._pin_factory.ticks_diff(ticks, self._last_edge_ticks) < DEBOUNCE_S
        )
        self._last_edge_ticks = ticks
        if is_down and not is_bounce:
            self._pressed_t = time.monotonic()
            self._hold_repeat_count = 0
            self._presses.put(self._button)
        self._is_down = is_down


def _read_terminal() -> bytes:
    """Never blocks, and never reads a terminal whose foreground job is another process group."""
    if os.name != "posix" or sys.stdin is None or not sys.stdin.isatty():
        return b""
    try:
        terminal_fd = sys.stdin.fileno()
        if os.tcgetpgrp(terminal_fd) != os.getpgrp():
            return b""
        readable_fds, _, _ = select.select([terminal_fd], [], [], 0)
        return os.read(terminal_fd, 4096) if readable_fds else b""
    except OSError:
        return b""
