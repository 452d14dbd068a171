"""Frozen DINOv2 features (Oquab et al.), and a module that adds them to a detector, for teachers."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv

from wearable.errors import UserError, describe_error, describe_extra_install

_TOKEN_STRIDE_PX = 16
"""Images are resized so that one of DINOv2's patches covers this many pixels."""
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_FUSION_DEPTHS = (5 / 12, 8 / 12, 10 / 12, 1)
_FUSION_WIDTH = 256
_FUSION_LEVEL_BY_LAYER = {9: 2, 11: 1, 14: 0, 15: 0, 18: 1, 21: 2}
"""The YOLOv8 layers that give the neck's inputs and outputs, each with its index into the strides 8, 16 and 32."""


def load_dinov2(model_name: str) -> Any:
    """`model_name` is a DINOv2 model on the Hugging Face Hub, such as facebook/dinov2-small, or a directory."""
    try:
        import transformers
    except ImportError as error:
        raise UserError(f"A DINOv2 teacher needs transformers. {describe_extra_install('teacher')}") from error
    transformers.logging.disable_progress_bar()
    remedy = "Give facebook/dinov2-small, which is downloaded once."
    try:
        if transformers.AutoConfig.from_pretrained(model_name, trust_remote_code=False).model_type != "dinov2":
            raise UserError(f"{model_name} is not a DINOv2 model. {remedy}")
        encoder = transformers.Dinov2Model.from_pretrained(model_name, use_safetensors=True, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the teacher {model_name}: {describe_error(error)}. {remedy}") from error
    return encoder.requires_grad_(False)


@torch.no_grad()
def compute_token_map(encoder: Any, images: Tensor, depths: Sequence[float]) -> Tensor:
    """Return patch tokens as (batch, len(depths) * hidden size, height / 16, width / 16).

    `images` are RGB in 0..1. `depths` select the blocks of `encoder`, as fractions of its block count.
    """
    grid_size = [side // _TOKEN_STRIDE_PX for side in images.shape[2:]]
    resized = F.interpolate(images, [side * encoder.config.patch_size for side in grid_size], mode="bilinear")
    mean, std = (resized.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
    hidden_states = encoder((resized - mean) / std, output_hidden_states=True).hidden_states
    patch_tokens = [hidden_states[max(round(depth * encoder.config.num_hidden_layers), 1)][:, 1:] for depth in depths]
    tokens = torch.cat([F.layer_norm(block_tokens, block_tokens.shape[2:]) for block_tokens in patch_tokens], 2)
    return tokens.view(len(images), *grid_size, -1).permute(0, 3, 1, 2)


@cache
def _get_shared_encoder(model_name: str, device: torch.device) -> Any:
    """The encoder is no submodule, so that checkpoints, the optimizer and the weight average exclude it."""
    return load_dinov2(model_name).to(device, torch.bfloat16 if device.type == "cuda" else torch.float32)


class Dinov2Fusion(nn.Module):
    """Adds learned projections of DINOv2's features to the neck of a YOLOv8, through hooks on its `layers`.

    The projections start at zero, so training starts from the accuracy of the plain detector.
    """

    def __init__(self, model_name: str, layers: Any) -> None:
        super().__init__()
        self._model_name = model_name
        self._pyramid: list[Tensor] = []
        token_width = len(_FUSION_DEPTHS) * _get_shared_encoder(model_name, torch.device("cpu")).config.hidden_size
        width = _FUSION_WIDTH
        self.reduce = nn.Sequential(Conv(token_width, 2 * width, 1), C2f(2 * width, width, 2, shortcut=True))
        self.levels = nn.ModuleList(
            [
                nn.Sequential(Conv(width, 2 * width, 1), nn.PixelShuffle(2), Conv(width // 2, width // 2, 3)),
                Conv(width, width // 2, 3),
                nn.Sequential(Conv(width, width, 3, 2), Conv(width, width // 2, 3)),
            ]
        )
        self.projections = nn.ModuleDict()
        layers[0].register_forward_pre_hook(self._compute_pyramid)
        for index in _FUSION_LEVEL_BY_LAYER:
            layer = layers[index]
            is_concatenation = isinstance(layer.f, list)
            channel_count = layers[index + 1].cv1.conv.in_channels if is_concatenation else layer.cv2.conv.out_channels
            projection = nn.Conv2d(width // 2, channel_count, 1, bias=False)
            nn.init.zeros_(projection.weight)
            self.projections[str(index)] = projection
            layer.register_forward_hook(partial(self._add_projection, index))

    def _compute_pyramid(self, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        (images,) = inputs
        encoder = _get_shared_encoder(self._model_name, images.device)
        features = self.reduce(compute_token_map(encoder, images, _FUSION_DEPTHS).to(images.dtype))
        self._pyramid = [level(features) for level in self.levels]

    def _add_projection(self, index: int, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        residual: Tensor = self.projections[str(index)](self._pyramid[_FUSION_LEVEL_BY_LAYER[index]])
        if index == max(_FUSION_LEVEL_BY_LAYER):
            self._pyramid = []  # a module that holds part of an autograd graph cannot be copied
        return output + residual
