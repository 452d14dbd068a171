"""Ultralytics' training loop, with this project's batches, losses, validation and checkpoints."""

import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch.utils.data import DataLoader, Sampler
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import LOCAL_RANK, RANK

from wearable.io.files import write_bytes_atomically
from wearable_models import checkpoint, plots
from wearable_models.architectures.detector import autocast_bfloat16, freeze_batch_norms, to_input_tensor
from wearable_models.data.dataset import DetectionDataset
from wearable_models.evaluation import scoring
from wearable_models.progress import ProgressReporter
from wearable_models.recipe import Recipe
from wearable_models.training import resume
from wearable_models.training.batches import BatchGenerator
from wearable_models.training.distillation import Teacher, capture_stage_features
from wearable_models.training.losses import DetectionLoss
from wearable_models.training.optimizer import build_optimizer

_METRIC_KEY = "metrics/AP50"
_EMA_WINDOW_FRACTION = 0.05
"""The saved weights are an exponential moving average (EMA) over about this fraction of the steps so far."""


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    batches: BatchGenerator
    teacher: Teacher | None
    validation_datasets: Sequence[DetectionDataset]
    devices: Sequence[str]
    thread_count: int
    arguments: dict[str, object]
    """The resolved recipe and options, for args.yaml."""
    frozen_model: DetectionModel | None = None
    """The detector to which a branch is added."""


def run_training(
    model: nn.Module, job: TrainingJob, output_directory: Path, trainer_class: "type[Trainer] | None" = None
) -> None:
    schedule = job.recipe.schedule
    overrides = {
        "model": "",
        "save_dir": str(output_directory.resolve()),
        "device": "cpu" if "cpu" in job.devices else ",".join(job.devices),
        "epochs": schedule.epochs,
        "batch": schedule.batch,
        "nbs": schedule.batch,
        "seed": schedule.seed,
        "lr0": schedule.learning_rate,
        "lrf": 0.0,
        "warmup_epochs": 0.3,
        "warmup_bias_lr": 0.0,
        "freeze": schedule.frozen_layers or None,
        "close_mosaic": 0,
        "patience": 0,
        "amp": False,  # Ultralytics' AMP check downloads a model
        "plots": False,
        "deterministic": False,
    }
    trainer = (trainer_class or Trainer)(overrides=overrides)
    trainer.model = model
    trainer.model.to(memory_format=torch.channels_last)
    # Ultralytics passes only the model to its DDP worker processes, so the job is attached to the model.
    trainer.model.job = job
    trainer.train()


def _collate_without_clean_crops(batches: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Only a teacher needs the clean crops, and they are half of the data that a loader worker transfers."""
    return {name: tensor for name, tensor in batches[0].items() if name != "clean"}


class _StepSampler(Sampler[int]):
    """Yields the global step indices of the trainer's current epoch."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer

    def set_epoch(self, _epoch: int) -> None:
        """Ultralytics calls this in distributed training."""

    def __len__(self) -> int:
        return self._trainer.recipe.schedule.steps_per_epoch

    def __iter__(self) -> Iterator[int]:
        first_step = self._trainer.epoch * len(self)
        return iter(range(first_step, first_step + len(self)))


class Trainer(BaseTrainer):
    """Overrides the methods of `BaseTrainer` that assume Ultralytics' datasets, validator and pickled checkpoints."""

    model: Any
    """`detector`, or its DistributedDataParallel (DDP) wrapper."""
    best_ap50: float | None = None

    def check_resume(self, overrides: dict[str, Any]) -> None:
        # Without these, Ultralytics deletes files in the output directory.
        self.resume = True
        self.args.resume = True

    def get_dataset(self) -> dict[str, Any]:
        return {"train": None, "val": None}

    def train(self) -> None:
        self.detector: DetectionModel = self.model
        self.job: TrainingJob = self.detector.job
        self.recipe: Recipe = self.job.recipe
        self.world_size = len(self.job.devices)
        self.ddp = self.world_size > 1 and LOCAL_RANK == -1
        if RANK <= 0:
            self.wdir.rmdir()
        if not self.ddp:
            del self.detector.job
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            super().train()

    def _setup_ddp(self) -> None:
        if self.device.type != "cpu":
            super()._setup_ddp()
            return
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", rank=RANK, world_size=self.world_size)
        self.world_size = 1  # Ultralytics' DDP wrapper is for GPUs only, so `_setup_train` wraps the model

    def _setup_train(self) -> None:
        process_count = len(self.job.devices)
        self.job.batches.rank = max(RANK, 0)
        self.job.batches.world_size = process_count
        super()._setup_train()
        if self.world_size < process_count:
            self.model = torch.nn.parallel.DistributedDataParallel(self.detector)
            self.world_size = process_count
        torch.set_num_threads(max(self.job.thread_count // process_count, 1))
        self.ema.decay = lambda update_count: 1 - 1 / (1 + _EMA_WINDOW_FRACTION * update_count)
        self.detector.criterion = DetectionLoss(self.detector, self.recipe.loss)
        self.detector.loss = self._compute_total_loss
        if self.recipe.schedule.freeze_norms:
            freeze_batch_norms(self.detector)
        if self.job.teacher:
            self.job.teacher.model.to(self.device)
        if RANK <= 0:
            # Ultralytics has written its own arguments, most of which this trainer does not use.
            arguments_yaml = yaml.safe_dump(self.job.arguments, sort_keys=False, allow_unicode=True)
            write_bytes_atomically(self.save_dir / "args.yaml", arguments_yaml.encode())
            self._progress = ProgressReporter()
            self._start_t = time.monotonic()
            self._step_count = 0
            self.add_callback("on_train_batch_end", Trainer._report_step)

    def _report_step(self) -> None:
        self._step_count += 1
        steps_per_epoch = self.recipe.schedule.steps_per_epoch
        remaining_steps = (self.epochs - self.start_epoch) * steps_per_epoch - self._step_count
        remaining_minutes = (time.monotonic() - self._start_t) / self._step_count * remaining_steps / 60
        step = (self._step_count - 1) % steps_per_epoch + 1
        self._progress.report_progress(
            f"Step {step} of {steps_per_epoch} in epoch {self.epoch + 1}; about {remaining_minutes:.1f} minutes left"
        )

    def get_dataloader(self, _path: None, batch_size: int, rank: int, mode: str) -> DataLoader[dict[str, Tensor]]:
        cv2.setNumThreads(1)  # OpenCV's thread pool does not survive the fork of the loader workers
        thread_count = self.job.thread_count // len(self.job.devices)
        worker_count = thread_count // 4 if self.device.type == "cpu" else thread_count
        return DataLoader(
            self.job.batches,
            sampler=_StepSampler(self),
            collate_fn=itemgetter(0) if self.job.teacher else _collate_without_clean_crops,
            num_workers=max(worker_count, 1),
            # Other start methods import torch again in each epoch, and run a calling script again too.
            multiprocessing_context="fork" if sys.platform == "linux" else None,
            pin_memory=self.device.type == "cuda",
        )

    def get_validator(self) -> SimpleNamespace:
        return SimpleNamespace(metrics=SimpleNamespace(keys=[_METRIC_KEY]))

    def set_model_attributes(self) -> None:
        self.detector.args = self.args

    def build_optimizer(self, model: DetectionModel, **_: object) -> torch.optim.Optimizer:
        return build_optimizer(model, self.recipe.schedule)

    def _setup_scheduler(self) -> None:
        self.lf = self.recipe.schedule.get_learning_rate_factor
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.lf)

    def preprocess_batch(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        is_cuda = self.device.type == "cuda"
        batch = {name: tensor.to(self.device, non_blocking=is_cuda) for name, tensor in batch.items()}
        return batch | {"img": to_input_tensor(batch["augmented"])}

    def _compute_total_loss(self, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        losses = self._compute_losses(batch)
        total_loss = resume.require_finite_loss(torch.stack(list(losses.values())).sum())
        return total_loss, {name: loss.detach() for name, loss in losses.items()}

    def _compute_losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        teacher = self.job.teacher
        with autocast_bfloat16(self.device), capture_stage_features(self.detector, enabled=bool(teacher)) as features:
            predictions = self.detector(batch["img"])
        predictions |= {name: predictions[name].float() for name in ("boxes", "scores")}
        predictions["feats"] = [level.detach().float() for level in predictions["feats"]]
        losses: dict[str, Tensor] = self.detector.criterion.compute_losses(predictions, batch)
        if teacher:
            teacher_images = batch["clean" if self.recipe.loss.teacher_sees == "clean" else "augmented"]
            losses |= teacher.compute_losses(predictions, features, teacher_images, batch["is_distilled"])
        return losses

    def _get_averaged_detector(self) -> DetectionModel:
        """Return the model that is validated and saved."""
        return self.ema.ema

    def validate(self) -> tuple[dict[str, float], None]:
        if RANK > 0:
            return {}, None
        completed_epochs = self.epoch + 1
        summary = f"Epoch {completed_epochs} of {self.epochs}: loss {sum(self.tloss.values()):.3f}"
        ap50 = np.nan
        if self.job.validation_datasets and self.recipe.schedule.is_validation_due(completed_epochs):
            detect = scoring.make_detect_function(self._get_averaged_detector())
            ap50 = fmean(
                scoring.compute_weighted_ap50(detect, dataset, self.job.batches.classes, "Validating on images")
                for dataset in self.job.validation_datasets
            )
            summary += f", AP50 on val {ap50:.1f}"
        print(summary, flush=True)
        return {_METRIC_KEY: ap50}, None

    def _get_networks(self) -> dict[str, nn.Module]:
        """The keys are tensor-name prefixes in the resume file."""
        return {"live": self.detector, "average": self.ema.ema}

    def save_model(self) -> bool:
        model = self._get_averaged_detector()
        checkpoint.save_detector(model, self.save_dir / resume.MODEL_FILE)
        ap50 = self.metrics[_METRIC_KEY]
        if not np.isnan(ap50) and (self.best_ap50 is None or ap50 >= self.best_ap50):
            self.best_ap50 = ap50
            checkpoint.save_detector(model, self.save_dir / resume.BEST_MODEL_FILE)
        progress = resume.TrainingProgress(self.recipe, self.epoch + 1, self.ema.updates, self.best_ap50)
        resume.save_state(self.save_dir, self._get_networks(), self.optimizer, progress)
        plots.plot_training_curves(self.csv, self.save_dir / "curves.png")
        return True

    def resume_training(self, _ckpt: None) -> None:
        if progress := resume.restore_state(self.save_dir, self._get_networks(), self.optimizer):
            self.start_epoch = progress.completed_epochs
            self.ema.updates = progress.update_count
            self.best_ap50 = progress.best_ap50

    def final_eval(self) -> None:
        """Do nothing: the last epoch is always validated, and there is no pickled checkpoint to strip."""
