"""Sample augmented crops for walkway training. A crop shows most of a frame, because the classes depend on context."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import ImageArray
from wearable.vision.preprocessing import resize_image
from wearable.vision.walkway.segmenter import REFERENCE_INPUT_SIZE
from wearable_models.augmentation import night
from wearable_models.recipe import DataSourceConfig, Recipe
from wearable_models.walkway.dataset import WalkwaySample, resize_labels
from wearable_models.walkway.labels import ANY_CLASS, GROUND_CLASSES, LabelMap

_ZOOM_RANGE = (0.9, 1.5)
"""Relative to the scale at which the device would pass the image to the network."""
_ROLL_PROBABILITY = 0.4
_ROLL_STD_DEG = 5.0
_SHADOW_PROBABILITY = 0.25
_SHADOW_TINT_BGR = np.array([0.85, 1, 1.1], np.float32)
"""A shadow is lit by the sky, so it loses less blue than red."""


@dataclass(frozen=True)
class WalkwaySource:
    """The train split of one `[[data]]` table."""

    config: DataSourceConfig
    samples: Sequence[WalkwaySample]


def sample_batch(
    sources: Sequence[WalkwaySource], recipe: Recipe, batch_size: int, rng: Generator, thread_count: int = 1
) -> tuple[ImageArray, LabelMap]:
    """Return uint8 BGR (batch, height, width, 3), and its class sets (batch, height, width)."""
    shares = np.array([source.config.share for source in sources])

    def sample_crop(crop_rng: Generator) -> tuple[ImageArray, LabelMap]:
        source = sources[int(crop_rng.choice(len(sources), p=shares / shares.sum()))]
        sample = source.samples[int(crop_rng.integers(len(source.samples)))]
        image, labels = crop_randomly(*sample.read_pair(), recipe.walkway.crop_size, crop_rng)
        if source.config.darken and crop_rng.random() < _SHADOW_PROBABILITY:
            image = _add_cast_shadow(image, labels, crop_rng)
        lighting = crop_rng.random() if source.config.darken else math.inf
        if lighting < recipe.night.street:
            no_boxes = np.empty((0, 4))
            return night.simulate_night_street(image, no_boxes, no_boxes, crop_rng), labels
        if lighting < recipe.night.street + recipe.night.sensor:
            return night.simulate_low_light_sensor(image, crop_rng), labels
        return night.augment_daylight(image, crop_rng), labels

    with ThreadPoolExecutor(thread_count) as pool:
        images, label_maps = zip(*pool.map(sample_crop, rng.spawn(batch_size)), strict=True)
    return np.stack(images), np.stack(label_maps)


def crop_randomly(
    image: ImageArray, labels: LabelMap, crop_size: tuple[int, int], rng: Generator
) -> tuple[ImageArray, LabelMap]:
    """Zoom, shift, roll and mirror both alike. Pixels from outside the image are unlabelled."""
    height, width = labels.shape
    device_scale = math.sqrt(math.prod(REFERENCE_INPUT_SIZE) / (width * height))
    scale = max(device_scale * night.sample_log_uniform(rng, *_ZOOM_RANGE), crop_size[0] / width, crop_size[1] / height)
    # The warp magnifies, since it would alias if it shrank the image.
    if scale < 1:
        width = math.ceil(width * scale)
        height = math.ceil(height * scale)
        image = resize_image(image, (width, height))
        labels = resize_labels(labels, (width, height))
        scale = 1
    window = np.divide(crop_size, scale)
    # Crops favour the bottom of the image, where the ground is.
    position = rng.random(), min(1.1 * rng.random() ** 0.6, 1)
    centre = (window - 1) / 2 + ((width, height) - window) * position
    roll_deg = rng.normal(0, _ROLL_STD_DEG) if rng.random() < _ROLL_PROBABILITY else 0
    transform = cv2.getRotationMatrix2D(centre.tolist(), roll_deg, scale)
    transform[:, 2] += np.subtract(crop_size, 1) / 2 - centre
    if rng.random() < 0.5:
        transform[0] = (0, 0, crop_size[0] - 1) - transform[0]
    cropped_image = cv2.warpAffine(image, transform, crop_size, borderMode=cv2.BORDER_REFLECT)
    cropped_labels = cv2.warpAffine(labels, transform, crop_size, flags=cv2.INTER_NEAREST, borderValue=(ANY_CLASS,))
    return cropped_image, np.asarray(cropped_labels, np.uint16)


def _add_cast_shadow(image: ImageArray, labels: LabelMap, rng: Generator) -> ImageArray:
    """Darken the ground in a random polygon, so that the network does not take a shadow's edge for a kerb."""
    vertices = (rng.random((rng.integers(4, 10), 2)) * labels.shape[::-1]).astype(np.int32)
    polygon = cv2.fillPoly(np.zeros(labels.shape, np.float32), [vertices], (1,))
    is_ground = (labels | GROUND_CLASSES) == GROUND_CLASSES
    opacity = cv2.GaussianBlur(polygon, (0, 0), rng.uniform(0.5, 3)) * is_ground * rng.uniform(0.3, 0.65)
    return np.asarray(image * (1 - opacity[..., None] * _SHADOW_TINT_BGR), np.uint8)
