"""Run a crossing network on NumPy batches, for its training task."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from wearable.messages import FloatArray, ImageArray
from wearable_models.architectures.detector import autocast_bfloat16


def forward_batch(
    network: nn.Module, forward: Callable[[Tensor], Tensor], batch: ImageArray | Sequence[ImageArray]
) -> Tensor:
    """Run `forward`, which is `network` or one of its methods, with gradients and mixed precision."""
    device = next(network.parameters()).device
    with autocast_bfloat16(device):
        return forward(torch.from_numpy(np.ascontiguousarray(batch)).to(device)).float()


def to_array_function(network: nn.Module, forward: Callable[[Tensor], Tensor]) -> Callable[[ImageArray], FloatArray]:
    """Adapt `forward`, which is `network` or one of its methods, to the NumPy interface of the device's code."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def run_network(batch: ImageArray) -> FloatArray:
        return forward(torch.from_numpy(batch).to(device)).cpu().numpy()

    return run_network
