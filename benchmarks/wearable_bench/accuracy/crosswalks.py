"""`wearable bench crosswalks`: detection rates on a test split, and the heading error under known rotations."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from wearable.config import DEFAULT_FOV_DEG
from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.io.images import read_image
from wearable.messages import FloatArray, ImageArray
from wearable.vision.crossing.crosswalk import detect_crosswalk, detect_crosswalk_in_photo
from wearable.vision.crossing.networks import load_crosswalk_network
from wearable.vision.walkway.segmenter import WalkwaySegmenter
from wearable_bench.accuracy.image_transforms import ImageTransform, make_intrinsic_matrix
from wearable_models.augmentation.night import simulate_night_street
from wearable_models.data.dataset import load_dataset

_YAW_OFFSETS_DEG = (-10, -5, 5, 10)
_CROP_FOV_DEG = 46
"""Rotated views are narrower than the photo, so that no empty corner reveals the rotation to the network."""


def run_benchmark(dataset_path: Path, model: str, seed: int) -> Iterator[str]:
    network = load_crosswalk_network(model)
    segmenter = WalkwaySegmenter()
    dataset = load_dataset(dataset_path, "test")
    rng = np.random.default_rng(seed)
    no_boxes = np.empty((0, 4))
    transforms: dict[str, ImageTransform] = {
        "Real": lambda image: image,
        "Simulated night": lambda image: simulate_night_street(image, no_boxes, no_boxes, rng),
    }
    has_crosswalk = np.array(["crosswalk" in sample.labels for sample in dataset.samples])
    for condition, transform in transforms.items():
        is_detected = np.zeros(len(dataset.samples), bool)
        errors_deg = []
        for index, sample in enumerate(dataset.samples):
            image = transform(read_image(sample.path))
            if detect_crosswalk_in_photo(network, image, segmenter.segment) is not None:
                is_detected[index] = True
                errors_deg += _measure_heading_errors_deg(network, image)
        if "crosswalk" in dataset.classes:
            for subset, mask in (("with a crosswalk", has_crosswalk), ("without one", ~has_crosswalk)):
                if mask.any():
                    yield f"{condition}: found in {is_detected[mask].sum()} of {mask.sum()} photos {subset}."
        else:
            yield (
                f"{condition}: found in {is_detected.sum()} of {len(is_detected)} photos, "
                "which are not labelled for crosswalks."
            )
        if errors_deg:
            yield (
                f"{condition}: heading error over {len(errors_deg)} turns of 5 and 10 degrees: "
                f"median {np.median(errors_deg):.1f}, 90th percentile {np.percentile(errors_deg, 90):.1f} degrees."
            )


def _measure_heading_errors_deg(network: Callable[[ImageArray], FloatArray], image: ImageArray) -> list[float]:
    """Rotating the view to the right must move the heading equally far to the left. Return the deviations."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    height, width = grey.shape
    focal_px = compute_focal_length(max(grey.shape), DEFAULT_FOV_DEG)
    crop_size = min(round(2 * focal_px * math.tan(math.radians(_CROP_FOV_DEG / 2))), width), round(0.88 * height)
    photo_intrinsics = make_intrinsic_matrix(focal_px, (width, height))
    inverse_crop_intrinsics = np.linalg.inv(make_intrinsic_matrix(focal_px, crop_size))
    heading_by_yaw = {}
    for yaw_deg in (0, *_YAW_OFFSETS_DEG):
        homography = photo_intrinsics @ make_rotation_matrix(math.radians(yaw_deg), 0, 0) @ inverse_crop_intrinsics
        view = cv2.warpPerspective(
            grey, homography, crop_size, flags=cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
        )
        crosswalk = detect_crosswalk(network, view, focal_px)
        if crosswalk and crosswalk.heading_deg is not None:
            heading_by_yaw[yaw_deg] = crosswalk.heading_deg + yaw_deg
    reference_deg = heading_by_yaw.pop(0, None)
    if reference_deg is None:
        return []
    return [abs(math.remainder(heading_deg - reference_deg, 180)) for heading_deg in heading_by_yaw.values()]
