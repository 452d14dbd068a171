"""The training loop of the crossing and walkway networks, which differ too much from YOLO for Ultralytics' trainer."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from wearable_models.progress import ProgressReporter
from wearable_models.recipe import Recipe
from wearable_models.training import resume

_WARMUP_STEPS = 60


class TrainingTask(Protocol):
    """The data and the losses of one network."""

    def begin_epoch(self, rng: Generator) -> None:
        """Prepare the epoch's data. The network is in evaluation mode."""

    def compute_losses(self, batch_size: int, rng: Generator) -> dict[str, Tensor]:
        """Sample a batch, and return each loss term by name."""

    def compute_validation_metrics(self) -> dict[str, float]:
        """Evaluate on the val splits through the device's own inference code."""


def move_to_device(network: nn.Module, device: str) -> None:
    """`device` is "cpu" or the index of a GPU."""
    network.to(f"cuda:{device}" if device.isdigit() else device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def run_task_loop(
    network: nn.Module,
    task: TrainingTask,
    optimizer: Optimizer,
    recipe: Recipe,
    output_directory: Path,
    save_network: Callable[[Path], None] | None = None,
    selection_metric: str | None = None,
) -> None:
    """Start or resume a run, and leave `network` in evaluation mode with the last epoch's weights.

    The epoch with the highest value of the validation metric `selection_metric` is also saved as the best one.
    """
    schedule = recipe.schedule
    cv2.setNumThreads(1)
    base_learning_rates = [group["lr"] for group in optimizer.param_groups]
    progress = resume.restore_state(output_directory, {"live": network}, optimizer)
    best_score = progress.best_ap50 if progress else None
    network.eval()
    for epoch in range(progress.completed_epochs if progress else 0, schedule.epochs):
        completed_epochs = epoch + 1
        epoch_name = f"Epoch {completed_epochs} of {schedule.epochs}"
        rng = np.random.default_rng([schedule.seed, epoch])
        mean_losses = Counter[str]()
        reporter = ProgressReporter()
        task.begin_epoch(rng)
        network.train()
        for step_in_epoch in range(schedule.steps_per_epoch):
            step = epoch * schedule.steps_per_epoch + step_in_epoch
            warmup_factor = min((step + 1) / _WARMUP_STEPS, 1)
            factor = schedule.get_learning_rate_factor(step / schedule.steps_per_epoch) * warmup_factor
            for group, learning_rate in zip(optimizer.param_groups, base_learning_rates, strict=True):
                group["lr"] = learning_rate * factor
            losses = task.compute_losses(schedule.batch, rng)
            optimizer.zero_grad()
            resume.require_finite_loss(torch.stack(list(losses.values())).sum()).backward()
            optimizer.step()
            mean_losses.update({name: loss.item() / schedule.steps_per_epoch for name, loss in losses.items()})
            reporter.report_progress(f"{epoch_name}, step {step_in_epoch + 1} of {schedule.steps_per_epoch}")
        network.eval()
        metrics = task.compute_validation_metrics() if schedule.is_validation_due(completed_epochs) else {}
        loss_summary = ", ".join(f"{name} {value:.3f}" for name, value in mean_losses.items())
        metric_summary = "".join(f"; {name} on val {value:.4g}" for name, value in metrics.items())
        print(f"{epoch_name}: losses {loss_summary}{metric_summary}", flush=True)
        if save_network:
            save_network(output_directory / resume.MODEL_FILE)
            if selection_metric in metrics and (best_score is None or metrics[selection_metric] > best_score):
                best_score = metrics[selection_metric]
                save_network(output_directory / resume.BEST_MODEL_FILE)
        update_count = completed_epochs * schedule.steps_per_epoch
        progress = resume.TrainingProgress(recipe, completed_epochs, update_count, best_score)
        resume.save_state(output_directory, {"live": network}, optimizer, progress)
