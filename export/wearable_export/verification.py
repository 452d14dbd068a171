"""The checks that an exported detector must pass before it replaces the output file."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from ultralytics.nn.tasks import DetectionModel

from wearable.class_definitions import build_class_table
from wearable.deploy.selftest import BUNDLED_MODEL_NAMES
from wearable.diagnostics import retention
from wearable.errors import UserError
from wearable.messages import Detections, ImageArray
from wearable.object_classes import get_object_class
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import INPUT_NAME
from wearable.vision.inference.session import OnnxSession
from wearable.vision.inference.yolo_decoder import OUTPUT_NAMES
from wearable_models.data.dataset import DetectionDataset
from wearable_models.evaluation import scoring

MAX_LOSS_AP50 = 1.5
"""Between the checkpoint and its export."""
MAX_REGRESSION_AP50 = 2.0
"""Between the shipped model and a model fine-tuned from it, on people and on vehicles."""
_MIN_SCORED_BOX_COUNT = 30
"""With fewer boxes, one box moves AP50 by more than MAX_REGRESSION_AP50."""
_QUANTIZATION_REMEDY = "Calibrate on more typical images, or add --fp32."


class QuantizationLossError(UserError):
    """The exported file is less accurate than its checkpoint."""


def verify_accuracy(
    detect_with_checkpoint: scoring.DetectFunction,
    exported: Detector,
    dataset: DetectionDataset | None,
    classes: Sequence[str],
    images: Sequence[ImageArray],
) -> None:
    """Compare AP50 for `classes` on `dataset` or, if it has no such boxes, the confident detections in `images`."""
    if not dataset or not dataset.count_boxes(*classes):
        class_table = build_class_table(exported.info.class_definitions)
        counts = retention.count_retained_objects(detect_with_checkpoint, exported, images, class_table).values()
        retained_count = sum(retained for retained, _ in counts)
        expected_count = sum(expected for _, expected in counts)
        summary = f"The export keeps {retained_count} of the checkpoint's {expected_count} confident detections"
        if retention.is_regression(retained_count, expected_count):
            raise QuantizationLossError(f"{summary}. {_QUANTIZATION_REMEDY}")
        print(f"{summary}. To compare AP50, give --data with a labelled val split.", flush=True)
        return
    checkpoint_ap50 = scoring.compute_weighted_ap50(detect_with_checkpoint, dataset, classes, "Scoring the checkpoint")
    exported_ap50 = scoring.compute_weighted_ap50(exported, dataset, classes, "Scoring the export")
    print(f"AP50 on val: checkpoint {checkpoint_ap50:.1f}, exported {exported_ap50:.1f}.", flush=True)
    if checkpoint_ap50 - exported_ap50 > MAX_LOSS_AP50:
        raise QuantizationLossError(
            f"The export lost {checkpoint_ap50 - exported_ap50:.1f} AP50 points, over the limit of {MAX_LOSS_AP50}. "
            f"{_QUANTIZATION_REMEDY}"
        )


def verify_frozen_outputs(model: DetectionModel, exported: Detector, batches: Sequence[ImageArray]) -> None:
    """Require the main head's outputs to be bit-identical to those of the ONNX file that training started from."""
    base_session = OnnxSession(model.base_onnx, name="The checkpoint's starting model")
    for batch in batches:
        expected_outputs = base_session.run_inference({INPUT_NAME: batch}, OUTPUT_NAMES).values()
        if not all(map(np.array_equal, expected_outputs, exported.network(batch))):
            raise UserError("Adding the branches changed the starting model's outputs. Export with --fp32.")
    print(f"The starting model's outputs are unchanged, bit for bit: {', '.join(model.config.classes)}.", flush=True)


def verify_retention(
    exported: Detector, model_name: str, dataset: DetectionDataset | None, images: Sequence[ImageArray]
) -> None:
    """Compare people and vehicles with the shipped model: by agreement on `images`, and by AP50 on `dataset`."""
    print(retention.check_retention(exported, model_name, images), flush=True)
    if not dataset:
        return
    # Models name the same object differently, such as "person" and "person with dog", so whole groups are scored.
    class_table = build_class_table(exported.info.class_definitions)
    groups = {name: str(get_object_class(name, class_table).group) for name in dataset.classes}
    grouped_dataset = dataset.with_renamed_classes(groups)
    scored_groups = [
        str(group)
        for group in retention.ROAD_USER_GROUPS
        if grouped_dataset.count_boxes(group) >= _MIN_SCORED_BOX_COUNT
    ]
    if not scored_groups:
        return

    def detect_groups(detector: Detector, image: ImageArray) -> Detections:
        result = detector(image)
        labels = tuple(str(get_object_class(label, class_table).group) for label in result.labels)
        return Detections(result.boxes, result.scores, labels)

    reference_name = BUNDLED_MODEL_NAMES[exported.info.camera]
    reference = Detector(reference_name, conf=scoring.SCORING_CONF, imgsz=exported.info.input_size)
    reference_ap50, exported_ap50 = (
        scoring.compute_ap50(
            *scoring.detect_dataset(partial(detect_groups, detector), grouped_dataset, "Comparing the models"),
            scored_groups,
        )
        for detector in (reference, exported)
    )
    for group in scored_groups:
        scores = f"{reference_name} {reference_ap50[group]:.1f}, exported {exported_ap50[group]:.1f}"
        summary = f"AP50 of the group {group} on val: {scores}"
        if reference_ap50[group] - exported_ap50[group] > MAX_REGRESSION_AP50:
            raise UserError(
                f"{summary}, a loss of over {MAX_REGRESSION_AP50:g}. Train further, or add --allow-regression."
            )
        print(f"{summary}.", flush=True)
