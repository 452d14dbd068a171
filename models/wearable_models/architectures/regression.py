"""Closed-form fitting of a convolution's weights."""

import torch
from torch import Tensor

_RIDGE_FACTOR = 0.003


def solve_ridge_regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Fit `targets` (samples, outputs) from `inputs` (samples, features).

    Returns the weight (outputs, features) and the bias (outputs,).
    """
    centred = inputs - inputs.mean(0)
    gram = (centred.T @ centred).double()
    gram += torch.diag(_RIDGE_FACTOR * gram.diag() + 1e-4 * gram.diag().mean() + 1e-6)
    weight = torch.linalg.solve(gram, (centred.T @ (targets - targets.mean(0))).double()).float()
    return weight.T, targets.mean(0) - inputs.mean(0) @ weight
