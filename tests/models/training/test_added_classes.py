"""From a polygon-labelled dataset to a new spoken warning, with the shipped classes unchanged."""

import json

import cv2
import numpy as np
import pytest
import yaml
from builders import read_events, write_dataset, write_video

import wearable
from wearable.cli import main
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE, compute_camera_pose, render_frame
from wearable.demo.street import Street
from wearable.messages import Frame
from wearable.vision.inference.yolo_decoder import OUTPUT_NAMES
from wearable_export.quantization import quantize_graph
from wearable_models import checkpoint
from wearable_models.architectures.detector import list_all_classes
from wearable_models.data.class_info import list_standard_classes
from wearable_models.data.dataset import DetectionDataset, LabelledImage
from wearable_models.training.class_selection import select_branch_classes

ROBOFLOW_YAML = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['Potholes']\n"
POTHOLE_RADIUS_M = 0.45
POTHOLE_Z_M = 24.0
START_T = 14.0
TINY_BRANCH_RECIPE = "freeze_base = true\n[schedule]\nepochs = 1\nsteps_per_epoch = 2\nbatch = 2\ncrop_sizes = [64]"


def draw_pothole(image, t, x_m, z_m):
    """Draw a disc on the demo's pavement, and return its outline in pixels."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    points = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)]) * POTHOLE_RADIUS_M + (x_m, 0, z_m)
    position, rotation = compute_camera_pose(t)
    camera_points = (points - position) @ rotation
    outline = FOCAL_PX * camera_points[:, :2] / camera_points[:, 2:] + np.array(FRAME_SIZE) / 2
    cv2.fillPoly(image, [outline.round().astype(np.int32)], (5, 5, 5))
    cv2.polylines(image, [outline.round().astype(np.int32)], True, (170, 200, 220), 3)
    return outline


@pytest.fixture(scope="module")
def pothole_run(tmp_path_factory):
    """Train and export with the default recipe, at half size to save time."""
    directory = tmp_path_factory.mktemp("potholes")
    rng = np.random.default_rng(0)
    street = Street(rng)
    for split, image_count in (("train", 10), ("valid", 2)):
        for kind in ("images", "labels"):
            (directory / split / kind).mkdir(parents=True)
        for index in range(image_count):
            t = rng.uniform(1, 14)
            image = render_frame(street, t, rng)
            camera_z_m = compute_camera_pose(t)[0][2]
            outlines = [draw_pothole(image, t, x_m, camera_z_m + rng.uniform(3.6, 7)) for x_m in (-1.2, 0.1, 1.3)]
            rows = ["0 " + " ".join(map(str, (outline / FRAME_SIZE).clip(0, 1).ravel())) for outline in outlines]
            cv2.imwrite(str(directory / split / f"images/{index}.jpg"), image)
            (directory / split / f"labels/{index}.txt").write_text("\n".join(rows))
    (directory / "data.yaml").write_text(ROBOFLOW_YAML)
    best_path = wearable.train(data=str(directory), out=directory / "run", epochs=2, batch=4, imgsz=320, threads=1)
    wearable.export(best_path, directory / "potholes.onnx", data=directory)
    assert main(["deploy", str(directory / "potholes.onnx"), str(directory / "device")]) == 0
    return directory


def test_new_class_is_spoken_by_name_and_ranged_from_the_ground(run_cli, pothole_run, tmp_path):
    rng = np.random.default_rng(1)
    street = Street(rng)
    frames = []
    for t in np.arange(START_T, START_T + 3.6, 1 / 15):
        frames.append(Frame(t - START_T, render_frame(street, t, rng)))
        draw_pothole(frames[-1].image, t, 0, POTHOLE_Z_M)
    video = write_video(tmp_path / "walk.mp4", frames)
    model_path = pothole_run / "device/visible.onnx"
    result = run_cli("run", "--source", video, "--model", model_path, "--events", tmp_path / "events.jsonl")
    assert (result.status, result.err) == (0, "")
    event = next(event for event in read_events(tmp_path / "events.jsonl") if event.get("label") == "pothole")
    assert event["text"].startswith("Pothole ahead")
    near_edge_m = POTHOLE_Z_M - POTHOLE_RADIUS_M - compute_camera_pose(START_T + event["t"])[0][2]
    assert event["distance_m"] == pytest.approx(near_edge_m, rel=0.25)


def test_bundled_classes_are_detected_exactly_as_before(pothole_run, street_image):
    bundled_detector = wearable.Detector("lowlight")
    extended_detector = wearable.Detector(pothole_run / "potholes.onnx", imgsz=640)
    assert extended_detector.info.classes == (*bundled_detector.info.classes, "pothole")
    assert all(
        map(
            np.array_equal,
            bundled_detector.network(street_image[None]),
            extended_detector.network(street_image[None])[:6],
        )
    )
    assert len(extended_detector.network(street_image[None])) == len(OUTPUT_NAMES) + 4
    expected = bundled_detector(street_image)
    actual = extended_detector(street_image)
    actual = actual.select_rows(np.array(actual.labels) != "pothole")
    assert actual.labels == expected.labels and np.array_equal(actual.boxes, expected.boxes)


def test_branch_stays_in_fp32_if_int8_loses_accuracy(run_cli, pothole_run, tmp_path, monkeypatch):
    def quantize_on_blank_features(fp32_path, output_path, feeds, **options):
        blank_feed = {name: np.full_like(features, 1e-3) for name, features in feeds[0].items()}
        quantize_graph(fp32_path, output_path, [blank_feed], **options)

    monkeypatch.setattr("wearable_export.branches.quantize_graph", quantize_on_blank_features)
    result = run_cli(
        "export", pothole_run / "run/best.safetensors", "--data", pothole_run, "--out", tmp_path / "a.onnx"
    )
    assert result.status == 0 and "stay in FP32" in result.out and "bit for bit" in result.out


def test_evaluation_and_run_files(pothole_run):
    report = wearable.evaluate(pothole_run / "run/best.safetensors", data=pothole_run, out=pothole_run / "eval")
    assert report["classes"]["pothole"]["AP50"] > 80
    assert report["confusion"]["pothole"]["pothole"] >= 5
    assert {path.name for path in (pothole_run / "eval").iterdir()} == {
        "errors.png",
        "pr_curves.png",
        "confusion_matrix.png",
    }
    arguments = yaml.safe_load((pothole_run / "run/args.yaml").read_text())
    assert (arguments["freeze_base"], arguments["model"]["classes"]) == (True, ["pothole"])
    assert (arguments["schedule"]["input_size"], arguments["schedule"]["batch"]) == (320, 4)


def test_second_dataset_adds_a_branch_and_resumes(run_cli, pothole_run, tmp_path):
    dataset_path = write_dataset(tmp_path / "set", names=["obj_1"])
    class_info = {"bike rack": {"aliases": "obj_1", "spoken_name": "Rack", "height_m": 0.8}}
    dataset_path.write_text(f"{dataset_path.read_text()}class_info: {json.dumps(class_info)}")
    (tmp_path / "tiny.toml").write_text(TINY_BRANCH_RECIPE)
    initial_path = pothole_run / "run/model.safetensors"
    options = "--data", dataset_path, "--weights", initial_path, "--out", tmp_path / "run", "--lr", 0.01
    assert "spoken as 'rack', group obstacle" in run_cli("train", tmp_path / "tiny.toml", *options).out
    assert "Resuming after epoch 1" in run_cli("train", tmp_path / "tiny.toml", *options, "--epochs", 2).out
    initial, extended_detector = (
        checkpoint.load_detector(str(path)) for path in (initial_path, tmp_path / "run/model.safetensors")
    )
    assert list_all_classes(extended_detector)[-2:] == ("pothole", "bike rack")
    for initial_part, extended_part in (
        (initial, extended_detector),
        (initial.branches[0], extended_detector.branches[0]),
    ):
        assert all(map(np.array_equal, initial_part.state_dict().values(), extended_part.state_dict().values()))
    result = run_cli("export", tmp_path / "run/model.safetensors", "--fp32", "--out", tmp_path / "a.onnx")
    assert result.status == 0 and "Of what lowlight finds" not in result.out
    pothole, rack = wearable.Detector(tmp_path / "a.onnx").info.class_definitions
    assert (pothole.group, rack.height_m) == ("ground", 0.8) and rack.speech_wav.startswith(b"RIFF")
    run_cli("train", *options[:4], "--unfreeze", "--out", tmp_path / "other").assert_usage_error("added classes")


@pytest.mark.parametrize(
    ("names_by_dataset", "expected_classes"),
    [
        ([("pothole", "car")], ("pothole",)),
        ([("pothole",), list_standard_classes("coco")], ("pothole",)),
        ([(*list_standard_classes("coco"), "pothole")], ("pothole",)),
        ([list_standard_classes("coco")], ()),
        ([("horse",)], ("horse",)),
        ([("person",)], ()),
        ([("bench",)], ("bench",)),
    ],
)
def test_branch_class_selection(tmp_path, names_by_dataset, expected_classes):
    datasets = [
        DetectionDataset((*names, "unused"), (LabelledImage(tmp_path, np.zeros((len(names), 4)), names),))
        for names in names_by_dataset
    ]
    assert select_branch_classes(datasets, ("person", "car", "bench")) == expected_classes
