"""Exports and loads networks for each inference runtime, on one thread and with its fastest input path."""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import nn

from wearable.errors import UserError
from wearable.messages import FloatArray, ImageArray
from wearable_bench.performance.speed.input_frames import FrameSize

type InferenceFunction = Callable[[ImageArray], Sequence[FloatArray]]
"""Maps a (1, H, W, 3) uint8 BGR batch to the network's outputs."""
_INPUT_NAME = "images"


def convert_to_nchw(image: ImageArray) -> FloatArray:
    """Return (1, 3, H, W) float32 RGB in [0, 1]. This is several times faster than cv2.dnn.blobFromImage."""
    return np.multiply(cv2.split(image)[::-1], np.float32(1 / 255), dtype=np.float32)[None]


def export_onnx(model: nn.Module, path: Path, input_size: FrameSize) -> Path:
    """The input shape is fixed, so that each runtime can plan its memory and fold shape operations."""
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, *input_size[::-1]),)
        torch.onnx.export(model.eval(), example, str(path), input_names=[_INPUT_NAME], opset_version=17, dynamo=False)
    return path


class _CalibrationReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Sequence[ImageArray]) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, FloatArray] | None:
        return next(({_INPUT_NAME: convert_to_nchw(image)} for image in self._images), None)


def quantize_for_openvino(fp32_path: Path, calibration_images: Sequence[ImageArray]) -> Path:
    """Convolution outputs stay in floating point, so that OpenVINO fuses each with its SiLU before quantising."""
    int8_path = fp32_path.with_suffix(".int8.onnx")
    logging.disable(logging.WARNING)  # The quantiser logs advice about preprocessing.
    try:
        quantize_static(
            fp32_path,
            int8_path,
            _CalibrationReader(calibration_images),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False},
        )
    finally:
        logging.disable(logging.NOTSET)
    return int8_path


def load_onnxruntime(path: Path) -> InferenceFunction:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.qdqisint8allowed", "1")  # Otherwise signed INT8 runs in float on x86.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    input_name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {input_name: convert_to_nchw(batch[0])})


def _import_openvino_without_telemetry() -> ModuleType:
    """Importing OpenVINO's converter sends an analytics event, so block it. Inference needs neither module."""
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    import openvino

    module: ModuleType = openvino
    return module


def load_openvino(path: Path, force_fp32: bool = False) -> InferenceFunction:
    """Unless `force_fp32`, OpenVINO runs floating-point layers in bf16 or f16 where the processor supports them."""
    openvino = _import_openvino_without_telemetry()
    core = openvino.Core()
    preprocessor = openvino.preprocess.PrePostProcessor(core.read_model(path))
    preprocessor.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    preprocessor.input().model().set_layout(openvino.Layout("NCHW"))
    preprocessor.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
    config = {
        "INFERENCE_NUM_THREADS": 1,
        "NUM_STREAMS": 1,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    if force_fp32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(preprocessor.build(), "CPU", config).create_infer_request()

    def run_inference(batch: ImageArray) -> Sequence[FloatArray]:
        rgb_batch = cv2.cvtColor(batch[0], cv2.COLOR_BGR2RGB)[None]
        return list(request.infer(rgb_batch, share_inputs=True, share_outputs=True).values())

    return run_inference


def convert_to_ncnn(onnx_path: Path, input_size: FrameSize) -> Path:
    """Return the common stem of the .param and .bin files."""
    # pnnx's Python wrapper would print its log and run the script that it generates, so call the executable.
    executable = resources.files("pnnx") / "pnnx"
    command = [str(executable), onnx_path.name, f"inputshape=[1,3,{input_size[1]},{input_size[0]}]"]
    if exit_status := subprocess.run(command, cwd=onnx_path.parent, capture_output=True, check=False).returncode:
        raise UserError(f"pnnx exited with status {exit_status} while converting it")
    return onnx_path.with_suffix(".ncnn")


def load_ncnn(stem: Path, use_bf16: bool) -> InferenceFunction:
    import ncnn

    network = ncnn.Net()
    network.opt.num_threads = 1
    network.opt.use_vulkan_compute = False
    network.opt.use_bf16_storage = use_bf16
    network.load_param(f"{stem}.param")
    network.load_model(f"{stem}.bin")
    output_names = sorted(network.output_names())

    def run_inference(batch: ImageArray) -> Sequence[FloatArray]:
        height, width = batch.shape[1:3]
        pixels = ncnn.Mat.from_pixels(batch[0], ncnn.Mat.PixelType.PIXEL_BGR2RGB, width, height)
        pixels.substract_mean_normalize([], [1 / 255] * 3)
        with network.create_extractor() as extractor:
            extractor.input("in0", pixels)
            return [np.array(extractor.extract(name)[1])[None] for name in output_names]

    return run_inference
