"""Temperature and power faults, polled on their own thread because a battery gauge can be slow to respond."""

import threading

from wearable.devices.cpu_temperature import CpuTemperatureMonitor
from wearable.devices.power import BatteryMonitor, UndervoltageMonitor

POLL_INTERVAL_S = 0.4


class SystemMonitor:
    def __init__(self) -> None:
        self.device_faults: list[str] = []
        """The result of the latest poll."""
        self._stop_event = threading.Event()
        threading.Thread(target=self._poll_monitors, name="system-monitor", daemon=True).start()

    def close(self) -> None:
        self._stop_event.set()

    def _poll_monitors(self) -> None:
        monitors = (CpuTemperatureMonitor(), BatteryMonitor(), UndervoltageMonitor())
        while not self._stop_event.is_set():
            self.device_faults = [fault for monitor in monitors for fault in monitor.read_faults()]
            self._stop_event.wait(POLL_INTERVAL_S)
