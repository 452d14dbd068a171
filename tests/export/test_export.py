import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import wearable
from wearable_export import export, quantization
from wearable_export.graph_optimizer import optimize_int8_graph
from wearable_export.onnx_graph import write_onnx
from wearable_models import checkpoint
from wearable_models.architectures.detector import build_detector, to_input_tensor, to_network_function
from wearable_models.evaluation import scoring
from wearable_models.recipe import ModelConfig


@pytest.mark.parametrize(("options", "box_tolerance_px", "score_tolerance"), [(["--fp32"], 0.05, 0.002), ([], 6, 0.1)])
def test_exported_model_matches_checkpoint_detections(
    run_cli, street_dataset_yaml, street_image, tmp_path, options, box_tolerance_px, score_tolerance
):
    output_path = tmp_path / "mon modèle.onnx"
    assert (
        run_cli(
            "export", "lowlight", "--out", output_path, "--data", street_dataset_yaml.parent / "images", *options
        ).status
        == 0
    )
    model = checkpoint.load_detector("lowlight")
    detector = wearable.Detector(output_path)
    expected, actual = (detect(street_image[:470]) for detect in (scoring.make_detect_function(model), detector))
    expected, actual = (
        boxes.select_rows([label == "person" for label in boxes.labels]) for boxes in (expected, actual)
    )
    assert actual.boxes[0] == pytest.approx(expected.boxes[0], abs=box_tolerance_px)
    assert actual.scores[0] == pytest.approx(expected.scores[0], abs=score_tolerance)
    assert (detector.info.classes, detector.info.training_data) == (model.config.classes, model.training_data)


YOLO_THERMAL_OPTIONS = {
    "spd_kernel": 1,
    "attention": True,
    "pooling": "sppfcspc",
    "depthwise_head": True,
    "activation": "silu",
}


@pytest.mark.parametrize(
    "config_fields", [{"family": "yolov5n"}, {"spd_kernel": 2}, {"spd_kernel": 3}, YOLO_THERMAL_OPTIONS]
)
def test_graph_matches_network_and_optimizer_is_bit_exact(street_image, tmp_path, monkeypatch, config_fields):
    model = build_detector(ModelConfig(("person",), **config_fields))
    batch = np.ascontiguousarray(street_image[None, 200:296, 240:400])
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():  # calibrate the batch norms, or the deep activations of random weights vanish
        model.train()(to_input_tensor(torch.from_numpy(batch)))
    monkeypatch.setattr(quantization, "optimize_int8_graph", lambda graph: None)
    export.write_fp32_graph(model, tmp_path / "fp32")
    exported = onnxruntime.InferenceSession(tmp_path / "fp32").run(None, {"bgr": batch})
    for actual, expected in zip(exported, to_network_function(model.eval())(batch), strict=True):
        assert np.abs(actual - expected).max() < 0.05 * expected.std()
    quantization.write_int8_graph(tmp_path / "fp32", tmp_path / "int8", [batch])
    plain, optimized = (onnx.load(tmp_path / "int8") for _ in range(2))
    optimize_int8_graph(optimized.graph)
    assert "Resize" not in {node.op_type for node in optimized.graph.node}
    expected, actual = (
        onnxruntime.InferenceSession(m.SerializeToString()).run(None, {"bgr": batch}) for m in (plain, optimized)
    )
    assert len(np.unique(expected[0])) > 10
    assert all(map(np.array_equal, expected, actual))


def test_inaccurate_export_does_not_replace_existing_file(run_cli, street_dataset_yaml, tmp_path, monkeypatch):
    write_original_graph = export.write_fp32_graph

    def write_corrupted_graph(model, path):
        corrupted_model = checkpoint.load_detector("lowlight")
        corrupted_model.model[0].conv.weight.data.zero_()
        write_original_graph(corrupted_model, path)

    monkeypatch.setattr(export, "write_fp32_graph", write_corrupted_graph)
    (output_path := tmp_path / "old.onnx").write_text("existing model")
    assert run_cli(
        "export", "lowlight", "--out", output_path, "--data", street_dataset_yaml, "--fp32"
    ).assert_usage_error("lost")
    assert (output_path.read_text(), list(tmp_path.iterdir())) == ("existing model", [output_path])


def test_invalid_export_arguments_are_rejected(run_cli, tmp_path):
    output_path = tmp_path / "a.onnx"
    invalid_checkpoint = tmp_path / "junk.safetensors"
    invalid_checkpoint.write_text("junk")
    assert run_cli("export", "lowlight", "--out", output_path).assert_usage_error("--data")
    assert run_cli("export", "lowlight", "--out", tmp_path / "a.bin", "--fp32").assert_usage_error(".onnx")
    assert run_cli("export", invalid_checkpoint, "--out", output_path, "--fp32").assert_usage_error("junk.safetensors")


class UpsamplingNetwork(torch.nn.Module):
    def __init__(self, **resize_options):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.upsample = torch.nn.Upsample(**resize_options)
        self.output = torch.nn.Conv2d(8, 8, 1)

    def forward(self, pixels):
        return self.output(self.upsample(self.stem(pixels.permute(0, 3, 1, 2).float())))


@pytest.mark.parametrize(
    ("resize_options", "is_rewritten"),
    [({"scale_factor": 2}, True), ({"scale_factor": 4}, False), ({"scale_factor": 2, "mode": "bilinear"}, False)],
)
def test_optimizer_rewrites_only_nearest_doubling(street_image, tmp_path, resize_options, is_rewritten):
    batch = np.ascontiguousarray(street_image[None, 200:232, 240:288])
    write_onnx(UpsamplingNetwork(**resize_options), {"bgr": torch.from_numpy(batch)}, ["boxes"], {}, tmp_path / "fp32")
    quantization.quantize_graph(tmp_path / "fp32", tmp_path / "plain", [{"bgr": batch}])
    plain, optimized = (onnx.load(tmp_path / "plain") for _ in range(2))
    optimize_int8_graph(optimized.graph)
    assert ("Resize" not in {node.op_type for node in optimized.graph.node}) == is_rewritten
    expected, actual = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"bgr": batch})
        for model in (plain, optimized)
    )
    assert np.array_equal(expected[0], actual[0])


def test_faulty_optimization_is_discarded(street_image, tmp_path, monkeypatch):
    monkeypatch.setattr("wearable_export.graph_optimizer._is_nearest_doubling", lambda editor, resize: True)
    batch = np.ascontiguousarray(street_image[None, 200:232, 240:288])
    network = UpsamplingNetwork(scale_factor=4)
    write_onnx(network, {"bgr": torch.from_numpy(batch)}, ["boxes"], {}, tmp_path / "fp32")
    quantization.write_int8_graph(tmp_path / "fp32", tmp_path / "int8", [batch])
    assert "Resize" in {node.op_type for node in onnx.load(tmp_path / "int8").graph.node}


def test_model_that_misses_road_users_is_rejected_by_export_and_deploy(run_cli, tmp_path):
    model = checkpoint.load_detector("lowlight")
    for tower in model.model[-1].cv3:
        tower[-1].bias.data[model.config.classes.index("dog")] += 25  # every cell is now a dog
    checkpoint.save_detector(model, tmp_path / "a.safetensors")
    export_arguments = "export", tmp_path / "a.safetensors", "--fp32", "--imgsz", 320, "--out", tmp_path / "a.onnx"
    run_cli(*export_arguments).assert_usage_error("finds only", "--allow-regression")
    assert not (tmp_path / "a.onnx").exists()
    assert run_cli(*export_arguments, "--allow-regression").status == 0
    assert wearable.Detector(tmp_path / "a.onnx").info.input_size == 320
    run_cli("deploy", tmp_path / "a.onnx", tmp_path / "device").assert_usage_error("finds only")
    assert not (tmp_path / "device").exists()
