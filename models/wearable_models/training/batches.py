"""Training batches: square crops at the device's object scale, each in a clean and an augmented copy.

A `labels` array is float32 (objects, 5): class index, x1, y1, x2, y2 in pixels. Sizes are (width, height).
"""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from wearable.errors import UserError
from wearable.messages import FloatArray, ImageArray
from wearable.vision.preprocessing import resize_image
from wearable_models.augmentation import copy_paste, night, thermal_camera
from wearable_models.data.dataset import DetectionDataset, LabelledImage
from wearable_models.recipe import DataSourceConfig, Recipe

_VEHICLE_CLASSES = ("car", "bus", "truck")
_MIN_TILE_SIZE_PX = 56
_PACKED_TILE_SIZE_PX = 128
_MIN_OBJECT_SIZE_PX = 18
_MIN_BOX_SIDE_PX = 3
_MIN_VISIBLE_FRACTION = 0.15
_PEDESTRIAN_SAMPLING_WEIGHT = 2.5
"""Most people in photo collections are portraits, whereas most people in a street are upright and fully visible."""


class BatchGenerator(Dataset[dict[str, Tensor]]):
    """Item n is the whole batch of step n. It depends only on the seed and n, so a resumed run gets the same data."""

    def __init__(
        self,
        recipe: Recipe,
        datasets: Sequence[DetectionDataset],
        classes: Sequence[str],
        cutouts: Sequence[ImageArray] = (),
    ) -> None:
        self.recipe = recipe
        self.classes = list(classes)
        self.rank = 0
        self.world_size = 1
        """In distributed training, each of `world_size` processes samples its own part of the batch."""
        self._datasets = datasets
        self._cutouts = cutouts
        shares = np.array([source.share for source in recipe.data])
        self._dataset_probabilities = shares / shares.sum()
        self._image_probabilities = [
            self._compute_image_probabilities(dataset, source.focus)
            for dataset, source in zip(datasets, recipe.data, strict=True)
        ]

    def __len__(self) -> int:
        return self.recipe.schedule.epochs * self.recipe.schedule.steps_per_epoch

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        schedule = self.recipe.schedule
        crop_size = schedule.crop_sizes[step % len(schedule.crop_sizes)]
        crop_count = max(2, round(schedule.batch * (min(schedule.crop_sizes) / crop_size) ** 2 / self.world_size))
        return self.sample_batch(crop_size, crop_count, np.random.default_rng([schedule.seed, step, self.rank]))

    def sample_batch(self, crop_size: int, crop_count: int, rng: Generator) -> dict[str, Tensor]:
        """Return a batch with these keys:

        clean, augmented: uint8 BGR (crop_count, crop_size, crop_size, 3), before and after photometric augmentation.
        targets: float32 (objects, 6): crop index, class index, x1, y1, x2, y2 in pixels.
        is_labelled: bool (crop_count, classes): whether the crop's dataset labels the class.
        is_distilled: bool (crop_count,): whether a teacher supervises the crop.
        """
        clean_crops = []
        augmented_crops = []
        targets = []
        is_labelled = []
        is_distilled = []
        # Stratified sampling gives every batch each kind of lighting, which stabilises the batch-norm statistics.
        lighting_quantiles = (np.arange(crop_count) + rng.random()) / crop_count
        for crop_index, lighting_quantile in enumerate(lighting_quantiles):
            dataset_index = int(rng.choice(len(self._datasets), p=self._dataset_probabilities))
            dataset = self._datasets[dataset_index]
            source = self.recipe.data[dataset_index]
            is_packed = bool(dataset.classes) and rng.random() < self.recipe.schedule.packed
            clean, labels = self._sample_mosaic(dataset_index, crop_size, crop_size, is_packed, rng)
            if self.recipe.camera == "thermal":
                clean, augmented, labels = self._augment_thermal(clean, labels, source, rng)
            else:
                augmented, labels = self._augment_visible(clean, labels, lighting_quantile, source, rng)
            clean_crops.append(clean)
            augmented_crops.append(augmented)
            targets.append(np.insert(labels, 0, crop_index, axis=1))
            is_labelled.append([name in dataset.classes for name in self.classes])
            is_distilled.append(source.distil)
        return {
            "clean": torch.as_tensor(np.stack(clean_crops)),
            "augmented": torch.as_tensor(np.stack(augmented_crops)),
            "targets": torch.as_tensor(np.vstack(targets)),
            "is_labelled": torch.as_tensor(is_labelled),
            "is_distilled": torch.as_tensor(is_distilled),
        }

    def _compute_image_probabilities(self, dataset: DetectionDataset, focus_classes: Sequence[str]) -> FloatArray:
        """Oversample images with the model's classes, most of all those with rare classes or with pedestrians."""
        if focus_classes:
            weights = np.sqrt([sum(name in focus_classes for name in sample.labels) for sample in dataset.samples])
            if not weights.any():
                raise UserError(f"The recipe's focus is {', '.join(focus_classes)}, but its dataset has no such boxes.")
            return np.asarray(weights / weights.sum())
        classes_by_image = [set(sample.labels) & set(self.classes) for sample in dataset.samples]
        image_counts = Counter(name for names in classes_by_image for name in names)
        max_image_count = max(image_counts.values(), default=1)
        class_weights = {name: (max_image_count / count) ** 0.45 for name, count in image_counts.items()}
        weights = np.array([max((class_weights[name] for name in names), default=0.25) for names in classes_by_image])
        has_pedestrian = [copy_paste.get_pedestrian_mask(sample).any() for sample in dataset.samples]
        weights = np.where(has_pedestrian, np.maximum(weights, _PEDESTRIAN_SAMPLING_WEIGHT), weights)
        return np.asarray(weights / weights.sum())

    def _augment_visible(
        self, clean: ImageArray, labels: FloatArray, lighting_quantile: float, source: DataSourceConfig, rng: Generator
    ) -> tuple[ImageArray, FloatArray]:
        """Return the augmented crop and its labels. Pasted people are also added to `clean`, undimmed."""
        config = self.recipe.night
        augmented = clean.copy()
        is_night_street = source.darken and lighting_quantile < config.street
        is_real_night = not source.darken
        paste_probability = config.pasted if len(labels) else 2 * config.pasted
        if self._cutouts and (is_night_street or is_real_night) and rng.random() < paste_probability:
            labels = self._paste_people(clean, augmented, labels, 0.15 if is_night_street else 0.08, rng)
        if is_night_street:
            names = np.array(self.classes)[labels[:, 0].astype(int)]
            person_boxes = labels[names == "person", 1:]
            vehicle_boxes = labels[np.isin(names, _VEHICLE_CLASSES), 1:]
            return night.simulate_night_street(augmented, person_boxes, vehicle_boxes, rng), labels
        if source.darken and lighting_quantile < config.street + config.sensor:
            return night.simulate_low_light_sensor(augmented, rng), labels
        if is_real_night and config.degraded and rng.random() < config.degraded:
            return night.degrade_night_image(augmented, rng), labels
        return night.augment_daylight(augmented, rng), labels

    def _augment_thermal(
        self, clean: ImageArray, labels: FloatArray, source: DataSourceConfig, rng: Generator
    ) -> tuple[ImageArray, ImageArray, FloatArray]:
        """Return the clean thermal crop, the same crop from a simulated other camera, and their labels."""
        if source.photos:
            clean = thermal_camera.convert_photo_to_thermal(clean, rng)
        paste_probability = self.recipe.night.pasted * (1 if source.photos else 0.3)
        if self._cutouts and rng.random() < paste_probability:
            labels = self._paste_people(clean.copy(), clean, labels, 0.65, rng)
        return clean, thermal_camera.simulate_thermal_camera(clean, rng), labels

    def _paste_people(
        self, clean: ImageArray, dimmed: ImageArray, labels: FloatArray, min_gain: float, rng: Generator
    ) -> FloatArray:
        boxes = copy_paste.paste_cutouts(self._cutouts, clean, dimmed, min_gain, labels[:, 1:], rng)
        return np.vstack([labels, np.insert(boxes, 0, self.classes.index("person"), axis=1)])

    def _sample_mosaic(
        self, dataset_index: int, width: int, height: int, is_packed: bool, rng: Generator
    ) -> tuple[ImageArray, FloatArray]:
        """Sample one tile, and recursively fill the remaining area to its right and below it."""
        window: FloatArray = np.array([width, height], float)
        if is_packed:
            packed_window = rng.uniform(0.8, 1.3, 2) * _PACKED_TILE_SIZE_PX
            window = np.where(window > 1.7 * _PACKED_TILE_SIZE_PX, packed_window, window)
        image, labels = self._sample_tile(dataset_index, window.astype(int), is_packed, rng)
        tile_height, tile_width = image.shape[:2]
        if tile_width < width:
            right, right_labels = self._sample_mosaic(dataset_index, width - tile_width, tile_height, is_packed, rng)
            image = np.hstack([image, right])
            labels = np.vstack([labels, _translate_labels(right_labels, tile_width, 0)])
        if tile_height < height:
            below, below_labels = self._sample_mosaic(dataset_index, width, height - tile_height, is_packed, rng)
            image = np.vstack([image, below])
            labels = np.vstack([labels, _translate_labels(below_labels, 0, tile_height)])
        return image, labels

    def _sample_tile(
        self, dataset_index: int, window: ImageArray, is_packed: bool, rng: Generator
    ) -> tuple[ImageArray, FloatArray]:
        """Sample an image, flip and scale it randomly, and crop at most `window` pixels, usually around an object."""
        probabilities = self._image_probabilities[dataset_index]
        sample = self._datasets[dataset_index].samples[rng.choice(len(probabilities), p=probabilities)]
        image = sample.read_image()
        is_model_class = np.array([name in self.classes for name in sample.labels], bool)
        class_indices = np.array([self.classes.index(name) for name in sample.labels if name in self.classes])
        boxes = sample.boxes
        if rng.random() < 0.5:
            image = cv2.flip(image, 1)
            boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)

        image_size = np.array(image.shape[1::-1])
        log_min_side, log_max_side = np.log(self.recipe.schedule.long_side)
        log_side = log_min_side + (log_max_side - log_min_side) * rng.random()
        scale = np.exp(log_side + rng.normal(0, 0.04, 2)) / image_size.max()
        centre = rng.random(2)
        weights = _compute_object_weights(sample, is_model_class, self.recipe.data[dataset_index].focus)
        if weights.any() and rng.random() < 0.8:
            anchor_index = rng.choice(len(boxes), p=weights / weights.sum())
            anchor_box = boxes[anchor_index]
            centre = (anchor_box[:2] + anchor_box[2:]) / 2
            object_size = (anchor_box[2:] - anchor_box[:2]) * image_size * scale + 1
            # A tiny object carries little signal, so it is enlarged, as far as `long_side` and the window allow.
            # A hard negative must be rejected at every size, whatever its size in the dataset.
            if is_packed or not is_model_class[anchor_index]:
                zoom = night.sample_log_uniform(rng, 0.2, 0.9) * (window / object_size).min()
            else:
                zoom = max(1, _MIN_OBJECT_SIZE_PX / object_size.max())
            max_zoom = max(1, np.exp(log_max_side) / (image_size * scale).max())
            scale *= min(zoom, max_zoom, (1.1 * window / object_size).min())

        scaled_size = np.ceil(image_size * scale).clip(_MIN_TILE_SIZE_PX // 2)
        leaves_thin_gap = window - scaled_size < _MIN_TILE_SIZE_PX
        scaled_size = np.ceil(scaled_size * (window / scaled_size)[leaves_thin_gap].max(initial=1)).astype(int)
        window = np.minimum(window, scaled_size)
        origin = (centre * scaled_size - window * rng.uniform(0.25, 0.75, 2)).clip(0, scaled_size - window).astype(int)
        image = resize_image(image, tuple(scaled_size.tolist()))
        tile = image[origin[1] : origin[1] + window[1], origin[0] : origin[0] + window[0]]
        pixel_boxes = boxes[is_model_class] * np.tile(scaled_size, 2) - np.tile(origin, 2)
        return np.ascontiguousarray(tile), _clip_labels(class_indices, pixel_boxes, window)


def _compute_object_weights(
    sample: LabelledImage, is_model_class: NDArray[np.bool_], focus_classes: Sequence[str]
) -> FloatArray:
    """Return the weight with which each object is chosen as the crop's centre. A focus need not be a model class."""
    is_focus = np.array([name in focus_classes for name in sample.labels], bool)
    if is_focus.any():
        return np.asarray(is_focus, float)
    is_portrait = (np.array(sample.labels, str) == "person") & ~copy_paste.get_pedestrian_mask(sample)
    return np.asarray(np.where(is_portrait, 1, _PEDESTRIAN_SAMPLING_WEIGHT) * is_model_class, float)


def _clip_labels(class_indices: ImageArray, boxes: FloatArray, window: ImageArray) -> FloatArray:
    """Clip `boxes` to `window`, and drop those of which too little remains."""
    clipped_boxes = boxes.clip(0, np.tile(window, 2))
    clipped_sizes = clipped_boxes[:, 2:] - clipped_boxes[:, :2]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    is_visible = (clipped_sizes.min(1) >= _MIN_BOX_SIDE_PX) & (clipped_sizes.prod(1) > _MIN_VISIBLE_FRACTION * areas)
    return np.asarray(np.column_stack([class_indices, clipped_boxes])[is_visible], np.float32)


def _translate_labels(labels: FloatArray, offset_x: int, offset_y: int) -> FloatArray:
    return labels + np.array([0, offset_x, offset_y, offset_x, offset_y], np.float32)
