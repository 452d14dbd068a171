"""ONNX export of the signal and crosswalk networks. They are small enough to stay in FP32."""

import copy
from pathlib import Path

import numpy as np
import torch

from wearable.errors import UserError
from wearable.vision.crossing.crosswalk import GROUND_VIEW_SIZE
from wearable.vision.crossing.signal_reader import CROP_SIZE_PX, SIGNAL_CLASSES
from wearable.vision.inference.model_file import ModelInfo, load_model
from wearable_export.onnx_graph import write_onnx
from wearable_models.crossing.networks import CrossingNet, SignalNet

# The tensor names are part of the model file format.
_EXAMPLE_INPUT_SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "signals": {"pictures": (2, 64, 96, 3), "crops": (2, CROP_SIZE_PX, CROP_SIZE_PX, 3)},
    "crosswalk": {"views": (1, *GROUND_VIEW_SIZE[::-1])},
}
_OUTPUT_NAMES = {"signals": ["cells", "readings"], "crosswalk": ["crosswalks"]}
_DYNAMIC_AXES = {
    "pictures": {0: "pictures", 1: "rows", 2: "columns"},
    "crops": {0: "crops"},
    "cells": {0: "pictures", 1: "cell_rows", 2: "cell_columns"},
    "readings": {0: "crops"},
}
_MAX_OUTPUT_ERROR = 0.01


def build_model_info(network: CrossingNet) -> ModelInfo:
    classes = SIGNAL_CLASSES if network.task == "signals" else (network.task,)
    return ModelInfo(classes, task=network.task, precision="fp32", training_data=network.training_data)


def write_crossing_onnx(network: CrossingNet, path: Path) -> None:
    inputs = _make_example_inputs(network)
    output_names = _OUTPUT_NAMES[network.task]
    dynamic_axes = {name: _DYNAMIC_AXES[name] for name in (*inputs, *output_names) if name in _DYNAMIC_AXES}
    if isinstance(network, SignalNet):
        network = copy.deepcopy(network)
        network.fold_finder_normalization()
    write_onnx(network, inputs, output_names, dynamic_axes, path)


@torch.no_grad()
def verify_crossing_export(network: CrossingNet, path: Path) -> None:
    """Raise UserError unless the ONNX file at `path` reproduces `network` on random inputs."""
    inputs = _make_example_inputs(network)
    session, _ = load_model(path, 1, network.task)
    expected_outputs = network(*inputs.values())
    if not isinstance(expected_outputs, tuple):
        expected_outputs = (expected_outputs,)
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    actual_outputs = session.run_inference(arrays, _OUTPUT_NAMES[network.task])
    for expected, (name, actual) in zip(expected_outputs, actual_outputs.items(), strict=True):
        if not np.allclose(expected.numpy(), actual, atol=_MAX_OUTPUT_ERROR):
            raise UserError(
                f"The exported output '{name}' differs from the checkpoint's by more than {_MAX_OUTPUT_ERROR}. "
                "Check that its training did not diverge."
            )


def _make_example_inputs(network: CrossingNet) -> dict[str, torch.Tensor]:
    rng = np.random.default_rng(0)
    shapes = _EXAMPLE_INPUT_SHAPES[network.task]
    return {name: torch.from_numpy(rng.integers(0, 256, shape, np.uint8)) for name, shape in shapes.items()}
