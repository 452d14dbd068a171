"""`wearable bench signals`: the signal reader's confusion matrix on a test split, unmodified and darkened."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from wearable.io.images import read_image
from wearable.messages import LIT_LAMP_STATES, ImageArray
from wearable.vision.crossing.networks import load_signal_reader
from wearable.vision.crossing.signal_reader import get_unanimous_lamp, summarize_signals
from wearable_models.augmentation.night import simulate_exposure, simulate_night_street
from wearable_models.crossing.evaluation import match_head_readings
from wearable_models.data.dataset import LabelledImage, load_dataset

_LIT_LABELS = (*LIT_LAMP_STATES, "green", "red", "yellow")
_LAMP_INSET_FRACTIONS = (0.18, 0.1, -0.18, -0.1)
"""Shrinks a signal's box (x1, y1, x2, y2) to exclude the housing."""


def _simulate_night_with_lit_lamps(image: ImageArray, sample: LabelledImage, rng: Generator) -> ImageArray:
    """Darken the street as training does, but make the brightest pixels of each labelled signal glow."""
    lamps = np.zeros_like(image)
    for label, box in zip(sample.labels, sample.boxes * (image.shape[1::-1] * 2), strict=True):
        x1, y1, x2, y2 = (box + np.tile(box[2:] - box[:2], 2) * _LAMP_INSET_FRACTIONS).round().astype(int)
        region = image[y1:y2, x1:x2]
        if label in _LIT_LABELS and region.size:
            peak = max(int(region.max()), 1)
            emission = (region.max(axis=2, keepdims=True) / peak) ** 3
            lamps[y1:y2, x1:x2] = (region * emission * 300.0 / peak).clip(0, 255)
    glow = cv2.addWeighted(lamps, 1, cv2.GaussianBlur(lamps, (0, 0), 4), 0.8, 0)
    return cv2.add(simulate_night_street(image, np.empty((0, 4)), np.empty((0, 4)), rng), glow)


def _wash_out(image: ImageArray, rng: Generator) -> ImageArray:
    """Leave 3% to 30% of the saturation."""
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    saturation = rng.uniform(0.03, 0.3)
    return cv2.addWeighted(image, saturation, grey, 1 - saturation, 0)


def run_benchmark(dataset_path: Path, model: str, seed: int) -> Iterator[str]:
    read_signals = load_signal_reader(model)
    samples = load_dataset(dataset_path, "test").samples
    rng = np.random.default_rng(seed)
    transforms: dict[str, Callable[[ImageArray, LabelledImage], ImageArray]] = {
        "Real": lambda image, _: image,
        "Simulated night, lamps lit": lambda image, sample: _simulate_night_with_lit_lamps(image, sample, rng),
        "Simulated, reference darkening": lambda image, _: simulate_exposure(image, rng),
        "Simulated, washed out": lambda image, _: _wash_out(image, rng),
    }
    for condition, transform in transforms.items():
        confusion: dict[str, Counter[str]] = {}
        head_confusion: dict[str | None, Counter[str]] = {}
        for sample in samples:
            image = transform(read_image(sample.path), sample)
            signals = read_signals(image)
            confusion.setdefault(get_unanimous_lamp(sample.labels), Counter())[summarize_signals(signals)] += 1
            for label, lamp in match_head_readings(signals, sample, image.shape[1::-1]):
                head_confusion.setdefault(label, Counter())[lamp] += 1
        for true_lamp, counts in sorted(confusion.items()):
            subset = "without one labelled state" if true_lamp == "unknown" else f"of {true_lamp}"
            yield f"{condition}: images {subset} read as {_format_counts(counts)}."
        if head_confusion.keys() & set(LIT_LAMP_STATES):
            for label, counts in sorted(head_confusion.items(), key=lambda item: item[0] or ""):
                subset = f"boxes labelled {label}" if label else "signals outside every box"
                yield f"{condition}: {subset} read as {_format_counts(counts)}."


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[lamp]} {lamp}" for lamp in ("walk", "dont_walk", "unknown"))
