"""The walkway network's losses, for labels that may allow several classes for a pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wearable.walkway_messages import SurfaceClass

_CLASS_WEIGHTS = {
    SurfaceClass.SIDEWALK: 1.3,
    SurfaceClass.STAIRS: 2.0,
    SurfaceClass.STRUCTURE: 0.7,
    SurfaceClass.VEGETATION: 0.7,
    SurfaceClass.POLE: 4.0,
    SurfaceClass.OBJECT: 2.0,
    SurfaceClass.SKY: 0.4,
}
"""Raises the rare hazards, and lowers the large, easy classes. Other classes have the weight 1."""
_ROW_WEIGHT_RANGE = (0.6, 1.4)
"""From the top row to the bottom row: the near ground matters most."""
_DICE_GAIN = 0.5
_RETENTION_TEMPERATURE = 2.0
_RETENTION_GAIN = 8.0


def compute_segmentation_losses(logits: Tensor, is_possible: Tensor) -> dict[str, Tensor]:
    """Return the cross-entropy and the soft Dice loss. A pixel that allows every class contributes nothing.

    logits: (batch, classes, rows, columns), which are interpolated to the size of the labels.
    is_possible: bool (batch, classes, height, width).
    """
    log_probabilities = F.interpolate(logits.float().contiguous(), is_possible.shape[2:], mode="bilinear").log_softmax(
        1
    )
    is_labelled = ~is_possible.all(1, keepdim=True)
    # With this target, the gradient is that of the negative log of the possible classes' total probability.
    targets = log_probabilities.detach().masked_fill(~is_possible, -torch.inf).softmax(1) * is_labelled
    class_weights = targets.new_tensor([_CLASS_WEIGHTS.get(surface_class, 1.0) for surface_class in SurfaceClass])
    row_weights = torch.linspace(*_ROW_WEIGHT_RANGE, targets.shape[2], device=targets.device)
    pixel_weights = (targets * class_weights[:, None, None]).sum(1) * row_weights[:, None]
    cross_entropy = -((targets * log_probabilities).sum(1) * pixel_weights).sum() / pixel_weights.sum().clamp(min=1)
    probabilities = log_probabilities.exp() * is_labelled
    overlaps = (probabilities * targets).sum((0, 2, 3))
    totals = (probabilities.square() + targets.square()).sum((0, 2, 3))
    return {"cross-entropy": cross_entropy, "dice": _DICE_GAIN * (1 - (2 * overlaps + 1) / (totals + 1)).mean()}


def compute_retention_loss(logits: Tensor, initial_logits: Tensor, is_possible: Tensor) -> Tensor:
    """Return the divergence from the initial network among the classes that each pixel's label leaves possible.

    It is zero until the outputs drift. Hard labels from the same network are not, and erode classes that a dataset
    rarely shows. `is_possible` is bool (batch, classes, height, width), and is subsampled to the size of the logits.
    """
    stride = is_possible.shape[2] // logits.shape[2]
    is_ruled_out = ~is_possible[..., stride // 2 :: stride, stride // 2 :: stride]
    log_probabilities, initial_log_probabilities = (
        (values.float() / _RETENTION_TEMPERATURE).masked_fill(is_ruled_out, -1e4).log_softmax(1)
        for values in (logits, initial_logits)
    )
    divergences = F.kl_div(log_probabilities, initial_log_probabilities, reduction="none", log_target=True)
    return _RETENTION_GAIN * divergences.sum(1).mean()
