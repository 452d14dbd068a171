"""Knowledge distillation: the student, on the augmented crop, matches a teacher's scores, boxes and features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import C3, SPPF, C2f
from ultralytics.nn.tasks import DetectionModel

from wearable.vision.inference.yolo_decoder import DFL_BIN_COUNT
from wearable_models.architectures.blocks import SPPFCSPC
from wearable_models.architectures.detector import autocast_bfloat16, forward_raw_heads, to_input_tensor
from wearable_models.architectures.hooks import flatten_cells, register_hooks
from wearable_models.recipe import LossConfig

_MIN_BOX_DISTILLATION_SCORE = 0.02
_LOSS_NAMES = ("distil_scores_loss", "distil_boxes_loss", "distil_features_loss")


class TeacherOutputs(NamedTuple):
    box_logits: Tensor
    """(batch, cells, 4 * DFL_BIN_COUNT)"""
    class_logits: Tensor
    """(batch, cells, classes shared with the student)"""
    stage_features: list[Tensor]


@contextmanager
def capture_stage_features(model: DetectionModel, enabled: bool = True) -> Iterator[list[Tensor]]:
    """Collect the input of each stage's last activation, which is comparable between ReLU and SiLU networks."""
    features: list[Tensor] = []

    def record_features(_activation: nn.Module, inputs: tuple[Tensor]) -> None:
        features.append(inputs[0].clone())

    stages = [layer for layer in model.model.modules() if isinstance(layer, (C2f, C3, SPPF, SPPFCSPC))]
    del stages[3]  # it only feeds the pooling stage
    del stages[0]  # its high resolution makes it expensive
    output_layers = [stage.cv3 if isinstance(stage, C3) else stage.cv2 for stage in stages]
    hooks = {layer.act: record_features for layer in output_layers} if enabled else {}
    with register_hooks(hooks, pre_forward=True):
        yield features


class Teacher:
    """A frozen detector that supervises the classes that it shares with the student."""

    def __init__(self, model: DetectionModel, student_classes: tuple[str, ...], config: LossConfig) -> None:
        self.model = model.fuse(verbose=False).to(memory_format=torch.channels_last)
        self._config = config
        self.shared_classes = [name for name in student_classes if name in model.config.classes]
        self._student_indices = [student_classes.index(name) for name in self.shared_classes]
        self._teacher_indices = [model.config.classes.index(name) for name in self.shared_classes]

    @torch.no_grad()
    def _run_model(self, images: Tensor) -> TeacherOutputs:
        with autocast_bfloat16(images.device), capture_stage_features(self.model) as features:
            heads = [head.flatten(1, 2).float() for head in forward_raw_heads(self.model, to_input_tensor(images))]
        class_logits = torch.cat([logits[..., self._teacher_indices] for logits in heads[1::2]], 1)
        return TeacherOutputs(torch.cat(heads[::2], 1), class_logits, features)

    def compute_losses(
        self,
        predictions: dict[str, Tensor],
        student_features: list[Tensor],
        teacher_images: Tensor,
        is_distilled: Tensor,
    ) -> dict[str, Tensor]:
        """Return each distillation term by name, over the crops that the bool (batch,) `is_distilled` selects.

        `teacher_images` are uint8 BGR (batch, height, width, 3).
        """
        if not is_distilled.any():
            return dict.fromkeys(_LOSS_NAMES, predictions["scores"].new_zeros(()))
        if not is_distilled.all():
            predictions = {name: predictions[name][is_distilled] for name in ("boxes", "scores")}
            student_features = [features[is_distilled] for features in student_features]
            teacher_images = teacher_images[is_distilled]
        teacher = self._run_model(teacher_images)
        teacher_scores = teacher.class_logits.sigmoid()
        objectness = teacher_scores.amax(2)
        normalizer = objectness.sum().clamp(min=len(objectness))

        student_logits = predictions["scores"][:, self._student_indices].transpose(1, 2)
        entropy = F.binary_cross_entropy_with_logits(teacher.class_logits, teacher_scores, reduction="sum")
        cross_entropy = F.binary_cross_entropy_with_logits(student_logits, teacher_scores, reduction="sum")
        score_loss = (cross_entropy - entropy) / normalizer

        is_foreground = objectness > _MIN_BOX_DISTILLATION_SCORE
        student_bins, teacher_bins = (
            logits[is_foreground].view(-1, 4, DFL_BIN_COUNT).log_softmax(2)
            for logits in (predictions["boxes"].transpose(1, 2), teacher.box_logits)
        )
        box_divergence = F.kl_div(student_bins, teacher_bins, log_target=True, reduction="none").sum(2).mean(1)
        box_loss = (box_divergence * objectness[is_foreground]).sum() / normalizer

        feature_pairs = zip(student_features, teacher.stage_features, strict=True)
        feature_loss = torch.stack([_compute_correlation_loss(*pair) for pair in feature_pairs]).mean()
        config = self._config
        losses = (
            config.distil_scores * score_loss,
            config.distil_boxes * box_loss,
            config.distil_features * feature_loss,
        )
        return dict(zip(_LOSS_NAMES, losses, strict=True))


def _compute_correlation_loss(student_features: Tensor, teacher_features: Tensor) -> Tensor:
    """Return one minus the mean per-channel correlation, since ReLU needs other offsets and scales than SiLU."""
    # Normalise as (cells, channels): the backward pass of a 4-D batch norm takes a slow path here.
    student, teacher = (
        F.batch_norm(flatten_cells(features), None, None, training=True)
        for features in (student_features, teacher_features)
    )
    return F.mse_loss(student, teacher).float() / 2
