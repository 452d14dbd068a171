"""Initialise a detector from one with another activation, other modules, a wider head or other classes.

Replacing SiLU with ReLU in a trained network destroys its accuracy. Instead each target convolution, in execution
order, is refitted by least squares so that from the target network's activations it reproduces the source's output.
"""

import re
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from wearable_models.architectures.blocks import SPDConv2d
from wearable_models.architectures.detector import build_detector, can_copy_weights, forward_raw_heads
from wearable_models.architectures.hooks import extract_patches, flatten_cells, register_hooks
from wearable_models.architectures.regression import solve_ridge_regression
from wearable_models.progress import ProgressReporter

_REFIT_SAMPLE_COUNT = 40_000
_ACTIVATION_SAMPLE_COUNT = 8000
_BOX_BACKGROUND_WEIGHT = 0.0003
_CLASS_BACKGROUND_WEIGHT = 0.01
_CANONICAL_NAME_PATTERNS = {
    r"\.pooling\.": ".",
    r"\.before\.\d": ".cv1",
    r"\.after\.\d": ".cv2",
    r"(\.cv3\.\d\.\d)\.1\.conv": r"\1.conv",
}
"""Substitutions from the name of a convolution in a YOLO-Thermal module to that of its YOLOv8 equivalent."""


class _SharedClasses(NamedTuple):
    """The output indices, in each network, of the classes that both have."""

    target_indices: list[int]
    source_indices: list[int]


@torch.no_grad()
def transfer_weights(target: DetectionModel, source: DetectionModel, calibration_batch: Tensor) -> None:
    """Initialise `target` from `source`. `calibration_batch` holds network inputs typical of the training data."""
    if target.config.dinov2 and not source.config.dinov2:
        # The new fusion module adds zeros, so it is left out: running DINOv2 would dominate the time.
        plain_target = build_detector(replace(target.config, dinov2=""))
        transfer_weights(plain_target, source, calibration_batch)
        target.load_state_dict(plain_target.state_dict(), strict=False)
        return
    names = [name for name in target.config.classes if name in source.config.classes]
    shared = _SharedClasses(
        target_indices=[target.config.classes.index(name) for name in names],
        source_indices=[source.config.classes.index(name) for name in names],
    )
    # Stock weights have fused batch norms, which only refitting restores.
    has_same_batch_norms = _list_batch_norm_widths(target) == _list_batch_norm_widths(source)
    if can_copy_weights(target.config, source.config) and has_same_batch_norms:
        _copy_weights(target, source, shared)
    else:
        _refit_weights(target.eval(), source, calibration_batch, shared)
    _silence_new_classes(target, shared)
    _recalibrate_batch_norms(target.eval(), calibration_batch)


def _silence_new_classes(target: DetectionModel, shared: _SharedClasses) -> None:
    """Leave only the low initial bias. On trained features, random weights give scores near 1 that displace others."""
    new_indices = [index for index in range(len(target.config.classes)) if index not in shared.target_indices]
    for tower in target.model[-1].cv3:
        tower[-1].weight[new_indices] = 0


def _list_batch_norm_widths(model: DetectionModel) -> list[int]:
    return [module.num_features for module in model.modules() if isinstance(module, nn.BatchNorm2d)]


def _copy_weights(target: DetectionModel, source: DetectionModel, shared: _SharedClasses) -> None:
    source_state = source.state_dict()
    for name, tensor in target.state_dict().items():
        layer = target.get_submodule(name.rpartition(".")[0])
        is_class_output = ".cv3." in name and name.endswith((".2.weight", ".2.bias"))
        if is_class_output:
            tensor[shared.target_indices] = source_state[name][shared.source_indices]
        elif isinstance(layer, SPDConv2d) and not source.config.spd_kernel:
            tensor.copy_(layer.convert_strided_weight(source_state[name]))
        else:
            tensor.copy_(source_state[name])


def _get_canonical_names(model: DetectionModel) -> dict[str, str]:
    """Map the name of each refittable convolution to the name of its equivalent in a plain YOLOv8."""
    names = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Conv2d) and module.groups == 1 and not re.search(r"\.(dfl|attention)\.", name):
            names[name] = name
            for pattern, replacement in _CANONICAL_NAME_PATTERNS.items():
                names[name] = re.sub(pattern, replacement, names[name])
    return names


def _match_convolutions(target: DetectionModel, source: DetectionModel) -> dict[str, str]:
    """Map the name of each target convolution to that of the source convolution to reproduce, if there is one."""
    source_names = {canonical: name for name, canonical in _get_canonical_names(source).items()}
    target_names = _get_canonical_names(target)
    return {name: source_names[canonical] for name, canonical in target_names.items() if canonical in source_names}


def _recalibrate_batch_norms(model: DetectionModel, calibration_batch: Tensor) -> None:
    """Set the running statistics to those of `calibration_batch` without changing the network's function.

    Training normalises with batch statistics, so it would start from a different function wherever they differ.
    """

    def update_statistics(batch_norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        assert batch_norm.running_mean is not None and batch_norm.running_var is not None
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        scale = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
        batch_norm.bias.add_(scale * (mean - batch_norm.running_mean))
        batch_norm.weight.copy_(scale * (variance + batch_norm.eps).sqrt())
        batch_norm.running_mean.copy_(mean)
        batch_norm.running_var.copy_(variance)

    batch_norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    with register_hooks(dict.fromkeys(batch_norms, update_statistics), pre_forward=True):
        forward_raw_heads(model, calibration_batch)


def _refit_weights(
    target: DetectionModel, source: DetectionModel, calibration_batch: Tensor, shared: _SharedClasses
) -> None:
    source.fuse(verbose=False)
    # The head's outputs matter where there are objects, so its cells are sampled in proportion to objectness.
    objectness_by_row_count = {
        logits.shape[1]: logits[..., shared.source_indices or slice(None)].amax(3).sigmoid().flatten()
        for logits in forward_raw_heads(source, calibration_batch)[1::2]
    }
    source_names = _match_convolutions(target, source)
    head_prefix = f"model.{len(source.model) - 1}."
    for module in target.modules():
        # A depthwise convolution has no source, so it starts as the identity.
        if isinstance(module, nn.Conv2d) and module.groups > 1:
            nn.init.dirac_(module.weight, module.groups)
    samples: dict[str, tuple[Tensor, Tensor]] = {}
    progress = ProgressReporter()

    def record_outputs(source_name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        cells = flatten_cells(output)
        if source_name.startswith(head_prefix):
            background_weight = _BOX_BACKGROUND_WEIGHT if ".cv2." in source_name else _CLASS_BACKGROUND_WEIGHT
            sampling_weights = objectness_by_row_count[output.shape[2]] + background_weight
            cell_indices = sampling_weights.multinomial(_REFIT_SAMPLE_COUNT, replacement=True)
        else:
            cell_indices = torch.randperm(len(cells))[:_REFIT_SAMPLE_COUNT]
        samples[source_name] = cell_indices, cells[cell_indices]

    def fit_layer(source_name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        cell_indices, outputs = samples[source_name]
        progress.report_progress(f"Refitting the layer {source_name}")
        if isinstance(layer, Conv):
            patches = extract_patches(layer.conv, inputs[0], cell_indices)
            _fit_hidden_layer(layer, patches, _match_width(outputs, layer.conv.out_channels), source.model[0].act)
            return
        assert isinstance(layer, nn.Conv2d) and layer.bias is not None
        all_channels = list(range(layer.out_channels))
        target_indices, source_indices = shared if ".cv3." in source_name else (all_channels, all_channels)
        patches = extract_patches(layer, inputs[0], cell_indices)
        weight, bias = solve_ridge_regression(patches, outputs[:, source_indices])
        layer.weight[target_indices] = weight[..., None, None]
        layer.bias[target_indices] = bias

    with register_hooks({source.get_submodule(name): partial(record_outputs, name) for name in source_names.values()}):
        forward_raw_heads(source, calibration_batch)
    fitting_hooks = {
        target.get_submodule(name.removesuffix(".conv")): partial(fit_layer, source_name)
        for name, source_name in source_names.items()
    }
    with register_hooks(fitting_hooks, pre_forward=True):
        forward_raw_heads(target, calibration_batch)


def _match_width(outputs: Tensor, channel_count: int) -> Tensor:
    """Return (samples, channel_count) regression targets from the source's pre-activation `outputs`."""
    if channel_count < outputs.shape[1]:
        outputs = outputs[:, _select_informative_channels(F.silu(outputs), channel_count)]
    # Surplus channels take the negated outputs, which the activation would otherwise discard.
    return torch.cat([outputs, -outputs], 1)[:, torch.arange(channel_count) % (2 * outputs.shape[1])]


def _select_informative_channels(activations: Tensor, channel_count: int) -> list[int]:
    """Greedily select the channels of `activations` (samples, channels) that explain the most residual variance."""
    residual = torch.cov(activations.T)
    selected: list[int] = []
    for _ in range(channel_count):
        explained_variance = residual.square().sum(0) / (residual.diag() + 1e-9)
        explained_variance[selected] = -1
        best = int(explained_variance.argmax())
        selected.append(best)
        residual = residual - torch.outer(residual[best], residual[best]) / (residual[best, best] + 1e-9)
    return selected


def _fit_hidden_layer(layer: Conv, patches: Tensor, targets: Tensor, source_activation: nn.Module) -> None:
    weight, bias = solve_ridge_regression(patches, targets)
    fitted = patches @ weight.T + bias
    activated_targets = source_activation(targets[:_ACTIVATION_SAMPLE_COUNT].clone())
    slope, shift = _fit_activation(layer.act, fitted[:_ACTIVATION_SAMPLE_COUNT], activated_targets)
    # Filters get unit norm, so that one learning rate suits every layer.
    filter_norms = weight.norm(dim=1).clamp(min=1e-6)
    layer.conv.weight.copy_((weight / filter_norms[:, None]).view(layer.conv.weight.shape))
    layer.bn.running_mean.copy_((fitted.mean(0) - bias) / filter_norms)
    layer.bn.running_var.copy_(fitted.var(0) / filter_norms**2)
    layer.bn.weight.copy_(slope * filter_norms * (layer.bn.running_var + layer.bn.eps).sqrt())
    layer.bn.bias.copy_(slope * (fitted.mean(0) + shift))


def _fit_activation(activation: nn.Module, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the per-channel slope and shift for which activation(slope * (x + shift)) best approximates `targets`."""
    if not isinstance(activation, nn.ReLU):
        return torch.ones(x.shape[1]), torch.zeros(x.shape[1])
    shifts = torch.linspace(0, 1.5, 7)
    candidates = (x + shifts[:, None, None]).relu()
    candidates -= candidates.mean(1, keepdim=True)
    covariance = (candidates * targets).mean(1)
    variance = candidates.square().mean(1) + 1e-9
    best = (covariance / variance.sqrt()).argmax(0, keepdim=True)
    return (covariance / variance).gather(0, best)[0].clamp(0.2, 1.2), shifts[best[0]]
