"""A branch: a small neck and head that detects added classes from a frozen detector's backbone features.

The detector's own weights and outputs do not change, so it cannot forget the classes that it knew.
"""

from collections.abc import Sequence

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from wearable.vision.inference.yolo_decoder import BRANCH_STRIDES, DFL_BIN_COUNT

FEATURE_LAYER_INDICES = (4, 6, 9)
"""The backbone layers that end the strides 8, 16 and 32."""
_INITIAL_CLASS_LOGIT = -5.0


class BranchConfig(msgspec.Struct, frozen=True):
    classes: tuple[str, ...]
    input_channels: tuple[int, ...]
    """The channel count at each of FEATURE_LAYER_INDICES, after `remove_pruned_channels`."""
    width: int = 64


def forward_backbone(model: DetectionModel, x: Tensor) -> list[Tensor]:
    """Return the output of each of FEATURE_LAYER_INDICES."""
    features = []
    for index in range(FEATURE_LAYER_INDICES[-1] + 1):
        x = model.model[index](x)
        if index in FEATURE_LAYER_INDICES:
            features.append(x)
    return features


def _build_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Module:
    block: nn.Module = Conv(
        in_channels, out_channels, kernel_size, stride, p=(kernel_size - 1) // 2, act=nn.ReLU(inplace=True)
    )
    return block


class DetectionBranch(nn.Module):
    """A bottom-up and a top-down pass over two strides. Submodule attribute names are state-dict keys."""

    def __init__(self, config: BranchConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        channels_8, channels_16, channels_32 = config.input_channels
        self.lateral_8 = _build_conv(channels_8, width, 2, stride=2)
        self.lateral_16 = _build_conv(channels_16, width, 1)
        self.lateral_32 = _build_conv(channels_32, width, 1)
        self.merge_16 = _build_conv(2 * width, width, 3)
        self.downsample = _build_conv(width, width, 3, stride=2)
        self.merge_32 = nn.Sequential(_build_conv(2 * width, width, 3), _build_conv(width, width, 3))
        self.top_down = nn.Sequential(_build_conv(2 * width, width, 1), _build_conv(width, width, 3))
        self.box_outputs = nn.ModuleList(nn.Conv2d(width, 4 * DFL_BIN_COUNT, 1) for _ in BRANCH_STRIDES)
        self.class_outputs = nn.ModuleList(nn.Conv2d(width, len(config.classes), 1) for _ in BRANCH_STRIDES)
        for name, parameter in self.class_outputs.named_parameters():
            if name.endswith("bias"):
                nn.init.constant_(parameter, _INITIAL_CLASS_LOGIT)
        # Ultralytics' loss reads these three from a detection head.
        self.stride = torch.tensor(BRANCH_STRIDES, dtype=torch.float32)
        self.nc = len(config.classes)
        self.reg_max = DFL_BIN_COUNT

    def forward(self, *features: Tensor) -> Sequence[Tensor]:
        """Map `forward_backbone`'s features to box and then class logits for each of BRANCH_STRIDES, channels last."""
        features_8, features_16, features_32 = features
        level_16 = self.merge_16(torch.cat([self.lateral_8(features_8), self.lateral_16(features_16)], 1))
        level_32 = self.merge_32(torch.cat([self.downsample(level_16), self.lateral_32(features_32)], 1))
        level_16 = self.top_down(torch.cat([level_16, F.interpolate(level_32, scale_factor=2.0)], 1))
        return [
            outputs[index](level).permute(0, 2, 3, 1)
            for index, level in enumerate((level_16, level_32))
            for outputs in (self.box_outputs, self.class_outputs)
        ]
