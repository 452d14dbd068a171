"""The crossing networks. Their inputs are uint8 with channels last. Submodule attribute names are state-dict keys."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from wearable.vision.crossing.signal_reader import SIGNAL_CLASSES
from wearable.vision.inference.model_file import ModelTask

_PIXEL_SCALE = 128


def _build_conv_stack(channels: tuple[int, ...], strides: tuple[int, ...]) -> list[nn.Module]:
    """Return 3x3 convolution blocks that connect consecutive entries of `channels`."""
    return [
        Conv(in_channels, out_channels, 3, stride, act=nn.ReLU(inplace=True))
        for (in_channels, out_channels), stride in zip(pairwise(channels), strides, strict=True)
    ]


def _build_unpadded_conv(
    in_channels: int, out_channels: int, kernel_size: int | tuple[int, int], stride: int | tuple[int, int] = 1
) -> nn.Module:
    block: nn.Module = Conv(in_channels, out_channels, kernel_size, stride, p=0, act=nn.ReLU(inplace=True))
    return block


def _normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 (batch, height, width, 3) to float32 (batch, 3, height, width) in -1..1."""
    return pixels.permute(0, 3, 1, 2).float() / _PIXEL_SCALE - 1


class SignalNet(nn.Module):
    """A signal-head proposal network and a crop classifier. `SignalReader` decodes their outputs."""

    task: ModelTask = "signals"
    training_data: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self._is_finder_normalization_folded = False
        dilated_conv = Conv(32, 32, 3, d=2, act=nn.ReLU(inplace=True))
        self.finder = nn.Sequential(
            _build_unpadded_conv(3, 32, kernel_size=4, stride=4),
            *_build_conv_stack(channels=(32, 32, 32), strides=(2, 1)),
            dilated_conv,
            nn.Conv2d(32, 4, 1),
        )
        self.reader = nn.Sequential(
            *_build_conv_stack(channels=(3, 16, 64, 64, 96, 96, 128), strides=(2, 2, 1, 2, 1, 2)),
            _build_unpadded_conv(128, 128, kernel_size=4),
            nn.Conv2d(128, len(SIGNAL_CLASSES) + 3, 1),
        )

    @torch.no_grad()
    def fold_finder_normalization(self) -> None:
        """Merge the pixel normalisation into the finder's first, unpadded convolution, to save two passes per image.

        This is for export: the weights no longer suit a checkpoint or training.
        """
        first_block = self.finder[0]
        assert isinstance(first_block, Conv) and first_block.bn.running_mean is not None
        first_block.bn.running_mean += first_block.conv.weight.sum((1, 2, 3))
        first_block.conv.weight /= _PIXEL_SCALE
        self._is_finder_normalization_folded = True

    def detect_heads(self, images: Tensor) -> Tensor:
        """Return (batch, rows, columns, 4): a lit-head logit, the x and y offsets in cells, and the log size."""
        is_folded = self._is_finder_normalization_folded
        cells: Tensor = self.finder(images.permute(0, 3, 1, 2).float() if is_folded else _normalize_pixels(images))
        return cells.permute(0, 2, 3, 1)

    def classify_crops(self, crops: Tensor) -> Tensor:
        """Return (batch, classes + 3): class logits, and the head's x and y offsets and log size in the crop."""
        return torch.flatten(self.reader(_normalize_pixels(crops)), 1)

    def forward(self, images: Tensor, crops: Tensor) -> tuple[Tensor, Tensor]:
        return self.detect_heads(images), self.classify_crops(crops)


class CrosswalkNet(nn.Module):
    """Classifies a greyscale ground view. `detect_crosswalk` decodes its outputs."""

    task: ModelTask = "crosswalk"
    training_data: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        body = _build_conv_stack(channels=(16, 32, 48, 48, 64, 64, 64), strides=(2, 2, 1, 2, 1, 2))
        self.layers = nn.Sequential(
            _build_unpadded_conv(1, 16, kernel_size=(2, 4), stride=(2, 4)),
            *body,
            _build_unpadded_conv(64, 128, kernel_size=(4, 3)),
            nn.Conv2d(128, 5, 1),
        )

    def forward(self, views: Tensor) -> Tensor:
        """Return (batch, 5): presence and proximity logits, bearing, and the cosine and sine of twice the heading."""
        grey = views[:, None].float()
        grey = grey - grey.mean((2, 3), keepdim=True)
        return torch.flatten(self.layers(grey / (grey.abs().mean((2, 3), keepdim=True) + 3)), 1)


CrossingNet = SignalNet | CrosswalkNet
NETWORKS: dict[str, type[CrossingNet]] = {network.task: network for network in (SignalNet, CrosswalkNet)}
