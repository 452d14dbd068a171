"""Train the walkway network: fit any DINOv2 teacher, let the teacher complete the labels, and train on those."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from msgspec.structs import replace
from numpy.random import Generator
from torch import Tensor, nn

from wearable.errors import UserError
from wearable.io.files import make_directory
from wearable_models import checkpoint
from wearable_models.architectures.detector import autocast_bfloat16, freeze_batch_norms, to_input_tensor
from wearable_models.progress import track_progress
from wearable_models.recipe import Recipe, ScheduleConfig
from wearable_models.training.optimizer import build_optimizer
from wearable_models.training.task_loop import move_to_device, run_task_loop
from wearable_models.walkway.batches import WalkwaySource, sample_batch
from wearable_models.walkway.dataset import WalkwaySample, load_walkway_samples
from wearable_models.walkway.evaluation import compute_class_ious
from wearable_models.walkway.labels import LabelMap, decode_class_sets
from wearable_models.walkway.losses import compute_retention_loss, compute_segmentation_losses
from wearable_models.walkway.network import (
    BACKBONE_LAYER_COUNT,
    WalkwayNet,
    is_walkway_checkpoint,
    load_walkway_network,
    save_walkway_network,
    to_logit_function,
)
from wearable_models.walkway.pseudo_labels import complete_labels
from wearable_models.walkway.teacher import WalkwayTeacher

_LABEL_STRIDE_PX = 2
_MAX_AMBIGUOUS_FRACTION = 0.5
"""The teacher completes an image's labels if more than this fraction of its pixels lack a single class."""
_TEACHER_LEARNING_RATE = 2e-3
_SELECTION_METRIC = "mean mIoU"


@dataclass(frozen=True)
class WalkwayRun:
    """The data and the resources of one run."""

    sources: Sequence[WalkwaySource]
    validation_samples: Sequence[WalkwaySample]
    device: str
    thread_count: int
    output_directory: Path

    @property
    def image_count(self) -> int:
        return sum(len(source.samples) for source in self.sources)


@dataclass(frozen=True)
class _SegmentationTask:
    network: nn.Module
    recipe: Recipe
    sources: Sequence[WalkwaySource]
    run: WalkwayRun
    initial_network: WalkwayNet | None = None
    """If given, `network` is held to its outputs wherever the labels allow several classes."""

    def begin_epoch(self, rng: Generator) -> None:
        """Every epoch samples the same data."""

    def compute_losses(self, batch_size: int, rng: Generator) -> dict[str, Tensor]:
        images, labels = sample_batch(self.sources, self.recipe, batch_size, rng, self.run.thread_count)
        device = next(self.network.parameters()).device
        inputs = to_input_tensor(torch.from_numpy(images).to(device))
        is_possible = _to_possible_classes(labels, device)
        with autocast_bfloat16(device):
            logits = self.network(inputs)
            initial_logits = self.initial_network(inputs) if self.initial_network else None
        losses = compute_segmentation_losses(logits, is_possible)
        if initial_logits is not None:
            losses["retention"] = compute_retention_loss(logits, initial_logits, is_possible)
        return losses

    def compute_validation_metrics(self) -> dict[str, float]:
        if not self.run.validation_samples:
            return {}
        score = partial(compute_class_ious, to_logit_function(self.network), self.run.validation_samples)
        miou = fmean(score("Validating").values())
        darkened_miou = fmean(score("Validating on darkened images", darken=True).values())
        return {"mIoU": miou, "darkened mIoU": darkened_miou, _SELECTION_METRIC: (miou + darkened_miou) / 2}


class _DecoderTask:
    """Trains the teacher's decoder on one fixed sample of crops, whose DINOv2 features are computed once."""

    def __init__(self, teacher: WalkwayTeacher, recipe: Recipe, run: WalkwayRun) -> None:
        self._teacher = teacher
        self._recipe = recipe
        self._run = run
        self._device = next(teacher.parameters()).device
        self._crops: list[tuple[Tensor, LabelMap]] = []

    @torch.no_grad()
    def begin_epoch(self, rng: Generator) -> None:
        if self._crops:
            return
        schedule = self._recipe.schedule
        sources = list(filter(_is_labelled, self._run.sources))
        crop_rng = np.random.default_rng(schedule.seed)
        for _ in track_progress(range(schedule.steps_per_epoch), "Computing the teacher's features for batches"):
            images, labels = sample_batch(sources, self._recipe, schedule.batch, crop_rng, self._run.thread_count)
            token_maps = self._teacher.compute_token_map(to_input_tensor(torch.from_numpy(images).to(self._device)))
            self._crops += zip(token_maps.half().cpu(), labels, strict=True)

    def compute_losses(self, batch_size: int, rng: Generator) -> dict[str, Tensor]:
        crops = [self._crops[index] for index in rng.integers(len(self._crops), size=batch_size).tolist()]
        token_maps = torch.stack([token_map for token_map, _ in crops]).to(self._device, torch.float32)
        is_possible = _to_possible_classes(np.stack([labels for _, labels in crops]), self._device, stride_px=4)
        return compute_segmentation_losses(self._teacher.decoder(token_maps), is_possible)

    def compute_validation_metrics(self) -> dict[str, float]:
        """The teacher is not validated, because DINOv2 is slow on a CPU."""
        return {}


def _to_possible_classes(labels: LabelMap, device: torch.device, stride_px: int = _LABEL_STRIDE_PX) -> Tensor:
    """Subsample (batch, height, width) class sets, and return them as bool (batch, classes, rows, columns)."""
    possible_classes = decode_class_sets(labels[:, stride_px // 2 :: stride_px, stride_px // 2 :: stride_px])
    return torch.from_numpy(possible_classes).to(device).permute(0, 3, 1, 2).contiguous()


def load_walkway_run(recipe: Recipe, device: str, thread_count: int, output_directory: Path) -> WalkwayRun:
    sources = [WalkwaySource(config, load_walkway_samples(config.path, "train")) for config in recipe.data]
    if not any(map(_is_labelled, sources)):
        raise UserError("The data has no labels. Add --data with a dataset of masks or polygons.")
    # Several [[data]] tables may name one dataset.
    validation_samples = {
        sample.path: sample for config in recipe.data for sample in load_walkway_samples(config.path, "val", False)
    }
    return WalkwayRun(
        sources=sources,
        validation_samples=list(validation_samples.values()),
        device=device,
        thread_count=thread_count,
        output_directory=output_directory,
    )


def build_initial_network(recipe: Recipe) -> WalkwayNet:
    """`recipe.weights` is a walkway checkpoint, a detector whose backbone is copied, or "none"."""
    has_walkway_weights = is_walkway_checkpoint(recipe.weights)
    network = load_walkway_network(recipe.weights) if has_walkway_weights else WalkwayNet()
    if recipe.weights != "none" and not has_walkway_weights:
        detector = checkpoint.load_detector(recipe.weights)
        problem = UserError(f"{recipe.weights} has no ReLU YOLOv8n backbone. Give --weights walkway or lowlight.")
        if detector.config.activation != "relu":
            raise problem
        try:
            network.backbone.load_state_dict(detector.model[:BACKBONE_LAYER_COUNT].state_dict())
        except RuntimeError as error:
            raise problem from error
        network.training_data = detector.training_data
    if recipe.walkway.context and network.context is None:
        network.add_context()
    return network


def train_walkway_network(network: WalkwayNet, recipe: Recipe, run: WalkwayRun) -> None:
    """Start or resume the run in `run.output_directory`."""
    initial_network = None
    if is_walkway_checkpoint(recipe.weights):
        initial_network = load_walkway_network(recipe.weights).requires_grad_(False)
        move_to_device(initial_network, run.device)
    teacher = _load_teacher(recipe.walkway.teacher, initial_network) if recipe.walkway.teacher else None
    if teacher is None and initial_network is None and not all(map(_is_labelled, run.sources)):
        raise UserError("Unlabelled images need a teacher. Add --teacher facebook/dinov2-small, or --weights walkway.")
    ambiguous_samples = _find_ambiguous_samples(run)
    make_directory(run.output_directory)
    sources = run.sources
    if teacher is not None:
        move_to_device(teacher, run.device)
        if isinstance(teacher, WalkwayTeacher):
            _train_teacher(teacher, recipe, run)
        cache_directory = run.output_directory / "teacher-labels"
        completed_samples = complete_labels(ambiguous_samples, to_logit_function(teacher), cache_directory)
        replacements = dict(zip(map(id, ambiguous_samples), completed_samples, strict=True))
        sources = [
            WalkwaySource(source.config, [replacements.get(id(sample), sample) for sample in source.samples])
            for source in sources
        ]
        del teacher
        initial_network = None
    move_to_device(network, run.device)
    frozen_layers = network.backbone[: recipe.walkway.frozen_layers].requires_grad_(False)
    freeze_batch_norms(network if recipe.schedule.freeze_norms else frozen_layers)
    optimizer = build_optimizer(network, recipe.schedule, {network.backbone: recipe.walkway.backbone_rate})
    run_task_loop(
        network,
        _SegmentationTask(network=network, recipe=recipe, sources=sources, run=run, initial_network=initial_network),
        optimizer,
        recipe,
        run.output_directory,
        save_network=partial(save_walkway_network, network),
        selection_metric=_SELECTION_METRIC,
    )


def _is_labelled(source: WalkwaySource) -> bool:
    return source.samples[0].annotation is not None


def _load_teacher(name: str, initial_network: WalkwayNet | None) -> WalkwayNet | WalkwayTeacher:
    if checkpoint.is_checkpoint_path(name) or checkpoint.is_bundled_checkpoint(name):
        return load_walkway_network(name)
    return WalkwayTeacher(name, initial_network)


def _find_ambiguous_samples(run: WalkwayRun) -> list[WalkwaySample]:
    """Return the training samples that a teacher should label. Every file is decoded, so a bad one is reported now."""

    def is_ambiguous(sample: WalkwaySample) -> bool:
        _, labels = sample.read_pair()
        return bool(np.mean(np.bitwise_count(labels) > 1) > _MAX_AMBIGUOUS_FRACTION)

    training_samples = [sample for source in run.sources for sample in source.samples]
    samples = [*training_samples, *run.validation_samples]
    with ThreadPoolExecutor(run.thread_count) as pool:
        flags = list(track_progress(pool.map(is_ambiguous, samples), "Checking images", len(samples)))
    return [sample for sample, flag in zip(training_samples, flags, strict=False) if flag]


def _train_teacher(teacher: WalkwayTeacher, recipe: Recipe, run: WalkwayRun) -> None:
    config = recipe.walkway
    schedule = ScheduleConfig(
        epochs=config.teacher_epochs,
        steps_per_epoch=max(config.teacher_crops // recipe.schedule.batch, 1),
        batch=recipe.schedule.batch,
        learning_rate=_TEACHER_LEARNING_RATE,
        seed=recipe.schedule.seed,
    )
    teacher_recipe = replace(recipe, schedule=schedule)
    directory = run.output_directory / "teacher"
    make_directory(directory)
    print(f"Training the teacher, {config.teacher}, on the labelled images.", flush=True)
    task = _DecoderTask(teacher.eval(), teacher_recipe, run)
    run_task_loop(teacher.decoder, task, build_optimizer(teacher.decoder, schedule), teacher_recipe, directory)
