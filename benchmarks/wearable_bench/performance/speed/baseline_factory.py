"""Builds the baseline detectors: each reference network in each inference runtime."""

import contextlib
import io
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

import wearable_models  # noqa: F401  (It must disable Ultralytics' analytics before Ultralytics is imported.)

# isort: split
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from wearable.errors import UserError
from wearable.messages import Detections, ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import INPUT_SIZE, NMS_IOU
from wearable.vision.inference.yolo_decoder import MAX_DETECTIONS, detect_objects
from wearable.vision.preprocessing import resize_long_side
from wearable_bench.performance.speed import runtimes
from wearable_bench.performance.speed.comparison import DetectAtThreshold, make_device_detector
from wearable_bench.performance.speed.input_frames import make_network_input
from wearable_bench.performance.speed.runtimes import InferenceFunction
from wearable_export.export import export_model
from wearable_models.architectures.detector import build_detector, forward_raw_heads
from wearable_models.checkpoint import load_detector, save_detector
from wearable_models.recipe import ModelConfig


class _RawHeadModel(nn.Module):
    """Omits Ultralytics' box decoding, which processes all 6,300 anchors regardless of their scores."""

    def __init__(self, model: DetectionModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(forward_raw_heads(self.model, images))


def _prepare_input(image: ImageArray) -> tuple[ImageArray, float]:
    """Return the network's input batch, and the factor from its pixels to those of `image`."""
    return make_network_input(image), max(image.shape[:2]) / INPUT_SIZE


class BaselineFactory:
    """Each public method builds one baseline, for frames with the aspect ratio of `calibration_images`.

    Conversions are cached in `work_directory`.
    """

    def __init__(
        self,
        stock_path: Path,
        stock_int8_path: Path | None,
        paper_path: Path | None,
        calibration_images: Sequence[ImageArray],
        work_directory: Path,
    ) -> None:
        self._stock_path = stock_path
        self._stock_int8_path = stock_int8_path
        self._paper_path = paper_path
        self._calibration_images = [make_network_input(image)[0] for image in calibration_images]
        input_height, input_width = self._calibration_images[0].shape[:2]
        self._input_size = (input_width, input_height)
        self._work_directory = work_directory
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self._stock_model = load_detector(str(stock_path))
        config = self._stock_model.config
        if config != ModelConfig(config.classes, activation="silu", head_width=0):
            raise UserError(f"{stock_path} is not stock YOLOv8n. Give Ultralytics' yolov8n.pt, or its tensors.")
        self._stock_model.fuse(verbose=False)
        self._classes = config.classes

    def make_ultralytics_predict(self) -> DetectAtThreshold:
        yolo = YOLO("yolov8n.yaml", task="detect")
        yolo.model = load_detector(str(self._stock_path))

        def detect(image: ImageArray, min_score: float) -> Detections:
            boxes = yolo.predict(image, conf=min_score, iou=NMS_IOU, device="cpu", verbose=False)[0].boxes.numpy()
            return Detections(boxes.xyxy, boxes.conf, tuple(self._classes[int(index)] for index in boxes.cls))

        detect(self._calibration_images[0], 0.5)
        torch.set_num_threads(1)  # The first call of `predict` raises the thread count to as many as eight.
        return detect

    def make_onnxruntime_fp32(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(runtimes.load_onnxruntime(self._stock_onnx_path))

    def make_onnxruntime_int8(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(Detector(self._export_int8(self._stock_path, "stock")).network)

    def make_onnxruntime_supplied_int8(self) -> DetectAtThreshold:
        return self._load_supplied_int8(runtimes.load_onnxruntime)

    def make_openvino_float(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(runtimes.load_openvino(self._stock_onnx_path))

    def make_openvino_int8(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(self._load_quantized_openvino(self._stock_onnx_path))

    def make_openvino_supplied_int8(self) -> DetectAtThreshold:
        return self._load_supplied_int8(partial(runtimes.load_openvino, force_fp32=True))

    def make_ncnn_default(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(runtimes.load_ncnn(self._stock_ncnn_stem, use_bf16=False))

    def make_ncnn_bf16(self) -> DetectAtThreshold:
        return self._add_raw_head_decoder(runtimes.load_ncnn(self._stock_ncnn_stem, use_bf16=True))

    def make_yolo26_onnxruntime(self) -> DetectAtThreshold:
        return self._add_end_to_end_decoder(runtimes.load_onnxruntime(self._yolo26_onnx_path))

    def make_yolo26_openvino(self) -> DetectAtThreshold:
        return self._add_end_to_end_decoder(runtimes.load_openvino(self._yolo26_onnx_path))

    def make_yolo26_openvino_int8(self) -> DetectAtThreshold:
        return self._add_end_to_end_decoder(self._load_quantized_openvino(self._yolo26_onnx_path))

    def make_paper_model(self) -> DetectAtThreshold:
        path = self._paper_path or self._work_directory / "paper.safetensors"
        if self._paper_path is None:
            model = self._calibrate_batch_norms(build_detector(ModelConfig(("person",), head_width=0)))
            model.training_data = ()
            save_detector(model, path)
        else:
            config = load_detector(str(path)).config
            if config != ModelConfig(config.classes, head_width=0):
                raise UserError(f"{path} is not the paper's network. Give one from wearable train --model yolov8n")
        return make_device_detector(self._export_int8(path, "paper"))

    @cached_property
    def _stock_onnx_path(self) -> Path:
        return self._export_fixed_size(_RawHeadModel(self._stock_model), "stock")

    @cached_property
    def _stock_ncnn_stem(self) -> Path:
        return runtimes.convert_to_ncnn(self._stock_onnx_path, self._input_size)

    @cached_property
    def _yolo26_onnx_path(self) -> Path:
        model = self._calibrate_batch_norms(DetectionModel("yolo26n.yaml", nc=len(self._classes), verbose=False))
        head = model.model[-1]
        head.end2end = True
        head.export = True
        head.format = "onnx"
        return self._export_fixed_size(model.fuse(verbose=False), "yolo26n")

    def _export_fixed_size(self, model: nn.Module, name: str) -> Path:
        width, height = self._input_size
        return runtimes.export_onnx(model, self._work_directory / f"{name}_{width}x{height}.onnx", self._input_size)

    @torch.no_grad()
    def _calibrate_batch_norms(self, model: DetectionModel) -> DetectionModel:
        """With default statistics, an untrained network's activations vanish and cannot be quantised."""
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        model.train()(torch.from_numpy(runtimes.convert_to_nchw(self._calibration_images[0])))
        return model.eval()

    def _load_quantized_openvino(self, fp32_path: Path) -> InferenceFunction:
        int8_path = runtimes.quantize_for_openvino(fp32_path, self._calibration_images)
        return runtimes.load_openvino(int8_path, force_fp32=True)

    def _export_int8(self, checkpoint_path: Path, name: str) -> Path:
        """Run `wearable export`, and return the path of its output, which accepts any input size."""
        output_path = self._work_directory / f"{name}.exported.onnx"
        if output_path.exists():
            return output_path
        image_directory = self._work_directory / "images"
        image_directory.mkdir(exist_ok=True)
        for index, image in enumerate(self._calibration_images):
            cv2.imwrite(str(image_directory / f"{index}.bmp"), image)
        with contextlib.redirect_stdout(io.StringIO()):
            export_model(str(checkpoint_path), output_path, image_directory)
        return output_path

    def _add_raw_head_decoder(self, infer: InferenceFunction) -> DetectAtThreshold:
        return lambda image, min_score: detect_objects(
            infer, image, resize_long_side(image, INPUT_SIZE), self._classes, min_score, NMS_IOU
        )

    def _load_supplied_int8(self, load_model: Callable[[Path], InferenceFunction]) -> DetectAtThreshold:
        """Load --stock-int8. Its output has Ultralytics' shape (1, 4 + classes, anchors): centre, size and scores."""
        if self._stock_int8_path is None:
            raise UserError("name a 640x480 INT8 export of it with --stock-int8")
        infer = load_model(self._stock_int8_path)

        def detect(image: ImageArray, min_score: float) -> Detections:
            batch, scale = _prepare_input(image)
            output = infer(batch)[0][0]
            candidates = output[:, output[4:].max(axis=0) >= min_score].T
            extents = candidates[:, 2:4]
            top_lefts = candidates[:, :2] - extents / 2
            scores = candidates[:, 4:].max(axis=1)
            class_indices = candidates[:, 4:].argmax(axis=1)
            xywh = np.hstack([top_lefts, extents]).tolist()
            survivors = cv2.dnn.NMSBoxesBatched(xywh, scores.tolist(), class_indices.tolist(), 0, NMS_IOU)
            kept = np.asarray(survivors, int)[:MAX_DETECTIONS]
            labels = tuple(self._classes[index] for index in class_indices[kept])
            return Detections(np.hstack([top_lefts, top_lefts + extents])[kept] * scale, scores[kept], labels)

        return detect

    def _add_end_to_end_decoder(self, infer: InferenceFunction) -> DetectAtThreshold:
        """YOLO26 needs no non-maximum suppression. Its output has shape (1, N, 6): x1, y1, x2, y2, score, class."""

        def detect(image: ImageArray, min_score: float) -> Detections:
            batch, scale = _prepare_input(image)
            rows = infer(batch)[0][0]
            rows = rows[rows[:, 4] >= min_score]
            return Detections(rows[:, :4] * scale, rows[:, 4], tuple(self._classes[int(index)] for index in rows[:, 5]))

        return detect
