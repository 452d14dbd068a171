"""A stand-in for the lgpio module, so that gpiozero's real LGPIOFactory can run without a Raspberry Pi."""

from collections import defaultdict
from types import SimpleNamespace

LINE_IS_OUTPUT = 1 << 1


class FakeLgpio:
    """The names follow lgpio. A chip's handle is its number."""

    SET_PULL_UP = 32
    SET_PULL_DOWN = 64
    SET_PULL_NONE = 128
    RISING_EDGE = 1
    FALLING_EDGE = 2
    BOTH_EDGES = 3

    class error(Exception):
        pass

    def __init__(self, chip_labels):
        self.chip_labels = chip_labels
        self.failing_pins = set()
        self.duty_cycles = {}
        """By (chip, pin)."""
        self.debounce_us = defaultdict(int)
        self._modes = defaultdict(int)
        self._callbacks = {}

    def send_edges(self, pin, edges_ms):
        """Deliver (time_ms, level) edges as lgpio does: only if the level is stable for `debounce_us`."""
        reported_level = 1
        next_times_ms = [time_ms for time_ms, _ in edges_ms[1:]] + [float("inf")]
        for (time_ms, level), next_time_ms in zip(edges_ms, next_times_ms, strict=True):
            if level != reported_level and 1000 * (next_time_ms - time_ms) >= self.debounce_us[pin]:
                reported_level = level
                self._callbacks[pin](0, pin, level, 1e6 * time_ms + 1000 * self.debounce_us[pin])

    def gpiochip_open(self, chip):
        if self.chip_labels.get(chip) is None:
            raise self.error("can not open gpiochip")
        return chip

    def gpiochip_close(self, handle):
        pass

    def gpio_get_chip_info(self, handle):
        return [0, 54, f"gpiochip{handle}", self.chip_labels[handle]]

    def gpio_claim_input(self, handle, pin, flags=0):
        self._check_pin(pin)
        self._modes[pin] = flags

    def gpio_claim_output(self, handle, pin):
        self._check_pin(pin)
        self._modes[pin] = LINE_IS_OUTPUT

    def gpio_claim_alert(self, handle, pin, edges, flags):
        self._check_pin(pin)

    def gpio_free(self, handle, pin):
        pass

    def gpio_get_mode(self, handle, pin):
        return self._modes[pin]

    def gpio_read(self, handle, pin):
        self._check_pin(pin)
        return 1

    def gpio_write(self, handle, pin, level):
        self._check_pin(pin)

    def gpio_set_debounce_micros(self, handle, pin, debounce_us):
        self.debounce_us[pin] = debounce_us

    def tx_pwm(self, handle, pin, frequency, duty_cycle):
        self._check_pin(pin)
        self.duty_cycles[handle, pin] = duty_cycle

    def callback(self, handle, pin, edges, function):
        self._callbacks[pin] = function
        return SimpleNamespace(cancel=lambda: self._callbacks.pop(pin))

    def _check_pin(self, pin):
        if pin in self.failing_pins:
            raise self.error("GPIO busy")
