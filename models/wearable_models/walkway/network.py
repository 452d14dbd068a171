"""The walkway network and its checkpoints. Submodule attribute names are state-dict keys."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from wearable.errors import UserError
from wearable.messages import FloatArray, ImageArray
from wearable.vision.inference.model_file import ModelTask
from wearable.vision.walkway.segmenter import make_input_batch
from wearable.walkway_messages import SurfaceClass
from wearable_models import checkpoint
from wearable_models.architectures.detector import build_detector, to_input_tensor
from wearable_models.recipe import ModelConfig

LogitFunction = Callable[[ImageArray], FloatArray]
"""Has the signature of `WalkwaySegmenter.compute_logits`."""

BACKBONE_LAYER_COUNT = 10
_PYRAMID_LAYER_INDICES = (2, 4, 6, 9)
"""The backbone layers that end strides 4, 8, 16 and 32."""
_CONTEXT_DILATIONS = (1, 2, 4)


class WalkwayHeader(msgspec.Struct, frozen=True):
    """The checkpoint's metadata. The field names are part of the file format."""

    task: ModelTask = "walkway"
    has_context: bool = False
    training_data: tuple[str, ...] = ()
    format: int = 1


def build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Module:
    block: nn.Module = Conv(in_channels, out_channels, kernel_size, stride, d=dilation, act=nn.ReLU(inplace=True))
    return block


def merge_levels(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample `coarse` by 2, and concatenate the channels."""
    return torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1)


class WalkwayNet(nn.Module):
    """The ReLU YOLOv8n backbone with a feature pyramid.

    Maps float32 RGB (batch, 3, height, width) in 0..1 to logits (batch, classes, height / 4, width / 4).
    """

    training_data: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.backbone: nn.Sequential = build_detector(ModelConfig(classes=("unused",))).model[:BACKBONE_LAYER_COUNT]
        self.reduce32 = build_conv(256, 96, 1)
        self.context: nn.Module | None = None
        self.decode16 = nn.Sequential(build_conv(224, 96, 1), build_conv(96, 96))
        self.reduce16 = build_conv(96, 64, 1)
        self.decode8 = nn.Sequential(build_conv(128, 64, 1), build_conv(64, 48))
        self.reduce8 = build_conv(48, 32, 1)
        self.decode4 = nn.Sequential(build_conv(64, 32, 1), build_conv(32, 32))
        self.classifier = nn.Conv2d(32, len(SurfaceClass), 1)

    def add_context(self) -> None:
        """Add a residual branch that sees the whole image, since a sidewalk often differs from a road only by context.

        Its last layer starts at zero, so the outputs do not change.
        """
        projection = nn.Conv2d(96, 96, 1)
        for parameter in projection.parameters():
            nn.init.zeros_(parameter)
        dilated_blocks = [build_conv(96, 96, dilation=dilation) for dilation in _CONTEXT_DILATIONS]
        self.context = nn.Sequential(*dilated_blocks, projection).train(self.training)

    def forward(self, x: Tensor) -> Tensor:
        layer_outputs = []
        for layer in self.backbone:
            x = layer(x)
            layer_outputs.append(x)
        stride4, stride8, stride16, stride32 = (layer_outputs[index] for index in _PYRAMID_LAYER_INDICES)
        x = self.reduce32(stride32)
        if self.context is not None:
            x = x + self.context(x)
        x = self.decode16(merge_levels(x, stride16))
        x = self.decode8(merge_levels(self.reduce16(x), stride8))
        x = self.decode4(merge_levels(self.reduce8(x), stride4))
        logits: Tensor = self.classifier(x)
        return logits


def to_logit_function(network: nn.Module) -> LogitFunction:
    """Give `network`, which must be in evaluation mode, the device's preprocessing and NumPy interface."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def compute_logits(image: ImageArray) -> FloatArray:
        logits: Tensor = network(to_input_tensor(torch.from_numpy(make_input_batch(image)).to(device)))
        return logits[0].permute(1, 2, 0).contiguous().cpu().numpy()

    return compute_logits


def save_walkway_network(network: WalkwayNet, path: Path) -> None:
    header = WalkwayHeader(has_context=network.context is not None, training_data=network.training_data)
    checkpoint.write_tensors(path, checkpoint.get_float16_state(network), header)


def is_walkway_checkpoint(name: str) -> bool:
    """`name` is a recipe's `weights`: a shipped name, a path, or "none"."""
    return name != "none" and checkpoint.read_task(name) == "walkway"


def load_walkway_network(name: str) -> WalkwayNet:
    """Load a network in evaluation mode. `name` is "walkway" or a path."""
    tensors, header_json = checkpoint.read_tensors(checkpoint.resolve_checkpoint_path(name))
    network = WalkwayNet().eval()
    try:
        header = msgspec.json.decode(header_json or "", type=WalkwayHeader)
        if header.has_context:
            network.add_context()
        network.load_state_dict(tensors)
    except (RuntimeError, msgspec.DecodeError) as error:
        raise UserError(f"{name} is not a walkway network. Give walkway, or a checkpoint of that recipe.") from error
    network.training_data = header.training_data
    return network
