"""Image-level metrics of the crossing networks."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from wearable.io.images import read_image
from wearable.messages import LIT_LAMP_STATES, FloatArray, ImageArray, Signal
from wearable.vision.crossing.crosswalk import detect_crosswalk_in_photo
from wearable.vision.crossing.signal_reader import get_unanimous_lamp, summarize_signals
from wearable_models.data.dataset import LabelledImage


def match_head_readings(
    signals: Sequence[Signal], sample: LabelledImage, image_size: tuple[int, ...]
) -> list[tuple[str | None, str]]:
    """Return (label, reading) for each labelled box, and (None, reading) for each lit signal outside every box.

    A signal belongs to a box if its centre is within half the box's longer side of the box's centre.
    """
    corners = sample.boxes.reshape(-1, 2, 2) * image_size
    centres = corners.mean(axis=1)
    radii = np.ptp(corners, axis=1).max(axis=1) / 2
    lamps_by_box: list[list[str]] = [[] for _ in sample.labels]
    unmatched_pairs: list[tuple[str | None, str]] = []
    for signal in signals:
        relative_distances = np.abs(centres - (signal.x, signal.y)).max(axis=1) / radii
        if len(relative_distances) and relative_distances.min() <= 1:
            lamps_by_box[int(relative_distances.argmin())].append(signal.lamp)
        elif signal.lamp in LIT_LAMP_STATES:
            unmatched_pairs.append((None, signal.lamp))
    return [*zip(sample.labels, map(get_unanimous_lamp, lamps_by_box), strict=True), *unmatched_pairs]


def compute_signal_metrics(
    read_signals: Callable[[ImageArray], Sequence[Signal]], samples: Iterable[LabelledImage]
) -> dict[str, float]:
    """Return the accuracy on images with one unambiguous lamp state, and the number of false "walk" readings.

    An image in which walk is read on a "traffic light" box, whose state is not labelled, is not scored.
    """
    outcomes = []
    for sample in samples:
        image = read_image(sample.path)
        signals = read_signals(image)
        if ("traffic light", "walk") not in match_head_readings(signals, sample, image.shape[1::-1]):
            outcomes.append((sample.labels, summarize_signals(signals)))
    metrics = {}
    expected_and_predicted = [(get_unanimous_lamp(labels), predicted) for labels, predicted in outcomes]
    is_correct = [expected == predicted for expected, predicted in expected_and_predicted if expected != "unknown"]
    if is_correct:
        metrics["percent read right"] = 100 * float(np.mean(is_correct))
    if outcomes:
        metrics["false walks"] = float(sum(lamp == "walk" and "walk" not in labels for labels, lamp in outcomes))
    return metrics


def compute_crosswalk_metrics(
    network: Callable[[ImageArray], FloatArray], samples: Sequence[LabelledImage]
) -> dict[str, float]:
    """Return precision and recall in percent or, if no sample has a crosswalk, the false positive count."""
    if not samples:
        return {}
    is_present = np.array(["crosswalk" in sample.labels for sample in samples])
    is_detected = np.array(
        [detect_crosswalk_in_photo(network, read_image(sample.path)) is not None for sample in samples]
    )
    if not is_present.any():
        return {"false crosswalks": float(is_detected.sum())}
    true_positive_count = int((is_present & is_detected).sum())
    return {
        "precision": 100 * true_positive_count / max(int(is_detected.sum()), 1),
        "recall": 100 * true_positive_count / int(is_present.sum()),
    }
