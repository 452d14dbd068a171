"""`wearable eval` for a walkway model: the IoU of each class, as photographed and with the reference darkening."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from wearable.errors import UserError
from wearable.messages import FloatArray, ImageArray
from wearable.vision.walkway.segmenter import WalkwaySegmenter, decode_mask
from wearable.walkway_messages import ClassMask
from wearable_models import checkpoint
from wearable_models.augmentation.night import simulate_exposure
from wearable_models.progress import track_progress
from wearable_models.walkway.dataset import WalkwaySample, load_walkway_samples
from wearable_models.walkway.labels import ANY_CLASS, CLASS_NAMES, LabelMap, decode_class_sets
from wearable_models.walkway.network import LogitFunction, load_walkway_network, to_logit_function


class IouAccumulator:
    """Pools the pixels of all images. A pixel with several possible classes counts only against the other classes."""

    def __init__(self) -> None:
        self._pixel_counts = np.zeros((ANY_CLASS + 1, len(CLASS_NAMES)), np.int64)
        """By class set and predicted class."""

    def add_image(self, predicted_mask: ClassMask, labels: LabelMap) -> None:
        pair_indices = labels.astype(np.int32) * len(CLASS_NAMES) + predicted_mask
        counts = np.bincount(pair_indices.ravel(), minlength=self._pixel_counts.size)
        self._pixel_counts += counts.reshape(self._pixel_counts.shape)

    def compute_ious(self) -> dict[str, float]:
        """Return the IoU, from 0 to 100, of each class that some pixel certainly has."""
        confusion = self._pixel_counts[1 << np.arange(len(CLASS_NAMES))]
        is_possible = decode_class_sets(np.arange(ANY_CLASS + 1, dtype=np.uint16))
        false_positive_counts = self._pixel_counts.sum(axis=0, where=~is_possible)
        return {
            name: float(100 * confusion[index, index] / (labelled_count + false_positive_counts[index]))
            for index, name in enumerate(CLASS_NAMES)
            if (labelled_count := confusion[index].sum())
        }


def compute_class_ious(
    compute_logits: LogitFunction, samples: Sequence[WalkwaySample], description: str, darken: bool = False
) -> dict[str, float]:
    """Score the masks that `wearable detect --walkway-masks` would write. `description` labels the progress."""
    accumulator = IouAccumulator()
    rng = np.random.default_rng(0)
    for sample in track_progress(samples, description):
        image, labels = sample.read_pair()
        logits = compute_logits(simulate_exposure(image, rng) if darken else image)
        accumulator.add_image(decode_mask(logits, (image.shape[1], image.shape[0])), labels)
    ious = accumulator.compute_ious()
    if not ious:
        raise UserError("No pixel of the images to score is labelled with one class. Check the masks or polygons.")
    return ious


def evaluate_walkway_model(model: str, data: str | Path, split: str, threads: int, as_json: bool) -> dict[str, Any]:
    """Print the figures, and return what --json prints."""
    samples = load_walkway_samples(data, split)
    if checkpoint.is_checkpoint_path(model):
        torch.set_num_threads(threads)
        compute_logits = to_logit_function(load_walkway_network(model))
    else:
        compute_logits = WalkwaySegmenter(model, threads).compute_logits
    cpu_times_s = []

    def compute_timed_logits(image: ImageArray) -> FloatArray:
        start_t = time.process_time()
        logits = compute_logits(image)
        cpu_times_s.append(time.process_time() - start_t)
        return logits

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        ious = compute_class_ious(compute_timed_logits, samples, "Scoring images")
        darkened_ious = compute_class_ious(compute_timed_logits, samples, "Scoring darkened images", darken=True)
    report: dict[str, Any] = {
        "model": model,
        "images": len(samples),
        "miou": fmean(ious.values()),
        "iou": ious,
        "darkened_miou": fmean(darkened_ious.values()),
        "darkened_iou": darkened_ious,
        "cpu_ms": 1000 * median(cpu_times_s),
    }
    if as_json:
        print(json.dumps(report))
        return report
    print(
        f"{model} on {len(samples)} {split} images: mIoU {report['miou']:.1f}, darkened {report['darkened_miou']:.1f}."
    )
    for name, iou in ious.items():
        print(f"{name}: IoU {iou:.1f}, darkened {darkened_ious[name]:.1f}.")
    print(f"Median CPU time for one image on this machine: {report['cpu_ms']:.1f} ms.")
    return report
