"""`wearable bench footprint`: the start-up time, memory and CPU time of an unmodified `wearable run` process."""

import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from statistics import median

import cv2
import psutil

from wearable.errors import UserError
from wearable.messages import ImageArray
from wearable.vision.inference.detector import Detector
from wearable_bench.live import scenes
from wearable_bench.live.audio_loopback import AudioLoopbackRecorder, record_loopback
from wearable_bench.live.cpu_contention import CpuIdleMonitor, format_contention_warning
from wearable_bench.live.mjpeg_server import serve_mjpeg
from wearable_bench.live.reporting import format_json_report, format_target_verdict
from wearable_bench.live.subprocesses import run_process
from wearable_bench.performance.speed.input_frames import FrameSize, crop_and_resize, remove_colour
from wearable_bench.resource_usage import get_peak_rss_mb, list_process_tree

TARGET_PEAK_MB = 230
TARGET_FIRST_CUE_S = 1.5
BUSY_WAIT_CPU_PERCENT = 5
_READY_EARCON_TIMEOUT_S = 0.8
"""From the first transcript line until the ready earcon has been played."""


@dataclass(frozen=True)
class FootprintReport:
    """The field names are JSON keys. "Idle" means that the camera sends no frames."""

    first_cue_s: list[float]
    peak_mb: float
    threads: int
    walked_cpu_s_per_minute: float
    stood_cpu_s_per_minute: float
    idle_cpu_percent: float
    busiest_idle_thread_percent: float
    machine_idle_percent: int


@contextmanager
def _launch_wearable(model: str, camera_url: str, recorder: AudioLoopbackRecorder) -> Generator[tuple[int, float]]:
    """Yield the process id, and the seconds from the launch to the onset of the ready earcon."""
    command = [sys.executable, "-m", "wearable", "run", "--source", camera_url, f"--model={model}"]
    launch_t = time.monotonic()
    with run_process(command, recorder.env | {"no_proxy": "127.0.0.1"}, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        previous_line = b""
        while (line := process.stdout.readline()) and b" s, " not in line:  # Wait for the first transcript line.
            previous_line = line
        time.sleep(_READY_EARCON_TIMEOUT_S)
        onset_t = recorder.find_earcon_onset("ready", launch_t, time.monotonic() - launch_t) if line else None
        if onset_t is None:
            output = (line or previous_line).decode(errors="replace").strip()
            raise UserError(f"wearable run played no ready earcon. Its output was '{output}'. Try on an idle machine.")
        threading.Thread(target=_drain_pipe, args=(process.stdout,), daemon=True).start()
        yield process.pid, onset_t - launch_t
        if process.poll() is not None:
            raise UserError("wearable run exited during the measurement. Try on an idle machine.")


def _drain_pipe(lines: Iterable[bytes]) -> None:
    with suppress(ValueError):  # The pipe was closed.
        for _ in lines:
            pass


def _read_cpu_times_s(pid: int) -> tuple[float, dict[int, float]]:
    """Return the process tree's total CPU time, which includes exited threads, and that of each live thread."""
    total_s = 0.0
    time_by_thread_id: dict[int, float] = {}
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total_s += times.user + times.system
            time_by_thread_id |= {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
    return total_s, time_by_thread_id


def _measure_cpu_load(pid: int, duration_s: float) -> tuple[float, float]:
    """Return the fraction of a core that the process tree uses over `duration_s`, and that of its busiest thread."""
    start_t = time.monotonic()
    start_total_s, start_times_s = _read_cpu_times_s(pid)
    time.sleep(duration_s)
    end_total_s, end_times_s = _read_cpu_times_s(pid)
    elapsed_s = time.monotonic() - start_t
    busiest_s = max((end_s - start_times_s.get(thread_id, 0) for thread_id, end_s in end_times_s.items()), default=0)
    return (end_total_s - start_total_s) / elapsed_s, busiest_s / elapsed_s


def _count_threads(pid: int) -> int:
    thread_count = 0
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            thread_count += process.num_threads()
    return thread_count


def _encode_frames(images: Iterable[ImageArray], size: FrameSize, is_thermal: bool) -> list[bytes]:
    images = map(remove_colour, images) if is_thermal else images
    return [cv2.imencode(".jpg", crop_and_resize(image, size))[1].tobytes() for image in images]


def measure_footprint(model: str, size: FrameSize, duration_s: float, launch_count: int) -> FootprintReport:
    is_thermal = Detector(model).info.camera == "thermal"
    first_cue_times_s = []
    with record_loopback() as recorder, serve_mjpeg() as camera:
        walking_jpegs = _encode_frames(scenes.render_walk(duration_s), size, is_thermal)
        standing_jpegs = _encode_frames(scenes.render_empty_street(), size, is_thermal)
        camera.jpegs = standing_jpegs
        idle_monitor = CpuIdleMonitor()
        for _ in range(launch_count - 1):
            with _launch_wearable(model, camera.url, recorder) as (_, first_cue_s):
                first_cue_times_s.append(first_cue_s)
        with _launch_wearable(model, camera.url, recorder) as (pid, first_cue_s):
            first_cue_times_s.append(first_cue_s)
            camera.jpegs = walking_jpegs
            walking_load, _ = _measure_cpu_load(pid, duration_s)
            thread_count = _count_threads(pid)
            camera.jpegs = standing_jpegs
            time.sleep(duration_s / 4)  # Let the walk's tracks expire.
            standing_load, _ = _measure_cpu_load(pid, duration_s)
            camera.jpegs = []
            time.sleep(duration_s / 20)
            idle_load, busiest_thread_load = _measure_cpu_load(pid, duration_s / 2)
            peak_mb = sum(get_peak_rss_mb(process.pid) or 0 for process in list_process_tree(pid))
    return FootprintReport(
        first_cue_s=[round(seconds, 2) for seconds in first_cue_times_s],
        peak_mb=peak_mb,
        threads=thread_count,
        walked_cpu_s_per_minute=round(60 * walking_load, 1),
        stood_cpu_s_per_minute=round(60 * standing_load, 1),
        idle_cpu_percent=round(100 * idle_load, 1),
        busiest_idle_thread_percent=round(100 * busiest_thread_load, 1),
        machine_idle_percent=idle_monitor.get_idle_percent(),
    )


def run_benchmark(model: str, size: FrameSize, seconds: float, launches: int, as_json: bool) -> Iterator[str]:
    report = measure_footprint(model, size, seconds, launches)
    if as_json:
        yield format_json_report(asdict(report))
        return
    slowest_s = max(report.first_cue_s)
    verdict = format_target_verdict(f"{TARGET_FIRST_CUE_S} s", slowest_s <= TARGET_FIRST_CUE_S)
    median_s = median(report.first_cue_s)
    yield f"Launch to first cue: median {median_s:.2f} s, slowest {slowest_s:.2f} s of {launches}. {verdict}"
    verdict = format_target_verdict(f"{TARGET_PEAK_MB} MB", report.peak_mb < TARGET_PEAK_MB)
    yield f"Peak memory: {report.peak_mb:.0f} MB. {verdict}"
    yield (
        f"CPU time per minute: {report.walked_cpu_s_per_minute} s while walking, "
        f"{report.stood_cpu_s_per_minute} s while standing."
    )
    may_busy_wait = report.busiest_idle_thread_percent >= BUSY_WAIT_CPU_PERCENT
    yield (
        f"Without camera frames: {report.idle_cpu_percent}% of a core. The busiest of {report.threads} threads uses "
        f"{report.busiest_idle_thread_percent}%. {'It may be busy-waiting' if may_busy_wait else 'None busy-waits'}."
    )
    yield format_contention_warning(report.machine_idle_percent)
