"""Frozen batch norms, weight transfer and the Muon optimizer."""

import pytest
import torch
from msgspec.structs import replace

from wearable_models import checkpoint
from wearable_models.architectures.detector import (
    build_detector,
    forward_raw_heads,
    freeze_batch_norms,
    to_input_tensor,
)
from wearable_models.recipe import ScheduleConfig
from wearable_models.training.optimizer import build_optimizer
from wearable_models.training.weight_transfer import transfer_weights


@pytest.fixture
def crops(street_image):
    return to_input_tensor(torch.from_numpy(street_image).reshape(3, 160, 640, 3))


def outputs_match(first_model, second_model, crops):
    return all(
        torch.allclose(*pair, atol=0.02)
        for pair in zip(forward_raw_heads(first_model, crops), forward_raw_heads(second_model, crops), strict=True)
    )


def test_frozen_batch_norms_match_evaluation_mode(crops):
    model = checkpoint.load_detector("lowlight").train()
    assert not outputs_match(checkpoint.load_detector("lowlight").train(), checkpoint.load_detector("lowlight"), crops)
    freeze_batch_norms(model)
    assert outputs_match(model, checkpoint.load_detector("lowlight"), crops)
    forward_raw_heads(model, crops)[1].sum().backward()
    assert model.model[0].bn.weight.grad.any() and model.model[0].conv.weight.grad.any()


def test_weight_transfer_preserves_outputs(crops):
    source = checkpoint.load_detector("lowlight")
    model = build_detector(source.config)
    transfer_weights(model, source, crops)
    assert outputs_match(model.eval(), source, crops / 2)
    assert outputs_match(model.train(), source, crops)


def test_muon_update_has_uniform_singular_values():
    torch.manual_seed(0)
    model = checkpoint.load_detector("lowlight")
    weight = model.model[1].conv.weight
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    weight.grad *= torch.logspace(0, -1.5, len(weight))[:, None, None, None]
    initial_weight = weight.detach().clone()
    build_optimizer(model, ScheduleConfig(optimiser="muon", learning_rate=0.01)).step()
    update = (weight.detach() - initial_weight).flatten(1)
    singular_values = torch.linalg.svdvals(update)
    assert singular_values.max() < 2 * singular_values.min()
    assert float(update.square().mean().sqrt()) == pytest.approx(0.006, rel=0.25)
    assert ((update * weight.grad.flatten(1)).sum(1) < 0).all()


def test_new_class_starts_with_low_scores_everywhere(crops):
    source = checkpoint.load_detector("lowlight")
    model = build_detector(replace(source.config, classes=(*source.config.classes, "pothole")))
    transfer_weights(model, source, crops)
    assert all(logits[..., -1].sigmoid().max() < 0.01 for logits in forward_raw_heads(model, crops)[1::2])
