"""Measures each detector's accuracy on the same 640x480 input size that is timed."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.io.images import read_image
from wearable.messages import Detections, ImageArray
from wearable.vision.preprocessing import resize_image
from wearable_bench.performance.speed.comparison import DetectAtThreshold
from wearable_bench.performance.speed.input_frames import COMPARISON_SIZE
from wearable_models.data.dataset import load_dataset
from wearable_models.evaluation.scoring import SCORING_CONF, compute_ap50, detect_dataset

_LABEL = "person"
_PADDING_COLOUR = (114, 114, 114)


class AccuracyScorer:
    def __init__(self, dataset_path: Path, split: str, min_height_px: float) -> None:
        self._dataset_path = dataset_path
        self._split = split
        self._min_height_px = min_height_px
        self._dataset = load_dataset(dataset_path, split)
        if not self._dataset.count_boxes(_LABEL):
            raise UserError(f"The '{split}' split of {dataset_path} has no {_LABEL} box. Give a dataset with people.")
        size_note = f", {min_height_px:g} px and taller" if min_height_px else ""
        self.description = f"people in the {len(self._dataset.samples)} {split} images of {dataset_path}{size_note}"

    def read_calibration_images(self, count: int) -> list[ImageArray]:
        """Sample another split of the same dataset, so that INT8 baselines are calibrated on similar images."""
        other_splits = [split for split in ("train", "val") if split != self._split]
        datasets = (load_dataset(self._dataset_path, split, required=False) for split in other_splits)
        samples = next((dataset.samples for dataset in datasets if dataset.samples), ())
        indices = np.random.default_rng(0).permutation(len(samples))[:count]
        return [_letterbox_image(read_image(samples[index].path))[0] for index in indices]

    def compute_ap50(self, detect: DetectAtThreshold) -> float:
        ground_truth, predictions = detect_dataset(partial(_detect_letterboxed, detect), self._dataset)
        ap50_by_class = compute_ap50(ground_truth, predictions, [_LABEL], self._min_height_px)
        if not ap50_by_class:
            raise UserError(f"No person is {self._min_height_px:g} pixels tall. Lower --min-height.")
        return round(ap50_by_class[_LABEL], 1)


def _detect_letterboxed(detect: DetectAtThreshold, image: ImageArray) -> Detections:
    """Return boxes in the pixels of `image`."""
    letterboxed, scale = _letterbox_image(image)
    detections = detect(letterboxed, SCORING_CONF)
    boxes = (detections.boxes / scale).clip(0, image.shape[1::-1] * 2)
    return Detections(boxes, detections.scores, detections.labels)


def _letterbox_image(image: ImageArray) -> tuple[ImageArray, float]:
    """Resize `image` to fit COMPARISON_SIZE, and pad its bottom and right. Return the result and the scale."""
    height, width = image.shape[:2]
    scale = min(COMPARISON_SIZE[0] / width, COMPARISON_SIZE[1] / height)
    resized = resize_image(image, (max(round(width * scale), 1), max(round(height * scale), 1)))
    bottom_px = COMPARISON_SIZE[1] - resized.shape[0]
    right_px = COMPARISON_SIZE[0] - resized.shape[1]
    return cv2.copyMakeBorder(resized, 0, bottom_px, 0, right_px, cv2.BORDER_CONSTANT, value=_PADDING_COLOUR), scale
