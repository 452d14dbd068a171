"""`wearable bench accuracy`: AP50 on a test split, unmodified and with other cameras and lighting simulated."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from wearable.io.images import convert_to_bgr
from wearable.messages import Detections, ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.thermal import thermal_picture
from wearable_bench.accuracy.image_transforms import ImageTransform, detect_in_transformed
from wearable_models.augmentation.night import simulate_exposure
from wearable_models.checkpoint import is_checkpoint_path
from wearable_models.data.dataset import load_dataset
from wearable_models.evaluation.bootstrap import compute_ap50_interval, format_ap50
from wearable_models.evaluation.evaluate import EvaluationModel
from wearable_models.evaluation.scoring import compute_class_metrics, detect_dataset

_CLASSES = ("person", "car", "bicycle")


def run_benchmark(dataset_path: Path, model: str, seed: int) -> Iterator[str]:
    """An ONNX file uses its default score threshold, as in `wearable detect`. A checkpoint uses a near-zero one."""
    detector = EvaluationModel(model) if is_checkpoint_path(model) else Detector(model)
    modality = detector.camera if isinstance(detector, EvaluationModel) else detector.info.camera
    dataset = load_dataset(dataset_path, "test").with_camera(modality)
    transforms = {
        "as they are": convert_to_bgr,
        **(_THERMAL_TRANSFORMS if modality == "thermal" else _make_visible_transforms(np.random.default_rng(seed))),
        "at 160x120": _resize_to_160x120,
    }

    def detect(image: ImageArray) -> Detections:
        return detector(convert_to_bgr(image))

    yield f"{len(dataset.samples)} images. Each AP50 is followed by its 95% bootstrap interval over the images."
    for condition, transform in transforms.items():
        ground_truth, predictions = detect_dataset(partial(detect_in_transformed, detect, transform), dataset)
        for size_note, min_height_px in (("", 0), (", 50 px and taller", 50)):
            scores = []
            for label, metrics in compute_class_metrics(ground_truth, predictions, _CLASSES, min_height_px).items():
                interval = compute_ap50_interval([metrics], len(ground_truth))
                scores.append(f"{label} {format_ap50(metrics.average_precisions['AP50'] or 0, interval)}")
            yield f"AP50, {condition}{size_note}: {', '.join(scores)}"


def _convert_to_grey(image: ImageArray) -> ImageArray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def _resize_to_160x120(image: ImageArray) -> ImageArray:
    return cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA)


def _make_visible_transforms(rng: Generator) -> dict[str, ImageTransform]:
    return {
        "darkened": lambda image: simulate_exposure(image, rng),
        "monochrome": _convert_to_grey,
        "monochrome, darkened": lambda image: simulate_exposure(_convert_to_grey(image), rng),
    }


_THERMAL_TRANSFORMS: dict[str, ImageTransform] = {
    "black-hot": cv2.bitwise_not,
    "equalised": lambda image: cv2.equalizeHist(_convert_to_grey(image)),
    "in false colour": lambda image: thermal_picture(cv2.applyColorMap(_convert_to_grey(image), cv2.COLORMAP_INFERNO)),
}
