"""Runs a model on one image, to compare its outputs between the sending and the receiving machine."""

from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from wearable.config import DEFAULT_FOV_DEG
from wearable.deploy.detection_matching import MATCH_IOU_THRESHOLD, match_detections
from wearable.geometry.intrinsics import compute_focal_length
from wearable.messages import Detections, ImageArray
from wearable.vision.crossing.crosswalk import warp_to_ground_view
from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import read_model_info
from wearable.vision.walkway.segmenter import WalkwaySegmenter

ModelSlot = Literal["visible", "thermal", "signals", "crosswalk", "walkway"]
"""A device holds one model of each kind."""
BUNDLED_MODEL_NAMES: dict[ModelSlot, str] = {
    "visible": "lowlight",
    "thermal": "thermal",
    "signals": "signals",
    "crosswalk": "crosswalk",
    "walkway": "walkway",
}
CONFIDENT_SCORE = 0.4
MAX_SCORE_DIFFERENCE = 0.15
"""INT8 rounding differs between processors, which can change a score by several hundredths."""
_DETECTOR_MIN_SCORE = 0.01
_MAX_LOGIT_DIFFERENCE = 0.5
_WALKWAY_GRID_SIZE = (4, 4)
"""Walkway logits are averaged over the cells of this grid, in which rounding differences cancel."""


class SelfTestOutput(msgspec.Struct, frozen=True):
    """Part of the wire format. A signal is a box labelled with its lamp state; `numbers` are raw network outputs."""

    labels: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()
    boxes: tuple[tuple[float, float, float, float], ...] = ()
    numbers: tuple[float, ...] = ()

    @property
    def detections(self) -> Detections:
        return Detections(np.array(self.boxes).reshape(-1, 4), np.array(self.scores), self.labels)

    @property
    def confident_detections(self) -> Detections:
        """The detections that the other machine must reproduce: all above CONFIDENT_SCORE, or else the best one."""
        detections = self.detections
        max_score = max(self.scores, default=0)
        min_score = CONFIDENT_SCORE if max_score >= CONFIDENT_SCORE else max(max_score, 5 * _DETECTOR_MIN_SCORE)
        return detections.select_rows(detections.scores >= min_score)


def infer_model_slot(model_path: Path) -> ModelSlot:
    info = read_model_info(model_path)
    return info.camera if info.task == "detect" else info.task


def run_self_test(model_path: Path, slot: ModelSlot, image: ImageArray) -> SelfTestOutput:
    """Run the model through the same inference code as `wearable run`."""
    if slot == "walkway":
        logits = WalkwaySegmenter(model_path).compute_logits(image)
        grids = [cv2.resize(plane, _WALKWAY_GRID_SIZE, interpolation=cv2.INTER_AREA) for plane in cv2.split(logits)]
        return SelfTestOutput(numbers=tuple(np.ravel(grids).tolist()))
    grey = image.mean(axis=2).astype(np.uint8)
    if slot == "crosswalk":
        ground_view = warp_to_ground_view(grey, compute_focal_length(grey.shape[1], DEFAULT_FOV_DEG))
        return SelfTestOutput(numbers=tuple(load_crosswalk_network(str(model_path))(ground_view[None])[0].tolist()))
    if slot == "signals":
        signals = [signal for signal in load_signal_reader(str(model_path))(image) if signal.lamp != "unknown"]
        boxes = [
            (
                signal.x - signal.size_px / 2,
                signal.y - signal.size_px / 2,
                signal.x + signal.size_px / 2,
                signal.y + signal.size_px / 2,
            )
            for signal in signals
        ]
        return SelfTestOutput(tuple(signal.lamp for signal in signals), (1.0,) * len(signals), tuple(boxes))
    detections = Detector(model_path, conf=_DETECTOR_MIN_SCORE)(grey if slot == "thermal" else image)
    return SelfTestOutput(
        detections.labels, tuple(detections.scores.tolist()), tuple(map(tuple, detections.boxes.tolist()))
    )


def describe_mismatch(expected: SelfTestOutput, actual: SelfTestOutput) -> str | None:
    """Describe the first difference that INT8 rounding does not explain, or return None."""
    if len(expected.numbers) != len(actual.numbers) or not np.allclose(
        expected.numbers, actual.numbers, rtol=0.1, atol=_MAX_LOGIT_DIFFERENCE
    ):
        return "its outputs differ"
    for confident, other, verb in (
        (expected.confident_detections, actual, "misses"),
        (actual.confident_detections, expected, "adds"),
    ):
        for label, score, iou, score_difference in zip(
            confident.labels, confident.scores, *match_detections(confident, other.detections), strict=True
        ):
            if iou < MATCH_IOU_THRESHOLD:
                return f"it {verb} a box of '{label}' with the score {score:.2f}"
            if not score_difference <= MAX_SCORE_DIFFERENCE:
                return f"the score of a box of '{label}' differs by {score_difference:.2f}"
    return None
