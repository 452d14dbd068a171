import copy

import numpy as np
import pytest
import torch

from wearable_models import checkpoint
from wearable_models.architectures.detector import (
    forward_raw_heads,
    to_input_tensor,
    to_network_function,
)
from wearable_models.architectures.hooks import register_hooks
from wearable_models.compression.channels import list_convolutions
from wearable_models.compression.pruning import prune_channels
from wearable_models.compression.simplification import remove_pruned_channels
from wearable_models.evaluation import scoring


def count_macs(model):
    counts = []

    def record_macs(conv, _, output):
        counts.append(conv.weight.numel() * output[0, 0].numel())

    with register_hooks(dict.fromkeys(list_convolutions(model), record_macs)):
        forward_raw_heads(model, torch.zeros(1, 3, 64, 64))
    return sum(counts)


def test_pruning_removes_macs_and_keeps_detections(walk_frames, street_image):
    original = checkpoint.load_detector("lowlight")
    pruned = copy.deepcopy(original)
    crops = np.stack([frame.image[112:368, 192:448] for frame in walk_frames[::24]])
    prune_channels(pruned, to_input_tensor(torch.from_numpy(crops)), 0.15)
    simplified = remove_pruned_channels(pruned)
    assert count_macs(simplified) / count_macs(remove_pruned_channels(original)) == pytest.approx(0.84, abs=0.02)
    assert all(
        conv.weight.shape[0] % 16 == 0 for conv in list_convolutions(simplified)[:-3] if conv.kernel_size[0] == 3
    )
    for actual, expected in zip(
        *(to_network_function(model)(street_image[None]) for model in (simplified, pruned)), strict=True
    ):
        assert np.abs(actual - expected).max() < 1e-3
    expected, actual = (scoring.make_detect_function(model)(street_image) for model in (original, simplified))
    assert actual.labels[0] == expected.labels[0] and actual.boxes[0] == pytest.approx(expected.boxes[0], abs=10)
