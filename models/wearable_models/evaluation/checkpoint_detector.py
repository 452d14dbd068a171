"""Run a PyTorch detector, with its branches, through the device's preprocessing and decoder."""

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from wearable.messages import Detections, FloatArray, ImageArray
from wearable.vision.inference.input_image import resize_for_detector
from wearable.vision.inference.model_file import NMS_IOU
from wearable.vision.inference.yolo_decoder import detect_objects
from wearable_models.architectures.branch import FEATURE_LAYER_INDICES
from wearable_models.architectures.detector import forward_raw_heads, list_all_classes, to_input_tensor
from wearable_models.architectures.hooks import register_hooks
from wearable_models.compression.simplification import remove_pruned_channels

SCORING_CONF = 0.001


class CheckpointDetector:
    """`model` must be in evaluation mode. The score threshold is SCORING_CONF."""

    def __init__(self, model: DetectionModel, size: int | None = None) -> None:
        self._model = remove_pruned_channels(model) if model.branches else model
        self._branches = model.branches
        self._size = size or model.input_size
        self.classes = list_all_classes(model)

    def __call__(self, image: ImageArray, size: int | None = None) -> Detections:
        branches = [branch.config.classes for branch in self._branches]
        resized_image = resize_for_detector(image, size or self._size, self._model.config.camera)
        return detect_objects(self.run_network, image, resized_image, self.classes, SCORING_CONF, NMS_IOU, branches)

    @torch.no_grad()
    def run_network(self, batch: ImageArray) -> list[FloatArray]:
        features: list[Tensor] = []

        def record_features(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
            features.append(output)

        device = next(self._model.parameters()).device
        with register_hooks({self._model.model[index]: record_features for index in FEATURE_LAYER_INDICES}):
            outputs = forward_raw_heads(self._model, to_input_tensor(torch.from_numpy(batch).to(device)))
        for branch in self._branches:
            outputs += branch(*features)
        return [output.cpu().numpy() for output in outputs]
