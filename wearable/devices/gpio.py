"""Opening GPIO pins through gpiozero, and reopening them after a failure."""

import logging
import os
import threading
import traceback
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from wearable.devices.backoff import ExponentialBackoff
from wearable.errors import UserError, describe_error, describe_extra_install

log = logging.getLogger(__name__)

DEVICE_DIRECTORY = Path("/dev")
HEADER_CHIP_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
"""The controller of the 40-pin header on a Pi 5, a Pi 4, and earlier models. Its chip number depends on the kernel."""
PIN_CHECK_INTERVAL_S = 0.5
"""Idle pins are accessed this often, so that a failure is announced before the wearer needs them."""
_pin_factory_lock = threading.Lock()

type GpioDevices = dict[str, Any]
"""gpiozero devices by name."""


def open_gpio_devices(
    settings_table: str, device_class_name: str, pins: dict[str, int], **options: float
) -> tuple[GpioDevices, ExitStack]:
    """Open a gpiozero `device_class_name` on each BCM pin. Return the devices and an ExitStack that closes them.

    `settings_table` names the TOML table that holds `pins`, for the error message.
    """
    try:
        import gpiozero
    except ImportError as error:
        raise UserError(f"The {settings_table} need gpiozero. {describe_extra_install('pi')}") from error
    try:
        with _pin_factory_lock:
            if gpiozero.Device.pin_factory is None and "GPIOZERO_PIN_FACTORY" not in os.environ:
                gpiozero.Device.pin_factory = _create_lgpio_factory()
        device_class = getattr(gpiozero, device_class_name)
        with ExitStack() as stack:
            devices = {}
            for name, pin in pins.items():
                devices[name] = device_class(pin, **options)
                stack.callback(_close_device, devices[name])
            return devices, stack.pop_all()
    except Exception as error:  # each pin driver has its own exception types
        # The traceback references the half-constructed device, which keeps its pin reserved for as long as it exists.
        traceback.clear_frames(error.__traceback__)
        raise UserError(
            f"Cannot use the {settings_table} on GPIO {', '.join(map(str, pins.values()))}: {describe_error(error)}. "
            f"Install python3-lgpio and check the pins, or remove [{settings_table}] from the settings."
        ) from error


def _close_device(device: Any) -> None:
    """If the pin has failed, gpiozero's close() raises and leaves it reserved, so that it could never be reopened."""
    try:
        device.close()
    except Exception:  # each pin driver has its own exception types
        device.pin_factory.release_all(device)
        device._pin = None  # otherwise the device's finaliser would reset the pin after it has been reopened


def _create_lgpio_factory() -> Any:
    """By default gpiozero assumes chip 0 or 4, and falls back on drivers that do not work on a Pi 5."""
    from gpiozero.pins.lgpio import LGPIOFactory

    return LGPIOFactory(chip=_find_header_chip_number())


def _find_header_chip_number() -> int:
    import lgpio

    for path in sorted(DEVICE_DIRECTORY.glob("gpiochip[0-9]*")):
        chip_number = int(path.name.removeprefix("gpiochip"))
        with suppress(lgpio.error), ExitStack() as stack:
            handle = lgpio.gpiochip_open(chip_number)
            stack.callback(lgpio.gpiochip_close, handle)
            *_, label = lgpio.gpio_get_chip_info(handle)
            if label in HEADER_CHIP_LABELS:
                return chip_number
    raise OSError(f"no {DEVICE_DIRECTORY}/gpiochip device that this user can open is a Raspberry Pi's pin header")


def wake_edge_detection(pin_factory: Any) -> None:
    """Wake lgpio's edge detection thread, which sleeps while no input is claimed.

    It can miss the wake-up that a claim sends, and then never reports an edge. Closing a chip handle sends another.
    """
    if hasattr(pin_factory, "chip"):  # only LGPIOFactory has it
        import lgpio

        lgpio.gpiochip_close(lgpio.gpiochip_open(pin_factory.chip))


class SupervisedGpioDevice(ABC):
    """Serves pins on a thread, and reopens them with backoff whenever that raises."""

    def __init__(self, thread_name: str, *, required: bool) -> None:
        """If the pins cannot be opened, raise `UserError` when `required`; otherwise keep retrying."""
        opened = None
        try:
            opened = self._open_pins()
        except UserError as error:
            if required:
                raise
            log.warning("%s Meanwhile guidance continues.", error)
        self.is_alive = opened is not None
        """False from a failure until the pins have been reopened and accessed."""
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._supervise_pins, args=(opened,), name=thread_name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop_requested.set()
        self._thread.join()

    @abstractmethod
    def _open_pins(self) -> tuple[GpioDevices, ExitStack]:
        """Call `open_gpio_devices`."""

    @abstractmethod
    def _serve_pins(self, devices: GpioDevices) -> None:
        """Access the pins at least every PIN_CHECK_INTERVAL_S and set `is_alive`, until `close` is called."""

    def _supervise_pins(self, opened: tuple[GpioDevices, ExitStack] | None) -> None:
        backoff = ExponentialBackoff()
        while True:
            with suppress(Exception):  # each pin driver has its own exception types
                devices, stack = opened or self._open_pins()
                with stack:
                    self._serve_pins(devices)
            opened = None
            self.is_alive = False
            if self._stop_requested.wait(backoff.get_next_delay_s()):
                return
