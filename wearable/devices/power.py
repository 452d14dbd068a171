"""Battery charge and supply voltage, where the operating system reports them."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from wearable.events import FaultKey

POWER_SUPPLY_DIRECTORY = Path("/sys/class/power_supply")
HWMON_DIRECTORY = Path("/sys/class/hwmon")
BATTERY_THRESHOLDS_PERCENT = {FaultKey.BATTERY_EMPTY: 5, FaultKey.BATTERY_LOW: 20}
BATTERY_HYSTERESIS_PERCENT = 5
"""A fuel gauge fluctuates by a few percent as the load changes."""
VCGENCMD_TIMEOUT_S = 1.0
UNDERVOLTAGE_NOW_BIT = 0x1


class BatteryMonitor:
    def __init__(self) -> None:
        self._faults: list[FaultKey] = []

    def read_faults(self) -> list[FaultKey]:
        """Judge by the fullest system battery. If no gauge can be read, the previous faults stand."""
        batteries = [directory for directory in POWER_SUPPLY_DIRECTORY.glob("*") if _is_system_battery(directory)]
        capacity_texts = [_read_attribute(battery / "capacity") for battery in batteries]
        charges_percent = [int(text) for text in capacity_texts if text.isdecimal()]
        if any(_read_attribute(battery / "status") == "Charging" for battery in batteries):
            self._faults = []
        elif charges_percent:
            self._faults = [
                fault for fault in BATTERY_THRESHOLDS_PERCENT if max(charges_percent) <= self._get_threshold(fault)
            ]
        return self._faults

    def _get_threshold(self, fault: FaultKey) -> int:
        if fault in self._faults:
            return BATTERY_THRESHOLDS_PERCENT[fault] + BATTERY_HYSTERESIS_PERCENT
        return BATTERY_THRESHOLDS_PERCENT[fault]


class UndervoltageMonitor:
    """A Raspberry Pi's firmware reports the present state. Its kernel's alarm is late, but misses no brief dip."""

    def __init__(self) -> None:
        self._vcgencmd_path = shutil.which("vcgencmd")
        self._alarm_paths = [
            name_path.with_name("in0_lcrit_alarm")
            for name_path in HWMON_DIRECTORY.glob("*/name")
            if _read_attribute(name_path) == "rpi_volt"
        ]

    def read_faults(self) -> list[FaultKey]:
        has_kernel_alarm = any(_read_attribute(path) == "1" for path in self._alarm_paths)
        if has_kernel_alarm or self._query_firmware_flags() & UNDERVOLTAGE_NOW_BIT:
            return [FaultKey.UNDERVOLTAGE]
        return []

    def _query_firmware_flags(self) -> int:
        if self._vcgencmd_path:
            with suppress(OSError, ValueError, subprocess.SubprocessError):
                result = subprocess.run(
                    [self._vcgencmd_path, "get_throttled"],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=VCGENCMD_TIMEOUT_S,
                )
                return int(result.stdout.removeprefix(b"throttled="), 16)
        return 0


def _is_system_battery(directory: Path) -> bool:
    """The battery of a peripheral, such as a headset or a mouse, has the scope "Device"."""
    return (
        _read_attribute(directory / "type") in ("Battery", "UPS")
        and _read_attribute(directory / "scope") != "Device"
        and _read_attribute(directory / "present") != "0"
    )


def _read_attribute(sysfs_path: Path) -> str:
    try:
        return sysfs_path.read_text(errors="replace").strip()
    except OSError:
        return ""
