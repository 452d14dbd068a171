"""Helpers for benchmarks that warp or degrade labelled images."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wearable.messages import Detections, FloatArray, ImageArray

type ImageTransform = Callable[[ImageArray], ImageArray]


def detect_in_transformed(
    detect: Callable[[ImageArray], Detections], transform: ImageTransform, image: ImageArray
) -> Detections:
    """Detect objects in `transform(image)`, which may be resized, and return boxes in the pixels of `image`."""
    transformed = transform(image)
    detections = detect(transformed)
    scale_xy = np.divide(image.shape[1::-1], transformed.shape[1::-1])
    return replace(detections, boxes=detections.boxes * np.tile(scale_xy, 2))


def make_intrinsic_matrix(focal_px: float, image_size: tuple[int, int]) -> FloatArray:
    """Return the (3, 3) pinhole camera matrix, with the principal point at the image centre."""
    width, height = image_size
    return np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])
