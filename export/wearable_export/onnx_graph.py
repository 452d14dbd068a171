"""Write a detector as an FP32 ONNX graph from uint8 BGR pixels to raw head outputs."""

import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from wearable.vision.inference.model_file import INPUT_NAME
from wearable.vision.inference.yolo_decoder import OUTPUT_NAMES
from wearable_models.architectures.blocks import SPDConv2d
from wearable_models.architectures.detector import forward_raw_heads
from wearable_models.compression.simplification import remove_pruned_channels


class _FoldedSPDConv(nn.Module):
    """SPD-Conv as the equivalent stride-2 convolution with twice the kernel size, which needs no space-to-depth."""

    def __init__(self, conv: SPDConv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.pixel_shuffle(conv.weight, 2))
        self.bias = conv.bias
        self.padding = tuple(2 * cell_count for cell_count in conv.cell_padding)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = _AsymmetricallyPaddedConv.apply(x, self.weight, self.bias, *self.padding)
        return output


class _AsymmetricallyPaddedConv(torch.autograd.Function):
    """Exports as one Conv node with asymmetric `pads`. Torch would emit a separate Pad node, which copies the input."""

    @staticmethod
    def forward(_context: object, x: Tensor, weight: Tensor, bias: Tensor, pad_before: int, pad_after: int) -> Tensor:
        return F.conv2d(F.pad(x, (pad_before, pad_after) * 2), weight, bias, 2)

    @staticmethod
    def symbolic(graph: Any, x: object, weight: Any, bias: object, pad_before: int, pad_after: int) -> Any:
        kernel_shape = weight.type().sizes()[2:]
        pads = (pad_before, pad_before, pad_after, pad_after)
        return graph.op("Conv", x, weight, bias, kernel_shape_i=kernel_shape, pads_i=pads, strides_i=(2, 2))


class _Uint8InputDetector(nn.Module):
    """Takes uint8 BGR (1, height, width, 3). The channel swap and the 1/255 scale are folded into the stem weights."""

    def __init__(self, model: DetectionModel) -> None:
        super().__init__()
        self.net = remove_pruned_channels(model)
        for layer in self.net.model:
            if isinstance(getattr(layer, "conv", None), SPDConv2d):
                layer.conv = _FoldedSPDConv(layer.conv)
        stem = self.net.model[0].conv
        stem.weight.data = stem.weight.data.flip(1) / 255

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return forward_raw_heads(self.net, pixels.permute(0, 3, 1, 2).float())


def write_fp32_graph(model: DetectionModel, path: Path) -> None:
    output_names = list(OUTPUT_NAMES)
    dynamic_axes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in (INPUT_NAME, *output_names)}
    example_inputs = {INPUT_NAME: torch.zeros(1, 64, 96, 3, dtype=torch.uint8)}
    write_onnx(_Uint8InputDetector(model).eval(), example_inputs, output_names, dynamic_axes, path)


def write_onnx(
    network: nn.Module,
    example_inputs: dict[str, Tensor],
    output_names: list[str],
    dynamic_axes: dict[str, dict[int, str]],
    path: Path,
) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            tuple(example_inputs.values()),
            str(path),
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,
        )
