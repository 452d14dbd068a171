"""Detects that the CPU is hot enough for thermal throttling."""

from contextlib import suppress
from pathlib import Path

from wearable.events import FaultKey

TEMPERATURE_SENSOR_PATH = Path("/sys/class/thermal/thermal_zone0/temp")
HOT_THRESHOLD_C = 80
"""The temperature at which a Raspberry Pi starts to throttle."""
COOLED_THRESHOLD_C = 72


class CpuTemperatureMonitor:
    def __init__(self) -> None:
        self._is_hot = False

    def read_faults(self) -> list[FaultKey]:
        """Always empty on a machine without the sensor."""
        with suppress(OSError, ValueError):
            temperature_c = int(TEMPERATURE_SENSOR_PATH.read_bytes()) / 1000
            self._is_hot = temperature_c >= (COOLED_THRESHOLD_C if self._is_hot else HOT_THRESHOLD_C)
        return [FaultKey.HOT] if self._is_hot else []
