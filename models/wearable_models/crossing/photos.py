"""Real signal heads: cropped from photos, and cut out as sprites that can be relit or have their lamp replaced."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from wearable.io.images import read_image
from wearable.messages import FloatArray, ImageArray
from wearable.vision.crossing.signal_reader import SIGNAL_CLASSES
from wearable.vision.preprocessing import resize_image
from wearable_models.crossing.signal_heads import HEAD_PX, SPRITE_SIZE_PX, Sprite
from wearable_models.data.dataset import LabelledImage

_MIN_PEDESTRIAN_HEAD_PX = 20
"""A smaller pedestrian head shows no shape, and would teach the network to rely on colour."""
_MIN_VEHICLE_HEAD_PX = 11
_CONTEXT_FACTOR = 5
"""The side of a photo crop as a multiple of the head's longer side."""
_MIN_LAMP_CHROMA = 70
_MIN_WHITE_FIGURE_CONTRAST = 60
_MAX_LAMP_FRACTION = 0.25


@dataclass(frozen=True)
class HeadPhoto:
    kind: str
    image: ImageArray
    """The head with its surroundings, uint8 BGR."""
    centre: FloatArray
    size: FloatArray
    """`centre` (x, y) and `size` (width, height) locate the head in `image`, in pixels."""
    is_night: bool = False


def extract_head_photos(sample: LabelledImage, is_night: bool = False) -> Iterator[HeadPhoto]:
    heads = [(kind, box) for kind, box in zip(sample.labels, sample.boxes, strict=True) if kind in SIGNAL_CLASSES]
    if not heads:
        return
    image = read_image(sample.path)
    for kind, normalized_box in heads:
        corners = normalized_box.reshape(2, 2) * image.shape[1::-1]
        centre = corners.mean(axis=0)
        size = np.ptp(corners, axis=0)
        if size.max() < (_MIN_VEHICLE_HEAD_PX if kind == "vehicle" else _MIN_PEDESTRIAN_HEAD_PX):
            continue
        (x1, y1), (x2, y2) = (centre + np.array([[-0.5], [0.5]]) * _CONTEXT_FACTOR * size.max()).clip(0).astype(int)
        region = image[y1:y2, x1:x2]
        scale = min(HEAD_PX / size.max(), 1)
        region = resize_image(region, (round(region.shape[1] * scale), round(region.shape[0] * scale))).copy()
        yield HeadPhoto(kind, region, (centre - (x1, y1)) * scale, size * scale, is_night)


def cut_out_sprite(photo: HeadPhoto, rng: Generator) -> Sprite:
    """Cut out the head's box with feathered edges. The lamp is sometimes replaced, which changes the sprite's kind."""
    scale = HEAD_PX / photo.size.max()
    transform = np.column_stack([np.eye(2) * scale, SPRITE_SIZE_PX / 2 - photo.centre * scale])
    image = cv2.warpAffine(photo.image, transform, (SPRITE_SIZE_PX, SPRITE_SIZE_PX), borderMode=cv2.BORDER_REPLICATE)
    centre_distance = np.abs(np.arange(SPRITE_SIZE_PX, dtype=np.float32) - SPRITE_SIZE_PX / 2)
    column_alpha, row_alpha = ((side * scale / 2 * rng.uniform(0.9, 1.15) - centre_distance) / 4 for side in photo.size)
    alpha = cv2.convertScaleAbs(np.outer(row_alpha.clip(0, 1), column_alpha.clip(0, 1)), alpha=255)
    kind = photo.kind
    lamp_mask = _segment_lamp(image, alpha, kind)
    if np.count_nonzero(lamp_mask > 127) > _MAX_LAMP_FRACTION * np.count_nonzero(alpha):
        lamp_mask[:] = 0  # the mask covers an amber housing, which must not be relit as a lamp
    if kind == "walk" and not lamp_mask.any():
        lamp_mask = _segment_white_figure(image, photo.size * scale)
    linear_image = cv2.multiply(image, image, scale=1 / 255)
    emission = cv2.multiply(linear_image, cv2.merge([lamp_mask] * 3), scale=1 / 255)
    if kind in ("walk", "dont_walk") and lamp_mask.any() and rng.random() < 0.3:
        kind = _replace_lamp(image, emission, lamp_mask, kind, rng)
    surface = cv2.multiply(cv2.cvtColor(image, cv2.COLOR_BGR2BGRA), cv2.merge([alpha] * 4), scale=1 / 255)
    return Sprite(kind, surface, emission, is_photo=True)


def _segment_lamp(image: ImageArray, alpha: ImageArray, kind: str) -> ImageArray:
    """Return a soft uint8 mask of a red or green lamp. It is empty for a white or desaturated lamp."""
    _, green, red = cv2.split(image)
    if kind == "walk":
        chroma = cv2.subtract(green, red)
    elif kind == "dont_walk":
        chroma = cv2.subtract(red, green)
    else:
        chroma = cv2.absdiff(red, green)
    chroma = cv2.multiply(chroma, alpha, scale=1 / 255)
    peak_chroma = int(chroma.max())
    if peak_chroma < _MIN_LAMP_CHROMA:
        return np.zeros_like(chroma)
    mask = cv2.addWeighted(chroma, 255 / (0.3 * peak_chroma), chroma, 0, -200)
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((13, 13), np.uint8))  # include an overexposed white core


def _segment_white_figure(image: ImageArray, head_size: FloatArray) -> ImageArray:
    """Return a soft uint8 mask of a white figure. It is empty unless one bright shape lies wholly inside the head."""
    whiteness = image.min(axis=2)
    lamp_mask = np.zeros_like(whiteness)
    left, top = (SPRITE_SIZE_PX / 2 - 0.45 * head_size).astype(int)
    window = np.s_[top : SPRITE_SIZE_PX - top, left : SPRITE_SIZE_PX - left]
    lens_level = float(np.median(whiteness[window]))
    contrast = float(whiteness[window].max()) - lens_level
    if contrast < _MIN_WHITE_FIGURE_CONTRAST:
        return lamp_mask
    weights = ((whiteness[window] - lens_level) / contrast * 2.5 - 0.75).clip(0, 1)
    is_lit = weights > 0.4
    if is_lit.mean() <= _MAX_LAMP_FRACTION and is_lit.sum() == is_lit[1:-1, 1:-1].sum():
        lamp_mask[window] = 255 * weights
    return lamp_mask


def _replace_lamp(image: ImageArray, emission: ImageArray, lamp_mask: ImageArray, kind: str, rng: Generator) -> str:
    """Switch the lamp off or replace its symbol with a disc, in place. Returns the head's new kind."""
    _, _, _, lamp_centre = cv2.minMaxLoc(cv2.blur(lamp_mask, (25, 25)))
    mean_colour = cv2.mean(image, lamp_mask // 255)
    mean_emission = cv2.mean(emission, lamp_mask // 255)
    dilated_mask = cv2.dilate(lamp_mask, np.ones((11, 11), np.uint8))
    erase_weight = cv2.GaussianBlur(dilated_mask, (0, 0), 2)[..., None] / np.float32(255)
    image[:] = image * (1 - erase_weight) + rng.uniform(10, 50) * erase_weight
    emission[:] = 0
    if rng.random() < (0.25 if kind == "walk" else 0.8):
        return "dark"
    disc_axes = int(rng.integers(9, 19)), int(rng.integers(13, 19))
    for layer, colour in ((image, mean_colour), (emission, mean_emission)):
        cv2.ellipse(layer, lamp_centre, disc_axes, 0, 0, 360, colour, cv2.FILLED)
        layer[:] = cv2.GaussianBlur(layer, (0, 0), 1)
    return "vehicle"
