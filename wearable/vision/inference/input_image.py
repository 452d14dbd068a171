"""Choose the resolution at which a detector sees an image."""

import cv2

from wearable.messages import CameraModality, ImageArray
from wearable.vision.noise import estimate_noise
from wearable.vision.preprocessing import PADDING_MULTIPLE, resize_long_side

_HEAVY_NOISE_FRACTION = 0.1
_HEAVY_NOISE_SCALE = 0.8
"""Heavy noise has erased the fine detail, and averaging pixels reduces it: a smaller input is more accurate."""
_MAX_SHRINK_FRACTION = 0.025
"""A side shrinks by up to this to avoid padding. At 640x360, the padding would be 8% of the network's work."""


def resize_for_detector(image: ImageArray, size: int, camera: CameraModality) -> ImageArray:
    """Resize a BGR image to a long side of `size` pixels, or less in heavy noise or to avoid padding."""
    image = resize_long_side(image, size)
    may_be_noisy = camera == "visible" and min(image.shape[:2]) >= PADDING_MULTIPLE
    if may_be_noisy and estimate_noise(image).exceeds_fraction(_HEAVY_NOISE_FRACTION):
        image = resize_long_side(image, PADDING_MULTIPLE * round(_HEAVY_NOISE_SCALE * size / PADDING_MULTIPLE))
    height, width = map(_shrink_to_multiple, image.shape[:2])
    if (height, width) == image.shape[:2]:
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _shrink_to_multiple(side_px: int) -> int:
    excess_px = side_px % PADDING_MULTIPLE
    return side_px - excess_px if excess_px <= _MAX_SHRINK_FRACTION * side_px else side_px
