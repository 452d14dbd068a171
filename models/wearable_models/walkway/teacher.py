"""A teacher for the walkway network: frozen DINOv2 features (Oquab et al.) with a small trained decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wearable.walkway_messages import SurfaceClass
from wearable_models.architectures.dinov2 import compute_token_map, load_dinov2
from wearable_models.walkway.network import WalkwayNet, build_conv

_TAPPED_DEPTHS = (2 / 3, 1)
"""The blocks whose tokens the decoder reads, as fractions of the block count."""
_DECODER_WEIGHT = 0.7
"""The decoder's share of the logits. DINOv2 knows the surface, and the initial network the edges and thin poles."""


class WalkwayTeacher(nn.Module):
    """Has the inputs and outputs of `WalkwayNet`. Only `decoder` is trained, so its inputs can be cached."""

    def __init__(self, model_name: str, initial_network: WalkwayNet | None) -> None:
        """`model_name` is a DINOv2 model on the Hugging Face Hub, such as facebook/dinov2-small, or a directory."""
        super().__init__()
        self.backbone = load_dinov2(model_name)
        self.initial_network = initial_network
        self.decoder = nn.Sequential(
            nn.Dropout(0.1),
            build_conv(len(_TAPPED_DEPTHS) * self.backbone.config.hidden_size, 192, 1),
            build_conv(192, 128),
            nn.Conv2d(128, 4 * len(SurfaceClass), 1),
            nn.PixelShuffle(2),
        )

    def forward(self, images: Tensor) -> Tensor:
        logits = F.interpolate(self.decoder(self.compute_token_map(images)), scale_factor=2, mode="bilinear")
        if self.initial_network is None:
            return logits
        return torch.lerp(self.initial_network(images), logits, _DECODER_WEIGHT)

    def compute_token_map(self, images: Tensor) -> Tensor:
        return compute_token_map(self.backbone, images, _TAPPED_DEPTHS)
