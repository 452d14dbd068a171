"""Append a checkpoint's branches to the ONNX graph of its frozen detector, which is otherwise left as it is."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from onnx import compose, helper
from ultralytics.nn.tasks import DetectionModel

from wearable.messages import ImageArray
from wearable.vision.inference.yolo_decoder import BRANCH_STRIDES, get_branch_prefix
from wearable_export.onnx_graph import write_onnx
from wearable_export.quantization import quantize_graph
from wearable_models.architectures.branch import FEATURE_LAYER_INDICES, DetectionBranch, forward_backbone
from wearable_models.architectures.detector import to_input_tensor
from wearable_models.compression.simplification import remove_pruned_channels
from wearable_models.progress import track_progress

_INPUT_NAMES = [f"features{index}" for index in FEATURE_LAYER_INDICES]
_OUTPUT_NAMES = [f"{kind}{stride}" for stride in BRANCH_STRIDES for kind in ("boxes", "scores")]


@torch.no_grad()
def append_branches(
    graph: onnx.GraphProto, model: DetectionModel, calibration_batches: Sequence[ImageArray] | None, directory: Path
) -> None:
    """The branches are quantised to INT8 unless `calibration_batches` is None. `directory` takes temporary files."""
    backbone = remove_pruned_channels(model)
    feeds = []
    for batch in track_progress(calibration_batches or (), "Calibrating on images"):
        features = forward_backbone(backbone, to_input_tensor(torch.from_numpy(batch)))
        feeds.append({name: level.contiguous().numpy() for name, level in zip(_INPUT_NAMES, features, strict=True)})
    feature_names = [_find_layer_output(graph, index) for index in FEATURE_LAYER_INDICES]
    example_features = forward_backbone(backbone, torch.zeros(1, 3, 64, 96))
    for branch_index, branch in enumerate(model.branches):
        path = directory / "branch"
        _write_branch_graph(branch, example_features, path)
        if calibration_batches is not None:
            # A branch has its largest activations on its objects, so clipping those costs several points of AP50.
            quantize_graph(path, directory / "branch-int8", feeds, clip_outliers=False)
            path = directory / "branch-int8"
        branch_graph = compose.add_prefix_graph(onnx.load(path).graph, get_branch_prefix(branch_index))
        for feature_name, branch_input in zip(feature_names, branch_graph.input, strict=True):
            graph.node.append(helper.make_node("Identity", [feature_name], [branch_input.name]))
        graph.node.extend(branch_graph.node)
        graph.initializer.extend(branch_graph.initializer)
        graph.output.extend(branch_graph.output)


def _write_branch_graph(branch: DetectionBranch, example_features: list[torch.Tensor], path: Path) -> None:
    dynamic_axes = {name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in _INPUT_NAMES}
    dynamic_axes |= {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in _OUTPUT_NAMES}
    write_onnx(branch.eval(), dict(zip(_INPUT_NAMES, example_features, strict=True)), _OUTPUT_NAMES, dynamic_axes, path)


def _find_layer_output(graph: onnx.GraphProto, layer_index: int) -> str:
    """Return the last tensor in a layer's scope. In an INT8 graph, that is the output of its DequantizeLinear."""
    scope = f"/model.{layer_index}/"
    return str(next(node.output[0] for node in reversed(graph.node) if node.output[0].startswith(scope)))
