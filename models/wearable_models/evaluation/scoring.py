"""COCO detection metrics, computed by pycocotools, for any function from an image to detections."""

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics.nn.tasks import DetectionModel

from wearable.geometry.boxes import compute_iou_matrix
from wearable.messages import Detections, FloatArray, ImageArray
from wearable_models.data.dataset import DetectionDataset
from wearable_models.evaluation.checkpoint_detector import SCORING_CONF as SCORING_CONF
from wearable_models.evaluation.checkpoint_detector import CheckpointDetector
from wearable_models.progress import track_progress

BACKGROUND = "(background)"
MATCH_IOU = 0.5
MISLOCALIZED_IOU = 0.2
"""An unmatched detection whose best IoU is from this to MATCH_IOU is a localisation error."""
DetectFunction = Callable[[ImageArray], Detections]
MatchKind = Literal["true_positive", "false_negative", "false_positive", "mislocalized"]


@dataclass(frozen=True)
class MatchResult:
    """The outcome of one detection, or of one ground-truth box that no detection matched."""

    kind: MatchKind
    image_index: int
    box: FloatArray
    """x1, y1, x2, y2 in pixels: the ground truth for a true positive or false negative, otherwise the detection."""
    score: float

    @property
    def has_ground_truth(self) -> bool:
        return self.kind in ("true_positive", "false_negative")


@dataclass(frozen=True)
class ClassMetrics:
    average_precisions: dict[str, float | None]
    """COCO's average precisions in percent. None for a size range without ground truth."""
    matches: list[MatchResult]
    """At MATCH_IOU."""
    precision_curve: FloatArray
    """(101,): the interpolated precision at MATCH_IOU, for recalls from 0 to 1."""


def make_detect_function(model: DetectionModel, size: int | None = None) -> DetectFunction:
    """Run `model` through the device's preprocessing and decoder, with the score threshold SCORING_CONF."""
    return CheckpointDetector(model, size)


def detect_dataset(
    detect: DetectFunction, dataset: DetectionDataset, progress_description: str | None = None
) -> tuple[list[Detections], list[Detections]]:
    """Return the ground truth and the predictions for each image, both in pixels."""
    ground_truth = []
    predictions = []
    for sample in track_progress(dataset.samples, progress_description) if progress_description else dataset.samples:
        image = sample.read_image()
        pixel_boxes = sample.boxes * (image.shape[1::-1] * 2)
        ground_truth.append(Detections(pixel_boxes, np.ones(len(sample.labels)), sample.labels))
        result = detect(image)  # it may refer to the image, which must not stay in memory
        predictions.append(Detections(result.boxes, result.scores, result.labels))
    return ground_truth, predictions


def compute_weighted_ap50(
    detect: DetectFunction, dataset: DetectionDataset, classes: Sequence[str], progress_description: str | None = None
) -> float:
    """Return the mean AP50 weighted by box count, since the AP of a class with two boxes varies by tens of points."""
    ap50_by_class = compute_ap50(*detect_dataset(detect, dataset, progress_description), classes)
    return fmean(ap50_by_class.values(), [dataset.count_boxes(name) for name in ap50_by_class])


def compute_confusion_matrix(
    ground_truth: Sequence[Detections], predictions: Sequence[Detections], classes: Sequence[str], min_score: float
) -> dict[str, dict[str, int]]:
    """Count by true and then predicted class, matching greedily by score across classes.

    Unmatched boxes count as BACKGROUND, except predictions outside `classes`, which the dataset may not label.
    """
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for truth, detections in zip(ground_truth, predictions, strict=True):
        truth = truth.select_rows(np.isin(truth.labels, classes))
        detections = detections.select_rows(detections.scores >= min_score)
        iou_matrix = compute_iou_matrix(detections.boxes, truth.boxes)
        is_unmatched = np.ones(len(truth), bool)
        for label, ious in zip(detections.labels, iou_matrix, strict=True):
            available_ious = np.where(is_unmatched, ious, 0)
            if available_ious.max(initial=0) >= MATCH_IOU:
                true_index = int(available_ious.argmax())
                is_unmatched[true_index] = False
                counts[truth.labels[true_index]][label] += 1
            elif label in classes:
                counts[BACKGROUND][label] += 1
        for label in truth.select_rows(is_unmatched).labels:
            counts[label][BACKGROUND] += 1
    return {name: dict(row) for name, row in counts.items()}


def compute_ap50(
    ground_truth: Sequence[Detections],
    predictions: Sequence[Detections],
    classes: Sequence[str],
    min_height_px: float = 0,
) -> dict[str, float]:
    metrics_by_class = compute_class_metrics(ground_truth, predictions, classes, min_height_px)
    return {name: metrics.average_precisions["AP50"] or 0.0 for name, metrics in metrics_by_class.items()}


def compute_class_metrics(
    ground_truth: Sequence[Detections],
    predictions: Sequence[Detections],
    classes: Sequence[str],
    min_height_px: float = 0,
) -> dict[str, ClassMetrics]:
    """Evaluate each of `classes` that has ground truth. Boxes shorter than `min_height_px` are ignored."""
    metrics_by_class = {}
    for name in classes:
        with contextlib.redirect_stdout(io.StringIO()):
            coco_truth = _convert_to_coco(ground_truth, name, min_height_px)
            if not any(annotation["area"] >= 0 for annotation in coco_truth.anns.values()):
                continue
            evaluation = COCOeval(coco_truth, _convert_to_coco(predictions, name, min_height_px), "bbox")
            evaluation.params.maxDets = [100]
            evaluation.evaluate()
            evaluation.accumulate()
        metrics_by_class[name] = ClassMetrics(
            average_precisions=_extract_average_precisions(evaluation),
            matches=_extract_matches(evaluation, len(ground_truth)),
            precision_curve=evaluation.eval["precision"][0, :, 0, 0, 0],
        )
    return metrics_by_class


def _extract_average_precisions(evaluation: COCOeval) -> dict[str, float | None]:
    precision = evaluation.eval["precision"][:, :, 0, :, 0]  # IoU threshold, recall threshold, size range
    curves = {"AP50": precision[0, :, 0], "AP75": precision[5, :, 0], "AP": precision[..., 0]}
    curves |= {f"AP {size}": precision[..., index] for index, size in enumerate(("small", "medium", "large"), 1)}
    return {key: 100 * float(curve.mean()) if curve.min() >= 0 else None for key, curve in curves.items()}


def _extract_matches(evaluation: COCOeval, image_count: int) -> list[MatchResult]:
    matches = []
    # The first `image_count` entries of evalImgs belong to the size range "all".
    for result in filter(None, evaluation.evalImgs[:image_count]):
        image_index = result["image_id"]
        true_boxes = _get_corner_boxes(evaluation.cocoGt, result["gtIds"])
        predicted_boxes = _get_corner_boxes(evaluation.cocoDt, result["dtIds"])
        best_ious = compute_iou_matrix(predicted_boxes, true_boxes).max(axis=1, initial=0)
        for box, iou, score, matched_id, is_ignored in zip(
            predicted_boxes, best_ious, result["dtScores"], result["dtMatches"][0], result["dtIgnore"][0], strict=True
        ):
            if is_ignored:
                continue
            if matched_id:
                true_box = true_boxes[result["gtIds"].index(matched_id)]
                matches.append(MatchResult("true_positive", image_index, true_box, score))
            elif MISLOCALIZED_IOU <= iou < MATCH_IOU:
                matches.append(MatchResult("mislocalized", image_index, box, score))
            else:
                matches.append(MatchResult("false_positive", image_index, box, score))
        is_missed = (result["gtMatches"][0] == 0) & (result["gtIgnore"] == 0)
        matches += [MatchResult("false_negative", image_index, box, 0.0) for box in true_boxes[is_missed]]
    return matches


def _get_corner_boxes(coco: COCO, annotation_ids: Sequence[int]) -> FloatArray:
    return np.array([coco.anns[annotation_id]["corners"] for annotation_id in annotation_ids]).reshape(-1, 4)


def _convert_to_coco(detections_by_image: Sequence[Detections], class_name: str, min_height_px: float) -> COCO:
    annotations: list[dict[str, object]] = []
    for image_index, detections in enumerate(detections_by_image):
        rows = zip(detections.boxes.tolist(), detections.scores.tolist(), detections.labels, strict=True)
        for (x1, y1, x2, y2), score, label in rows:
            if label != class_name:
                continue
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_index,
                    "category_id": 0,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "corners": [x1, y1, x2, y2],
                    # pycocotools ignores a box whose area is outside the size range, and no range includes -1.
                    "area": (x2 - x1) * (y2 - y1) if y2 - y1 >= min_height_px else -1,
                    "score": score,
                    "iscrowd": 0,
                }
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(detections_by_image))],
        "categories": [{"id": 0}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
