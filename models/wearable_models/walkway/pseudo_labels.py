"""Complete partial labels with a teacher's predictions, which are computed once and cached on disk."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from wearable.io.files import make_directory, write_bytes_atomically
from wearable.messages import ImageArray
from wearable.vision.walkway.segmenter import compute_input_size
from wearable_models.progress import track_progress
from wearable_models.walkway.dataset import Annotation, WalkwaySample, resize_labels
from wearable_models.walkway.labels import LabelMap, encode_class_sets
from wearable_models.walkway.network import LogitFunction

_MAX_LOGIT_GAP = math.log(3)
"""A class stays possible if the teacher finds it at least a third as probable as its first choice."""


@dataclass(frozen=True)
class _CompletedAnnotation:
    original: Annotation | None
    prediction_path: Path

    def render_labels(self, width: int, height: int) -> LabelMap:
        """Where the teacher contradicts the dataset's labels, those are kept."""
        stored = cv2.imdecode(np.fromfile(self.prediction_path, np.uint8), cv2.IMREAD_UNCHANGED)
        predicted = resize_labels(np.asarray(stored, np.uint16), (width, height))
        if self.original is None:
            return predicted
        labels = self.original.render_labels(width, height)
        return np.where(labels & predicted, labels & predicted, labels)


def complete_labels(
    samples: Sequence[WalkwaySample], compute_logits: LogitFunction, cache_directory: Path
) -> list[WalkwaySample]:
    """Return `samples` with their labels narrowed by the teacher. `cache_directory` must belong to one teacher."""
    make_directory(cache_directory)
    completed_samples = []
    for sample in track_progress(samples, "Labelling images with the teacher"):
        status = sample.path.stat()
        cache_key = repr((str(sample.path.resolve()), status.st_size, status.st_mtime_ns))
        prediction_path = cache_directory / f"{hashlib.sha256(cache_key.encode()).hexdigest()[:32]}.png"
        if not prediction_path.exists():
            class_sets = _predict_class_sets(compute_logits, sample.read_pair()[0])
            write_bytes_atomically(prediction_path, cv2.imencode(".png", class_sets)[1].tobytes())
        completed_samples.append(replace(sample, annotation=_CompletedAnnotation(sample.annotation, prediction_path)))
    return completed_samples


def _predict_class_sets(compute_logits: LogitFunction, image: ImageArray) -> LabelMap:
    logits = cv2.resize(compute_logits(image), compute_input_size(image.shape[1], image.shape[0]))
    return encode_class_sets(logits >= logits.max(axis=2, keepdims=True) - _MAX_LOGIT_GAP)
