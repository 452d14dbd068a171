"""Load the signal and crosswalk networks."""

import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.vision.crossing.crosswalk import GROUND_VIEW_SIZE, CrosswalkNetwork
from wearable.vision.crossing.signal_reader import CROP_SIZE_PX, FINDER_STRIDE_PX, SIGNAL_CLASSES, SignalReader
from wearable.vision.inference.model_file import load_model

_MAX_STRIP_AREA_PX = 200_000
_MIN_STRIP_CELL_COUNT = 16
_FINDER_RECEPTIVE_RADIUS_PX = 32


class _SignalNetworks:
    """The finder and the classifier share one ONNX graph. To run one, the other's input is an empty batch."""

    def __init__(self, model: str) -> None:
        self._session, _ = load_model(model, threads=1, task="signals")
        self._empty_inputs = {
            "pictures": np.zeros((0, FINDER_STRIDE_PX, FINDER_STRIDE_PX, 3), np.uint8),
            "crops": np.zeros((0, CROP_SIZE_PX, CROP_SIZE_PX, 3), np.uint8),
        }
        self._session.validate_outputs(
            self._empty_inputs, expected_shapes={"cells": (0, 1, 1, 4), "readings": (0, len(SIGNAL_CLASSES) + 3)}
        )

    def run_classifier(self, crops: ImageArray) -> FloatArray:
        return self._session.run_inference(self._empty_inputs | {"crops": crops}, ["readings"])["readings"]

    def run_finder(self, batch: ImageArray) -> FloatArray:
        """Run in overlapping strips. One pass gives the same cells, but needs 40 bytes per pixel.

        The longer side is the one divided, since that minimises the overlapping area.
        """
        height, width = batch.shape[1:3]
        axis = 1 if height > width else 2
        length, breadth = max(height, width), min(height, width)
        stride = FINDER_STRIDE_PX
        strip_length = max(_MAX_STRIP_AREA_PX // breadth // stride, _MIN_STRIP_CELL_COUNT) * stride
        if length <= strip_length + 2 * _FINDER_RECEPTIVE_RADIUS_PX:
            return self._run_finder_once(batch)
        strip_cells = []
        for start in range(0, length, strip_length):
            overlap = min(start, _FINDER_RECEPTIVE_RADIUS_PX)
            pixel_range = slice(start - overlap, start + strip_length + _FINDER_RECEPTIVE_RADIUS_PX)
            cell_range = slice(overlap // stride, (overlap + strip_length) // stride)
            leading_axes = (slice(None),) * axis
            cells = self._run_finder_once(np.ascontiguousarray(batch[*leading_axes, pixel_range]))
            strip_cells.append(cells[*leading_axes, cell_range].copy())
        return np.concatenate(strip_cells, axis=axis)

    def _run_finder_once(self, batch: ImageArray) -> FloatArray:
        return self._session.run_inference(self._empty_inputs | {"pictures": batch}, ["cells"])["cells"]


def load_signal_reader(model: str) -> SignalReader:
    networks = _SignalNetworks(model)
    return SignalReader(finder_network=networks.run_finder, classifier_network=networks.run_classifier)


def load_crosswalk_network(model: str) -> CrosswalkNetwork:
    session, _ = load_model(model, threads=1, task="crosswalk")
    session.validate_outputs({"views": np.zeros((1, *GROUND_VIEW_SIZE[::-1]), np.uint8)}, {"crosswalks": (1, 5)})
    return lambda views: session.run_inference({"views": views}, ["crosswalks"])["crosswalks"]
