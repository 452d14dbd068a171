"""Thermal training, export and augmentation, and LayerCAM."""

import cv2
import numpy as np
import pytest
import torch
from builders import write_dataset
from msgspec.structs import replace

import wearable
from wearable_models import checkpoint
from wearable_models.architectures.detector import build_detector, forward_raw_heads, to_input_tensor
from wearable_models.augmentation import copy_paste, thermal_camera
from wearable_models.data.dataset import load_dataset
from wearable_models.evaluation.explain import compute_heat_map, compute_layer_cam
from wearable_models.training.weight_transfer import transfer_weights

TD4PWMR_CLASSES = [
    "Person without mobility restrictions",
    *(f"Person_with_{aid}" for aid in ("wheelchair", "rollator", "crutches", "blind_stick", "luggage", "stroller")),
    *(f"person with {aid}" for aid in ("bicycle", "shopping/luggage trolley", "dog", "walking-stick")),
    "Car",
]


def test_td4pwmr_trains_and_exports(run_cli, tmp_path):
    data = write_dataset(tmp_path / "set", (("train", 12), ("val", 2)), TD4PWMR_CLASSES)
    output_path = tmp_path / "run"
    for index in range(12):
        (tmp_path / f"set/labels/train/{index}.txt").write_text(f"{index} 0.5 0.7 0.1 0.4\n")
    assert run_cli("train", "td4pwmr", "--data", data, "--epochs", 1, "--batch", 4, "--out", output_path).status == 0
    assert (
        run_cli(
            "export",
            output_path / "model.safetensors",
            "--fp32",
            "--allow-regression",
            "--out",
            output_path / "aids.onnx",
        ).status
        == 0
    )
    info = wearable.Detector(output_path / "aids.onnx").info
    assert (info.camera, len(info.classes)) == ("thermal", 12)
    assert info.classes[:2] == ("person", "person with wheelchair")
    assert info.class_definitions == ()  # all are built in


def test_yolo_thermal_trains_and_exports(run_cli, dataset_yaml, tmp_path):
    (recipe := tmp_path / "tiny.toml").write_text("[schedule]\nepochs=1\nsteps_per_epoch=2\nbatch=2\ncrop_sizes=[64]")
    options = "--model", "yolo-thermal-n", "--weights", "none", "--data", dataset_yaml, "--out", tmp_path / "run"
    assert run_cli("train", recipe, *options).status == 0
    output_path = tmp_path / "paper.onnx"
    assert (
        run_cli(
            "export", tmp_path / "run/model.safetensors", "--out", output_path, "--data", dataset_yaml.parent / "images"
        ).status
        == 0
    )
    assert wearable.Detector(output_path).info.camera == "thermal"
    assert run_cli("train", recipe, "--model", "yolo-thermal-z", "--data", dataset_yaml).assert_usage_error(
        "yolo-thermal-z"
    )


@pytest.mark.parametrize(
    ("changes", "max_error"), [({"spd_kernel": 2}, 0.001), ({"attention": True, "pooling": "sppfcspc"}, 0.25)]
)
def test_weight_transfer_initializes_new_modules(walk_frames, changes, max_error, monkeypatch):
    monkeypatch.setattr("wearable_models.training.weight_transfer._REFIT_SAMPLE_COUNT", 5000)
    source = checkpoint.load_detector("lowlight")
    crops = to_input_tensor(torch.from_numpy(np.stack([frame.image[128:416] for frame in walk_frames[::40]])))
    model = build_detector(replace(source.config, **changes))
    transfer_weights(model, checkpoint.load_detector("lowlight"), crops)
    with torch.no_grad():
        actual, expected = (forward_raw_heads(network, crops)[3] for network in (model, source))
    assert (actual - expected).std() < max_error * expected.std()


def test_raw_counts_get_the_device_preprocessing(dataset_yaml):
    counts = np.full((120, 160), 29_300, np.uint16)
    counts[60:108, 72:88] += 1200
    cv2.imwrite(str(dataset_yaml.parent / "images/train/0.png"), counts)
    images = load_dataset(dataset_yaml, "train").with_camera("thermal").samples[0].read_image()
    assert int(images[80, 80, 0]) - int(images[10, 10, 0]) > 100


def test_camera_simulation_varies_polarity_and_contrast_without_shifting():
    scene = np.full((96, 128, 3), 40, np.uint8)
    scene[30:70, 50:66] = 170
    images = np.array(
        [thermal_camera.simulate_thermal_camera(scene, np.random.default_rng(seed))[..., 0] for seed in range(60)],
        float,
    )
    contrasts = images[:, 35:65, 55:61].mean((1, 2)) - images[:, 35:65, 38:44].mean((1, 2))
    assert 4 < (contrasts < 0).sum() < 25
    assert 15 < np.abs(contrasts).min() < np.abs(contrasts).max() / 2.5


def test_thermal_cutout_matches_the_warm_region(dataset_yaml):
    scene = np.full((240, 320, 3), 30, np.uint8)
    cv2.ellipse(scene, (160, 168), (11, 48), 0, 0, 360, (200, 200, 200), -1)
    cv2.imwrite(str(dataset_yaml.parent / "images/train/0.png"), scene)
    (cutout,) = copy_paste.extract_thermal_cutouts([load_dataset(dataset_yaml, "train")])
    assert np.array_equal(cutout[..., 3] > 128, scene[120:216, 144:176, 0] > 128)


def test_layer_cam_weights_features_by_positive_gradient():
    features = torch.tensor([[2.0, 1], [3, -4]])
    gradients = torch.tensor([[0.5, 1], [-1, 1]])
    assert compute_layer_cam(features[None, :, None], gradients[None, :, None]).flatten().tolist() == [1, 0]


def test_heat_map_is_concentrated_on_the_person(street_image):
    model = checkpoint.load_detector("lowlight")
    detections, heat_map = compute_heat_map(model, street_image, ["person"], 0.3, model.model[-1].f)
    x1, y1, x2, y2 = detections.boxes[0].astype(int)
    assert heat_map[y1:y2, x1:x2].mean() > 10 * heat_map.mean() > 0
    assert not compute_heat_map(model, street_image, ["dog"], 0.3, [9])[1].any()


def test_explain_uses_the_checkpoints_input_size(run_cli, street_image, tmp_path):
    model = checkpoint.load_detector("lowlight")
    model.input_size = 320
    checkpoint.save_detector(model, tmp_path / "small.safetensors")
    cv2.imwrite(str(tmp_path / "a.png"), street_image)
    run_cli("explain", tmp_path / "a.png", "--model", tmp_path / "small.safetensors", "--out", tmp_path / "maps")
    assert cv2.imread(str(tmp_path / "maps/a.cam.png")).shape == (480, 320, 3)


def test_explain_writes_heat_maps_and_rejects_bad_options(run_cli, street_image, tmp_path):
    for name in ("a.png", "a.jpg"):
        cv2.imwrite(str(tmp_path / name), street_image)
    for _ in range(2):
        result = run_cli("explain", tmp_path, "--label", "Person", "--out", tmp_path / "maps")
    assert result.out.count("of the heat") == 2
    assert [cv2.imread(str(path)).shape for path in (tmp_path / "maps").iterdir()] == [(960, 640, 3)] * 2
    assert run_cli("explain", tmp_path, "--label", "unicorn").assert_usage_error("unicorn", "person")
    assert run_cli("explain", tmp_path, "--model", "mine.onnx").assert_usage_error("checkpoint")
    assert run_cli("explain", tmp_path, "--layer", 22).assert_usage_error("21")
    assert run_cli("explain", tmp_path / "gone.png", "--out", tmp_path / "none").assert_usage_error("gone.png")
