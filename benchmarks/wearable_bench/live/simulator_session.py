"""Starts `hardware_simulator` as a subprocess, sends it commands and records its output.

All times are values of `time.monotonic`.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.io.files import atomic_write
from wearable.messages import ImageArray
from wearable_bench.live.audio_loopback import PulseAudioServer
from wearable_bench.live.subprocesses import run_process

type JpegBuffer = NDArray[np.uint8]
HUSH_PIN = 5
DESCRIBE_PIN = 16
DIRECTORY_PLACEHOLDER = "{directory}"
_SETTINGS_TOML = (
    f"[motors]\nleft_pin = 12\nright_pin = 13\n[buttons]\nhush_pin = {HUSH_PIN}\ndescribe_pin = {DESCRIBE_PIN}\n"
)
_FAKE_VCGENCMD = '#!/bin/sh\ncat "${0%/*}/throttled"'
HEALTHY_SENSOR_FILES = {
    "temp": "55000",
    "throttled": "throttled=0x50000",
    "supplies/BAT0/type": "Battery",
    "supplies/BAT0/status": "Discharging",
    "supplies/BAT0/capacity": "80",
}
"""The contents of the simulated sensors' files. `throttled` reports a past undervoltage, but no current one."""


def encode_jpegs(images: Iterable[ImageArray]) -> list[JpegBuffer]:
    return [cv2.imencode(".jpg", image)[1] for image in images]


class SimulatorSession:
    def __init__(
        self, stack: ExitStack, jpegs: Sequence[JpegBuffer], options: Sequence[str], channel_count: int = 1
    ) -> None:
        """The camera loops over `jpegs`. `options` go to `wearable run`, with DIRECTORY_PLACEHOLDER expanded."""
        self.server = PulseAudioServer(stack)
        self.recorder = self.server.start_recorder(channel_count)
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(self.directory / "scene.npz", *jpegs)
        self.write_files(HEALTHY_SENSOR_FILES | {"settings.toml": _SETTINGS_TOML, "vcgencmd": _FAKE_VCGENCMD})
        (self.directory / "vcgencmd").chmod(0o700)
        self.cues: list[tuple[float, str]] = []
        """Time and key."""
        self.motor_events: list[tuple[float, str, bool]] = []
        """Time, pin name and whether the motor is on."""
        self.button_presses: list[tuple[float, int]] = []
        """Time and pin number."""
        self.other_lines: list[str] = []
        command = [
            *(sys.executable, "-m", f"{__package__}.hardware_simulator", str(self.directory)),
            f"--config={self.directory / 'settings.toml'}",
            *(option.replace(DIRECTORY_PLACEHOLDER, str(self.directory)) for option in options),
        ]
        env = self.server.env | {"PATH": f"{self.directory}{os.pathsep}{os.environ['PATH']}"}
        self.process = stack.enter_context(run_process(command, env, stderr=subprocess.STDOUT, stdin=subprocess.PIPE))
        stack.callback(self.process.kill)
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    def write_files(self, text_by_name: dict[str, str]) -> None:
        """Replace files in `directory` atomically, because the simulator polls them."""
        for name, text in text_by_name.items():
            path = self.directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as temporary_path:
                temporary_path.write_text(text + "\n")

    def send_command(self, verb: str, argument: str | int) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # The results reveal a premature exit.
            self.process.stdin.write(f"{verb} {argument}\n".encode())

    def wait_for_cue(self, key: str, start_t: float = 0.0, timeout_s: float = 20.0) -> float | None:
        """Return the time of the first cue with `key` since `start_t`, or None on timeout or exit."""
        deadline_t = time.monotonic() + timeout_s
        while not (times := [t for t, cue_key in self.cues if cue_key == key and t >= start_t]):
            if time.monotonic() > deadline_t or not self._reader_thread.is_alive():
                return None
            time.sleep(0.01)
        return times[0]

    def wait_for_exit(self, timeout_s: float = 20.0) -> int | None:
        """Return the exit status, or None on timeout."""
        self._reader_thread.join(timeout_s)
        return None if self._reader_thread.is_alive() else self.process.wait()

    def find_pulse_start(self, start_t: float, min_duration_s: float) -> float | None:
        """Return the start of the first motor pulse since `start_t` that lasted at least `min_duration_s`."""
        pulse_start_by_pin: dict[str, float] = {}
        for t, pin, is_on in list(self.motor_events):
            if is_on:
                pulse_start_by_pin[pin] = t
                continue
            pulse_start_t = pulse_start_by_pin.pop(pin, 0.0)
            if start_t <= pulse_start_t <= t - min_duration_s:
                return pulse_start_t
        return None

    def _read_output(self) -> None:
        assert self.process.stdout
        with suppress(ValueError):  # The pipe was closed.
            for raw_line in self.process.stdout:
                line = raw_line.decode(errors="replace").strip()
                match line.split():
                    case ["@", t, "motor", pin, value]:
                        self.motor_events.append((float(t), pin, float(value) > 0))
                    case ["@", t, "press", pin]:
                        self.button_presses.append((float(t), int(pin)))
                    case [_, "s,", *_]:  # A transcript line, such as "1.2 s, walk started: Walk started".
                        self.cues.append((time.monotonic(), line.split(", ")[1].split(":")[0].replace(" ", "_")))
                    case [_, *_]:
                        self.other_lines.append(line)
