"""Runs `wearable run` on simulated hardware, with fault injection.

Usage: python -m wearable_bench.live.hardware_simulator DIRECTORY [OPTION...]

DIRECTORY contains scene.npz (the camera's JPEG frames) and the files that replace /sys. Each line of standard input is
a command: "on FAULT", "off FAULT" or "press PIN". Each output line that starts with "@" gives the `time.monotonic` of a
motor change or a button press. On exit, the audio of every cue is saved to DIRECTORY/submitted_cues.npz.
"""

import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gpiozero
import numpy as np
import psutil
from gpiozero.pins.mock import MockFactory, MockPWMPin

from wearable.cli import main  # It sets environment variables that OpenCV reads on import.

# isort: split
import cv2

from wearable.devices import cpu_temperature, power
from wearable.devices.cameras import thermal_models
from wearable.feedback.renderer import RenderedCue
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import ImageArray
from wearable.runtime.feedback_output import FeedbackOutput
from wearable.vision.inference.detector import Detector
from wearable_bench.live.fake_picamera2 import Picamera2
from wearable_bench.live.scenes import FPS

_SLOW_DETECTOR_DELAY_S = 0.5
_PRESS_DURATION_S = 0.1
_active_faults: set[str] = set()


def _emit_event(description: str) -> None:
    """Start with a newline, because the transcript may be in the middle of a line."""
    os.write(1, f"\n@ {time.monotonic()} {description}\n".encode())


def _hang_once_if_active(fault: str) -> None:
    """Block this thread forever and clear `fault`, so that a replacement thread works."""
    if fault in _active_faults:
        _active_faults.discard(fault)
        threading.Event().wait()


class _ImageSensor:
    """Loops over the scene in real time."""

    def __init__(self, scene_path: Path) -> None:
        with np.load(scene_path) as scene:
            self._jpegs = list(scene.values())
        self._rng = np.random.default_rng(0)
        self._start_t: float | None = None
        self._last_image: ImageArray = np.zeros((1, 1, 3), np.uint8)

    def read_image(self) -> ImageArray:
        _hang_once_if_active("hung-read")
        while "shutter" in _active_faults:
            time.sleep(0.01)
        if self._start_t is None:
            self._start_t = time.monotonic()
        frame_index = int((time.monotonic() - self._start_t) * FPS) + 1
        time.sleep(max(self._start_t + frame_index / FPS - time.monotonic(), 0))
        if not _active_faults & {"frozen", "frozen-driver"}:
            image = cv2.imdecode(self._jpegs[frame_index % len(self._jpegs)], cv2.IMREAD_COLOR)
            assert image is not None
            self._last_image = self._apply_image_faults(image)
        return self._last_image

    def _apply_image_faults(self, image: ImageArray) -> ImageArray:
        if "covered" in _active_faults:  # A street lamp shines through a finger.
            y, x = np.ogrid[-1 : 1 : image.shape[0] * 1j, -1 : 1 : image.shape[1] * 1j]
            image = (np.exp(-0.4 * ((x - 0.2) ** 2 + y**2))[..., None] * (15, 25, 140)).astype(np.uint8)
        elif "too-dark" in _active_faults:
            image = image // 100
        else:
            return image
        return cv2.add(image, self._rng.integers(0, 12, image.shape, np.uint8))


def _patch_cameras(sensor: _ImageSensor) -> None:
    class SimulatedPiCamera(Picamera2):
        def __init__(self) -> None:
            super().__init__()
            self.camera_properties = {"Model": "unknown"}  # The scene has the default field of view.
            _active_faults.discard("frozen-driver")

        def _expose(self, timeout_s: float) -> tuple[ImageArray, dict[str, Any]]:
            if "loose-cable" in _active_faults:
                time.sleep(timeout_s)
                raise TimeoutError
            return sensor.read_image(), {"ExposureTime": 5000, "AnalogueGain": 1.0}

    class SimulatedVideoCapture:
        def __init__(self, _address: int | str, _backend: int = cv2.CAP_ANY) -> None:
            self._is_open = "unplugged" not in _active_faults

        def isOpened(self) -> bool:
            return self._is_open

        def get(self, _property: int) -> float:
            """OpenCV returns 0 for a property that the driver does not support."""
            return 0.0

        def read(self) -> tuple[bool, ImageArray | None]:
            return (False, None) if "unplugged" in _active_faults else (True, sensor.read_image())

        def release(self) -> None:
            self._is_open = False

    mock.patch.dict(sys.modules, picamera2=SimpleNamespace(Picamera2=SimulatedPiCamera)).start()
    mock.patch.object(cv2, "VideoCapture", SimulatedVideoCapture).start()


class _MonitoredPin(MockPWMPin):  # type: ignore[misc]
    def _set_state(self, value: float) -> None:
        if "motor-pins" in _active_faults:
            raise OSError("injected failure of the GPIO driver")
        if value != self._state:
            _emit_event(f"motor {self.info.name} {float(value)}")
        super()._set_state(value)


def _patch_software_faults() -> None:
    original_network = Detector.network
    original_step = GuidanceEngine.step

    def run_network_with_faults(*args: Any) -> Any:
        _hang_once_if_active("hung-detector")
        if "crashed-detector" in _active_faults:
            raise RuntimeError("injected crash of the detector")
        if "slow-detector" in _active_faults:
            time.sleep(_SLOW_DETECTOR_DELAY_S)
        return original_network(*args)

    def step_with_faults(*args: Any, **kwargs: Any) -> Any:
        _hang_once_if_active("hung-loop")
        return original_step(*args, **kwargs)

    mock.patch.object(Detector, "network", run_network_with_faults).start()
    mock.patch.object(GuidanceEngine, "step", step_with_faults).start()


def _capture_submitted_audio() -> dict[str, Any]:
    """Return a dictionary that will receive each cue's stereo samples under "TIME KEY SIDE"."""
    audio_by_name = {}
    original_play = FeedbackOutput.play_rendering

    def capture_and_play(output: FeedbackOutput, rendered: RenderedCue) -> None:
        if rendered.stereo is not None:
            audio_by_name[f"{time.monotonic()} {rendered.key} {rendered.motor_side}"] = rendered.stereo
        original_play(output, rendered)

    mock.patch.object(FeedbackOutput, "play_rendering", capture_and_play).start()
    return audio_by_name


def _simulate_full_disk(directory: Path) -> None:
    """Redirect each file that is open in `directory` to /dev/full, where writes fail with a real ENOSPC."""
    with Path("/dev/full").open("wb") as full_device:
        for open_file in psutil.Process().open_files():
            if Path(open_file.path).parent == directory.resolve():
                os.dup2(full_device.fileno(), open_file.fd)


def _press_button(pin: MockPWMPin, pin_number: str) -> None:
    _emit_event(f"press {pin_number}")
    time.sleep(pin.bounce or 0)  # lgpio delays each edge by the debounce time, but the mock pin does not.
    pin.drive_low()
    time.sleep(_PRESS_DURATION_S)
    pin.drive_high()


def _execute_commands(directory: Path, pin_factory: MockFactory) -> None:
    # Unbuffered, because a daemon thread that holds a buffer's lock prevents interpreter shutdown.
    for line in os.fdopen(0, "rb", buffering=0):
        match line.decode().split():
            case ["press", pin_number]:
                _press_button(pin_factory.pin(int(pin_number)), pin_number)
            case ["on", "full-disk"]:
                _simulate_full_disk(directory)
            case ["on", fault]:
                _active_faults.add(fault)
            case ["off", fault]:
                _active_faults.discard(fault)
            case _:
                raise ValueError(f"Unknown simulator command {line!r}.")


def _run_simulator(directory: Path, run_options: list[str]) -> int:
    cpu_temperature.TEMPERATURE_SENSOR_PATH = directory / "temp"
    power.POWER_SUPPLY_DIRECTORY = directory / "supplies"
    power.HWMON_DIRECTORY = directory / "monitors"
    thermal_models.V4L2_SYSFS_DIRECTORY = directory / "video"
    pin_factory = MockFactory(pin_class=_MonitoredPin)
    gpiozero.Device.pin_factory = pin_factory
    _patch_cameras(_ImageSensor(directory / "scene.npz"))
    _patch_software_faults()
    submitted_audio = _capture_submitted_audio()
    threading.Thread(target=_execute_commands, args=(directory, pin_factory), daemon=True).start()
    exit_status = main(["run", *run_options])
    np.savez(directory / "submitted_cues.npz", **submitted_audio)
    return exit_status


if __name__ == "__main__":
    sys.exit(_run_simulator(Path(sys.argv[1]), sys.argv[2:]))
