"""Convert a detector to an equivalent one that computes and copies less, for inference only."""

import copy

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv
from ultralytics.nn.tasks import DetectionModel

from wearable_models.compression.channels import get_active_channel_mask, trace_channel_consumers


@torch.no_grad()
def remove_pruned_channels(model: DetectionModel) -> DetectionModel:
    """Return a copy in evaluation mode, with fused batch norms and without the channels that pruning disabled."""
    model = copy.deepcopy(model).eval().fuse(verbose=False)
    for index, layer in enumerate(model.model):
        if isinstance(layer, C2f):
            model.model[index] = SplitFreeC2f(layer)
    if not model.config.is_prunable:
        return model
    disabled_outputs = {layer: ~get_active_channel_mask(layer) for layer in model.modules() if isinstance(layer, Conv)}
    for conv, is_disabled in trace_channel_consumers(model, disabled_outputs).items():
        conv.weight = nn.Parameter(conv.weight[:, ~is_disabled])
    for layer, is_disabled in disabled_outputs.items():
        layer.conv.weight = nn.Parameter(layer.conv.weight[~is_disabled])
        layer.conv.bias = nn.Parameter(layer.conv.bias[~is_disabled])
    return model


class SplitFreeC2f(nn.Module):
    """C2f with two convolutions in place of one convolution and a split, which would copy the features."""

    def __init__(self, block: C2f) -> None:
        super().__init__()
        self.f = block.f
        self.bottlenecks = block.m
        self.join = block.cv2
        self.halves = nn.ModuleList(copy.deepcopy(block.cv1) for _ in range(2))
        unsplit = block.cv1.conv
        for half, weight, bias in zip(self.halves, unsplit.weight.chunk(2), unsplit.bias.chunk(2), strict=True):
            half.conv = nn.Conv2d(unsplit.in_channels, block.c, 1)
            half.conv.load_state_dict({"weight": weight, "bias": bias})
        # Only `join` consumes the last residual sum, and it also consumes the skip input: fold the sum into it.
        if block.m[-1].add:
            block.m[-1].add = False
            self.join.conv.weight[:, -2 * block.c : -block.c] += self.join.conv.weight[:, -block.c :]

    def forward(self, x: Tensor) -> Tensor:
        features = [half(x) for half in self.halves]
        for bottleneck in self.bottlenecks:
            features.append(bottleneck(features[-1]))
        output: Tensor = self.join(torch.cat(features, 1))
        return output
