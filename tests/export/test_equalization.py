import numpy as np
import pytest
import torch

from wearable_export.equalization import equalize_channel_ranges
from wearable_models import checkpoint
from wearable_models.architectures.branch import forward_backbone
from wearable_models.architectures.detector import to_input_tensor, to_network_function
from wearable_models.compression.simplification import remove_pruned_channels


@pytest.mark.parametrize("name", ["lowlight", "thermal"])
@torch.no_grad()
def test_equalization_fills_the_range_and_preserves_outputs_and_branch_features(name, street_image):
    batch = np.ascontiguousarray(street_image[None, 128:384, 160:480])
    inputs = to_input_tensor(torch.from_numpy(batch))
    original, equalized = (remove_pruned_channels(checkpoint.load_detector(name)) for _ in range(2))
    equalize_channel_ranges(equalized, [batch])

    for expected, actual in zip(*(to_network_function(model)(batch) for model in (original, equalized)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)
    for expected, actual in zip(*(forward_backbone(model, inputs) for model in (original, equalized)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    original_maxima, equalized_maxima = (model.model[:2](inputs).amax((0, 2, 3)) for model in (original, equalized))
    assert (original_maxima / original_maxima.max()).quantile(0.25) < 0.6
    assert (equalized_maxima / equalized_maxima.max()).quantile(0.25) > 0.75
