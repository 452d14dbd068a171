"""Resizing and padding, shared by the device, training, calibration and evaluation."""

import cv2
import numpy as np

from wearable.messages import ImageArray

PADDING_MULTIPLE = 32
"""The detector's largest stride, in pixels."""
PADDING_COLOUR = (114, 114, 114)


def resize_long_side(image: ImageArray, size: int) -> ImageArray:
    """Resize so that the longer side is `size` pixels, keeping the aspect ratio."""
    height, width = image.shape[:2]
    scale = size / max(height, width)
    return resize_image(image, (max(1, round(width * scale)), max(1, round(height * scale))))


def resize_image(image: ImageArray, target: tuple[int, int]) -> ImageArray:
    """Resize to `target`, (width, height). An image that already has that size is returned without a copy."""
    target_width, target_height = target
    # Repeated halving suppresses aliasing and noise several times faster than a general area filter.
    while image.shape[1] >= 2 * target_width and image.shape[0] >= 2 * target_height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == (target_height, target_width):
        return image
    return cv2.resize(image, target, interpolation=cv2.INTER_LINEAR)


def make_padded_batch(image: ImageArray) -> ImageArray:
    """Pad the right and bottom edges to a multiple of `PADDING_MULTIPLE`. Return (1, height, width, 3) uint8."""
    bottom_px, right_px = (-side % PADDING_MULTIPLE for side in image.shape[:2])
    if bottom_px or right_px:
        image = cv2.copyMakeBorder(image, 0, bottom_px, 0, right_px, cv2.BORDER_CONSTANT, value=PADDING_COLOUR)
    return np.ascontiguousarray(image)[None]
