"""`wearable eval`: the HRBUST-LLPED paper's metrics, its resolution sweep, and a contact sheet of the errors."""

import json
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from wearable.errors import UserError
from wearable.io.files import expand_path, make_directory
from wearable.io.outputs import PNG_IMAGE, check_outputs
from wearable.messages import Detections, ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.input_image import resize_for_detector
from wearable.vision.inference.model_file import NMS_IOU, read_model_info
from wearable.vision.inference.yolo_decoder import Branches, DetectionNetwork, detect_objects
from wearable_models import checkpoint, plots
from wearable_models.architectures.detector import list_all_classes
from wearable_models.data.class_info import collect_renames
from wearable_models.data.dataset import DetectionDataset, load_dataset
from wearable_models.evaluation import scoring
from wearable_models.evaluation.bootstrap import compute_ap50_interval, format_ap50
from wearable_models.evaluation.checkpoint_detector import CheckpointDetector
from wearable_models.evaluation.scoring import MatchResult
from wearable_models.progress import track_progress
from wearable_models.walkway.evaluation import evaluate_walkway_model

SWEEP_SIZES = range(256, 1281, 32)
_INTERVAL_KEY = "AP50 interval"


class EvaluationModel:
    """Runs a checkpoint or an ONNX file through the device's decoder at SCORING_CONF, and records each latency."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self.latencies_s: list[float] = []
        self._network: DetectionNetwork
        self._branches: Branches
        if checkpoint.is_checkpoint_path(name):
            torch.set_num_threads(threads)
            model = checkpoint.load_detector(name).fuse(verbose=False)
            self._network = CheckpointDetector(model).run_network
            self._branches = [branch.config.classes for branch in model.branches]
            self.classes = list_all_classes(model)
            self.camera = model.config.camera
            self.input_size = model.input_size
            self.class_definitions = model.class_definitions
        else:
            detector = Detector(name, threads)
            self._network = detector.network
            self._branches = detector.info.branches
            self.classes = detector.info.classes
            self.camera = detector.info.camera
            self.input_size = detector.info.input_size
            self.class_definitions = detector.info.class_definitions

    def __call__(self, image: ImageArray, size: int | None = None) -> Detections:
        start_t = time.perf_counter()
        resized_image = resize_for_detector(image, size or self.input_size, self.camera)
        detections = detect_objects(
            self._network, image, resized_image, self.classes, scoring.SCORING_CONF, NMS_IOU, self._branches
        )
        self.latencies_s.append(time.perf_counter() - start_t)
        return detections


def _is_walkway_model(name: str) -> bool:
    task = checkpoint.read_task(name) if checkpoint.is_checkpoint_path(name) else read_model_info(name).task
    return task == "walkway"


def evaluate_model(
    model: str | Path = "lowlight",
    *,
    data: str | Path,
    split: str = "val",
    conf: float = 0.3,
    imgsz: int | None = None,
    min_height: float = 0,
    sweep: bool = False,
    out: str | Path = "runs/eval",
    threads: int = 1,
    as_json: bool = False,
) -> dict[str, Any]:
    """`wearable eval`, with its options as arguments. Returns what --json prints."""
    if _is_walkway_model(str(model)):
        if imgsz or min_height or sweep:
            raise UserError("A walkway model takes no --imgsz, --min-height or --sweep. Remove that option.")
        return evaluate_walkway_model(str(model), data, split, threads, as_json)
    dataset = load_dataset(data, split)
    detector = EvaluationModel(str(model), threads)
    dataset = dataset.with_camera(detector.camera).with_renamed_classes(collect_renames(detector.class_definitions))
    dataset = dataset.with_model_spellings(detector.classes)
    classes = [name for name in detector.classes if dataset.count_boxes(name)]
    if not classes:
        raise UserError(
            f"The '{split}' split of {data} has no box of the model's classes ({', '.join(detector.classes[:12])}). "
            "Use those names in the data's 'names'."
        )
    output_directory = expand_path(out)
    plot_paths = {name: output_directory / f"{name}.png" for name in ("errors", "pr_curves", "confusion_matrix")}
    if sweep:
        plot_paths["sweep"] = output_directory / "sweep.png"
    check_outputs([(path, PNG_IMAGE) for path in plot_paths.values()], dataset.list_image_directories())
    make_directory(output_directory)
    size = imgsz or detector.input_size
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # progress lines would corrupt the JSON
        ground_truth, predictions = scoring.detect_dataset(partial(detector, size=size), dataset, "Scoring images")
        metrics_by_class = scoring.compute_class_metrics(ground_truth, predictions, classes, min_height)
        if not metrics_by_class:
            raise UserError(f"No ground-truth box is {min_height:g} pixels tall. Lower --min-height.")
        sweep_rows = _sweep_input_sizes(detector, dataset, list(metrics_by_class), min_height) if sweep else {}
    matches = {name: apply_confidence_threshold(metrics.matches, conf) for name, metrics in metrics_by_class.items()}
    box_counts = {name: sum(match.has_ground_truth for match in matches[name]) for name in matches}
    image_count = len(dataset.samples)
    rows: dict[str, dict[str, Any]] = {
        name: {
            **compute_best_f1_point(metrics.matches),
            **metrics.average_precisions,
            **compute_error_rates(matches[name]),
            _INTERVAL_KEY: compute_ap50_interval([metrics], image_count),
        }
        for name, metrics in metrics_by_class.items()
    }
    mean_row = {
        **{key: fmean(row[key] or 0 for row in rows.values()) for key in ("P", "R", "AP50", "AP")},
        _INTERVAL_KEY: compute_ap50_interval(metrics_by_class.values(), image_count),
    }
    confusions = scoring.compute_confusion_matrix(ground_truth, predictions, classes, conf)
    plots.plot_error_sheet(matches, dataset.samples, plot_paths["errors"])
    plots.plot_precision_recall_curves(metrics_by_class, plot_paths["pr_curves"])
    plots.plot_confusion_matrix(confusions, plot_paths["confusion_matrix"])
    if sweep_rows:
        plots.plot_resolution_sweep(sweep_rows, plot_paths["sweep"])
    class_rows = {name: {"boxes": box_counts[name]} | row for name, row in rows.items()}
    report = {"classes": class_rows, "mean": mean_row, "confusion": confusions, "sweep": sweep_rows}
    if as_json:
        print(json.dumps(report))
        return report
    print(
        f"{image_count} images at size {size}. In percent; AP50 with its 95% interval; "
        f"MR, FDR and ILR at confidence {conf:g}."
    )
    for name, row in rows.items():
        _print_row(f"{name}, {box_counts[name]} boxes", row)
    if len(rows) > 1:
        _print_row("Mean of the classes", mean_row)
    for side, sweep_row in sweep_rows.items():
        _print_row(f"Size {side}", sweep_row)
    print(f"Wrote {', '.join(map(str, plot_paths.values()))}.")
    return report


def _print_row(title: str, row: Mapping[str, Any]) -> None:
    texts = {key: f"{value:.1f}" for key, value in row.items() if isinstance(value, int | float)}
    texts["AP50"] = format_ap50(row["AP50"], row[_INTERVAL_KEY])
    print(f"{title}: " + ", ".join(f"{key} {text}" for key, text in texts.items()))


def apply_confidence_threshold(matches: Sequence[MatchResult], threshold: float) -> list[MatchResult]:
    """Drop detections under `threshold`. Matching is greedy by score, so that changes no other match."""
    kept = [match for match in matches if match.kind == "false_negative" or match.score >= threshold]
    lost = [match for match in matches if match.kind == "true_positive" and match.score < threshold]
    return kept + [replace(match, kind="false_negative") for match in lost]


def compute_error_rates(matches: Sequence[MatchResult]) -> dict[str, float]:
    """Return the paper's missing rate (MR), false detection rate (FDR) and incorrect localisation rate (ILR)."""
    counts = Counter(match.kind for match in matches)
    detection_count = max(len(matches) - counts["false_negative"], 1)
    return {
        "MR": 100 * counts["false_negative"] / (counts["false_negative"] + counts["true_positive"]),
        "FDR": 100 * (counts["false_positive"] + counts["mislocalized"]) / detection_count,
        "ILR": 100 * counts["mislocalized"] / detection_count,
    }


def compute_best_f1_point(matches: Sequence[MatchResult]) -> dict[str, float]:
    """Return precision (P) and recall (R) at the threshold with the best F1, as Ultralytics reports them."""
    detections = sorted((match for match in matches if match.kind != "false_negative"), key=lambda match: -match.score)
    if not detections:
        return {"P": 0.0, "R": 0.0}
    ground_truth_count = sum(match.has_ground_truth for match in matches)
    true_positive_counts = np.cumsum([match.kind == "true_positive" for match in detections])
    detection_counts = np.arange(1, len(detections) + 1)
    f1_scores = 2 * (true_positive_counts + 1e-9) / (detection_counts + ground_truth_count)
    # No threshold separates equal scores, which INT8 models often give.
    is_separable = np.diff([match.score for match in detections], append=-1) < 0
    best = int(np.argmax(np.where(is_separable, f1_scores, 0)))
    return {
        "P": 100 * float(true_positive_counts[best] / detection_counts[best]),
        "R": 100 * float(true_positive_counts[best] / ground_truth_count),
    }


def _sweep_input_sizes(
    model: EvaluationModel, dataset: DetectionDataset, classes: list[str], min_height_px: float
) -> dict[int, dict[str, Any]]:
    rows = {}
    for size in track_progress(SWEEP_SIZES, "Sweeping sizes"):
        model.latencies_s.clear()
        ground_truth, predictions = scoring.detect_dataset(partial(model, size=size), dataset, f"Images at size {size}")
        all_metrics = scoring.compute_class_metrics(ground_truth, predictions, classes, min_height_px).values()
        row = {key: fmean(metrics.average_precisions[key] or 0 for metrics in all_metrics) for key in ("AP50", "AP")}
        interval = compute_ap50_interval(all_metrics, len(dataset.samples))
        rows[size] = {**row, "ms": 1000 * median(model.latencies_s), _INTERVAL_KEY: interval}
    return rows
