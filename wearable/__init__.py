"""A night-time walking assistant for blind pedestrians."""

import os
import pkgutil
from typing import TYPE_CHECKING

# onnxruntime sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenCV and its FFmpeg would log their own errors to stderr, beside the one line of a UserError.
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "2")
# The matrices are small, so a BLAS thread pool would only busy-wait.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from wearable.errors import UserError

if TYPE_CHECKING:
    from wearable.messages import Detections
    from wearable.vision.inference.detector import Detector

__all__ = ["Detections", "Detector", "UserError"]
_TRAINING_FUNCTIONS = {
    "train": "wearable_models.training.train:train_model",
    "evaluate": "wearable_models.evaluation.evaluate:evaluate_model",
    "export": "wearable_export.export:export_model",
}
"""These need the `train` extra, so `from wearable import *` leaves them out."""


def __getattr__(name: str) -> object:
    """Import NumPy, OpenCV, onnxruntime and torch lazily, on first access to a name that needs them."""
    if name in _TRAINING_FUNCTIONS:
        return pkgutil.resolve_name(_TRAINING_FUNCTIONS[name])
    if name in __all__:
        from wearable.vision.inference import detector

        return getattr(detector, name)
    raise AttributeError(f"module 'wearable' has no attribute {name!r}")
