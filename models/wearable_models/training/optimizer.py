"""Adam, or Muon for the hidden convolution weights with Adam for the other parameters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from wearable_models.architectures.detector import autocast_bfloat16
from wearable_models.recipe import ScheduleConfig

_MUON_MOMENTUM = 0.95
_MUON_UPDATE_RMS = 0.6
"""RMS of a Muon update as a multiple of the learning rate. It makes Muon and Adam perturb the loss equally."""
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Jordan et al.'s odd quintic polynomial. Five iterations map singular values from 0..1 to about 1."""
_NEWTON_SCHULZ_ITERATIONS = 5


def build_optimizer(
    model: nn.Module, schedule: ScheduleConfig, rate_factors: Mapping[nn.Module, float] | None = None
) -> torch.optim.Optimizer:
    """`rate_factors` multiplies the learning rate of some submodules, such as a pretrained backbone."""
    muon_weights = []
    if schedule.optimiser == "muon":
        blocks = [module for module in model.modules() if isinstance(module, Conv)]
        muon_weights = [
            block.conv.weight for block in blocks if block.conv.in_channels > 3 and block.conv.weight.requires_grad
        ]
    muon_ids = {id(weight) for weight in muon_weights}
    adam_parameters = [
        parameter for parameter in model.parameters() if parameter.requires_grad and id(parameter) not in muon_ids
    ]
    factor_by_id = {
        id(parameter): factor for module, factor in (rate_factors or {}).items() for parameter in module.parameters()
    }

    def make_groups(parameters: Sequence[Tensor], learning_rate: float, **options: object) -> list[dict[str, Any]]:
        return [
            {
                "params": [parameter for parameter in parameters if factor_by_id.get(id(parameter), 1.0) == factor],
                "lr": learning_rate * factor,
                **options,
            }
            for factor in sorted({1.0, *factor_by_id.values()})
        ]

    weights = [parameter for parameter in adam_parameters if parameter.ndim > 1]
    norms_and_biases = [parameter for parameter in adam_parameters if parameter.ndim == 1]
    groups = make_groups(weights, schedule.learning_rate)
    groups += make_groups(norms_and_biases, schedule.learning_rate * schedule.norm_rate)
    if not muon_weights:
        return torch.optim.Adam(groups, schedule.learning_rate, betas=(0.9, 0.99))
    groups += make_groups(muon_weights, schedule.learning_rate, betas=(_MUON_MOMENTUM, 0.99), is_orthogonalized=True)
    return _Muon(groups, schedule.learning_rate, betas=(0.9, 0.99))


class _Muon(torch.optim.Adam):
    """Adam, except that the groups marked `is_orthogonalized` step along their orthogonalised Nesterov momentum.

    Orthogonalisation gives directions with small gradients the same step size as those with large ones.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        muon_groups = [(group, group["lr"]) for group in self.param_groups if group.get("is_orthogonalized")]
        for group, _ in muon_groups:
            group["lr"] = 0.0  # for these groups, Adam only updates the momentum buffer
        super().step()
        for group, learning_rate in muon_groups:
            group["lr"] = learning_rate
            # One batched iteration for each weight shape needs far fewer GPU kernel launches.
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                gradients = torch.stack([weight.grad for weight in weights])
                momenta = gradients.lerp(
                    torch.stack([self.state[weight]["exp_avg"] for weight in weights]), _MUON_MOMENTUM
                )
                directions = _orthogonalize_matrices(momenta.flatten(2))
                step_size = learning_rate * _MUON_UPDATE_RMS * max(directions.shape[1:]) ** 0.5
                for weight, direction in zip(weights, directions.reshape(momenta.shape), strict=True):
                    weight.sub_(direction, alpha=step_size)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration. Torch's and Ultralytics' force bfloat16, which doubles training time where emulated."""
    _, row_count, column_count = matrices.shape
    if row_count > column_count:
        return _orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    with autocast_bfloat16(matrices.device):
        for _ in range(_NEWTON_SCHULZ_ITERATIONS):
            gram = matrices @ matrices.mT
            matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
