"""YOLOv8 and YOLOv5 with a configurable activation and head, and optional YOLO-Thermal modules."""

from collections import OrderedDict
from functools import partial
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect, DWConv
from ultralytics.nn.tasks import DetectionModel

from wearable.messages import FloatArray, ImageArray
from wearable.vision.inference.model_file import INPUT_SIZE
from wearable.vision.inference.yolo_decoder import DetectionNetwork
from wearable_models.architectures.blocks import SPPFCSPC, SPDConv2d, TripletAttention
from wearable_models.architectures.dinov2 import Dinov2Fusion
from wearable_models.recipe import ModelConfig

_POOLING_LAYER_INDEX = 9
"""The spatial pyramid pooling layer, which ends the backbone."""


def build_detector(config: ModelConfig) -> DetectionModel:
    """Return a randomly initialised detector, with these additional attributes, which checkpoints store:

    config: `config`.
    training_data: the credit of each dataset that it was trained on.
    input_size: the default longer side of its input.
    class_definitions: the `ClassDefinition`s that its datasets gave.
    is_fine_tuned: whether it is, or descends from, a shipped model, whose people and vehicles it must still detect.
    branches: a plain list of `DetectionBranch`es, so that they are not among its submodules.
    base_onnx: the ONNX file of the detector without its branches, if those were added to a shipped model.
    """
    model = DetectionModel(f"{config.family}.yaml", nc=len(config.classes), verbose=False)
    model.config = config
    model.training_data = ()
    model.input_size = INPUT_SIZE
    model.class_definitions = ()
    model.is_fine_tuned = False
    model.branches = []
    model.base_onnx = b""
    model.names = dict(enumerate(config.classes))
    _configure_head(model.model[-1], config)
    _configure_body(model.model, config)
    if config.dinov2:
        model.fusion = Dinov2Fusion(config.dinov2, model.model)
    for module in model.modules():
        if isinstance(module, Conv):
            module.act = nn.ReLU(inplace=True) if config.activation == "relu" else nn.SiLU()
            module.bn.eps = 1e-3
            module.bn.momentum = 0.03
    return model


def list_all_classes(model: DetectionModel) -> tuple[str, ...]:
    """Return the main head's classes, and then those that only branches detect."""
    branch_classes = (name for branch in model.branches for name in branch.config.classes)
    return tuple(dict.fromkeys((*model.config.classes, *branch_classes)))


def _configure_head(head: Detect, config: ModelConfig) -> None:
    if config.head_width:
        _rebuild_towers(head.cv2, config.head_width, depthwise=False)
    class_head_width = config.class_head_width or config.head_width
    if class_head_width or config.depthwise_head:
        _rebuild_towers(head.cv3, class_head_width or head.cv3[0][-1].in_channels, config.depthwise_head)
    head.bias_init()


def _rebuild_towers(towers: nn.ModuleList, width: int, depthwise: bool) -> None:
    """Replace the box or class tower of each stride with one that has `width` hidden channels."""

    def build_block(in_channels: int) -> nn.Module:
        if depthwise:
            return nn.Sequential(DWConv(in_channels, in_channels, 3), Conv(in_channels, width, 1))
        block: nn.Module = Conv(in_channels, width, 3)
        return block

    tower: Any
    for level, tower in enumerate(towers):
        blocks = build_block(tower[0].conv.in_channels), build_block(width)
        towers[level] = nn.Sequential(*blocks, nn.Conv2d(width, tower[-1].out_channels, 1))


def _configure_body(layers: Any, config: ModelConfig) -> None:
    for layer in layers:
        if config.spd_kernel and isinstance(layer, Conv):
            layer.conv = SPDConv2d(layer.conv.in_channels, layer.conv.out_channels, config.spd_kernel)
    pooling = layers[_POOLING_LAYER_INDEX]
    if config.pooling == "sppfcspc":
        pooling = SPPFCSPC(pooling.cv2.conv.out_channels)
    if config.attention:
        pooling = nn.Sequential(OrderedDict(pooling=pooling, attention=TripletAttention()))
    # Ultralytics routes by these attributes: `i` is the layer's index, and `f` that of its input (-1: the previous).
    pooling.i = _POOLING_LAYER_INDEX
    pooling.f = -1
    layers[_POOLING_LAYER_INDEX] = pooling


def freeze_batch_norms(model: nn.Module) -> None:
    """Normalise with the running statistics during training too. Those of a small mixed-light batch are noisy."""
    for module in model.modules():
        if isinstance(module, Conv):
            module.forward = partial(_forward_with_folded_norm, module)


def _forward_with_folded_norm(block: Conv, x: Tensor) -> Tensor:
    """Fold the batch norm into the weights, which is much cheaper than applying it to the features."""
    batch_norm = block.bn
    assert batch_norm.running_mean is not None and batch_norm.running_var is not None
    scale = batch_norm.weight * (batch_norm.running_var + batch_norm.eps).rsqrt()
    weight = block.conv.weight * scale[:, None, None, None]
    bias = batch_norm.bias - scale * batch_norm.running_mean
    output: Tensor = block.act(block.conv._conv_forward(x, weight, bias))
    return output


def can_copy_weights(target: ModelConfig, source: ModelConfig) -> bool:
    """Return whether the `target` architecture can reproduce `source` exactly, apart from its class outputs."""
    spd_replaces_strided = target.spd_kernel >= 2 and not source.spd_kernel
    spd_kernel = 0 if spd_replaces_strided else target.spd_kernel
    comparable = msgspec.structs.replace(target, classes=source.classes, camera=source.camera, spd_kernel=spd_kernel)
    return comparable == source


def autocast_bfloat16(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 if `device` supports it natively, which nearly doubles throughput. Emulation is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def to_input_tensor(images: Tensor) -> Tensor:
    """Convert uint8 BGR (batch, height, width, 3) to float32 RGB (batch, 3, height, width) in 0..1."""
    return images.flip(3).permute(0, 3, 1, 2) / 255


def forward_raw_heads(model: DetectionModel, x: Tensor) -> list[Tensor]:
    """Return box logits and then class logits for each stride, each as (batch, rows, columns, channels)."""
    layer_outputs: list[Tensor] = []
    *body, head = model.model
    for layer in body:
        x = layer(x if layer.f == -1 else [layer_outputs[index] for index in layer.f])
        layer_outputs.append(x)
    return [
        towers[level](layer_outputs[layer_index]).permute(0, 2, 3, 1)
        for level, layer_index in enumerate(head.f)
        for towers in (head.cv2, head.cv3)
    ]


def to_network_function(model: DetectionModel) -> DetectionNetwork:
    """Adapt `model`, which must be in evaluation mode, to the NumPy interface of the device's decoder."""
    device = next(model.parameters()).device

    @torch.no_grad()
    def run_network(batch: ImageArray) -> list[FloatArray]:
        heads = forward_raw_heads(model, to_input_tensor(torch.from_numpy(batch).to(device)))
        return [head.cpu().numpy() for head in heads]

    return run_network
