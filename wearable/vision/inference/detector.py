"""The object detector: an image in, labelled boxes out."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from msgspec.structs import replace
from numpy.typing import NDArray

from wearable.class_definitions import build_class_table, complete_definitions
from wearable.config import CPU_PROVIDER
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.images import convert_to_bgr, read_image, read_image_or_counts
from wearable.messages import Detections, FloatArray, ImageArray
from wearable.object_classes import ObjectGroup, get_object_class
from wearable.vision.inference.input_image import resize_for_detector
from wearable.vision.inference.model_file import INPUT_NAME, load_model
from wearable.vision.inference.yolo_decoder import STRIDES, compute_output_shapes, detect_objects, list_output_names
from wearable.vision.thermal.conversion import ThermalConverter

__all__ = ["DetectionResult", "Detections", "Detector"]

_BOX_COLOUR_BGR = (0, 255, 255)


@dataclass(frozen=True)
class DetectionResult(Detections):
    """Detections, with the image in which they were found."""

    image: ImageArray = field(repr=False, compare=False)

    def plot(self, conf: float = 0.4) -> ImageArray:
        """Return a BGR copy of the image, with the boxes that score `conf` or more, their labels and their scores."""
        canvas = self.image.copy()
        thickness = max(round(max(canvas.shape[:2]) / 500), 1)
        rows = zip(self.boxes.round().astype(int).tolist(), self.scores.tolist(), self.labels, strict=True)
        for (x1, y1, x2, y2), score, label in rows:
            if score >= conf:
                cv2.rectangle(canvas, (x1, y1), (x2, y2), _BOX_COLOUR_BGR, thickness)
                origin = (x1, max(y1 - 3 * thickness, 12 * thickness))
                text = f"{label} {score:.2f}"
                cv2.putText(
                    canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * thickness, _BOX_COLOUR_BGR, thickness
                )
        return canvas


class Detector:
    """`Detector("lowlight")(image)` returns `.boxes` in image pixels, `.scores` and `.labels`, best score first."""

    def __init__(
        self,
        model: str | Path = "lowlight",
        threads: int = 1,
        conf: float | None = None,
        provider: str = CPU_PROVIDER,
        imgsz: int | None = None,
    ) -> None:
        """`conf` is the minimum score, and `imgsz` the input's longer side. The defaults are stored in the model."""
        if threads < 1:
            raise UserError(f"threads is {threads}. Give 1 or more.")
        if conf is not None and not 0 <= conf <= 1:
            raise UserError(f"The confidence threshold is {conf}. Give a number from 0 to 1.")
        if imgsz is not None and not 32 <= imgsz <= 4096:
            raise UserError(f"imgsz is {imgsz}. Give a number of pixels from 32 to 4096.")
        self._session, info = load_model(model, threads, provider=provider)
        self.info = replace(
            info,
            input_size=imgsz or info.input_size,
            class_definitions=complete_definitions(info.classes, info.class_definitions),
        )
        self.conf = info.conf if conf is None else conf
        self._output_names = list_output_names(len(info.branches))
        probe_size = 2 * STRIDES[-1]
        self._session.validate_outputs(
            inputs={INPUT_NAME: np.zeros((1, probe_size, probe_size, 3), np.uint8)},
            expected_shapes=compute_output_shapes(
                probe_size, len(info.classes) - info.added_class_count, info.branches
            ),
        )

    def __call__(self, image: NDArray[Any] | PIL.Image.Image | str | os.PathLike[str]) -> DetectionResult:
        """`image` is a BGR or grey array, a PIL image, or the path of an image file."""
        is_thermal = self.info.camera == "thermal"
        if isinstance(image, str | os.PathLike):
            path = expand_path(os.fspath(image))
            image = read_image_or_counts(path) if is_thermal else read_image(path)
        elif isinstance(image, PIL.Image.Image):
            image = _convert_pil_image(image)
        bgr_image = ThermalConverter()(image) if is_thermal else convert_to_bgr(image)
        info = self.info
        resized_image = resize_for_detector(bgr_image, info.input_size, info.camera)
        detections = detect_objects(
            self.network, bgr_image, resized_image, info.classes, self.conf, info.iou, info.branches
        )
        return DetectionResult(detections.boxes, detections.scores, detections.labels, bgr_image)

    def require_person_class(self, model_name: str) -> None:
        """Raise UserError unless the model can guide a wearer."""
        class_table = build_class_table(self.info.class_definitions)
        if not any(get_object_class(label, class_table).group is ObjectGroup.PERSON for label in self.info.classes):
            raise UserError(
                f"{model_name} has no person class, so it would be silent on a busy pavement. "
                "Add your classes to a shipped model with: wearable train --data DATA.yaml"
            )

    def network(self, batch: ImageArray) -> list[FloatArray]:
        """Run the network alone on (1, height, width, 3) uint8. The outputs are in `list_output_names` order."""
        outputs = self._session.run_inference({INPUT_NAME: batch}, self._output_names)
        return [outputs[name] for name in self._output_names]


def _convert_pil_image(image: PIL.Image.Image) -> NDArray[Any]:
    """Return upright BGR, or uint16 for grey of more than 8 bits, which a conversion to RGB would clip."""
    upright = PIL.ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):
        return np.asarray(upright).astype(np.uint16)
    return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
