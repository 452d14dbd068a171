"""Detects competition for the CPU, which invalidates real-time measurements."""

import psutil

_MIN_IDLE_PERCENT = 15


class CpuIdleMonitor:
    def __init__(self) -> None:
        self._start_idle_s, self._start_total_s = _read_cpu_times_s()

    def get_idle_percent(self) -> int:
        """Return the idle percentage of all cores since this object was created."""
        idle_s, total_s = _read_cpu_times_s()
        return round(100 * (idle_s - self._start_idle_s) / max(total_s - self._start_total_s, 0.01))


def format_contention_warning(idle_percent: int) -> str:
    summary = f"The processors were idle for {idle_percent}% of the time."
    if idle_percent < _MIN_IDLE_PERCENT:
        return f"{summary} If other work ran, measure again without it."
    return summary


def _read_cpu_times_s() -> tuple[float, float]:
    """Return the idle time and the total time since boot. Linux already counts guest time as user time."""
    times = psutil.cpu_times()._asdict()
    total_s = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    return times["idle"] + times.get("iowait", 0), total_s
