"""Check that a detector still finds the people and vehicles that a reference detector finds, and likewise
that a walkway model still finds obstacles.

The reference's confident detections serve as labels, so any images will do. The built-in ones are rendered.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np

from wearable.class_definitions import build_class_table
from wearable.demo.scene import render_frame
from wearable.demo.street import Street
from wearable.deploy.detection_matching import MATCH_IOU_THRESHOLD, match_detections
from wearable.deploy.selftest import BUNDLED_MODEL_NAMES
from wearable.errors import UserError
from wearable.messages import CameraModality, Detections, ImageArray
from wearable.object_classes import ClassTable, ObjectGroup, get_object_class
from wearable.vision.inference.detector import Detector
from wearable.vision.walkway.segmenter import WalkwaySegmenter
from wearable.walkway_messages import SurfaceClass

ROAD_USER_GROUPS = (ObjectGroup.PERSON, ObjectGroup.TWO_WHEELER, ObjectGroup.VEHICLE)
MIN_RECALL = 0.9
_REFERENCE_MIN_SCORE = 0.6
_CANDIDATE_MIN_SCORE = 0.4
"""Guidance trusts a track from this score."""
_MIN_REFERENCE_COUNT = 5
_MIN_OBSTACLE_LOGIT_MARGIN = 2.0
"""By this much the reference must prefer an obstacle class to every other class."""
_SCENE_TIMES_S = (2.0, 4.0, 6.5, 7.5, 8.0, 8.5, 9.0, 10.5)
_OVERRIDE_REMEDY = "Train with the default recipe, which keeps them, or add --allow-regression."

type DetectFunction = Callable[[ImageArray], Detections]


def is_road_user(label: str) -> bool:
    return get_object_class(label).group in ROAD_USER_GROUPS


def render_reference_images(camera: CameraModality = "visible") -> Iterator[ImageArray]:
    """Yield BGR views of the demo street with two pedestrians and a car. Half are mirrored and dimmer."""
    rng = np.random.default_rng(0)
    street = Street(rng)
    for is_mirrored in (False, True):
        for t in _SCENE_TIMES_S:
            image = render_frame(street, t, rng)
            if is_mirrored:
                image = cv2.convertScaleAbs(cv2.flip(image, 1), alpha=0.6)
            if camera == "thermal":
                image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
            yield image


def count_retained_objects(
    reference: DetectFunction, candidate: DetectFunction, images: Iterable[ImageArray], class_table: ClassTable
) -> dict[str, tuple[int, int]]:
    """Return, for each group, how many of the reference's confident detections the candidate has, and of how many."""

    def select_by_group(detections: Detections, min_score: float) -> Detections:
        groups = tuple(str(get_object_class(label, class_table).group) for label in detections.labels)
        return Detections(detections.boxes, detections.scores, groups).select_rows(detections.scores >= min_score)

    expected_counts: Counter[str] = Counter()
    retained_counts: Counter[str] = Counter()
    for image in images:
        expected = select_by_group(reference(image), _REFERENCE_MIN_SCORE)
        if len(expected):
            ious, _ = match_detections(expected, select_by_group(candidate(image), _CANDIDATE_MIN_SCORE))
            expected_counts.update(expected.labels)
            retained_counts.update(expected.select_rows(ious >= MATCH_IOU_THRESHOLD).labels)
    return {group: (retained_counts[group], count) for group, count in expected_counts.items()}


def is_regression(retained_count: int, expected_count: int) -> bool:
    return expected_count >= _MIN_REFERENCE_COUNT and retained_count < MIN_RECALL * expected_count


def check_retention(candidate: Detector, model_name: str, extra_images: Iterable[ImageArray] = ()) -> str:
    """Compare `candidate` with the shipped model for its camera. Return a summary, or raise UserError."""
    info = candidate.info
    class_table = build_class_table(info.class_definitions)
    reference_name = BUNDLED_MODEL_NAMES[info.camera]
    groups = {get_object_class(label, class_table).group for label in info.classes}
    for group in (ObjectGroup.PERSON, ObjectGroup.VEHICLE):
        if group not in groups:
            raise UserError(f"{model_name} has no {group} class, unlike {reference_name}. {_OVERRIDE_REMEDY}")
    reference = Detector(reference_name, imgsz=info.input_size)
    images = [*render_reference_images(info.camera), *extra_images]
    counts = count_retained_objects(reference, candidate, images, class_table)
    summaries = []
    for group in ROAD_USER_GROUPS:
        if group in counts:
            retained_count, expected_count = counts[group]
            summaries.append(f"{retained_count} of {expected_count} in the group {group}")
            if is_regression(retained_count, expected_count):
                raise UserError(
                    f"{model_name} finds only {summaries[-1]} that {reference_name} finds in {len(images)} test "
                    f"images. {_OVERRIDE_REMEDY}"
                )
    return f"Of what {reference_name} finds in {len(images)} test images, it finds {', '.join(summaries) or 'none'}."


def check_walkway_retention(
    candidate: WalkwaySegmenter, model_name: str, extra_images: Iterable[ImageArray] = ()
) -> str:
    """Compare `candidate`'s obstacles with the shipped model's. Return a summary, or raise UserError."""
    reference = WalkwaySegmenter()
    images = [*render_reference_images(), *extra_images]
    is_obstacle_class = np.array([SurfaceClass.STAIRS <= value <= SurfaceClass.ROAD_USER for value in SurfaceClass])
    expected_count = 0
    retained_count = 0
    for image in images:
        logits = reference.compute_logits(image)
        margins = logits[..., is_obstacle_class].max(axis=2) - logits[..., ~is_obstacle_class].max(axis=2)
        is_expected = margins >= _MIN_OBSTACLE_LOGIT_MARGIN
        expected_count += int(is_expected.sum())
        retained_count += int(is_obstacle_class[candidate.segment(image)[is_expected]].sum())
    summary = (
        f"{model_name} marks {retained_count / max(expected_count, 1):.0%} of the stairs and obstacles that walkway "
        f"marks in {len(images)} test images."
    )
    if is_regression(retained_count, expected_count):
        raise UserError(f"{summary} Train from the shipped weights on more varied images, or add --allow-regression.")
    return summary
