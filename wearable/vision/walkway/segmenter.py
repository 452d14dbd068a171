"""Run the walkway network. Training, calibration and evaluation share its preprocessing and decoding."""

import math
from pathlib import Path

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.vision.inference.model_file import INPUT_NAME, load_model
from wearable.vision.preprocessing import PADDING_MULTIPLE, resize_image
from wearable.walkway_messages import ClassMask, SurfaceClass

OUTPUT_NAME = "logits"
OUTPUT_STRIDE_PX = 4
REFERENCE_INPUT_SIZE = (416, 320)
"""The input's width and height for a 4:3 image. Other aspect ratios get about the same number of pixels."""
_MAX_INPUT_SIDE_PX = 1280
_MAX_INTERPOLATED_PIXEL_COUNT = 1920 * 1080
"""Bounds the memory for upsampled logits, which take 40 bytes per pixel."""


class WalkwaySegmenter:
    """Holds no state between images, so pipelines may share one."""

    def __init__(self, model: str | Path = "walkway", threads: int = 1) -> None:
        self._session, self.info = load_model(model, threads, task="walkway")
        cell_count = PADDING_MULTIPLE // OUTPUT_STRIDE_PX
        self._session.validate_outputs(
            {INPUT_NAME: np.zeros((1, PADDING_MULTIPLE, PADDING_MULTIPLE, 3), np.uint8)},
            expected_shapes={OUTPUT_NAME: (1, cell_count, cell_count, len(SurfaceClass))},
        )

    def compute_logits(self, image: ImageArray) -> FloatArray:
        """Return float32 (rows, columns, classes) for a BGR image. The cells cover all of it, with no padding."""
        outputs = self._session.run_inference({INPUT_NAME: make_input_batch(image)}, [OUTPUT_NAME])
        logits: FloatArray = outputs[OUTPUT_NAME][0]
        return logits

    def segment(self, image: ImageArray) -> ClassMask:
        """Return the class of each cell of `compute_logits`."""
        return classify_cells(self.compute_logits(image))


def classify_cells(logits: FloatArray) -> ClassMask:
    """Return the (rows, columns) best class of (rows, columns, classes) `logits`."""
    return np.asarray(logits.argmax(axis=2), np.uint8)


def compute_input_size(image_width: int, image_height: int) -> tuple[int, int]:
    """Return the input's width and height. Rounding each to the largest stride stretches the image slightly."""
    scale = math.sqrt(math.prod(REFERENCE_INPUT_SIZE) / (image_width * image_height))

    def round_side(side_px: int) -> int:
        rounded_px = PADDING_MULTIPLE * round(side_px * scale / PADDING_MULTIPLE)
        return min(max(rounded_px, PADDING_MULTIPLE), _MAX_INPUT_SIDE_PX)

    return round_side(image_width), round_side(image_height)


def make_input_batch(image: ImageArray) -> ImageArray:
    """Return uint8 (1, height, width, 3) at the size of `compute_input_size`."""
    height, width = image.shape[:2]
    return np.ascontiguousarray(resize_image(image, compute_input_size(width, height)))[None]


def decode_mask(logits: FloatArray, size: tuple[int, int]) -> ClassMask:
    """Return the mask at `size`, (width, height). Interpolating logits keeps edges that fall between two cells."""
    scale = min(math.sqrt(_MAX_INTERPOLATED_PIXEL_COUNT / math.prod(size)), 1)
    interpolated_size = [max(round(side * scale), 1) for side in size]
    interpolated_logits = cv2.resize(logits, interpolated_size, interpolation=cv2.INTER_LINEAR)
    mask = classify_cells(np.asarray(interpolated_logits, np.float32))
    return np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
