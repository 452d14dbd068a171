"""The list of baseline detectors. Loads those that run on this machine, and records why the others do not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wearable.deploy.detection_matching import compute_recall
from wearable.errors import describe_error, describe_extra_install
from wearable.messages import ImageArray
from wearable_bench.performance.speed.comparison import BASELINE_MIN_SCORE, DetectorUnderTest
from wearable_bench.performance.speed.results import BASELINE_FAMILIES, BaselineFamily, DetectorKind, DetectorResult

_PAPER_BASELINE = "The paper's ReLU YOLOv8n, onnxruntime INT8"
BASELINES: dict[str, tuple[DetectorKind, str]] = {
    "Stock YOLOv8n, Ultralytics PyTorch predict": ("predict", "make_ultralytics_predict"),
    "Stock YOLOv8n, onnxruntime FP32": ("stock", "make_onnxruntime_fp32"),
    "Stock YOLOv8n, onnxruntime INT8, the named file": ("stock", "make_onnxruntime_supplied_int8"),
    "Stock YOLOv8n, onnxruntime INT8, by wearable export": ("stock", "make_onnxruntime_int8"),
    "Stock YOLOv8n, OpenVINO float": ("stock", "make_openvino_float"),
    "Stock YOLOv8n, OpenVINO INT8, the named file": ("stock", "make_openvino_supplied_int8"),
    "Stock YOLOv8n, OpenVINO INT8, quantised for it": ("stock", "make_openvino_int8"),
    "Stock YOLOv8n, NCNN": ("stock", "make_ncnn_default"),
    "Stock YOLOv8n, NCNN BF16": ("stock", "make_ncnn_bf16"),
    "YOLO26n, onnxruntime FP32": ("other", "make_yolo26_onnxruntime"),
    "YOLO26n, OpenVINO float": ("other", "make_yolo26_openvino"),
    "YOLO26n, OpenVINO INT8": ("other", "make_yolo26_openvino_int8"),
    _PAPER_BASELINE: ("other", "make_paper_model"),
}
"""Each baseline's kind and its `BaselineFactory` method, which is named by a string because it imports torch."""
_MAX_CANDIDATE_SLOWDOWN = 1.25
"""A runtime that is slower than its family's fastest by more than this at 640x480 is not timed at other sizes."""
_MIN_RECALL = 0.7
_REFERENCE_MIN_SCORE = 0.5
_MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class BaselineWeights:
    """The paths from --stock, --stock-int8 and --paper."""

    stock: Path | None
    stock_int8: Path | None
    paper: Path | None


def load_baselines(
    weights: BaselineWeights, images: Sequence[ImageArray], work_directory: Path, names: Collection[str] = BASELINES
) -> tuple[list[DetectorUnderTest], dict[str, str]]:
    """Return those of `names` that run, and for each of the others the reason.

    `images` calibrate quantisation, and the baselines accept frames with their aspect ratio.
    """
    if weights.stock is None:
        return [], dict.fromkeys(names, "name the weights of stock YOLOv8n with --stock")
    try:
        from wearable_bench.performance.speed.baseline_factory import BaselineFactory
    except ModuleNotFoundError as error:
        return [], dict.fromkeys(names, _describe_missing_module(error))
    factory = BaselineFactory(
        stock_path=weights.stock,
        stock_int8_path=weights.stock_int8,
        paper_path=weights.paper,
        calibration_images=images,
        work_directory=work_directory,
    )
    detectors = []
    skip_reasons = {}
    for name in names:
        kind, method_name = BASELINES[name]
        try:
            detect = getattr(factory, method_name)()
            detect(images[0], BASELINE_MIN_SCORE)
        except ModuleNotFoundError as error:
            skip_reasons[name] = _describe_missing_module(error)
        except Exception as error:  # Each runtime has its own exception types, and one failure must not stop the rest.
            skip_reasons[name] = describe_error(error)[:_MAX_REASON_LENGTH]
        else:
            is_trained = weights.paper is not None if name == _PAPER_BASELINE else kind != "other"
            detectors.append(DetectorUnderTest(name, kind, detect, is_trained=is_trained))
    return flag_inaccurate_conversions(detectors, images), skip_reasons


def get_baseline_family(name: str) -> BaselineFamily | None:
    kind, method_name = BASELINES[name]
    if kind in ("stock", "predict"):
        return "stock"
    return "yolo26n" if method_name.startswith("make_yolo26_") else None


def select_fastest_candidates(results: Sequence[DetectorResult], is_comparison_shape: bool) -> list[str]:
    """Return the names of the valid baselines that may be their family's fastest for another frame size.

    The --stock-int8 file has a fixed input, so it needs `is_comparison_shape`: a network input of 640x480.
    """
    valid_results = [
        result
        for result in results
        if result.kind != "ours" and not result.fault and (is_comparison_shape or not _has_fixed_input(result.name))
    ]
    names = []
    for family in BASELINE_FAMILIES:
        times_ms = {
            result.name: result.cpu_ms for result in valid_results if get_baseline_family(result.name) == family
        }
        max_time_ms = _MAX_CANDIDATE_SLOWDOWN * min(times_ms.values(), default=0)
        names += [name for name, time_ms in times_ms.items() if time_ms <= max_time_ms]
    return names


def _has_fixed_input(name: str) -> bool:
    return BASELINES[name][1].endswith("_supplied_int8")


def flag_inaccurate_conversions(
    detectors: Sequence[DetectorUnderTest], images: Sequence[ImageArray]
) -> list[DetectorUnderTest]:
    """Exclude from the speed-ups each conversion of stock YOLOv8n whose recall of Ultralytics' boxes is too low."""
    reference = next((detector for detector in detectors if detector.kind == "predict"), None)
    if reference is None:
        return list(detectors)
    expected = [reference.detect(image, _REFERENCE_MIN_SCORE) for image in images]

    def check_recall(detector: DetectorUnderTest) -> DetectorUnderTest:
        recall = compute_recall(expected, [detector.detect(image, BASELINE_MIN_SCORE) for image in images])
        if recall >= _MIN_RECALL:
            return detector
        return replace(detector, exclusion_reason=f"it finds only {recall:.0%} of the boxes that Ultralytics finds")

    return [check_recall(detector) if detector.kind == "stock" else detector for detector in detectors]


def _describe_missing_module(error: ModuleNotFoundError) -> str:
    return f"{error.name} is not installed. {describe_extra_install('bench')}"
