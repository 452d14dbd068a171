"""Disabled (pruned) channels, and the convolutions that consume them.

A disabled channel has zero weights and a bias that ReLU maps to zero. It receives no gradient, so it stays disabled
through later training, and the network and its checkpoints keep their tensor shapes.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from wearable_models.architectures.detector import forward_raw_heads
from wearable_models.architectures.hooks import register_hooks

_DISABLED_BIAS = -10.0


def disable_channels(layer: Conv, channel_indices: Sequence[int]) -> None:
    for tensor in (layer.conv.weight, layer.bn.weight, layer.bn.running_mean):
        tensor[channel_indices] = 0
    layer.bn.bias[channel_indices] = _DISABLED_BIAS


def get_active_channel_mask(layer: Conv) -> Tensor:
    """Return a boolean (out_channels,) mask. The layer's batch norm may be fused or not."""
    bias = layer.bn.bias if layer.conv.bias is None else layer.conv.bias
    is_active: Tensor = layer.conv.weight.flatten(1).any(1) | (bias > _DISABLED_BIAS / 2)
    return is_active


def list_convolutions(model: DetectionModel) -> list[nn.Conv2d]:
    """Return every convolution that `forward_raw_heads` runs."""
    return [module for name, module in model.named_modules() if isinstance(module, nn.Conv2d) and ".dfl" not in name]


def trace_channel_consumers(model: DetectionModel, output_masks: Mapping[Conv, Tensor]) -> dict[nn.Conv2d, Tensor]:
    """Return, for each convolution, a mask of the input channels that come from the channels in `output_masks`."""
    markers = {layer: torch.where(mask, torch.nan, 0) for layer, mask in output_masks.items()}
    return {conv: values.isnan() for conv, values in trace_input_values(model, markers).items()}


def trace_input_values(model: DetectionModel, output_values: Mapping[Conv, Tensor]) -> dict[nn.Conv2d, Tensor]:
    """Replace the output of layers with constant (channels,) values, and return each convolution's input channels."""
    input_values: dict[nn.Conv2d, Tensor] = {}

    def replace_output(values: Tensor, _layer: Conv, _inputs: object, output: Tensor) -> Tensor:
        return values[:, None, None].expand_as(output)

    def record_input(conv: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor:
        values = inputs[0][0, :, 0, 0]
        # SPD-Conv's weight has four input channels for each channel of its input tensor.
        input_values[conv] = values.repeat_interleave(conv.weight.shape[1] // len(values))
        return inputs[0].nan_to_num()

    with (
        register_hooks({layer: partial(replace_output, values) for layer, values in output_values.items()}),
        register_hooks(dict.fromkeys(list_convolutions(model), record_input), pre_forward=True),
    ):
        forward_raw_heads(model, torch.zeros(1, 3, 32, 32))
    return input_values
