import os
import subprocess
import sys
import time
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from builders import write_dataset
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from wearable import UserError
from wearable_models import checkpoint
from wearable_models.augmentation import copy_paste, night
from wearable_models.compression.channels import get_active_channel_mask
from wearable_models.data.dataset import load_dataset
from wearable_models.recipe import DataSourceConfig, NightConfig, Recipe, ScheduleConfig, load_recipe
from wearable_models.training.batches import BatchGenerator


@pytest.fixture
def make_train_arguments(tmp_path, dataset_yaml):
    """Return a factory for the command line of a run with two small steps per epoch."""

    def make_arguments(output_path, *options, extra_toml=""):
        recipe = tmp_path / "tiny.toml"
        recipe.write_text(f"[schedule]\nepochs = 1\nsteps_per_epoch = 2\nbatch = 2\ncrop_sizes = [64]\n{extra_toml}")
        return ["train", recipe, "--data", dataset_yaml, "--out", tmp_path / output_path, "--threads", 1, *options]

    return make_arguments


@pytest.mark.parametrize("extra_toml", ["", "optimiser = 'muon'\nfreeze_norms = true"])
def test_killed_run_resumes_to_the_same_weights(run_cli, make_train_arguments, tmp_path, extra_toml):
    options = ("--epochs", 6)
    make_train_arguments = partial(make_train_arguments, extra_toml=extra_toml)
    assert "Epoch 6 of 6" in run_cli(*make_train_arguments("whole", *options)).out
    with subprocess.Popen(
        [sys.executable, "-m", "wearable", *map(str, make_train_arguments("cut", *options))]
    ) as process:
        while not (tmp_path / "cut/resume.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert "Resuming after epoch" in run_cli(*make_train_arguments("cut", *options)).out
    uninterrupted, resumed, initial = (
        checkpoint.load_detector(name).state_dict()
        for name in (str(tmp_path / "whole/model.safetensors"), str(tmp_path / "cut/model.safetensors"), "lowlight")
    )
    assert all(torch.allclose(uninterrupted[name], resumed[name], atol=2e-3, rtol=2e-3) for name in uninterrupted)
    assert not torch.equal(uninterrupted["model.0.conv.weight"], initial["model.0.conv.weight"])
    assert (tmp_path / "cut/curves.png").stat().st_size
    assert "already finished" in run_cli(*make_train_arguments("cut", *options)).out
    assert "Epoch 7 of 7" in run_cli(*make_train_arguments("cut", "--epochs", 7)).out
    assert run_cli(*make_train_arguments("cut", "--batch", 4)).assert_usage_error("another recipe")


def test_pruned_channels_stay_disabled_in_later_training(run_cli, make_train_arguments, tmp_path):
    extra_toml = "optimiser = 'muon'\nlearning_rate = 0.01\n"
    assert run_cli(*make_train_arguments("pruned", "--weights", "thermal", extra_toml="prune = 0.1")).status == 0
    assert (
        run_cli(
            *make_train_arguments("tuned", "--weights", tmp_path / "pruned/model.safetensors", extra_toml=extra_toml)
        ).status
        == 0
    )
    pruned, tuned = (
        torch.cat(
            [
                get_active_channel_mask(module)
                for module in checkpoint.load_detector(str(path)).modules()
                if isinstance(module, Conv)
            ]
        )
        for path in (tmp_path / "pruned/model.safetensors", tmp_path / "tuned/model.safetensors")
    )
    assert not pruned.all() and torch.equal(pruned, tuned)
    assert run_cli(*make_train_arguments("scratch", "--weights", "none", extra_toml="prune = 0.1")).assert_usage_error(
        "schedule.prune"
    )


@pytest.mark.parametrize("name", ["yolov5n", "yolov5s-o", "yolov8n-o", "yolov8s"])
def test_named_models_have_the_papers_activations(run_cli, make_train_arguments, tmp_path, name):
    assert run_cli(*make_train_arguments("run", "--model", name, "--weights", "none")).status == 0
    model = checkpoint.load_detector(str(tmp_path / "run/model.safetensors"))
    activations = {type(module).__name__ for module in model.modules()} & {"ReLU", "SiLU"}
    assert (model.config.family, model.config.classes) == (name[:7], ("person",))
    assert activations == {"SiLU" if name.endswith("-o") else "ReLU"}


@pytest.mark.parametrize(
    "name", ["ablation", "finetune", "lowlight", "lowlight-start", "lowlight-finish", "lowlight-refine"]
)
def test_built_in_recipes_use_night_augmentation(name):
    assert load_recipe(name).night.street > 0


def test_paper_schedule_halves_the_learning_rate():
    schedule = load_recipe("paper").schedule
    rates = [schedule.learning_rate * schedule.get_learning_rate_factor(epoch) for epoch in range(schedule.epochs)]
    assert rates == [0.001] * 20 + [0.0005] * 30


def test_fine_tuning_keeps_existing_classes_and_adds_new_ones(run_cli, make_train_arguments, tmp_path):
    extra_dataset = write_dataset(tmp_path / "more", names=["scooter"])
    extra_toml = "[loss]\ndistil_scores = 1\n[night]\nstreet = 0.5\nsensor = 0.5"
    assert run_cli(*make_train_arguments("run", "--data", extra_dataset, extra_toml=extra_toml)).status == 0
    classes = checkpoint.load_detector(str(tmp_path / "run/model.safetensors")).config.classes
    assert classes == (*checkpoint.load_detector("lowlight").config.classes, "scooter")


def test_teacher_input_follows_teacher_sees(run_cli, make_train_arguments, tmp_path):
    def measure_feature_loss(teacher_input):
        extra_toml = (
            f"freeze_norms = true\n[loss]\ndistil_features = 1\nteacher_sees = '{teacher_input}'\n[night]\nsensor = 1"
        )
        assert run_cli(*make_train_arguments(teacher_input, extra_toml=extra_toml)).status == 0
        return np.genfromtxt(tmp_path / teacher_input / "results.csv", delimiter=",", names=True)[
            "traindistil_features_loss"
        ]

    assert measure_feature_loss("dark") < measure_feature_loss("clean") / 5


def test_ultralytics_checkpoint_initializes_a_relu_model(run_cli, make_train_arguments, tmp_path):
    stock = DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    stock.names = {0: "car", 1: "person"}
    torch.save({"model": stock, "train_args": {}}, tmp_path / "theirs.pt")
    assert run_cli(*make_train_arguments("run", "--model", "yolov8n", "--weights", tmp_path / "theirs.pt")).status == 0
    assert checkpoint.load_detector(str(tmp_path / "run/model.safetensors")).config.activation == "relu"


def test_distributed_training_on_two_processes(make_train_arguments, tmp_path):
    command = [sys.executable, "-m", "wearable", *map(str, make_train_arguments("run", "--device", "cpu,cpu"))]
    assert "Epoch 1 of 1" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "person" in checkpoint.load_detector(str(tmp_path / "run/model.safetensors")).config.classes


@pytest.mark.parametrize(
    ("options", "expected_words"),
    [
        (("--device", "9"), "device"),
        (("--weights", "gone.pt"), "gone.pt"),
        (("--weights", "yolov8n.pt"), "ultralytics/assets"),
        (("--model", "yolov5n"), "cannot start"),
    ],
)
def test_invalid_training_arguments_are_rejected(run_cli, make_train_arguments, options, expected_words):
    assert run_cli(*make_train_arguments("run", *options)).assert_usage_error(expected_words)


@pytest.mark.parametrize("packed", [0, 1])
def test_boxes_stay_aligned_through_cropping_and_tiling(dataset_yaml, packed):
    image = np.zeros((120, 160, 3), np.uint8)
    image[24:72, 32:48] = 255
    for index in range(6):
        cv2.imwrite(str(dataset_yaml.parent / f"images/train/{index}.png"), image)
        (dataset_yaml.parent / f"labels/train/{index}.txt").write_text("0 0.25 0.4 0.1 0.4")
    schedule = ScheduleConfig(long_side=(100, 500), packed=packed)
    recipe = Recipe(data=(DataSourceConfig(str(dataset_yaml)),), schedule=schedule, night=NightConfig(0.4, 0.3))
    batches = BatchGenerator(recipe, [load_dataset(dataset_yaml, "train")], ["car", "person"])
    batch = batches[3]
    assert torch.equal(batch["augmented"], batches[3]["augmented"])
    assert len(batch["targets"]) > len(batch["clean"]) * (6 if packed else 1)
    for crop, label, x1, y1, x2, y2 in batch["targets"].round().int().tolist():
        assert label == 1 and batch["clean"][crop, y1:y2, x1:x2].float().mean() > 200
    assert batch["is_labelled"][0].tolist() == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_pasted_people_are_boxed_and_aligned_to_the_horizon(seed):
    clean, dimmed = np.zeros((2, 256, 256, 3), np.uint8)
    cutout = np.full((160, 50, 4), 255, np.uint8)
    existing_boxes = np.array([[0, 60, 4, 140]], np.float32)
    boxes = copy_paste.paste_cutouts([cutout], clean, dimmed, 0.1, existing_boxes, np.random.default_rng(seed)).astype(
        int
    )
    box_mask = np.zeros((256, 256), bool)
    for x1, y1, x2, y2 in boxes:
        box_mask[y1:y2, x1:x2] = True
        assert 60 - 0.2 * (y2 - y1) - 1 <= y1 <= 60
    assert box_mask.any() and np.array_equal(clean.any(axis=2), box_mask)
    assert 0 < dimmed.sum() < clean.sum()


def test_reference_darkening_matches_its_formula():
    rng = np.random.default_rng(0)
    light = 15 * (180 / 255) ** 2.2
    expected = 127.5 * (rng.normal(light, np.sqrt(light + 4), 100_000) / 15).clip(0, 1) ** (1 / 2.2)
    dark = night.simulate_exposure(np.full((200, 200, 3), 180, np.uint8), rng)
    assert (dark.mean(), dark.std()) == pytest.approx((expected.mean(), expected.std()), abs=0.4)


def test_focus_samples_only_images_with_its_class(tmp_path):
    cars = write_dataset(tmp_path / "cars", names=("person", "car"))
    recipe = Recipe(data=(DataSourceConfig(str(cars), focus=("car",)),))
    with pytest.raises(UserError, match="focus"):
        BatchGenerator(recipe, [load_dataset(cars, "train")], ("person", "car"))
    (tmp_path / "cars/labels/train/3.txt").write_text("1 0.5 0.5 0.3 0.3\n")
    batch = BatchGenerator(recipe, [load_dataset(cars, "train")], ("person", "car")).sample_batch(
        64, 8, np.random.default_rng(0)
    )
    assert set(batch["targets"][:, 1].tolist()) == {1}


def test_focus_on_a_class_that_the_model_lacks_gives_unlabelled_crops_of_its_objects(tmp_path):
    prams = write_dataset(tmp_path / "prams", splits=(("train", 1),), names=("pram", "motorcycle"))
    image = np.zeros((600, 800, 3), np.uint8)
    image[480:540, 680:760] = 255
    cv2.imwrite(str(tmp_path / "prams/images/train/0.png"), image)
    (tmp_path / "prams/labels/train/0.txt").write_text("0 0.9 0.85 0.1 0.1\n")
    recipe = Recipe(data=(DataSourceConfig(str(prams), focus=("pram",)),))
    generator = BatchGenerator(recipe, [load_dataset(prams, "train")], ("person", "motorcycle"))
    batch = generator.sample_batch(64, 40, np.random.default_rng(0))
    assert len(batch["targets"]) == 0
    assert batch["is_labelled"].tolist() == [[False, True]] * 40
    assert (batch["clean"].flatten(1).amax(1) == 255).sum() >= 28


@pytest.mark.parametrize("class_count", [1, 80])
def test_fine_tuned_ultralytics_checkpoint_keeps_its_class_head_width(tmp_path, class_count):
    stock = DetectionModel("yolov8n.yaml", nc=80, verbose=False)
    for tower in stock.model[-1].cv3:
        tower[-1] = torch.nn.Conv2d(80, class_count, 1)
    stock.names = {index: f"class {index}" for index in range(class_count)}
    torch.save({"model": None, "ema": stock.half(), "train_args": {}}, tmp_path / "best.pt")
    checkpoint.save_detector(checkpoint.load_detector(str(tmp_path / "best.pt")), tmp_path / "a.safetensors")
    model = checkpoint.load_detector(str(tmp_path / "a.safetensors"))
    assert torch.equal(model.model[-1].cv3[0][-1].weight, stock.model[-1].cv3[0][-1].weight.float())


def test_pickled_code_in_a_checkpoint_is_not_run(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"model": DirectoryCreator()}, tmp_path / "a.pt")
    with pytest.raises(UserError, match="Cannot read"):
        checkpoint.load_detector(str(tmp_path / "a.pt"))
    assert not (tmp_path / "created").exists()


def test_degraded_night_image_keeps_its_shape_and_its_bright_region():
    image = np.full((64, 96, 3), 20, np.uint8)
    image[16:48, 32:64] = 200
    for seed in range(20):
        degraded = night.degrade_night_image(image, np.random.default_rng(seed))
        assert degraded.shape == image.shape and degraded.dtype == np.uint8
        assert degraded[24:40, 40:56].mean() > degraded[:8].mean() + 20
