"""Cross-layer equalisation (Nagel et al.): rescale channels so that each uses the whole 8-bit range of its tensor.

ReLU commutes with a positive scale, so a channel can be multiplied by any gain that its consumers divide out again.
"""

from collections.abc import Iterable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from wearable.messages import ImageArray
from wearable_models.architectures.branch import FEATURE_LAYER_INDICES
from wearable_models.architectures.detector import forward_raw_heads, to_input_tensor
from wearable_models.architectures.hooks import register_hooks
from wearable_models.compression.channels import trace_input_values
from wearable_models.compression.simplification import SplitFreeC2f
from wearable_models.progress import track_progress

_HEADROOM = 1.3
"""A channel's range exceeds its calibration maximum by this factor, up to the maximum of its layer."""
_MAX_RELATIVE_GAIN = 8
"""Limits the gain, within a layer, of a channel that the calibration images hardly activate."""


@torch.no_grad()
def equalize_channel_ranges(model: DetectionModel, calibration_batches: Iterable[ImageArray]) -> None:
    """Rescale in place, without changing the outputs. `model` is prunable, and comes from `remove_pruned_channels`."""
    skip_sources = _find_skip_sources(model)
    maxima = _measure_channel_maxima(model, calibration_batches, skip_sources)
    # A branch is trained on the checkpoint's features, so the layers that it reads keep their scale.
    stages = (model.model[index] for index in FEATURE_LAYER_INDICES)
    feature_layers = [stage.join if isinstance(stage, SplitFreeC2f) else stage.cv2 for stage in stages]
    target_range = max(maxima[layer].max() for layer in feature_layers).clamp(min=1e-6)
    gains = {
        layer: torch.ones_like(maximum) if layer in feature_layers else _compute_gains(maximum, target_range)
        for layer, maximum in maxima.items()
    }
    # A residual sum has the gain of its skip input, so the other summand must add nothing to the traced value.
    summand_values = {layer: torch.zeros_like(gains[source]) for layer, source in skip_sources.items()}
    input_gains = trace_input_values(model, gains | summand_values)
    del input_gains[model.model[0].conv]  # its input is the image
    for conv, gain in input_gains.items():
        conv.weight /= gain[:, None, None]
    for layer, gain in (gains | {layer: gains[source] for layer, source in skip_sources.items()}).items():
        layer.conv.weight *= gain[:, None, None, None]
        layer.conv.bias *= gain


def _find_skip_sources(model: DetectionModel) -> dict[Conv, Conv]:
    """Map each layer whose output is added to a skip connection to the layer that starts that connection."""
    return {
        bottleneck.cv2: stage.halves[1]
        for stage in model.modules()
        if isinstance(stage, SplitFreeC2f)
        for bottleneck in stage.bottlenecks
        if bottleneck.add
    }


def _measure_channel_maxima(
    model: DetectionModel, batches: Iterable[ImageArray], skip_sources: Mapping[Conv, Conv]
) -> dict[Conv, Tensor]:
    """Return (channels,) maxima by layer. Those of a skip source cover its residual sums, which share its gain."""
    maxima: dict[Conv, Tensor] = {}

    def update_maxima(layer: Conv, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        maximum = output.amax((0, 2, 3))
        maxima[layer] = torch.maximum(maximum, maxima.get(layer, maximum))

    hooks = {}
    for module in model.modules():
        if isinstance(module, Conv) and module not in skip_sources:
            hooks[module] = partial(update_maxima, module)
        elif source := skip_sources.get(getattr(module, "cv2", None)):
            hooks[module] = partial(update_maxima, source)
    with register_hooks(hooks):
        for batch in track_progress(batches, "Measuring channel ranges on images"):
            forward_raw_heads(model, to_input_tensor(torch.from_numpy(batch)))
    return maxima


def _compute_gains(channel_maxima: Tensor, target_range: Tensor) -> Tensor:
    layer_maximum = channel_maxima.max()
    if layer_maximum <= 0:
        return torch.ones_like(channel_maxima)
    return target_range / (_HEADROOM * channel_maxima).clamp(layer_maximum / _MAX_RELATIVE_GAIN, layer_maximum)
