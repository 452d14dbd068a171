"""Train a branch for added classes on the features of a frozen detector."""

import copy
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from wearable_models.architectures.branch import BranchConfig, DetectionBranch, forward_backbone
from wearable_models.architectures.detector import autocast_bfloat16
from wearable_models.compression.simplification import remove_pruned_channels
from wearable_models.training.trainer import Trainer, TrainingJob, run_training


class _TrainableBranch(nn.Module):
    """Gives a branch the attributes that Ultralytics' trainer and loss expect of a model."""

    loss: Callable[[dict[str, Tensor]], object]

    def __init__(self, branch: DetectionBranch) -> None:
        super().__init__()
        self.model = nn.ModuleList([branch])

    def forward(self, batch: dict[str, Tensor]) -> object:
        return self.loss(batch)


class BranchTrainer(Trainer):
    """The frozen detector is in the job, not in the model, so no optimizer or moving average can change it."""

    def _setup_train(self) -> None:
        super()._setup_train()
        self._backbone = remove_pruned_channels(self.job.frozen_model)
        self._backbone.to(self.device, memory_format=torch.channels_last)

    def _compute_losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with autocast_bfloat16(self.device):
            with torch.no_grad():
                features = forward_backbone(self._backbone, batch["img"])
            outputs = self.detector.model[0](*features)
        # Ultralytics' loss takes (batch, channels, cells), and reads the grid sizes from `feats`.
        levels = [output.float().permute(0, 3, 1, 2) for output in outputs]
        predictions = {
            "boxes": torch.cat([level.flatten(2) for level in levels[::2]], 2),
            "scores": torch.cat([level.flatten(2) for level in levels[1::2]], 2),
            "feats": [level.detach() for level in levels[1::2]],
        }
        losses: dict[str, Tensor] = self.detector.criterion.compute_losses(predictions, batch)
        return losses

    def _get_averaged_detector(self) -> DetectionModel:
        model: DetectionModel = copy.deepcopy(self.job.frozen_model)
        model.branches.append(self.ema.ema.model[0])
        for module in (model, *model.branches):
            module.to(self.device)
        return model


def run_branch_training(job: TrainingJob, output_directory: Path) -> None:
    """Train a branch for `job.batches.classes`. It replaces each earlier branch that has no other class."""
    model: DetectionModel = job.frozen_model
    classes = tuple(job.batches.classes)
    branch = next((branch for branch in model.branches if branch.config.classes == classes), None)
    if branch is None:
        with torch.no_grad():
            features = forward_backbone(remove_pruned_channels(model), torch.zeros(1, 3, 32, 32))
        branch = DetectionBranch(BranchConfig(classes, tuple(level.shape[1] for level in features)))
    model.branches = [earlier for earlier in model.branches if not set(earlier.config.classes) <= set(classes)]
    run_training(_TrainableBranch(branch), job, output_directory, BranchTrainer)
