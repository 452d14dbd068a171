"""`wearable bench two-cameras`: person recall at fixed false positive rates, on aligned visible and thermal images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wearable.config import CameraSettings
from wearable.errors import UserError
from wearable.guidance.tracking.camera_association import AngularBoxes, compute_cost_matrix, solve_assignment
from wearable.guidance.tracking.tracker import NEW_TRACK_MIN_SCORE
from wearable.io.images import read_image_or_counts
from wearable.messages import Detections, Frame, Observation
from wearable.object_classes import get_object_class
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline
from wearable_models.data.dataset import LabelledImage, load_dataset
from wearable_models.evaluation.scoring import compute_class_metrics

_FALSE_POSITIVES_PER_IMAGE = (0.1, 0.25, 0.5)
_SCORE_THRESHOLDS = np.arange(10, 96) / 100
_BORDER_MARGIN_PX = 4
type _ObservationPair = tuple[Observation, Observation]
"""Visible and thermal."""


def run_benchmark(
    visible_path: Path, thermal_path: Path, model: str, thermal_model: str, tuning: bool
) -> Iterator[str]:
    visible_samples = _load_samples_by_name(visible_path, ("val",) if tuning else ("val", "test"))
    thermal_samples = _load_samples_by_name(thermal_path, ("train",) if tuning else ("val", "test"))
    paired_names = sorted(visible_samples.keys() & thermal_samples.keys())
    if not paired_names:
        raise UserError(
            f"No image of {visible_path} has the same name as one of {thermal_path}, in the splits used. "
            "Give datasets of aligned pairs."
        )
    visible_detector = Detector(model)
    thermal_detector = Detector(thermal_model)
    pairs = {
        name: (
            _observe_image(visible_detector, visible_samples[name]),
            _observe_image(thermal_detector, thermal_samples[name]),
        )
        for name in paired_names
    }
    subsets = {"Pairs for tuning" if tuning else "Pairs in no training split": paired_names}
    if not tuning and (test_names := sorted(_load_samples_by_name(visible_path, ("test",)).keys() & pairs.keys())):
        subsets["Of those, in the visible test split"] = test_names
    for title, names in subsets.items():
        ground_truth = [_get_labelled_people(visible_samples[name], pairs[name][0].image_size) for name in names]
        person_count = sum(map(len, ground_truth))
        yield f"{title}: {len(names)}, with {person_count} people."
        if person_count:
            yield from _describe_recalls(ground_truth, [pairs[name] for name in names])


def _load_samples_by_name(dataset_path: Path, splits: Sequence[str]) -> dict[str, LabelledImage]:
    datasets = [load_dataset(dataset_path, split, required=False) for split in splits]
    return {sample.path.stem: sample for dataset in datasets for sample in dataset.samples}


def _observe_image(detector: Detector, sample: LabelledImage) -> Observation:
    perceive = PerceptionPipeline(detector, CameraSettings())
    return perceive([Frame(0.0, read_image_or_counts(sample.path))])[0]


def _get_labelled_people(sample: LabelledImage, image_size: tuple[int, int]) -> Detections:
    labelled = Detections(sample.boxes * (image_size * 2), np.ones(len(sample.labels)), sample.labels)
    return _select_people(labelled, min_score=0)


def _select_people(detections: Detections, min_score: float) -> Detections:
    is_person = np.array([label == "person" for label in detections.labels], bool)
    return detections.select_rows(is_person & (detections.scores >= min_score))


def _convert_to_angular_boxes(detections: Detections, observation: Observation) -> AngularBoxes:
    width, height = observation.image_size
    boxes = detections.boxes
    # Left, bottom, right and top, with elevation positive upwards.
    offsets_px = (boxes[:, [0, 3, 2, 1]] - (width / 2, height / 2) * 2) * (1, -1, 1, -1)
    has_full_height = (boxes[:, 1] > _BORDER_MARGIN_PX) & (boxes[:, 3] < height - _BORDER_MARGIN_PX)
    object_classes = [get_object_class(label) for label in detections.labels]
    return AngularBoxes(np.arctan(offsets_px / observation.focal_px), object_classes, has_full_height.tolist())


def fuse_people(visible: Observation, thermal: Observation, min_score: float) -> Detections:
    """Associate boxes as the device associates tracks, and keep the higher-scoring box of each pair."""
    visible_people = _select_people(visible.detections, min_score)
    thermal_people = _select_people(thermal.detections, min_score)
    boxes = np.vstack([visible_people.boxes, thermal_people.boxes * (visible.image_size[0] / thermal.image_size[0])])
    scores = np.concatenate([visible_people.scores, thermal_people.scores])
    costs = compute_cost_matrix(
        _convert_to_angular_boxes(visible_people, visible), _convert_to_angular_boxes(thermal_people, thermal)
    )
    is_kept = np.ones(len(scores), bool)
    for visible_index, thermal_index in solve_assignment(costs):
        weaker_index = min(visible_index, len(visible_people) + thermal_index, key=lambda index: scores[index])
        is_kept[weaker_index] = False
    return Detections(boxes, scores, ("person",) * len(scores)).select_rows(is_kept)


def _describe_recalls(ground_truth: list[Detections], pairs: list[_ObservationPair]) -> Iterator[str]:
    person_count = sum(map(len, ground_truth))
    pairs_by_configuration = {
        "Visible": [(visible, _remove_detections(thermal)) for visible, thermal in pairs],
        "Thermal": [(_remove_detections(visible), thermal) for visible, thermal in pairs],
        "Both": pairs,
    }
    for name, inputs in pairs_by_configuration.items():
        counts_by_threshold = {
            threshold: _count_matches(ground_truth, [fuse_people(*pair, threshold) for pair in inputs])
            for threshold in _SCORE_THRESHOLDS.tolist()
        }
        recalls = []
        for rate in _FALSE_POSITIVES_PER_IMAGE:
            max_false_count = rate * len(ground_truth)
            best_count = max(
                (
                    true_count
                    for true_count, false_count in counts_by_threshold.values()
                    if false_count <= max_false_count
                ),
                default=0,
            )
            recalls.append(f"{best_count / person_count:.0%} ({best_count}) at {rate:g}")
        true_count, false_count = counts_by_threshold[NEW_TRACK_MIN_SCORE]
        yield (
            f"  {name}: recall {', '.join(recalls)} false positives per image. At the score that starts a track, "
            f"{true_count / person_count:.0%} ({true_count}) with {false_count} false."
        )


def _remove_detections(observation: Observation) -> Observation:
    return replace(observation, detections=_select_people(observation.detections, min_score=np.inf))


def _count_matches(ground_truth: list[Detections], predictions: list[Detections]) -> tuple[int, int]:
    """Return the numbers of true and false positives. A poorly localised box is a false positive."""
    kinds = [match.kind for match in compute_class_metrics(ground_truth, predictions, ["person"])["person"].matches]
    return kinds.count("true_positive"), kinds.count("false_positive") + kinds.count("mislocalized")
