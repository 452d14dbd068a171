"""Tools for observing a network's intermediate activations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wearable_models.architectures.blocks import SPDConv2d


@contextmanager
def register_hooks(hooks: Mapping[nn.Module, Callable[..., object]], pre_forward: bool = False) -> Iterator[None]:
    """Register a forward hook, or with `pre_forward` a forward pre-hook, on each module for the block's duration."""
    with ExitStack() as handles:
        for module, hook in hooks.items():
            register = module.register_forward_pre_hook if pre_forward else module.register_forward_hook
            handles.enter_context(register(hook))
        yield


def extract_patches(conv: nn.Conv2d, x: Tensor, cell_indices: Tensor) -> Tensor:
    """Return the receptive field of `conv` in `x` at each output cell (im2col), as (cells, channels * kernel area).

    `cell_indices` index the flattened (batch, rows, columns) of the convolution's output.
    """
    if isinstance(conv, SPDConv2d):
        x = conv.space_to_depth(x)
    kernel_size = conv.kernel_size[0]
    stride = conv.stride[0]
    windows = F.pad(x, (int(conv.padding[0]),) * 4).unfold(2, kernel_size, stride).unfold(3, kernel_size, stride)
    image_index, row, column = torch.unravel_index(cell_indices, (len(x), *windows.shape[2:4]))
    return windows[image_index, :, row, column].flatten(1)


def flatten_cells(features: Tensor) -> Tensor:
    """Reshape (batch, channels, rows, columns) to (batch * rows * columns, channels)."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)
