"""The modules that YOLO-Thermal adds to YOLOv8. Equation numbers refer to the YOLO-Thermal paper.

All feature tensors are (batch, channels, rows, columns). Submodule attribute names are state-dict keys.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class SPDConv2d(nn.Conv2d):
    """SPD-Conv: space-to-depth followed by a stride-1 convolution (equations 3 to 5)."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(4 * in_channels, out_channels, kernel_size, bias=False)
        self.cell_padding = kernel_size // 2, (kernel_size - 1) // 2
        """Padding before and after, in cells. An even kernel extends up and left, like a stride-2 3x3 kernel."""

    def space_to_depth(self, x: Tensor) -> Tensor:
        """Rearrange each 2x2 block of pixels into one cell with four times the channels, and pad the result."""
        # Equivalent to pixel_unshuffle, but preserves the channels-last memory format, in which convolution is fastest.
        cells = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        return F.pad(cells.permute(0, 3, 1, 2), self.cell_padding * 2)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(self.space_to_depth(input), weight, bias)

    def convert_strided_weight(self, strided_weight: Tensor) -> Tensor:
        """Return the weight that reproduces a stride-2 3x3 convolution exactly. Requires `kernel_size` >= 2."""
        return F.pixel_unshuffle(F.pad(strided_weight, (1, 2 * self.cell_padding[1]) * 2), 2)


class SPPFCSPC(nn.Module):
    """SPPF's cascade of max pools inside a cross-stage partial block (Li et al., YOLOv6 v3.0)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.before = nn.Sequential(*(Conv(channels, channels, kernel_size) for kernel_size in (1, 3, 1)))
        self.after = nn.Sequential(Conv(4 * channels, channels, 1), Conv(channels, channels, 3))
        self.bypass = Conv(channels, channels, 1)
        self.cv2 = Conv(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.before(x)]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], kernel_size=5, stride=1, padding=2))
        output: Tensor = self.cv2(torch.cat([self.after(torch.cat(pyramid, 1)), self.bypass(x)], 1))
        return output


class TripletAttention(nn.Module):
    """Three attention gates, which pool over channels, rows and columns in turn (equations 1 and 2; Misra et al.)."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.ModuleList(_build_attention_gate() for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        weights = []
        for axis, gate in enumerate(self.gates, 1):
            pooled = torch.cat([x.amax(axis, keepdim=True), x.mean(axis, keepdim=True)], axis)
            weights.append(gate(pooled.transpose(1, axis)).sigmoid().transpose(1, axis))
        output: Tensor = x * ((weights[0] + weights[1] + weights[2]) / 3)
        return output


def _build_attention_gate() -> nn.Sequential:
    """A small batch-norm scale makes the initial gate nearly uniform, which preserves pretrained features."""
    convolution = nn.Conv2d(2, 1, 7, padding=3, bias=False)
    batch_norm = nn.BatchNorm2d(1)
    nn.init.constant_(batch_norm.weight, 0.1)
    return nn.Sequential(convolution, batch_norm)
