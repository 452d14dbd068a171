"""Measurement of time, memory and thread usage, shared by the performance and live benchmarks."""

import ctypes
import os
import platform
import re
import signal
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import Self

import numpy as np
import psutil
from numpy.typing import ArrayLike

from wearable.errors import UserError

JSON_FORMAT_VERSION = 1
_PR_SET_PDEATHSIG = 1
"""The prctl(2) operation, from linux/prctl.h."""


@dataclass(frozen=True)
class TimingSummary:
    """The field names are JSON keys."""

    median_ms: float
    p95_ms: float
    mean_ms: float

    @classmethod
    def from_seconds(cls, durations_s: ArrayLike) -> Self:
        durations_ms = 1000 * np.asarray(durations_s, float)
        return cls(
            median_ms=round(float(np.median(durations_ms)), 3),
            p95_ms=round(float(np.percentile(durations_ms, 95)), 3),
            mean_ms=round(float(durations_ms.mean()), 3),
        )

    def __str__(self) -> str:
        return f"median {self.median_ms:.1f} ms, 95th percentile {self.p95_ms:.1f} ms"


def run_in_fresh_process[T](workload: Callable[[], T]) -> T:
    """Run `workload` in a spawned process, so that its peak memory and thread count include nothing else."""
    earlier_children = set(active_children())
    with ProcessPoolExecutor(
        max_workers=1,
        mp_context=get_context("spawn"),
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    ) as pool:
        try:
            return pool.submit(workload).result()
        except BrokenExecutor as error:
            raise UserError("The measuring process was killed. Free some memory, or use a smaller input.") from error
        except BaseException:
            # After a stop signal, leaving the block would wait for the whole workload.
            # ProcessPoolExecutor.kill_workers needs Python 3.14.
            for worker in set(active_children()) - earlier_children:
                worker.kill()
            raise


def _initialize_worker(parent_pid: int) -> None:
    """Make the worker exit on Ctrl+C without a traceback, and on Linux when its parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent_pid:  # The parent died before that call.
            signal.raise_signal(signal.SIGKILL)


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return process `pid` and all its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def _read_proc_status_kib(pid: int | str, key: str) -> int | None:
    """Read a Linux counter that psutil does not expose."""
    path = Path(f"/proc/{pid}/status")
    match = re.search(rf"^{key}:\s*(\d+)", path.read_text(), re.MULTILINE) if path.exists() else None
    return int(match[1]) if match else None


def get_peak_rss_mb(pid: int | str = "self") -> float | None:
    """Return the peak resident set size in millions of bytes, or None except on Linux."""
    peak_kib = _read_proc_status_kib(pid, "VmHWM")  # getrusage would include the parent's memory.
    return None if peak_kib is None else round(peak_kib * 1024 / 1e6, 1)


def get_anonymous_rss_mb(pid: int) -> float:
    """Return resident and swapped anonymous memory. Eviction of file-backed pages would hide a leak in total RSS."""
    resident_kib = _read_proc_status_kib(pid, "RssAnon")
    swapped_kib = _read_proc_status_kib(pid, "VmSwap")
    if resident_kib is None or swapped_kib is None:
        raise psutil.NoSuchProcess(pid)
    return (resident_kib + swapped_kib) * 1024 / 1e6


def describe_machine() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    model_names = re.findall(r"^(?:model name|Model)\s*: (.+)", cpuinfo, re.MULTILINE)
    processor = model_names[-1] if model_names else platform.processor() or "Unknown processor"
    return f"{processor}, {platform.machine()}, {os.cpu_count()} cores, {sys.platform}"
