"""`wearable bench thermal-pictures`: real 8-bit thermal images, converted to the simulated output of other cameras."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.io.images import read_image
from wearable.messages import Detections, ImageArray
from wearable.vision.camera_motion import estimate_rotation, make_thumbnail
from wearable.vision.denoising import TemporalDenoiser, average_frames
from wearable.vision.inference.detector import Detector
from wearable.vision.preprocessing import resize_long_side
from wearable.vision.thermal.conversion import ThermalConverter
from wearable.vision.thermal.palettes import get_palette_colours
from wearable_bench.accuracy.image_transforms import ImageTransform, detect_in_transformed, make_intrinsic_matrix
from wearable_models.data.dataset import load_dataset
from wearable_models.evaluation.scoring import compute_ap50, detect_dataset


@dataclass(frozen=True)
class _SensorModel:
    width_px: int
    fps: int
    noise_std_counts: float
    """Temporal noise. The fixed-pattern noise has the same standard deviation."""


_SENSORS = {
    "Lepton": _SensorModel(width_px=160, fps=9, noise_std_counts=5.0),
    "InfiRay": _SensorModel(width_px=256, fps=25, noise_std_counts=4.0),
    "Boson": _SensorModel(width_px=640, fps=30, noise_std_counts=5.0),
}
_COUNTS_PER_GREY_LEVEL = 8.0
"""A count is 0.01 K, so black and white are 20 K apart."""
_HFOV_DEG = 57
_PROCESSING_WIDTH_PX = 640
_YAW_RATE_RAD_S = np.radians(20)
_SEQUENCE_LENGTH = 5


def simulate_raw_counts(grey: ImageArray, rng: np.random.Generator, noise_std_counts: float = 5.0) -> ImageArray:
    """Convert an (H, W) white-hot image to (H, W) uint16 counts."""
    return np.asarray(28_000 + _COUNTS_PER_GREY_LEVEL * grey + rng.normal(0, noise_std_counts, grey.shape), np.uint16)


def add_extreme_values(counts: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Add sky at -40 Celsius across the top fifth, an object at 300 Celsius in a corner, and 0.2% dead pixels."""
    counts = counts.copy()
    height, width = counts.shape
    counts[: height // 5] -= 5000
    counts[-height // 4 :, : width // 4] += 29_000
    is_dead = rng.random(counts.shape) < 0.002
    counts[is_dead] = rng.choice([0, 65535], is_dead.sum())
    return counts


def apply_palette_and_jpeg(grey: ImageArray, palette: str) -> ImageArray:
    _, jpeg = cv2.imencode(".jpg", get_palette_colours(palette)[grey], [cv2.IMWRITE_JPEG_QUALITY, 75])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def run_benchmark(dataset_path: Path, model: str, seed: int) -> Iterator[str]:
    dataset = load_dataset(dataset_path, "val")
    detector = Detector(model)
    for condition, transform in _make_transforms(seed).items():
        ground_truth, predictions = detect_dataset(partial(_detect_in_grey, detector, transform), dataset)
        yield f"{condition}: person AP50 {compute_ap50(ground_truth, predictions, ['person']).get('person', 0):.1f}"
    grey_images = [read_image(sample.path)[..., 1] for sample in dataset.samples]
    for name, sensor in _SENSORS.items():
        ratios = np.array([_measure_yaw_ratio(grey, sensor, seed) for grey in grey_images])
        yield (
            f"{name}: a turn is measured in {np.isfinite(ratios).mean():.0%} of scenes, "
            f"median error {np.nanmedian(np.abs(ratios - 1)):.1%}"
        )


def _make_transforms(seed: int) -> dict[str, ImageTransform]:
    """Each transform takes an (H, W) uint8 white-hot image."""
    rng = np.random.default_rng(seed)
    transforms: dict[str, ImageTransform] = {"White-hot": lambda grey: grey, "Black-hot": lambda grey: 255 - grey}
    for palette in ("ironbow", "spectrum", "jet"):
        transforms[f"{palette.capitalize()} as JPEG"] = partial(apply_palette_and_jpeg, palette=palette)
    transforms["Raw counts"] = lambda grey: simulate_raw_counts(grey, rng)
    transforms["Raw counts with cold sky, a hot object and dead pixels"] = lambda grey: add_extreme_values(
        simulate_raw_counts(grey, rng), rng
    )
    for name, sensor in _SENSORS.items():
        for method in ("off", "aligned", "average"):
            transforms[f"{name} while turning, denoise {method}"] = partial(_denoise_pan, sensor, method, seed)
    return transforms


def _detect_in_grey(detector: Detector, transform: ImageTransform, image: ImageArray) -> Detections:
    return detect_in_transformed(detector, transform, image[..., 1])


def _simulate_pan(grey: ImageArray, sensor: _SensorModel, seed: int, last_frame_offset: int = 0) -> list[ImageArray]:
    """Simulate a steady turn to the right that ends `last_frame_offset` frames after the view matches `grey`."""
    rng = np.random.default_rng(seed)
    convert_counts = ThermalConverter()
    height, width = grey.shape
    sensor_size = (sensor.width_px, round(sensor.width_px * height / width))
    intrinsics = make_intrinsic_matrix(compute_focal_length(width, _HFOV_DEG), (width, height))
    pattern_std = sensor.noise_std_counts / 2**0.5
    fixed_pattern = rng.normal(0, pattern_std, sensor_size[::-1]) + rng.normal(0, pattern_std, sensor.width_px)
    images = []
    for t in (np.arange(1 - _SEQUENCE_LENGTH, 1) + last_frame_offset) / sensor.fps:
        homography = intrinsics @ make_rotation_matrix(_YAW_RATE_RAD_S * t, 0, 0).T @ np.linalg.inv(intrinsics)
        view = cv2.warpPerspective(grey, homography, (width, height), borderMode=cv2.BORDER_REFLECT)
        view = cv2.resize(view, sensor_size, interpolation=cv2.INTER_AREA)
        counts = simulate_raw_counts(view + fixed_pattern / _COUNTS_PER_GREY_LEVEL, rng, sensor.noise_std_counts)
        images.append(resize_long_side(convert_counts(counts, t), _PROCESSING_WIDTH_PX))
    return images


def _denoise_pan(sensor: _SensorModel, method: str, seed: int, grey: ImageArray) -> ImageArray:
    """Return the denoised frame whose view matches `grey`."""
    if method == "average":  # The average is centred on the middle of its three frames.
        return average_frames(_simulate_pan(grey, sensor, seed, last_frame_offset=1)[-3:])
    images = _simulate_pan(grey, sensor, seed)
    if method == "aligned":
        images = list(map(TemporalDenoiser(), images))
    return images[-1]


def _measure_yaw_ratio(grey: ImageArray, sensor: _SensorModel, seed: int) -> float:
    """Return the last frame's estimated yaw divided by the true yaw, or NaN if there is no estimate."""
    previous, current = map(make_thumbnail, _simulate_pan(grey, sensor, seed)[-2:])
    focal_px = compute_focal_length(_PROCESSING_WIDTH_PX, _HFOV_DEG)
    rotation = estimate_rotation(previous, current, _PROCESSING_WIDTH_PX, focal_px, np.empty((0, 4)))
    return float(rotation[1] * sensor.fps / _YAW_RATE_RAD_S) if rotation else np.nan
