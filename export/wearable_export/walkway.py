"""ONNX export of the walkway network, in INT8 or FP32."""

import copy
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv
from ultralytics.utils.torch_utils import fuse_conv_and_bn

from wearable.errors import UserError
from wearable.io.images import read_image
from wearable.messages import ImageArray
from wearable.vision.inference.model_file import INPUT_NAME, ModelInfo
from wearable.vision.walkway.segmenter import OUTPUT_NAME, WalkwaySegmenter, make_input_batch
from wearable_export.gptq import round_convolution_weights
from wearable_export.onnx_graph import write_onnx
from wearable_export.quantization import write_int8_graph
from wearable_models.augmentation import night
from wearable_models.compression.simplification import SplitFreeC2f
from wearable_models.walkway.dataset import WalkwaySample
from wearable_models.walkway.evaluation import compute_class_ious
from wearable_models.walkway.labels import CLASS_NAMES
from wearable_models.walkway.network import WalkwayNet, to_logit_function

MAX_LOSS_MIOU = 1.5
"""Between the checkpoint and its export."""
MIN_AGREEMENT = 0.9
"""The fraction of cells to which the checkpoint and its export must give the same class."""
_CALIBRATION_IMAGE_COUNT = 64
_QUANTIZATION_REMEDY = "Calibrate on more typical images, or add --fp32."


class _Uint8InputNetwork(nn.Module):
    """Maps uint8 BGR (1, height, width, 3) to channels-last logits. The stem absorbs the channel swap and the scale."""

    def __init__(self, network: WalkwayNet) -> None:
        super().__init__()
        self.net = copy.deepcopy(network).eval().requires_grad_(False)
        for module in self.net.modules():
            if isinstance(module, Conv):
                module.conv = fuse_conv_and_bn(module.conv, module.bn)
                module.bn = nn.Identity()
        for index, layer in enumerate(self.net.backbone):
            if isinstance(layer, C2f):
                self.net.backbone[index] = SplitFreeC2f(layer)
        stem = next(module for module in self.net.modules() if isinstance(module, nn.Conv2d))
        stem.weight.data = stem.weight.data.flip(1) / 255

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.net(pixels.permute(0, 3, 1, 2).float())
        return logits.permute(0, 2, 3, 1)


def build_model_info(network: WalkwayNet, is_fp32: bool) -> ModelInfo:
    precision = "fp32" if is_fp32 else "int8"
    return ModelInfo(CLASS_NAMES, task="walkway", precision=precision, training_data=network.training_data)  # type: ignore[arg-type]


def read_calibration_images(samples: Sequence[WalkwaySample]) -> list[ImageArray]:
    """Return images at the network's input size. Every second one is darkened, since few datasets cover the night."""
    rng = np.random.default_rng(0)
    images = []
    for index, sample_index in enumerate(rng.permutation(len(samples))[:_CALIBRATION_IMAGE_COUNT].tolist()):
        image = make_input_batch(read_image(samples[sample_index].path))[0]
        images.append(night.darken_calibration_image(image, index, rng))
    return images


@torch.no_grad()
def convert_network(
    network: WalkwayNet, calibration_images: Sequence[ImageArray] | None, directory: Path
) -> onnx.ModelProto:
    """Return the graph in INT8, or in FP32 if `calibration_images` is None. `directory` is for temporary files."""
    exported = _Uint8InputNetwork(network).eval()
    batches = [image[None] for image in calibration_images or ()]
    if batches:
        round_convolution_weights(exported, lambda batch: exported(torch.from_numpy(batch)), batches)
    dynamic_axes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in (INPUT_NAME, OUTPUT_NAME)}
    example_inputs = {INPUT_NAME: torch.zeros(1, 64, 96, 3, dtype=torch.uint8)}
    write_onnx(exported, example_inputs, [OUTPUT_NAME], dynamic_axes, directory / "fp32")
    if not batches:
        return onnx.load(directory / "fp32")
    write_int8_graph(directory / "fp32", directory / "int8", batches)
    return onnx.load(directory / "int8")


def verify_accuracy(
    network: WalkwayNet, exported: WalkwaySegmenter, images: Sequence[ImageArray], samples: Sequence[WalkwaySample]
) -> None:
    """Compare the checkpoint with its export: by agreement on `images`, and by mIoU on any labelled `samples`."""
    compute_logits = to_logit_function(network)
    agreement = fmean(np.mean(compute_logits(image).argmax(axis=2) == exported.segment(image)) for image in images)
    summary = f"The export gives the checkpoint's class to {agreement:.1%} of the pixels"
    if agreement < MIN_AGREEMENT:
        raise UserError(f"{summary}, under the limit of {MIN_AGREEMENT:.0%}. {_QUANTIZATION_REMEDY}")
    print(f"{summary}.", flush=True)
    if not samples:
        return
    checkpoint_miou = fmean(compute_class_ious(compute_logits, samples, "Scoring the checkpoint").values())
    exported_miou = fmean(compute_class_ious(exported.compute_logits, samples, "Scoring the export").values())
    print(f"mIoU on val: checkpoint {checkpoint_miou:.1f}, exported {exported_miou:.1f}.", flush=True)
    if checkpoint_miou - exported_miou > MAX_LOSS_MIOU:
        raise UserError(
            f"The export lost {checkpoint_miou - exported_miou:.1f} mIoU points, over the limit of {MAX_LOSS_MIOU}. "
            f"{_QUANTIZATION_REMEDY}"
        )
