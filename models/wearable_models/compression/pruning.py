"""Structured pruning: disable the channels with the least saliency per multiplication, then refit the other weights."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv
from ultralytics.nn.tasks import DetectionModel

from wearable.errors import UserError
from wearable.vision.inference.yolo_decoder import DFL_BIN_COUNT
from wearable_models.architectures.detector import forward_raw_heads
from wearable_models.architectures.hooks import extract_patches, flatten_cells, register_hooks
from wearable_models.architectures.regression import solve_ridge_regression
from wearable_models.compression.channels import (
    disable_channels,
    get_active_channel_mask,
    list_convolutions,
    trace_channel_consumers,
)
from wearable_models.progress import track_progress

_CHANNEL_MULTIPLE = 16
"""onnxruntime's fast INT8 kernel requires channel counts that are multiples of this."""
_REFIT_SAMPLE_COUNT = 40_000
_BACKWARD_BATCH_SIZE = 16


@dataclass(eq=False)
class _ChannelGroup:
    """Output channels of `layer` that form one tensor in the exported graph."""

    layer: Conv
    channels: list[int]
    """Indices of the active channels. After ranking, the least salient come last."""
    consumers: dict[nn.Conv2d, int] = field(default_factory=dict)
    """How many input channels of each convolution one of these channels feeds."""
    saliencies: list[float] = field(default_factory=list)
    """For each of `channels`, the output error from disabling it once all later ones are disabled."""


def prune_channels(model: DetectionModel, calibration_batch: Tensor, fraction: float) -> None:
    """Remove `fraction` of the multiply-accumulates (MACs) in place. `calibration_batch` holds network inputs."""
    original = copy.deepcopy(model.eval())
    groups = list(_find_channel_groups(model))
    _rank_channels(model, groups, calibration_batch)
    with torch.no_grad():
        _disable_least_salient(groups, _MacCounter(model, groups), fraction)
        _refit_convolutions(model, original, calibration_batch)


def _find_channel_groups(model: DetectionModel) -> Iterator[_ChannelGroup]:
    """Yield the prunable groups. Channels that enter a residual sum in the exported graph are excluded."""
    stages = [module for module in model.modules() if isinstance(module, C2f)]
    residual_layers = {block.cv2 for stage in stages for block in stage.m[:-1] if block.add}
    stage_by_split_layer = {stage.cv1: stage for stage in stages}
    for layer in model.modules():
        if not isinstance(layer, Conv) or layer in residual_layers:
            continue
        parts = [torch.arange(layer.conv.out_channels)]
        if (stage := stage_by_split_layer.get(layer)) is not None:
            first_half, second_half = parts[0].chunk(2)
            second_half_is_residual = len(stage.m) > 1 and stage.m[0].add
            parts = [first_half] if second_half_is_residual else [first_half, second_half]
        for indices in parts:
            yield _ChannelGroup(layer, indices[get_active_channel_mask(layer)[indices]].tolist())


def _rank_channels(model: DetectionModel, groups: list[_ChannelGroup], calibration_batch: Tensor) -> None:
    """A channel is salient if the others cannot predict it (covariance) and the outputs depend on it (Fisher)."""
    covariances: dict[nn.Module, Tensor] = {}
    fisher_matrices: dict[nn.Module, Tensor] = {}

    def accumulate_fisher(layer: nn.Module, gradient: Tensor) -> None:
        rows = flatten_cells(gradient.detach())
        fisher_matrices[layer] = fisher_matrices.get(layer, 0) + (rows.T @ rows).double()

    def accumulate_covariance(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        covariances[layer] = covariances.get(layer, 0) + flatten_cells(output.detach()).T.cov().double()
        output.register_hook(partial(accumulate_fisher, layer))

    generator = torch.Generator().manual_seed(0)
    with register_hooks({group.layer: accumulate_covariance for group in groups}):
        for chunk in track_progress(calibration_batch.split(_BACKWARD_BATCH_SIZE), "Ranking channels on batches"):
            inputs = chunk.clone().requires_grad_()
            torch.autograd.grad(_project_outputs_randomly(forward_raw_heads(model, inputs), generator), inputs)
    for group in groups:
        _sort_by_saliency(group, covariances[group.layer], fisher_matrices[group.layer])


def _project_outputs_randomly(heads: list[Tensor], generator: torch.Generator) -> Tensor:
    """Return a random projection of the outputs whose expected squared gradient is their Fisher information."""
    terms = []
    for box_logits, class_logits in zip(heads[::2], heads[1::2], strict=True):
        scores = class_logits.detach().sigmoid()
        bin_log_probabilities = box_logits.unflatten(3, (4, DFL_BIN_COUNT)).log_softmax(4)
        objectness = scores.amax(3)[..., None, None]
        for values, variance in (
            (class_logits, scores * (1 - scores)),
            (bin_log_probabilities, objectness**2 * bin_log_probabilities.detach().exp() / 4),
        ):
            terms.append((values * variance.sqrt() * torch.randn(values.shape, generator=generator)).sum())
    return torch.stack(terms).sum()


def _sort_by_saliency(group: _ChannelGroup, covariance: Tensor, fisher: Tensor) -> None:
    """Optimal Brain Surgeon on whole channels: each eliminated channel is replaced by its regression on the rest."""
    remaining = group.channels
    group.channels = []
    covariance = covariance[remaining][:, remaining]
    fisher = fisher[remaining][:, remaining]
    precision = torch.linalg.inv(covariance + (1e-4 * covariance.diag().mean() + 1e-12) * torch.eye(len(remaining)))
    while remaining:
        saliencies = fisher.diag() / precision.diag()
        weakest = int(saliencies.argmin())
        group.saliencies.insert(0, float(saliencies[weakest]))
        group.channels.insert(0, remaining.pop(weakest))
        others = [index for index in range(len(saliencies)) if index != weakest]
        identity = torch.eye(len(saliencies), dtype=torch.double)
        pivot_row = precision[weakest]
        substitution = (identity - torch.outer(identity[weakest], pivot_row) / pivot_row[weakest])[:, others]
        fisher = substitution.T @ fisher @ substitution
        precision = (precision - torch.outer(pivot_row, pivot_row) / pivot_row[weakest])[others][:, others]


class _MacCounter:
    """Tracks the network's multiply-accumulates on a 32x32 input as channels are removed."""

    def __init__(self, model: DetectionModel, groups: list[_ChannelGroup]) -> None:
        self._convolutions = list_convolutions(model)
        self._macs_per_channel_pair: dict[nn.Module, int] = {}
        with register_hooks(dict.fromkeys(self._convolutions, self._record_macs)):
            forward_raw_heads(model, torch.zeros(1, 3, 32, 32))
        disabled_outputs = {group.layer: ~get_active_channel_mask(group.layer) for group in groups}
        disabled_inputs = trace_channel_consumers(model, disabled_outputs)
        self._input_counts = {conv: int((~is_disabled).sum()) for conv, is_disabled in disabled_inputs.items()}
        self._output_counts = {conv: int(conv.weight.flatten(1).any(1).sum()) for conv in self._convolutions}
        for group in groups:
            first_channel = torch.arange(group.layer.conv.out_channels) == group.channels[0]
            input_masks = trace_channel_consumers(model, {group.layer: first_channel})
            group.consumers = {conv: int(mask.sum()) for conv, mask in input_masks.items()}

    @property
    def total_macs(self) -> int:
        return sum(self._count_macs_per_input(conv) * self._input_counts[conv] for conv in self._convolutions)

    def count_macs_per_channel(self, group: _ChannelGroup) -> int:
        """Return the MACs that removing one channel of `group` saves, in its own layer and in its consumers."""
        producer = group.layer.conv
        producer_macs = self._macs_per_channel_pair[producer] * self._input_counts[producer]
        return producer_macs + sum(self._count_macs_per_input(conv) * count for conv, count in group.consumers.items())

    def remove_channels(self, group: _ChannelGroup, channel_count: int) -> None:
        self._output_counts[group.layer.conv] -= channel_count
        for conv, count in group.consumers.items():
            self._input_counts[conv] -= count * channel_count

    def _count_macs_per_input(self, conv: nn.Conv2d) -> int:
        return self._macs_per_channel_pair[conv] * self._output_counts[conv]

    def _record_macs(self, conv: nn.Conv2d, _inputs: object, output: Tensor) -> None:
        self._macs_per_channel_pair[conv] = output[0, 0].numel() * conv.weight[0, 0].numel()


def _disable_least_salient(groups: list[_ChannelGroup], counter: _MacCounter, fraction: float) -> None:
    def compute_saliency_per_mac(group: _ChannelGroup) -> float:
        return sum(group.saliencies[-_CHANNEL_MULTIPLE:]) / counter.count_macs_per_channel(group)

    target_macs = (1 - fraction) * counter.total_macs
    while counter.total_macs > target_macs:
        candidates = [group for group in groups if len(group.channels) >= 2 * _CHANNEL_MULTIPLE]
        if not candidates:
            raise UserError(f"Cannot prune {fraction:.0%} of the network's multiplications. Lower schedule.prune.")
        group = min(candidates, key=compute_saliency_per_mac)
        disable_channels(group.layer, group.channels[-_CHANNEL_MULTIPLE:])
        del group.channels[-_CHANNEL_MULTIPLE:]
        del group.saliencies[-_CHANNEL_MULTIPLE:]
        counter.remove_channels(group, _CHANNEL_MULTIPLE)


def _refit_convolutions(model: DetectionModel, original: DetectionModel, calibration_batch: Tensor) -> None:
    """Correct each convolution of `model`, in execution order, towards the output of the same one in `original`."""
    generator = torch.Generator().manual_seed(0)
    # Cells are sampled more densely where the original network detects objects.
    class_logits = forward_raw_heads(original, calibration_batch)[1::2]
    finest_grid = class_logits[0].shape[1:3]
    objectness_maps = [F.interpolate(logits.amax(3).sigmoid()[:, None], finest_grid) for logits in class_logits]
    sampling_map = torch.stack(objectness_maps).sum(0) + 0.05
    samples: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    batch_norms = {layer.conv: layer.bn for layer in model.modules() if isinstance(layer, Conv)}

    def record_targets(conv: nn.Module, _original_conv: nn.Module, _inputs: object, output: Tensor) -> None:
        weights = F.interpolate(sampling_map, output.shape[2:], mode="area").flatten()
        sample_count = min(_REFIT_SAMPLE_COUNT, 4 * len(weights))
        cell_indices = weights.multinomial(sample_count, replacement=True, generator=generator)
        samples[conv] = cell_indices, flatten_cells(output)[cell_indices]

    def correct_weights(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        cell_indices, targets = samples.pop(conv)
        patches = extract_patches(conv, inputs[0], cell_indices)
        is_active = conv.weight.flatten(1).any(1)
        residuals = targets - patches @ conv.weight.flatten(1).T - (0 if conv.bias is None else conv.bias)
        weight_correction, bias_correction = solve_ridge_regression(patches, residuals * is_active)
        conv.weight += weight_correction.view(conv.weight.shape)
        if conv.bias is None:
            batch_norms[conv].running_mean -= bias_correction
        else:
            conv.bias += bias_correction

    originals = dict(zip(list_convolutions(model), list_convolutions(original), strict=True))
    with register_hooks({source: partial(record_targets, conv) for conv, source in originals.items()}):
        forward_raw_heads(original, calibration_batch)
    with register_hooks(dict.fromkeys(originals, correct_weights), pre_forward=True):
        forward_raw_heads(model, calibration_batch)
