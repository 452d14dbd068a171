import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from wearable.vision.walkway.segmenter import WalkwaySegmenter
from wearable.walkway_messages import SurfaceClass
from wearable_models import checkpoint
from wearable_models.recipe import ScheduleConfig, load_recipe
from wearable_models.training.optimizer import build_optimizer
from wearable_models.walkway.losses import compute_retention_loss, compute_segmentation_losses
from wearable_models.walkway.network import WalkwayNet, load_walkway_network, save_walkway_network, to_logit_function
from wearable_models.walkway.training import build_initial_network

RECIPE = """task = "walkway"
weights = "walkway"
[schedule]
epochs = 1
steps_per_epoch = {step_count}
batch = 2
learning_rate = 0.02
freeze_norms = true
[walkway]
crop_size = [96, 64]
frozen_layers = 10
teacher_epochs = 1
teacher_crops = 2
[night]
street = 0.2
sensor = 0.2
"""


@pytest.fixture
def polygon_dataset(street_image, tmp_path):
    """One image, in which the bottom third is outlined as terrain."""
    directory = tmp_path / "lawn"
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    cv2.imwrite(str(directory / "images/a.jpg"), cv2.resize(street_image, (160, 120), interpolation=cv2.INTER_AREA))
    (directory / "labels/a.txt").write_text("0 0 .67 1 .67 1 1 0 1\n")
    (directory / "data.yaml").write_text("train: images\nval: images\nnames: [grass]\n")
    return directory


def write_recipe(directory, step_count):
    (directory / "recipe.toml").write_text(RECIPE.format(step_count=step_count))
    return directory / "recipe.toml"


def test_polygon_dataset_is_trained_resumed_exported_and_evaluated(run_cli, polygon_dataset, tmp_path):
    command = "train", write_recipe(tmp_path, 8), "--data", polygon_dataset, "--out", tmp_path / "run", "--threads", 1
    assert "darkened mIoU on val" in run_cli(*command).out
    assert "already finished" in run_cli(*command).out
    resumed = run_cli(*command, "--epochs", 2).out
    assert "Epoch 2 of 2" in resumed and "Epoch 1" not in resumed
    trained = load_walkway_network(str(tmp_path / "run/best.safetensors"))
    bundled_network = load_walkway_network("walkway")
    assert trained.training_data == (*bundled_network.training_data, "lawn")
    assert all(map(torch.equal, trained.backbone.state_dict().values(), bundled_network.backbone.state_dict().values()))

    model = tmp_path / "lawn.onnx"
    result = run_cli("export", tmp_path / "run/best.safetensors", "--out", model, "--fp32", "--allow-regression")
    assert result.status == 0, result
    before, after = (
        run_cli("eval", name, "--data", polygon_dataset, "--json").json_lines[0] for name in ("walkway", model)
    )
    assert after["iou"]["terrain"] > before["iou"]["terrain"] + 20


def test_dinov2_teacher_labels_unlabelled_images(run_cli, polygon_dataset, tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dinov2")
    (tmp_path / "night").mkdir()
    cv2.imwrite(str(tmp_path / "night/a.png"), np.full((30, 90, 3), 20, np.uint8))
    command = "train", write_recipe(tmp_path, 1), "--data", polygon_dataset, "--data", tmp_path / "night"
    command += "--out", tmp_path / "run"
    run_cli(*command, "--weights", "none").assert_usage_error("need a teacher")
    result = run_cli(*command, "--teacher", tmp_path / "dinov2")
    assert result.status == 0, result
    assert result.out.count("Epoch 1 of 1") == 2
    assert len(list((tmp_path / "run/teacher-labels").iterdir())) == 2


def test_int8_export_matches_a_checkpoint_with_context(run_cli, polygon_dataset, street_image, tmp_path):
    network = load_walkway_network("walkway")
    if network.context is None:
        network.add_context()
    torch.nn.init.constant_(network.context[-1].bias, 0.05)
    save_walkway_network(network, tmp_path / "context.safetensors")
    model = tmp_path / "context.onnx"
    result = run_cli("export", tmp_path / "context.safetensors", "--out", model, "--data", polygon_dataset / "images")
    assert result.status == 0, result
    assert "plain graph" not in result.out
    expected = to_logit_function(network)(street_image).argmax(axis=2)
    assert np.mean(WalkwaySegmenter(model).segment(street_image) == expected) > 0.85


def test_model_that_misses_obstacles_is_not_deployed(run_cli, tmp_path):
    network = load_walkway_network("walkway")
    network.classifier.bias.data[SurfaceClass.SIDEWALK] += 100
    save_walkway_network(network, tmp_path / "blind.safetensors")
    result = run_cli("deploy", tmp_path / "blind.safetensors", tmp_path / "device", "--fp32")
    result.assert_usage_error("0% of the stairs and obstacles")
    assert not (tmp_path / "device").exists()


def test_own_data_fine_tunes_the_bundled_weights(run_cli, polygon_dataset, tmp_path, monkeypatch):
    recipes = []
    monkeypatch.setattr("wearable_models.training.train.train_walkway_network", lambda *args: recipes.append(args[1]))
    assert run_cli("train", "walkway", "--data", polygon_dataset, "--out", tmp_path / "run").status == 0
    assert (recipes[0].weights, recipes[0].walkway.teacher) == ("walkway", "")
    result = run_cli("train", "walkway", "--data", polygon_dataset / "images", "--out", tmp_path / "run")
    result.assert_usage_error("no labels")


def test_run_resumes_after_its_initial_weights_change_architecture(run_cli, polygon_dataset, tmp_path):
    network = WalkwayNet()
    save_walkway_network(network, tmp_path / "initial.safetensors")
    command = "train", write_recipe(tmp_path, 1), "--data", polygon_dataset, "--out", tmp_path / "run"
    command += "--weights", tmp_path / "initial.safetensors"
    assert run_cli(*command).status == 0
    network.add_context()
    save_walkway_network(network, tmp_path / "initial.safetensors")
    assert "Epoch 2 of 2" in run_cli(*command, "--epochs", 2).out


def test_full_recipe_starts_from_the_detector_backbone_with_a_neutral_context_branch():
    network = build_initial_network(replace(load_recipe("walkway"), weights="lowlight"))
    assert torch.equal(network.backbone[3].conv.weight, checkpoint.load_detector("lowlight").model[3].conv.weight)
    assert not network.context(torch.rand(1, 96, 4, 4)).any()
    optimizer = build_optimizer(network, ScheduleConfig(optimiser="muon", learning_rate=1), {network.backbone: 0.25})
    rates = {id(weight): group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    assert {rates.pop(id(weight)) for weight in network.backbone.parameters()} == {0.25}
    assert set(rates.values()) == {1}


def test_loss_raises_possible_classes_and_skips_unlabelled_pixels():
    logits = torch.zeros(1, len(SurfaceClass), 1, 2, requires_grad=True)
    is_possible = torch.ones(logits.shape, dtype=torch.bool)
    is_possible[0, 2:, 0, 0] = False
    sum(compute_segmentation_losses(logits, is_possible).values()).backward()
    assert (logits.grad[0, :2, 0, 0] < 0).all() and (logits.grad[0, 2:, 0, 0] > 0).all()
    assert not logits.grad[..., 1].any()


def test_retention_loss_resists_drift_only_between_possible_classes():
    initial_logits = torch.randn(1, len(SurfaceClass), 1, 1, generator=torch.Generator().manual_seed(0))
    is_possible = torch.ones(1, len(SurfaceClass), 2, 2, dtype=torch.bool)
    is_possible[:, SurfaceClass.STAIRS] = False
    logits = initial_logits.clone()
    logits[:, SurfaceClass.STAIRS] -= 5
    assert compute_retention_loss(logits, initial_logits, is_possible) == 0
    logits[:, SurfaceClass.ROAD] -= 5
    assert compute_retention_loss(logits, initial_logits, is_possible) > 0.1
