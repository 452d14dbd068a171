"""Recall and delay of camera fault announcements, and false faults, on simulated variants of real clips."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs
from numpy.random import Generator

from wearable.config import Settings
from wearable.errors import UserError
from wearable.events import CUE_SPECS, FaultKey
from wearable.guidance.engine import GuidanceEngine
from wearable.io.video import VideoFile
from wearable.messages import Cue, Detections, Frame, ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import INPUT_SIZE
from wearable.vision.pipeline import NO_DETECTIONS, ObjectDetector, PerceptionPipeline
from wearable.vision.preprocessing import resize_long_side
from wearable_bench.simulation import camera_faults as simulator

_LEAD_IN_S = 1.0
_SEGMENT_S = 4.2
_TRIPOD_S = 4.0
_DETECTION_INTERVAL_FRAMES = 6


@dataclass(frozen=True)
class FaultKind:
    make_degradation: simulator.DegradationFactory
    expected_key: FaultKey
    deadline_s: float
    encoded_fraction: float = 0.3
    """The fraction of variants that also pass through H.264."""


FAULT_KINDS = {
    "frozen": FaultKind(simulator.make_freeze, FaultKey.FROZEN, 1, encoded_fraction=0),
    "frozen, re-encoded": FaultKind(simulator.make_freeze, FaultKey.FROZEN, 1, encoded_fraction=1),
    "frozen with a clock": FaultKind(simulator.make_freeze_with_clock, FaultKey.FROZEN, 1, encoded_fraction=0.7),
    "finger": FaultKind(simulator.make_finger, FaultKey.BLANK, 1),
    "pocket": FaultKind(simulator.make_pocket, FaultKey.BLANK, 1),
    "defocus": FaultKind(simulator.make_defocus, FaultKey.BLURRED, 3),
    "fog": FaultKind(simulator.make_fog, FaultKey.BLURRED, 3),
    "drops": FaultKind(simulator.make_drops, FaultKey.BLURRED, 3),
    "glare": FaultKind(simulator.make_glare, FaultKey.GLARE, 3),
    "upside down": FaultKind(simulator.make_upside_down, FaultKey.ROTATED, 3),
    "on its side": FaultKind(simulator.make_sideways, FaultKey.ROTATED, 3),
}


class SubsampledDetector:
    """Reuse detections for several frames, to save time. The orientation check's square mosaics are always detected."""

    def __init__(self, model: str) -> None:
        self._detector = Detector(model)
        self.info = self._detector.info
        self._call_count = 0
        self._detections = NO_DETECTIONS

    def __call__(self, image: ImageArray) -> Detections:
        if image.shape[0] == image.shape[1]:
            return self._detector(image)
        if self._call_count % _DETECTION_INTERVAL_FRAMES == 0:
            self._detections = self._detector(image)
        self._call_count += 1
        return self._detections


def iterate_fault_cues(frames: Iterable[Frame], detector: ObjectDetector) -> Iterator[Cue]:
    """Run perception and guidance lazily, and yield each fault cue."""
    settings = Settings()
    pipeline = PerceptionPipeline(detector, structs.replace(settings.camera, denoise="off"))
    engine = GuidanceEngine(settings, lambda cue: 1.0, cameras=(detector.info.camera,))
    for frame in frames:
        observation, _ = pipeline([frame])
        observation = replace(observation, detections=NO_DETECTIONS)  # An urgent warning would delay the fault cue.
        yield from (cue for cue in engine.step(frame.t, observation) if CUE_SPECS[cue.key].kind == "fault")


def _draw_encoder_options(rng: Generator) -> dict[str, str]:
    """Choose between constant quality and constant bit rate, and a keyframe interval."""
    options = {"preset": str(rng.choice(("ultrafast", "veryfast", "faster"))), "g": str(rng.choice((15, 30, 60, 250)))}
    if rng.random() < 0.7:
        return options | {"crf": str(rng.integers(18, 31))}
    return options | {"b": str(rng.choice((1, 2, 4)) * 1_000_000), "tune": "zerolatency"}


def _make_frames(images: Iterable[ImageArray], fps: float) -> Iterator[Frame]:
    return (Frame(index / fps, image) for index, image in enumerate(images))


def measure_fault(
    images: Sequence[ImageArray], fps: float, kind: FaultKind, detector: ObjectDetector, rng: Generator
) -> Cue | None:
    """Degrade `images` after a lead-in. Return the first fault cue, with its time counted from the onset."""
    onset_index = round(_LEAD_IN_S * fps)
    height, width = images[0].shape[:2]
    degrade = kind.make_degradation((width, height), rng)
    variant: Iterable[ImageArray] = (
        image if index < onset_index else degrade(image, (index - onset_index) / fps)
        for index, image in enumerate(images)
    )
    if rng.random() < kind.encoded_fraction:
        variant = simulator.transcode_h264(variant, fps, _draw_encoder_options(rng))
    cue = next(iterate_fault_cues(_make_frames(variant, fps), detector), None)
    return replace(cue, t=cue.t - onset_index / fps) if cue else None


def make_usable_variants(images: Sequence[ImageArray], fps: float, rng: Generator) -> dict[str, Iterable[ImageArray]]:
    """Return, by name, lazy variants of `images` on which any fault is false."""

    def film_from_tripod(noise_std: float) -> Iterator[ImageArray]:
        return (simulator.add_sensor_noise(images[0], noise_std, rng) for _ in range(round(_TRIPOD_S * fps)))

    return {
        "tripod": film_from_tripod(rng.uniform(1, 6)),
        "tripod, re-encoded": simulator.transcode_h264(
            film_from_tripod(rng.uniform(2, 6)), fps, _draw_encoder_options(rng)
        ),
        "reference darkening": (simulator.darken_image(image, rng) for image in images),
        "quarter brightness": (simulator.add_sensor_noise(image // 4, 2, rng) for image in images),
    }


def _read_resized_frames(path: Path) -> Iterator[Frame]:
    for frame in VideoFile(path).read_frames():
        yield replace(frame, image=resize_long_side(frame.image, INPUT_SIZE))


def _iterate_segments(path: Path, count: int, rng: Generator) -> Iterator[tuple[list[ImageArray], float]]:
    """Yield `count` random segments and their frame rates. Half of those from a fast clip are at half its rate."""
    frames = list(_read_resized_frames(path))
    if frames[-1].t < _SEGMENT_S:
        raise UserError(f"{path} is shorter than {_SEGMENT_S} s. Give longer clips.")
    fps = (len(frames) - 1) / frames[-1].t
    frame_count = int(_SEGMENT_S * fps)
    for _ in range(count):
        start = int(rng.integers(len(frames) - frame_count + 1))
        step = int(rng.integers(1, 3)) if fps > 20 else 1
        yield [frame.image for frame in frames[start : start + frame_count : step]], fps / step


def _describe_recall(name: str, cues: Sequence[Cue | None]) -> str:
    kind = FAULT_KINDS[name]
    timely_cues = [cue for cue in cues if cue and 0 <= cue.t <= kind.deadline_s]
    summary = f"{name}: {len(timely_cues)} of {len(cues)} announced within {kind.deadline_s:g} s"
    if not timely_cues:
        return f"{summary}."
    named_count = sum(cue.key == kind.expected_key.cue_key for cue in timely_cues)
    delays_s = [cue.t for cue in timely_cues]
    return (
        f"{summary}, {named_count} as {kind.expected_key}; "
        f"delay {statistics.median(delays_s):.2f} s at the median, {max(delays_s):.2f} s at most."
    )


def run_benchmark(directory: Path, count: int, seed: int) -> Iterator[str]:
    """Use `count` segments of each MP4 clip. A clip with "thermal" in its name is checked only for false faults."""
    paths = sorted(directory.glob("*.mp4"))
    if not paths:
        raise UserError(f"{directory} holds no .mp4 clips. Give a directory of clips in which the camera works.")
    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    detector = SubsampledDetector("lowlight")
    cues_by_kind: dict[str, list[Cue | None]] = defaultdict(list)
    false_keys_by_variant: dict[str, list[str | None]] = defaultdict(list)
    for path in paths:
        is_thermal = "thermal" in path.name
        clip_cues = iterate_fault_cues(
            _read_resized_frames(path), SubsampledDetector("thermal") if is_thermal else detector
        )
        false_faults = [f"{cue.key} at {cue.t:.1f} s" for cue in clip_cues]
        yield f"False faults in {path.name}: {', '.join(false_faults) or 'none'}."
        if is_thermal:
            continue
        for images, fps in _iterate_segments(path, count, rng):
            for name, kind in FAULT_KINDS.items():
                cues_by_kind[name].append(measure_fault(images, fps, kind, detector, rng))
            for name, variant in make_usable_variants(images, fps, rng).items():
                cue = next(iterate_fault_cues(_make_frames(variant, fps), detector), None)
                false_keys_by_variant[name].append(cue.key if cue else None)
    for name, cues in cues_by_kind.items():
        yield _describe_recall(name, cues)
    for name, keys in false_keys_by_variant.items():
        false_keys = [key for key in keys if key]
        key_list = ", ".join(sorted(set(false_keys))) or "none"
        yield f"False faults, {name}: {len(false_keys)} of {len(keys)} ({key_list})."
