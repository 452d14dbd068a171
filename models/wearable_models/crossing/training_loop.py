"""Train a signal or crosswalk network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from wearable_models import checkpoint
from wearable_models.crossing.crosswalk_task import CrosswalkTask
from wearable_models.crossing.networks import CrossingNet, SignalNet
from wearable_models.crossing.signal_task import SignalTask
from wearable_models.data.dataset import DetectionDataset
from wearable_models.recipe import Recipe
from wearable_models.training.optimizer import build_optimizer
from wearable_models.training.task_loop import TrainingTask, move_to_device, run_task_loop


def run_training(
    network: CrossingNet,
    recipe: Recipe,
    train_datasets: Sequence[DetectionDataset],
    validation_datasets: Sequence[DetectionDataset],
    device: str,
    output_directory: Path,
) -> None:
    move_to_device(network, device)
    task: TrainingTask
    if isinstance(network, SignalNet):
        task = SignalTask(network, recipe, train_datasets, validation_datasets)
    else:
        task = CrosswalkTask(network, recipe, train_datasets, validation_datasets)
    optimizer = build_optimizer(network, recipe.schedule)
    run_task_loop(
        network, task, optimizer, recipe, output_directory, partial(checkpoint.save_crossing_network, network)
    )
