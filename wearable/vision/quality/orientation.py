"""Detect a camera that is upside down or on its side.

A small classifier screens the video. When it favours another rotation, a probe runs the object detector on all four
rotations, since the detector finds far more in an upright image. A CUSUM test accumulates the evidence of both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from wearable.io.files import read_bytes
from wearable.messages import Detections, FloatArray, ImageArray
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY
from wearable.vision.inference.session import OnnxSession
from wearable.vision.preprocessing import PADDING_COLOUR, resize_image, resize_long_side

INPUT_NAME = "views"
OUTPUT_NAME = "logits"
INPUT_SIZE_PX = 64
_ROTATION_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
_QUARTER_TURNS = np.arange(4)
_TILE_SIZE_PX = 320
_TIMESTAMP_TOLERANCE_S = 0.02

type DetectFunction = Callable[[ImageArray], Detections]


@dataclass(frozen=True)
class OrientationConfig:
    """Evidence is a sum of log-likelihood ratios against the current orientation, one for each probe."""

    classifier_interval_s: float = 0.2
    idle_classifier_interval_s: float = 0.4
    """The interval while there is no evidence against the current orientation."""
    min_suspicion: float = -0.5
    """A probe runs only if the classifier's log ratio, less the log of 1 plus the detection strength, exceeds this."""
    probe_interval_s: float = 0.4
    probe_backoff_s: float = 1.6
    """The interval after a probe that found no evidence."""
    max_classifier_log_ratio: float = 1.1
    min_return_log_ratio: float = 0.3
    """The classifier's log ratio for the mounted orientation is at least this, so it cannot block a return."""
    min_strength_gain: float = 0.3
    """The classifier is confidently wrong when the camera points at the ground. A rotation therefore gains evidence,
    and is applied, only if its detection strength exceeds the current one by this much; the classifier then cannot
    count against it. A return to the mounted orientation needs no such gain."""
    max_log_ratio: float = 2.0
    detection_strength_floor: float = 0.15
    drift: float = 0.45
    """Subtracted from the evidence at each step, so that ambiguous views, such as bare ground, do not accumulate."""
    evidence_threshold: float = 2.9
    return_evidence_threshold: float = 1.5
    """The threshold for returning to the mounted orientation, which is the most probable one."""


def rotate_image(image: ImageArray, clockwise_deg: int) -> ImageArray:
    """Rotate by 0, 90, 180 or 270 degrees."""
    return cv2.rotate(image, _ROTATION_CODES[clockwise_deg]) if clockwise_deg else image


@cache
def _load_classifier() -> OnnxSession:
    path = WEIGHTS_DIRECTORY / "orientation.onnx"
    return OnnxSession(read_bytes(path), name=str(path))


def score_orientations(thumbnail: ImageArray) -> FloatArray:
    """Return (4,) log-likelihoods, up to a constant, that 0 to 3 clockwise quarter turns make `thumbnail` upright."""
    view = resize_image(thumbnail, (INPUT_SIZE_PX, INPUT_SIZE_PX))
    views = np.stack([rotate_image(view, -90 * turns % 360) for turns in range(4)])
    logits = _load_classifier().run_inference({INPUT_NAME: views}, [OUTPUT_NAME])[OUTPUT_NAME]
    # View i has i more anticlockwise turns than the thumbnail. The mean over the views cancels any bias of the network.
    view_indices = _QUARTER_TURNS[:, None]
    return np.asarray(logits[view_indices, (view_indices + _QUARTER_TURNS) % 4].mean(axis=0))


def _compute_detection_strength(scores: FloatArray) -> float:
    """Squaring lets a few confident detections outweigh many weak ones."""
    return float(scores @ scores)


def probe_detection_strengths(detector: DetectFunction, image: ImageArray) -> FloatArray:
    """Return (4,) detection strengths for 0 to 3 clockwise quarter turns of a BGR image, from one 2 by 2 mosaic."""
    tile = resize_long_side(image, _TILE_SIZE_PX)
    mosaic = np.full((2 * _TILE_SIZE_PX, 2 * _TILE_SIZE_PX, 3), PADDING_COLOUR[0], np.uint8)
    for turns in range(4):
        rotated_tile = rotate_image(tile, 90 * turns)
        top, left = (index * _TILE_SIZE_PX for index in divmod(turns, 2))
        mosaic[top : top + rotated_tile.shape[0], left : left + rotated_tile.shape[1]] = rotated_tile
    detections = detector(mosaic)
    x1, y1, x2, y2 = detections.boxes.T
    tile_indices = 2 * ((y1 + y2) // (2 * _TILE_SIZE_PX)) + (x1 + x2) // (2 * _TILE_SIZE_PX)
    return np.array([_compute_detection_strength(detections.scores[tile_indices == turns]) for turns in range(4)])


class OrientationEstimator:
    def __init__(self, detector: DetectFunction, config: OrientationConfig | None = None) -> None:
        self._detector = detector
        self._config = config or OrientationConfig()
        _load_classifier()
        self.correction_deg = 0
        """The clockwise rotation that makes the camera's frames upright."""
        self._evidence = np.zeros(4)
        """For 0 to 3 further clockwise quarter turns."""
        self._last_classifier_t = -math.inf
        self._last_probe_t = -math.inf

    @property
    def _mounted_turns(self) -> int:
        """The further clockwise quarter turns that cancel `correction_deg`."""
        return -self.correction_deg // 90 % 4

    def update_correction(self, image: ImageArray, thumbnail: ImageArray, detections: Detections, t: float) -> None:
        """Add a BGR image to which `correction_deg` has been applied, with its grey thumbnail and its detections."""
        config = self._config
        has_evidence = self._evidence.any()
        interval_s = config.classifier_interval_s if has_evidence else config.idle_classifier_interval_s
        if abs(t - self._last_classifier_t) < interval_s - _TIMESTAMP_TOLERANCE_S:
            return
        self._last_classifier_t = t
        scores = score_orientations(thumbnail)
        classifier_log_ratios = scores - scores[0]
        if turns := self._mounted_turns:
            classifier_log_ratios[turns] = max(classifier_log_ratios[turns], config.min_return_log_ratio)
        suspicion = classifier_log_ratios[1:].max() - math.log1p(_compute_detection_strength(detections.scores))
        if suspicion < config.min_suspicion:
            self._evidence = np.maximum(self._evidence - config.drift, 0)
            return
        probe_interval_s = config.probe_interval_s if has_evidence else config.probe_backoff_s
        if abs(t - self._last_probe_t) >= probe_interval_s - _TIMESTAMP_TOLERANCE_S:
            self._last_probe_t = t
            self._add_probe(image, classifier_log_ratios)

    def _add_probe(self, image: ImageArray, classifier_log_ratios: FloatArray) -> None:
        config = self._config
        strengths = probe_detection_strengths(self._detector, image)
        log_strengths = np.log(strengths + config.detection_strength_floor)
        detector_log_ratios = log_strengths - log_strengths[0]
        has_gain = strengths >= strengths[0] + config.min_strength_gain
        classifier_log_ratios = np.where(has_gain, np.maximum(classifier_log_ratios, 0), classifier_log_ratios)
        log_ratios = detector_log_ratios + np.minimum(classifier_log_ratios, config.max_classifier_log_ratio)
        is_supported = has_gain.copy()
        is_supported[self._mounted_turns] = True
        max_log_ratios = np.where(is_supported, config.max_log_ratio, config.drift)
        self._evidence = np.maximum(self._evidence + np.minimum(log_ratios, max_log_ratios) - config.drift, 0)

        # Several orientations can beat the current one, so the best for this image must itself have the evidence.
        best_turns = int(np.argmax(detector_log_ratios + classifier_log_ratios))
        correction_deg = (self.correction_deg + 90 * best_turns) % 360
        threshold = config.evidence_threshold if correction_deg else config.return_evidence_threshold
        if is_supported[best_turns] and self._evidence[best_turns] >= threshold:
            self.correction_deg = correction_deg
            self._evidence = np.zeros(4)
