"""Training and exporting the signal reader and the crosswalk finder."""

import cv2
import numpy as np
import pytest
import torch
from builders import write_dataset

from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable.vision.crossing.signal_reader import SIGNAL_CLASSES, crop_region
from wearable_models import checkpoint
from wearable_models.crossing import night_heads, patches, road_markings, signal_heads
from wearable_models.data.dataset import load_dataset


@pytest.fixture
def make_train_arguments(tmp_path, dataset_yaml):
    def make_arguments(task, label, *options, extra_toml=""):
        if not (labelled_yaml := tmp_path / label / "data.yaml").exists():
            write_dataset(tmp_path / label, names=(label,))
        schedule = "[schedule]\nepochs = 1\nsteps_per_epoch = 3\nbatch = 16\noptimiser = 'muon'\n"
        (tmp_path / "r.toml").write_text(f"task = '{task}'\nweights = '{task}'\n{schedule}{extra_toml}")
        return [
            "train",
            tmp_path / "r.toml",
            "--data",
            labelled_yaml,
            "--data",
            dataset_yaml,
            "--out",
            tmp_path / "run",
            *options,
        ]

    return make_arguments


@pytest.mark.parametrize(("task", "label"), [("signals", "walk"), ("crosswalk", "crosswalk")])
def test_fine_tune_resume_and_export(run_cli, make_train_arguments, tmp_path, task, label):
    assert "on val" in run_cli(*make_train_arguments(task, label)).out
    assert "Resuming after epoch 1" in run_cli(*make_train_arguments(task, label, "--epochs", 2)).out
    initial, tuned = (
        checkpoint.load_crossing_network(name, task) for name in (task, str(tmp_path / "run/model.safetensors"))
    )
    assert not any(
        torch.equal(a, b) for a, b in zip(initial.parameters(), tuned.parameters(), strict=True) if a.ndim > 1
    )
    assert tuned.training_data == (*initial.training_data, label, "set")
    assert run_cli("export", tmp_path / "run/model.safetensors", "--out", tmp_path / "m.onnx").status == 0
    assert (load_signal_reader if task == "signals" else load_crosswalk_network)(str(tmp_path / "m.onnx"))


def test_blended_result_is_the_weighted_mean_of_initial_and_trained_weights(run_cli, make_train_arguments, tmp_path):
    arguments = make_train_arguments("crosswalk", "crosswalk", "--lr", 0.5)
    arguments[1].write_text(f"blend_initial = 0.75\n{arguments[1].read_text()}")
    assert "75% of the initial weights" in run_cli(*arguments).out
    initial, trained, blended = (
        torch.nn.utils.parameters_to_vector(checkpoint.load_crossing_network(str(name), "crosswalk").parameters())
        for name in ("crosswalk", tmp_path / "run/model.safetensors", tmp_path / "run/blended.safetensors")
    )
    assert not torch.allclose(blended, initial, rtol=1e-3, atol=1e-4)
    assert torch.allclose(blended, 0.75 * initial + 0.25 * trained, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("task", "label", "options", "extra_toml", "expected_word"),
    [
        ("signals", "go", (), "", "'walk'"),
        ("crosswalk", "zebra", (), "", "'crosswalk'"),
        ("signals", "walk", ("--weights", "lowlight"), "", "not a signals network"),
        ("signals", "walk", ("--model", "yolov8s"), "", "no --model"),
        ("signals", "walk", (), "[night]\nstreet = 0.5", "only for the task 'detect'"),
    ],
)
def test_invalid_recipes_are_rejected(run_cli, make_train_arguments, task, label, options, extra_toml, expected_word):
    assert run_cli(*make_train_arguments(task, label, *options, extra_toml=extra_toml)).assert_usage_error(
        expected_word
    )


def test_bundled_onnx_files_match_bundled_checkpoints():
    crops = np.random.default_rng(0).integers(0, 256, (2, 56, 56, 3), np.uint8)
    views = np.random.default_rng(0).integers(0, 256, (1, 112, 192), np.uint8)
    for network, run_onnx, batch in (
        (
            checkpoint.load_crossing_network("signals", "signals").classify_crops,
            load_signal_reader("signals").classifier_network,
            crops,
        ),
        (checkpoint.load_crossing_network("crosswalk", "crosswalk"), load_crosswalk_network("crosswalk"), views),
    ):
        assert run_onnx(batch) == pytest.approx(network(torch.from_numpy(batch)).detach().numpy(), abs=0.01)


@pytest.mark.parametrize("kind", SIGNAL_CLASSES)
def test_rendered_heads_are_classified_as_labelled(street_image, kind):
    rng = np.random.default_rng(1)
    rendered = [
        patches.composite_sprites(
            [signal_heads.render_sprite(kind, rng)], patches.sample_background(street_image, rng), False, rng
        )
        for _ in range(80)
    ]
    outputs = load_signal_reader("signals").classifier_network(
        np.stack([crop_region(patch.image, patch.regions[0]) for patch in rendered])
    )
    assert (
        np.mean(
            [
                SIGNAL_CLASSES[index] == patch.kinds[0]
                for index, patch in zip(outputs[:, :5].argmax(1), rendered, strict=True)
            ]
        )
        > 0.6
    )


def test_head_labels_are_split_by_name_and_an_empty_row_is_a_negative(tmp_path):
    (tmp_path / "frames").mkdir()
    for name in ("a0", "a3", "a4", "a5"):
        cv2.imwrite(str(tmp_path / f"frames/{name}.jpg"), np.zeros((72, 128, 3), np.uint8))
    label_path = tmp_path / "heads.csv"
    label_path.write_text("name,label,x1,y1,x2,y2\na0,walk,0,0,32,36\na3,other,0,0,32,36\na4,,,,,\n")
    assert night_heads.build_dataset(tmp_path / "frames", tmp_path / "heads", label_path) == 3
    for split, expected_labels in (("train", [["other"], []]), ("test", [["walk"]])):
        assert [list(sample.labels) for sample in load_dataset(tmp_path / "heads", split).samples] == expected_labels


def test_rendered_crosswalk_heading_matches_its_target(street_image):
    rng = np.random.default_rng(1)
    scene = street_image[:112, :192, 1]
    network = load_crosswalk_network("crosswalk")
    rendered = [road_markings.render_view(scene, scene, True, scene >= 0, rng) for _ in range(40)]
    errors = [
        np.abs(network(view[None])[0, 3:] - expected[3:]).max() for view, expected in rendered if expected[0] == 1
    ]
    assert np.median(errors) < 0.15
