import json
import subprocess
import sys
import time
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest

from wearable.deploy.detection_matching import compute_recall
from wearable.messages import Detections, Frame
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY
from wearable_bench.performance.speed.baseline_factory import BaselineFactory
from wearable_bench.performance.speed.baselines import (
    BASELINES,
    BaselineWeights,
    flag_inaccurate_conversions,
    load_baselines,
    select_fastest_candidates,
)
from wearable_bench.performance.speed.comparison import (
    DetectorUnderTest,
    compute_speed_ups,
    make_device_detector,
    time_detectors,
)
from wearable_bench.performance.speed.html_report import render_page
from wearable_bench.performance.speed.input_frames import crop_and_resize, read_input_frames
from wearable_bench.performance.speed.pipeline import WARM_UP_FRAME_COUNT
from wearable_bench.performance.speed.pipeline_ratio import measure_pipeline_ratios
from wearable_bench.performance.speed.results import DetectorResult, PipelineRatio, PipelineResult, SpeedReport
from wearable_bench.performance.speed.scoring import AccuracyScorer
from wearable_bench.performance.speed.text_report import format_report
from wearable_bench.performance.stages import STAGES
from wearable_bench.resource_usage import TimingSummary

MAIN_WITHOUT_TRAINING_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["torch", "ultralytics", "onnx", "matplotlib", "safetensors", "pycocotools", "yaml"]))
from wearable.cli import main
sys.exit(main())
"""
STOCK_FP32 = "Stock YOLOv8n, onnxruntime FP32"
STOCK_INT8 = "Stock YOLOv8n, onnxruntime INT8, by wearable export"
STOCK_SUPPLIED_INT8 = "Stock YOLOv8n, onnxruntime INT8, the named file"
YOLO26_INT8 = "YOLO26n, OpenVINO INT8"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find_elements(self, expected_tag):
        return [attributes for tag, attributes in self.elements if tag == expected_tag]


def make_result(name, kind, time_ms, trained=True, **fields):
    return DetectorResult(
        name=name, kind=kind, trained=trained, time=TimingSummary(time_ms, time_ms, time_ms), cpu_ms=time_ms, **fields
    )


def test_device_install_times_the_demo_and_lists_each_missing_baseline(tmp_path):
    model_path = tmp_path / '<script>"&.onnx'
    model_path.symlink_to(WEIGHTS_DIRECTORY / "lowlight.onnx")
    options = ["--model", model_path, "--stock", model_path, "--size", "160x120", "--frames", "4"]
    command = [sys.executable, "-c", MAIN_WITHOUT_TRAINING_LIBRARIES, "bench", "speed", *options]
    process = subprocess.run([*command, "--json", "--html", "speed.html"], capture_output=True, text=True, cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")

    report = json.loads(process.stdout)
    (result,) = report["pipelines"]
    assert (result["width"], result["height"], result["frames"], tuple(result["stages"])) == (160, 120, 4, STAGES)
    assert 0 < result["stages"]["Network"]["median_ms"] < result["whole"]["median_ms"] <= result["whole"]["p95_ms"]
    assert result["cpu_ms"] > 0
    assert result["rest_percent"] > 0
    assert sys.platform != "linux" or result["peak_mb"] > 50
    assert report["missing"].keys() == BASELINES.keys()
    assert all("not installed" in reason for reason in report["missing"].values())
    assert report["speed_ups"] == report["pipeline_ratios"] == []

    page = ParsedPage((tmp_path / "speed.html").read_text())
    assert all(name in page.text for name in (str(model_path), *BASELINES))
    assert not any(tag == "script" or {"src", "href"} & attributes.keys() for tag, attributes in page.elements)
    plots = page.find_elements("svg")
    assert len(plots) == 3
    assert all(plot["role"] == "img" and plot["aria-label"] for plot in plots)


def test_invalid_input_is_rejected_and_an_existing_report_is_kept(run_cli, tmp_path):
    html_path = tmp_path / "old.html"
    html_path.write_text("<!doctype html>previous report")
    command = ("bench", "speed", "--html", html_path)
    run_cli(*command, "--size", "640").assert_usage_error("640x480")
    run_cli(*command, "--model", "none").assert_usage_error("no model")
    run_cli(*command, "--stock", "yolov8n.pt").assert_usage_error("never downloaded")
    run_cli(*command, tmp_path / "none.mp4").assert_usage_error("no video")
    run_cli("bench", "speed", "--html", tmp_path / "walk.mp4").assert_usage_error(".html")
    assert html_path.read_text() == "<!doctype html>previous report"


def test_short_video_is_looped_with_increasing_timestamps(passerby_video):
    frames = list(read_input_frames(passerby_video, (128, 72), 70))
    assert {frame.image.shape for frame in frames} == {(72, 128, 3)}
    assert np.array_equal(frames[0].image, frames[60].image)
    assert (np.diff([frame.t for frame in frames]) > 0).all()


def test_detectors_are_interleaved_on_the_same_frames_and_a_multithreaded_one_is_excluded(monkeypatch):
    calls = []
    clock = SimpleNamespace(wall_s=0.0, cpu_s=0.0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.wall_s)
    monkeypatch.setattr(time, "process_time", lambda: clock.cpu_s)

    def make_detector(name, wall_s, cpu_s):
        def detect(image, _min_score):
            calls.append((name, image))
            clock.wall_s += wall_s
            clock.cpu_s += cpu_s

        return DetectorUnderTest(name, "stock", detect)

    detectors = [make_detector("single", wall_s=0.02, cpu_s=0.02), make_detector("dual", wall_s=0.01, cpu_s=0.02)]
    single_threaded, dual_threaded = time_detectors(detectors, images=range(7), frame_count=20)
    assert (single_threaded.time.median_ms, single_threaded.fault) == (20, None)
    assert "thread" in dual_threaded.fault
    assert [image for name, image in calls if name == "single"] == [image for name, image in calls if name == "dual"]
    assert len({name for name, _ in calls[:12]}) == 2


def test_speed_ups_use_the_fastest_valid_stock_baseline_and_reports_include_every_result():
    results = [
        make_result("ours", "ours", 8, ap50=55.0),
        make_result("torch", "predict", 48, ap50=37.0),
        make_result("openvino", "stock", 20),
        make_result("broken", "stock", 1, fault="it detects nothing"),
        make_result("newer", "other", 2, trained=False),
    ]
    speed_ups = compute_speed_ups(results)
    expected_speed_ups = [("fastest", "openvino", 2.5), ("predict", "torch", 6)]
    assert [(speed_up.over, speed_up.peer, speed_up.times) for speed_up in speed_ups] == expected_speed_ups

    timing = TimingSummary(1, 2, 1)
    pipeline_result = PipelineResult(
        model="ours",
        width=640,
        height=480,
        threads=1,
        frames=9,
        stages={"Network": timing},
        detector=timing,
        whole=timing,
        rest_percent=20.0,
        cpu_ms=1.0,
        peak_mb=None,
        process_threads=1,
    )
    report = SpeedReport(
        machine="a machine",
        versions={},
        source="a video",
        pipelines=[pipeline_result],
        race=results,
        speed_ups=speed_ups,
        missing={"ncnn": "absent"},
        scored_on="people",
        pipeline_ratios=[PipelineRatio("ours", 1280, 720, "stock", "openvino", cpu_ms=14, peer_cpu_ms=20, ratio=0.7)],
    )
    page = ParsedPage(render_page(report))
    for text in ("\n".join(format_report(report)), page.text):
        assert all(phrase in text for phrase in ("2.50 times", "newer, untrained", "detects nothing", "ncnn", "55.0"))
        assert "1280x720 takes 0.70" in text
    assert len(page.find_elements("circle")) == 2


def test_pipeline_ratio_is_the_interleaved_mean_over_the_fastest_baseline_of_each_family(monkeypatch):
    calls = []
    clock = SimpleNamespace(cpu_s=0.0)
    monkeypatch.setattr(time, "process_time", lambda: clock.cpu_s)

    def make_baseline(name, cpu_s):
        def detect(image, _min_score):
            calls.append((name, image))
            clock.cpu_s += cpu_s

        return DetectorUnderTest(name, BASELINES[name][0], detect)

    def process_window(window):
        calls.append(("pipeline", window[-1].image))
        clock.cpu_s += 0.07 if window[-1].image % 5 == 0 else 0.02  # A mean of 30 ms, and a median of 20.

    baselines = [make_baseline(STOCK_FP32, 0.09), make_baseline(STOCK_INT8, 0.04), make_baseline(YOLO26_INT8, 0.02)]
    frames = [Frame(index / 30, index) for index in range(WARM_UP_FRAME_COUNT + 25)]
    ratios = measure_pipeline_ratios("ours", (1280, 720), process_window, baselines, frames)
    assert [(ratio.over, ratio.peer, ratio.ratio) for ratio in ratios] == [
        ("stock", STOCK_INT8, 0.75),
        ("yolo26n", YOLO26_INT8, 1.5),
    ]
    assert [image for name, image in calls if name == "pipeline"] == list(range(len(frames)))
    assert {image for name, image in calls if name == STOCK_INT8} >= set(range(WARM_UP_FRAME_COUNT, len(frames)))
    assert calls.index((STOCK_INT8, 5)) < calls.index(("pipeline", 20)) < calls.index((STOCK_INT8, 25))


def test_only_valid_baselines_near_the_fastest_are_timed_at_each_size():
    results = [
        make_result("ours", "ours", 10),
        make_result("Stock YOLOv8n, NCNN", "stock", 1, fault="it detects nothing"),
        make_result(STOCK_SUPPLIED_INT8, "stock", 30),
        make_result(STOCK_INT8, "stock", 50),
        make_result(STOCK_FP32, "stock", 60),
        make_result(YOLO26_INT8, "other", 90),
        make_result("The paper's ReLU YOLOv8n, onnxruntime INT8", "other", 20),
    ]
    assert select_fastest_candidates(results, is_comparison_shape=True) == [STOCK_SUPPLIED_INT8, YOLO26_INT8]
    assert select_fastest_candidates(results, is_comparison_shape=False) == [STOCK_INT8, STOCK_FP32, YOLO26_INT8]


def test_wide_baseline_has_a_smaller_input_and_returns_frame_pixels(shared_directory, street_image, tmp_path):
    image = crop_and_resize(street_image, (1280, 720))
    weights = BaselineWeights(shared_directory / "weights/yolov8n-coco.safetensors", stock_int8=None, paper=None)
    names = ["Stock YOLOv8n, Ultralytics PyTorch predict", STOCK_FP32]
    (reference, baseline), _ = load_baselines(weights, [image], tmp_path, names)
    assert len(reference.detect(image, 0.5)) > 0
    assert baseline.exclusion_reason is None
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["stock_640x384.onnx"]


def test_stock_conversion_with_low_recall_is_excluded(street_image):
    detect = make_device_detector("lowlight")
    no_detections = Detections(np.empty((0, 4)), np.empty(0), ())
    detectors = [
        DetectorUnderTest("reference", "predict", detect),
        DetectorUnderTest("accurate", "stock", detect),
        DetectorUnderTest("broken", "stock", lambda *_: no_detections),
    ]
    reference, accurate, broken = flag_inaccurate_conversions(detectors, [street_image])
    assert (reference.exclusion_reason, accurate.exclusion_reason) == (None, None)
    assert "only 0%" in broken.exclusion_reason


def test_accuracy_is_scored_in_the_pixels_of_the_original_image(dataset_yaml):
    def detect(image, _min_score):
        assert image.shape == (480, 640, 3)
        return Detections(np.array([[0.45, 0.5, 0.55, 0.9]]) * (640, 480, 640, 480), np.ones(1), ("person",))

    assert AccuracyScorer(dataset_yaml, "val", min_height_px=0).compute_ap50(detect) == 100


def test_every_baseline_names_a_factory_method():
    factory_methods = {name for name in vars(BaselineFactory) if name.startswith("make_")}
    assert {method_name for _, method_name in BASELINES.values()} == factory_methods


@pytest.mark.parametrize(
    "method_name",
    [
        "make_onnxruntime_fp32",
        "make_onnxruntime_supplied_int8",
        pytest.param("make_openvino_float", marks=pytest.mark.optional_extra),
        pytest.param("make_ncnn_default", marks=pytest.mark.optional_extra),
    ],
)
def test_stock_baseline_matches_ultralytics_without_telemetry(shared_directory, street_image, tmp_path, method_name):
    factory = BaselineFactory(
        stock_path=shared_directory / "weights/yolov8n-coco.safetensors",
        stock_int8_path=shared_directory / "weights/yolov8n-coco-480x640-int8.onnx",
        paper_path=None,
        calibration_images=[street_image],
        work_directory=tmp_path,
    )
    try:
        detect = getattr(factory, method_name)()
    except ModuleNotFoundError:
        pytest.skip("needs the bench extra")
    expected = factory.make_ultralytics_predict()(street_image, 0.5)
    assert len(expected) > 0
    assert compute_recall([expected], [detect(street_image, 0.25)]) == 1
    assert not sys.modules.get("openvino_telemetry")
