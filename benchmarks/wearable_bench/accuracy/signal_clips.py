"""`wearable bench signal-clips`: the signal cues for a video, unmodified, darkened, shaken and at half resolution."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from wearable.config import CrossingSettings, Settings
from wearable.events import CUE_SPECS
from wearable.io.video import VideoFile
from wearable.messages import Frame, ImageArray
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import iterate_frame_windows
from wearable.vision.preprocessing import resize_long_side
from wearable_models.augmentation.night import simulate_exposure

_SHAKE_FREQUENCIES_HZ = np.outer((2.1, 1.8, 2.6), (1, 2.4))
"""Two components for each of x, y and roll."""
_EXPOSURE_SAMPLES_S = (0, 0.005, 0.01, 0.015)


def _apply_camera_shake(frame: Frame, rng: Generator) -> ImageArray:
    """Simulate a brisk walk: about 1.5 degrees at 2 and 5 Hz, with the motion blur of a 15 ms exposure."""
    width, height = frame.image.shape[1::-1]
    jitter_px = rng.normal(0, 1, 2)

    def warp_image(t: float) -> ImageArray:
        shift_x, shift_y, roll = np.sin(_SHAKE_FREQUENCIES_HZ * 2 * np.pi * t + (0, 1)) @ (1, 0.4)
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 1.5 * roll, 1)
        matrix[:, 2] += 0.015 * width * np.array([shift_x, shift_y]) + jitter_px
        return cv2.warpAffine(frame.image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)

    return np.asarray(np.mean([warp_image(frame.t + delay_s) for delay_s in _EXPOSURE_SAMPLES_S], axis=0), np.uint8)


VARIANTS: dict[str, Callable[[Frame, Generator], ImageArray]] = {
    "as filmed": lambda frame, _: frame.image,
    "darkened": lambda frame, rng: simulate_exposure(frame.image, rng),
    "shaken": _apply_camera_shake,
    "halved": lambda frame, _: resize_long_side(frame.image, max(frame.image.shape) // 2),
}


def collect_signal_cues(frames: Iterable[Frame], model: str = "signals") -> list[tuple[float, str]]:
    """Run the whole pipeline over `frames`, and return the time and the logged key of each signal cue."""
    factory = PipelineFactory(Settings(crossing=CrossingSettings(signal_model=model)), Detector())
    perceive = factory.create_perception()
    engine = factory.create_engine()
    cues = [cue for window in iterate_frame_windows(frames) for cue in engine.step(window[-1].t, perceive(window)[0])]
    return [(cue.t, factory.renderer.render_cue(cue).key) for cue in cues if CUE_SPECS[cue.key].kind == "signal"]


def run_benchmark(video_path: Path, model: str, seed: int) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    for condition, transform in VARIANTS.items():
        frames = (replace(frame, image=transform(frame, rng)) for frame in VideoFile(video_path).read_frames())
        cues = ", ".join(f"{key} at {t:.2f} s" for t, key in collect_signal_cues(frames, model))
        yield f"{condition.capitalize()}: {cues or 'no reading'}."
