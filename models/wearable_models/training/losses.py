"""Supervised detection losses: varifocal, quality focal or BCE for classes; CIoU and distribution focal for boxes."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.ops import xyxy2xywh

from wearable_models.recipe import ClassLoss, LossConfig


def compute_varifocal_loss(logits: Tensor, quality: Tensor, alpha: float = 0.75, gamma: float = 2.0) -> Tensor:
    """Equation 2 of the HRBUST-LLPED paper, element-wise. No gradient flows through the focusing weight."""
    weight = torch.where(quality > 0, quality, alpha * logits.detach().sigmoid() ** gamma)
    return weight * F.binary_cross_entropy_with_logits(logits, quality, reduction="none")


def compute_quality_focal_loss(logits: Tensor, quality: Tensor, beta: float = 2.0) -> Tensor:
    """Equation 8 of the YOLO-Thermal paper, element-wise."""
    weight = (quality - logits.sigmoid()).abs() ** beta
    return weight * F.binary_cross_entropy_with_logits(logits, quality, reduction="none")


_CLASS_LOSSES: dict[ClassLoss, Callable[[Tensor, Tensor], Tensor]] = {
    "vfl": compute_varifocal_loss,
    "qfl": compute_quality_focal_loss,
    "bce": partial(F.binary_cross_entropy_with_logits, reduction="none"),
}


class DetectionLoss(v8DetectionLoss):
    """Ultralytics' assigner and box losses, with a class loss that ignores classes that a dataset does not label."""

    def __init__(self, model: DetectionModel, config: LossConfig) -> None:
        super().__init__(model)
        self.hyp = config
        self._elementwise_loss = _CLASS_LOSSES[config.classification]
        self.bce = self._compute_class_loss

    def _compute_class_loss(self, logits: Tensor, quality: Tensor) -> Tensor:
        is_supervised = self._is_labelled | (quality > 0)
        return self._elementwise_loss(logits, quality) * is_supervised

    def compute_losses(self, predictions: dict[str, Tensor], batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return each loss term by name. `batch` comes from `BatchGenerator.sample_batch`."""
        self._is_labelled = batch["is_labelled"][:, None]
        rows = batch["targets"]
        crop_size = batch["augmented"].shape[1]
        targets = {"batch_idx": rows[:, 0], "cls": rows[:, 1], "bboxes": xyxy2xywh(rows[:, 2:]) / crop_size}
        _, losses, _ = self.get_assigned_targets_and_loss(predictions, targets)
        return dict(zip(self.loss_names, losses, strict=True))
