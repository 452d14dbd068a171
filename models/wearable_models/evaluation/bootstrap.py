"""Percentile bootstrap intervals for AP50. Images are resampled with their matches, so no model runs again."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from wearable_models.evaluation.scoring import ClassMetrics, MatchResult

_RESAMPLE_COUNT = 1000
_INTERVAL_PERCENTILES = (2.5, 97.5)
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


class WeightedAp50:
    """pycocotools' AP50 of one class, as a function of how many times each image is counted."""

    def __init__(self, matches: Sequence[MatchResult]) -> None:
        detections = sorted((item for item in matches if item.kind != "false_negative"), key=lambda item: -item.score)
        self._detection_images = np.array([item.image_index for item in detections], int)
        self._is_true_positive = np.array([item.kind == "true_positive" for item in detections], bool)
        self._ground_truth_images = np.array([item.image_index for item in matches if item.has_ground_truth], int)

    def __call__(self, image_weights: NDArray[np.int64]) -> float | None:
        """Return the percentage, or None if the weighted images have no ground truth."""
        ground_truth_count = image_weights[self._ground_truth_images].sum()
        if not ground_truth_count:
            return None
        weights = image_weights[self._detection_images]
        # Precision peaks at true positives, so the other detections only add to the denominator.
        detection_counts = weights.cumsum()[self._is_true_positive]
        true_positive_counts = weights[self._is_true_positive].cumsum()
        precisions = np.append(true_positive_counts / np.maximum(detection_counts, 1), 0)
        envelope = np.maximum.accumulate(precisions[::-1])[::-1]
        indices = np.searchsorted(true_positive_counts / ground_truth_count, _RECALL_THRESHOLDS)
        return 100 * float(envelope[indices].mean())


def compute_ap50_interval(class_metrics: Iterable[ClassMetrics], image_count: int) -> list[float]:
    """Return the lower and upper bound of the 95% interval of the classes' mean AP50. It is deterministic."""
    scorers = [WeightedAp50(metrics.matches) for metrics in class_metrics]
    rng = np.random.default_rng(0)
    means = []
    for _ in range(_RESAMPLE_COUNT):
        image_weights = np.bincount(rng.integers(image_count, size=image_count), minlength=image_count)
        if values := [value for scorer in scorers if (value := scorer(image_weights)) is not None]:
            means.append(sum(values) / len(values))
    return [float(bound) for bound in np.percentile(means, _INTERVAL_PERCENTILES)]


def format_ap50(ap50: float, interval: Sequence[float]) -> str:
    return f"{ap50:.1f} ({interval[0]:.1f} to {interval[1]:.1f})"
