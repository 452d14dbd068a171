"""Static INT8 quantisation that is fast, and correct on processors with and without dot-product instructions."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime.quantization import CalibrationDataReader, QuantType, create_calibrator, quantize_static

from wearable.messages import ImageArray
from wearable.vision.inference.model_file import INPUT_NAME
from wearable.vision.inference.session import OnnxSession
from wearable_export.graph_optimizer import optimize_int8_graph
from wearable_models.progress import track_progress

_VERIFIED_BATCH_COUNT = 4
_CLASS_LOGIT_RANGE = (-8.0, 5.0)
"""Background logits are far below -8, and would waste most of the 256 quantisation levels."""


type Feeds = Sequence[Mapping[str, NDArray[Any]]]
"""The graph's inputs, by name, for each calibration image."""


class _FeedReader(CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = track_progress(feeds, "Calibrating on images")

    def get_next(self) -> Mapping[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def write_int8_graph(
    fp32_path: Path, output_path: Path, calibration_batches: Sequence[ImageArray], clip_outliers: bool = True
) -> None:
    """Quantise and optimise a detector. The optimised graph is kept only if its outputs are bit-identical."""
    quantize_graph(fp32_path, output_path, [{INPUT_NAME: batch} for batch in calibration_batches], clip_outliers)
    model = onnx.load(output_path)
    optimize_int8_graph(model.graph)
    optimized_bytes = model.SerializeToString()
    output_names = [output.name for output in model.graph.output]
    sessions = (
        OnnxSession(output_path.read_bytes(), "The INT8 graph"),
        OnnxSession(optimized_bytes, "The optimised graph"),
    )
    for batch in calibration_batches[:_VERIFIED_BATCH_COUNT]:
        expected, actual = (session.run_inference({INPUT_NAME: batch}, output_names) for session in sessions)
        if not all(np.array_equal(expected[name], actual[name]) for name in output_names):
            print("The graph optimiser changed this network's outputs, so the slower, plain graph is used.", flush=True)
            return
    output_path.write_bytes(optimized_bytes)


def quantize_graph(fp32_path: Path, output_path: Path, feeds: Feeds, clip_outliers: bool = True) -> None:
    """An activation's range is the mean of its extremes in each image or, without `clip_outliers`, their extreme."""
    graph = onnx.load(fp32_path).graph
    producers = {node.output[0]: node for node in graph.node}
    ranges = _calibrate_shared_ranges(fp32_path, graph, feeds, clip_outliers)
    if input_cast := next((node for node in graph.node if node.op_type == "Cast"), None):
        ranges[input_cast.output[0]] = 0.0, 255.0
    for output in graph.output:
        if output.name.startswith("scores"):
            ranges[producers[output.name].input[0]] = _CLASS_LOGIT_RANGE
    overrides = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()}
    logging.disable(logging.WARNING)  # onnxruntime recommends a preprocessing step that this graph does not need
    try:
        # Unsigned activations allow operator fusion on x86. 7-bit weights prevent saturation there without VNNI.
        quantize_static(
            fp32_path,
            output_path,
            _FeedReader(feeds),
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={"TensorQuantOverrides": overrides, "CalibMovingAverage": clip_outliers},
        )
    finally:
        logging.disable(logging.NOTSET)


def _group_concatenated_tensors(graph: onnx.GraphProto) -> list[set[str]]:
    """Return the sets of tensor names that Concat, MaxPool and Resize nodes connect."""
    groups: list[set[str]] = []
    for node in graph.node:
        if node.op_type in ("Concat", "MaxPool", "Resize"):
            data_inputs = node.input if node.op_type == "Concat" else node.input[:1]
            tensors = {*node.output, *data_inputs}
            merged = tensors.union(*(group for group in groups if group & tensors))
            groups = [group for group in groups if not group & tensors] + [merged]
    return groups


def _calibrate_shared_ranges(
    fp32_path: Path, graph: onnx.GraphProto, feeds: Feeds, clip_outliers: bool
) -> dict[str, tuple[float, float]]:
    """Give all tensors that are concatenated one range, so that Concat is a plain copy without requantisation."""
    calibrator = create_calibrator(
        fp32_path, ["Concat"], fp32_path.with_name("augmented"), extra_options={"moving_average": clip_outliers}
    )
    calibrator.collect_data(_FeedReader(feeds))
    observed_ranges = {name: np.ravel(data.range_value) for name, data in calibrator.compute_data().items()}
    ranges: dict[str, tuple[float, float]] = {}
    for group in _group_concatenated_tensors(graph):
        if group_ranges := [observed_ranges[name] for name in group if name in observed_ranges]:
            limits = np.concatenate(group_ranges)
            ranges |= dict.fromkeys(group, (float(limits.min()), float(limits.max())))
    return ranges
