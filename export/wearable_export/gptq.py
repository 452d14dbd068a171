"""GPTQ weight rounding (Frantar et al.): round so that the errors cancel on calibration images."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from wearable.messages import ImageArray
from wearable_models.architectures.detector import forward_raw_heads, to_input_tensor
from wearable_models.architectures.hooks import extract_patches, register_hooks
from wearable_models.progress import track_progress

_MAX_LEVEL = 64
"""The largest integer magnitude of the 7-bit weights that quantization.py produces."""
_SAMPLED_CELLS_PER_IMAGE = 200
_DAMPING = 0.01


@torch.no_grad()
def apply_gptq_rounding(model: DetectionModel, calibration_batches: Iterable[ImageArray]) -> None:
    """Move the weights onto the grid that the quantiser will choose. `model` comes from `remove_pruned_channels`."""
    round_convolution_weights(
        model, lambda batch: forward_raw_heads(model, to_input_tensor(torch.from_numpy(batch))), calibration_batches
    )


@torch.no_grad()
def round_convolution_weights(
    model: nn.Module, run_model: Callable[[ImageArray], object], calibration_batches: Iterable[ImageArray]
) -> None:
    """Round in place. `model` must have its batch norms fused, and `run_model` passes one batch through it."""
    moments_by_conv = _accumulate_input_moments(model, run_model, calibration_batches)
    for conv, moments in track_progress(moments_by_conv.items(), "Rounding layers"):
        sample_count = moments[-1, -1]
        mean = moments[-1, :-1] / sample_count
        covariance = moments[:-1, :-1] / sample_count - torch.outer(mean, mean)
        # For nearly constant inputs, the subtraction leaves only floating-point error.
        covariance.diagonal().add_(1e-6 * mean @ mean)
        weight = conv.weight.flatten(1).double()
        rounded_weight = _round_with_error_feedback(weight, covariance)
        assert conv.bias is not None
        conv.bias += ((weight - rounded_weight) @ mean).float()
        conv.weight.copy_(rounded_weight.view(conv.weight.shape))


def _accumulate_input_moments(
    model: nn.Module, run_model: Callable[[ImageArray], object], batches: Iterable[ImageArray]
) -> dict[nn.Conv2d, Tensor]:
    """Return each convolution's Gram matrix of input patches, with a constant 1 appended to each patch."""
    moments: dict[nn.Conv2d, Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    def accumulate_patches(conv: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        cell_indices = torch.randperm(output[:, 0].numel(), generator=generator)[:_SAMPLED_CELLS_PER_IMAGE]
        patches = nn.functional.pad(extract_patches(conv, inputs[0], cell_indices), (0, 1), value=1)
        if conv not in moments:
            moments[conv] = torch.zeros(patches.shape[1], patches.shape[1])
        moments[conv].addmm_(patches.T, patches)

    convolutions = [
        module
        for module in model.modules()
        if isinstance(module, nn.Conv2d) and module.groups == 1 and module.bias is not None
    ]
    with register_hooks(dict.fromkeys(convolutions, accumulate_patches)):
        for batch in track_progress(batches, "Measuring activations on images"):
            run_model(batch)
    return {conv: gram.double() for conv, gram in moments.items()}


def _round_with_error_feedback(weight: Tensor, covariance: Tensor) -> Tensor:
    """Round the columns of `weight` (outputs, inputs) by descending input variance, compensating in the later ones."""
    order = covariance.diag().argsort(descending=True)
    covariance = covariance[order][:, order]
    weight = weight[:, order]
    covariance.diagonal().add_(_DAMPING * covariance.diag().mean() + 1e-9)
    cholesky = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True)
    max_magnitude = weight.abs().amax(1, keepdim=True)
    scale = max_magnitude.clamp(min=1e-30) / _MAX_LEVEL
    # The quantiser derives a filter's scale from its largest weight, so that weight must not change.
    lower_bounds = torch.where(weight == max_magnitude, _MAX_LEVEL, -_MAX_LEVEL)
    upper_bounds = torch.where(weight == -max_magnitude, -_MAX_LEVEL, _MAX_LEVEL)
    levels = (weight / scale).T.contiguous()
    for index, column in enumerate(levels):
        rounded = column.round().clamp(lower_bounds[:, index], upper_bounds[:, index])
        levels[index + 1 :].addr_(cholesky[index, index + 1 :], (rounded - column) / cholesky[index, index])
        column.copy_(rounded)
    return (levels.T * scale)[:, order.argsort()]
