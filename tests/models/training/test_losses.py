"""Each loss against its equation."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wearable_models import checkpoint
from wearable_models.architectures.detector import autocast_bfloat16, build_detector, to_input_tensor
from wearable_models.recipe import LossConfig, ModelConfig
from wearable_models.training.distillation import Teacher, capture_stage_features
from wearable_models.training.losses import DetectionLoss, compute_quality_focal_loss, compute_varifocal_loss


@given(st.floats(0.01, 0.99), st.just(0.0) | st.floats(0.01, 1))
def test_varifocal_loss_matches_equation_2(p, q):
    expected = -q * (q * math.log(p) + (1 - q) * math.log(1 - p)) if q > 0 else -0.75 * p**2 * math.log(1 - p)
    assert float(compute_varifocal_loss(torch.tensor(p).logit(), torch.tensor(q))) == pytest.approx(
        expected, rel=1e-3, abs=1e-7
    )


@given(st.floats(0.01, 0.99), st.floats(0, 1))
def test_quality_focal_loss_matches_equation_8(sigma, y):
    expected = -(abs(y - sigma) ** 2) * (y * math.log(sigma) + (1 - y) * math.log(1 - sigma))
    loss = compute_quality_focal_loss(torch.tensor(sigma).logit(), torch.tensor(y))
    assert float(loss) == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.fixture(scope="module")
def model():
    model = build_detector(ModelConfig(("person", "car")))
    model.args = None
    return model


def compute_box_losses(model, predicted_bins, true_box):
    """One cell at the origin, whose four sides each have the given logits."""
    loss = DetectionLoss(model, LossConfig())
    logits = torch.stack(predicted_bins).view(1, 1, 64)
    one = torch.ones(1, 1, 1)
    cell = torch.zeros(1, 2)
    arguments = logits, loss.bbox_decode(cell, logits), cell, torch.tensor([[true_box]]), one, 1, one[0].bool()
    return map(float, loss.bbox_loss(*arguments, torch.tensor([64, 64]), one[0]))


@given(st.tuples(*[st.integers(1, 14)] * 4), st.tuples(*[st.floats(0.5, 14)] * 4))
def test_ciou_loss_matches_equations_3_to_5(model, distances, true_distances):
    a, b, c, d = distances
    e, f, g, h = true_distances
    intersection = (min(a, e) + min(c, g)) * (min(b, f) + min(d, h))
    iou = intersection / ((a + c) * (b + d) + (e + g) * (f + h) - intersection)
    rho = math.dist(((c - a) / 2, (d - b) / 2), ((g - e) / 2, (h - f) / 2))
    diagonal = math.hypot(max(a, e) + max(c, g), max(b, f) + max(d, h))
    v = 4 / math.pi**2 * (math.atan((e + g) / (f + h)) - math.atan((a + c) / (b + d))) ** 2
    ciou, _ = compute_box_losses(model, [40 * torch.eye(16)[side] for side in distances], [-e, -f, g, h])
    assert ciou == pytest.approx(1 - iou + (rho / diagonal) ** 2 + v * v / (1 - iou + v + 1e-9), abs=1e-4)


def test_distribution_focal_loss_interpolates_between_two_bins(model):
    logits = torch.linspace(0, 3, 16)
    _, dfl = compute_box_losses(model, [logits] * 4, [-3.25, -3.25, 3.25, 3.25])
    assert dfl == pytest.approx(-float(logits.log_softmax(0)[3:5] @ torch.tensor([0.75, 0.25])), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "loss_per_logit"), [("bce", math.log(2)), ("vfl", 0.75 * 0.25 * math.log(2)), ("qfl", 0.25 * math.log(2))]
)
@pytest.mark.parametrize("is_labelled", [(True, True), (True, False)])
def test_unlabelled_class_adds_no_loss(model, kind, loss_per_logit, is_labelled):
    predictions = model.train()(torch.zeros(2, 3, 64, 64))
    predictions["scores"] = torch.zeros_like(predictions["scores"])
    batch = {
        "augmented": torch.zeros(2, 64, 64, 3),
        "targets": torch.zeros(0, 6),
        "is_labelled": torch.tensor([is_labelled] * 2),
    }
    losses = DetectionLoss(model, LossConfig(classification=kind)).compute_losses(predictions, batch)
    assert losses["cls_loss"].item() == pytest.approx(loss_per_logit * 2 * (64 + 16 + 4) * sum(is_labelled), rel=1e-4)


def test_distillation_loss_is_minimal_for_the_teacher_itself(street_image):
    student = checkpoint.load_detector("lowlight")
    config = LossConfig(distil_scores=1, distil_boxes=1, distil_features=1)
    teacher = Teacher(checkpoint.load_detector("lowlight"), student.config.classes, config)
    clean = torch.from_numpy(street_image[None, 160:480, 160:480].copy())

    def compute_losses(images, is_distilled=(True,)):
        with torch.no_grad(), autocast_bfloat16(images.device), capture_stage_features(student) as features:
            predictions = student(to_input_tensor(images))[1]
        return teacher.compute_losses(
            {name: predictions[name].float() for name in ("boxes", "scores")},
            features,
            clean.expand(len(images), -1, -1, -1),
            torch.tensor(is_distilled),
        )

    matching = compute_losses(clean)
    mismatched = compute_losses(clean.flip(1))
    assert len(matching) == 3
    assert all(-1e-3 < matching[name] < 0.05 * mismatched[name] for name in matching)
    with_excluded_crop = compute_losses(torch.cat([clean, clean.flip(1)]), is_distilled=(True, False))
    torch.testing.assert_close(with_excluded_crop, matching, atol=1e-3, rtol=0)
    assert compute_losses(clean.flip(1), is_distilled=(False,)) == dict.fromkeys(matching, 0)
