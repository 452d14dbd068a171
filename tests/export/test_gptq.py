import numpy as np
import torch

from wearable_export.gptq import apply_gptq_rounding
from wearable_models import checkpoint
from wearable_models.architectures.detector import to_network_function
from wearable_models.compression.simplification import remove_pruned_channels


def test_gptq_weights_are_on_the_grid_and_beat_round_to_nearest(walk_frames):
    model = checkpoint.load_detector("lowlight")
    exact_model, nearest_model, gptq_model = (remove_pruned_channels(model) for _ in range(3))
    apply_gptq_rounding(gptq_model, (frame.image[None] for frame in walk_frames[::20]))
    for (name, weight), nearest_weight in zip(gptq_model.named_parameters(), nearest_model.parameters(), strict=True):
        if weight.ndim == 4 and "dfl" not in name:
            scale = weight.abs().amax((1, 2, 3), keepdim=True) / 64
            assert torch.allclose(weight / scale, (weight / scale).round(), atol=1e-3), name
            nearest_weight.data = (nearest_weight / scale).round() * scale
    exact_logits, gptq_logits, nearest_logits = (
        to_network_function(model)(walk_frames[30].image[None])[1] for model in (exact_model, gptq_model, nearest_model)
    )
    assert np.abs(gptq_logits - exact_logits).mean() < 0.5 * np.abs(nearest_logits - exact_logits).mean()
