"""`wearable export`: convert a checkpoint to ONNX, verify the result, and only then replace the output file."""

import copy
import tempfile
import timeit
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
import onnx
from ultralytics.nn.tasks import DetectionModel

from wearable.diagnostics.retention import check_walkway_retention, render_reference_images
from wearable.errors import UserError
from wearable.io.files import atomic_write, expand_path, wrap_write_errors
from wearable.io.images import list_images
from wearable.io.outputs import EXPORTED_MODEL, check_outputs
from wearable.messages import CameraModality, ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import (
    DEFAULT_CONFIDENCE_THRESHOLD,
    METADATA_KEY,
    MODEL_FORMAT_VERSION,
    ModelInfo,
)
from wearable.vision.preprocessing import make_padded_batch, resize_image, resize_long_side
from wearable.vision.walkway.segmenter import WalkwaySegmenter
from wearable_export import crossing, verification, walkway
from wearable_export.branches import append_branches
from wearable_export.equalization import equalize_channel_ranges
from wearable_export.gptq import apply_gptq_rounding
from wearable_export.onnx_graph import write_fp32_graph
from wearable_export.quantization import write_int8_graph
from wearable_export.spoken_names import add_spoken_names
from wearable_models import checkpoint
from wearable_models.architectures.detector import list_all_classes
from wearable_models.augmentation import night, thermal_camera
from wearable_models.compression.simplification import remove_pruned_channels
from wearable_models.data.class_info import collect_renames
from wearable_models.data.dataset import IMAGE_READERS, DetectionDataset, load_dataset
from wearable_models.evaluation import scoring
from wearable_models.walkway.dataset import load_walkway_samples
from wearable_models.walkway.network import load_walkway_network

_CALIBRATION_IMAGE_COUNT = 96
_BRANCH_CALIBRATION_IMAGE_COUNT = 48
_THRESHOLD_IMAGE_COUNT = 16
_FROZEN_CHECK_IMAGE_COUNT = 4
_TIMING_IMAGE_SIZE = 640, 480
_MAX_TYPICAL_BOX_COUNT = 60
_MAX_CONFIDENCE_THRESHOLD = 0.15
"""Well below the lowest score that the tracker uses."""


def export_model(
    weights: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    fp32: bool = False,
    *,
    imgsz: int | None = None,
    voice: str | None = None,
    allow_regression: bool = False,
) -> Path:
    """`wearable export`, with its options as arguments. Returns the path of the ONNX file."""
    weights = str(weights)
    output_path = expand_path(out)
    if output_path.suffix != ".onnx":
        raise UserError(f"The output {output_path} must end in .onnx. Rename it.")
    if imgsz is not None and not 32 <= imgsz <= 4096:
        raise UserError(f"imgsz is {imgsz}. Give a number of pixels from 32 to 4096.")
    check_outputs([(output_path, EXPORTED_MODEL)], [weights, voice])
    task = checkpoint.read_task(weights)
    with (
        atomic_write(output_path) as temporary_path,
        wrap_write_errors(output_path),
        tempfile.TemporaryDirectory() as directory,
    ):
        options = _ExportOptions(
            data_path=expand_path(data) if data else None,
            is_fp32=fp32,
            input_size=imgsz,
            voice=voice,
            allows_regression=allow_regression,
        )
        if task in ("detect", "walkway") and data is None and not fp32:
            raise UserError("INT8 needs calibration images. Add --data with a data.yaml or a directory, or --fp32.")
        if task == "detect":
            _export_detector(weights, temporary_path, options, Path(directory))
        elif task == "walkway":
            _export_walkway_network(weights, temporary_path, options, Path(directory))
        else:
            network = checkpoint.load_crossing_network(weights, task)
            fp32_path = Path(directory, "fp32")
            crossing.write_crossing_onnx(network, fp32_path)
            temporary_path.write_bytes(serialize_model(onnx.load(fp32_path), crossing.build_model_info(network)))
            crossing.verify_crossing_export(network, temporary_path)
    print(f"Wrote {output_path}.")
    return output_path


class _ExportOptions(NamedTuple):
    data_path: Path | None
    is_fp32: bool
    input_size: int | None
    voice: str | None
    allows_regression: bool


def _export_detector(weights: str, output_path: Path, options: _ExportOptions, directory: Path) -> None:
    image_paths, dataset = _read_export_data(options.data_path) if options.data_path else ([], None)
    model = checkpoint.load_detector(weights).fuse(verbose=False)
    if model.config.dinov2:
        raise UserError(f"{weights} contains DINOv2, which is too slow for the device. Give it to train --teacher.")
    model.input_size = options.input_size or model.input_size
    classes = list_all_classes(model)
    if dataset:
        dataset = dataset.with_camera(model.config.camera).with_renamed_classes(
            collect_renames(model.class_definitions)
        )
        dataset = dataset.with_model_spellings(classes)
    print(f"Exporting {weights} in {'FP32' if options.is_fp32 else 'INT8'} at size {model.input_size}.", flush=True)
    # This release's bundled model may be a later one, so such a base is not compared with it.
    has_bundled_base = bool(model.branches and model.base_onnx)
    # Quantising the frozen detector again, on images of the added classes only, could cost accuracy at night.
    reuses_base = has_bundled_base and not options.is_fp32
    image_count = _BRANCH_CALIBRATION_IMAGE_COUNT if reuses_base else _CALIBRATION_IMAGE_COUNT
    batches = list(_generate_calibration_batches(image_paths, image_count, model.config.camera, model.input_size))
    detect_with_checkpoint = scoring.make_detect_function(model)
    if reuses_base:
        onnx_model = onnx.load_from_string(model.base_onnx)
        (base_metadata,) = (entry.value for entry in onnx_model.metadata_props if entry.key == METADATA_KEY)
        min_score = msgspec.json.decode(base_metadata, type=ModelInfo).conf
    else:
        onnx_model = _convert_main_network(model, None if options.is_fp32 else batches, directory)
        min_score = _choose_confidence_threshold(detect_with_checkpoint, batches[:_THRESHOLD_IMAGE_COUNT])
    info = ModelInfo(
        classes,
        format=MODEL_FORMAT_VERSION if model.branches else 1,
        camera=model.config.camera,
        precision="fp32" if options.is_fp32 else "int8",
        input_size=model.input_size,
        conf=min_score,
        training_data=model.training_data,
        branches=tuple(branch.config.classes for branch in model.branches),
        added_class_count=len(classes) - len(model.config.classes),
        class_definitions=add_spoken_names(classes, model.class_definitions, options.voice),
    )
    plain_images = [batch[0] for batch in batches[::2]]
    # Reused weights are not quantised here, so only the branches' classes can lose accuracy.
    quantized_classes = tuple(dict.fromkeys(chain(*info.branches))) if reuses_base else classes

    def write_and_verify(has_int8_branches: bool) -> Detector:
        complete_model = copy.deepcopy(onnx_model)
        if model.branches:
            append_branches(complete_model.graph, model, batches if has_int8_branches else None, directory)
        output_path.write_bytes(serialize_model(complete_model, info))
        detector = Detector(output_path, conf=scoring.SCORING_CONF)
        images = plain_images or list(render_reference_images(info.camera))
        verification.verify_accuracy(detect_with_checkpoint, detector, dataset, quantized_classes, images)
        return detector

    try:
        exported = write_and_verify(has_int8_branches=not options.is_fp32)
    except verification.QuantizationLossError:
        if options.is_fp32 or not model.branches:
            raise
        print("That is too great a loss, so the branches stay in FP32, which is slightly slower.", flush=True)
        exported = write_and_verify(has_int8_branches=False)
    if reuses_base:
        verification.verify_frozen_outputs(model, exported, batches[:_FROZEN_CHECK_IMAGE_COUNT])
    elif model.is_fine_tuned and not (
        options.allows_regression or has_bundled_base or checkpoint.is_bundled_checkpoint(weights)
    ):
        verification.verify_retention(exported, weights, dataset, plain_images)
    image = resize_image(batches[0][0] if batches else np.zeros((1, 1, 3), np.uint8), _TIMING_IMAGE_SIZE)
    latency_ms = _measure_latency_ms(Detector(output_path), image)
    print(f"Frame to boxes at 640x480, on one thread of this machine: {latency_ms:.1f} ms.")


def _export_walkway_network(weights: str, output_path: Path, options: _ExportOptions, directory: Path) -> None:
    if options.input_size or options.voice:
        raise UserError("A walkway model takes no --imgsz or --voice. Remove that option.")
    network = load_walkway_network(weights)
    data_path = options.data_path
    images = walkway.read_calibration_images(load_walkway_samples(data_path, "train")) if data_path else []
    validation_samples = load_walkway_samples(data_path, "val", required=False) if data_path else []
    print(f"Exporting {weights} in {'FP32' if options.is_fp32 else 'INT8'}.", flush=True)
    onnx_model = walkway.convert_network(network, None if options.is_fp32 else images, directory)
    output_path.write_bytes(serialize_model(onnx_model, walkway.build_model_info(network, options.is_fp32)))
    exported = WalkwaySegmenter(output_path)
    walkway.verify_accuracy(network, exported, images or list(render_reference_images()), validation_samples)
    if not (options.allows_regression or checkpoint.is_bundled_checkpoint(weights)):
        print(check_walkway_retention(exported, weights, images), flush=True)


def _convert_main_network(
    model: DetectionModel, calibration_batches: Sequence[ImageArray] | None, directory: Path
) -> onnx.ModelProto:
    """Return the detector without its branches: in INT8, or in FP32 if `calibration_batches` is None."""
    fp32_path = directory / "fp32"
    if calibration_batches is None:
        write_fp32_graph(model, fp32_path)
        return onnx.load(fp32_path)
    simplified = remove_pruned_channels(model)
    is_equalized = model.config.is_prunable
    if is_equalized:
        equalize_channel_ranges(simplified, calibration_batches)
    apply_gptq_rounding(simplified, calibration_batches)
    write_fp32_graph(simplified, fp32_path)
    # The largest activations are on objects. Equalised channels have enough resolution without clipping them.
    write_int8_graph(fp32_path, directory / "int8", calibration_batches, clip_outliers=not is_equalized)
    return onnx.load(directory / "int8")


def serialize_model(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    """Serialise `model` with `info` and a checksum. Protobuf writes metadata after the graph, which the CRC covers."""
    del model.metadata_props[:]
    network_bytes = model.SerializeToString()
    info = msgspec.structs.replace(info, checked_bytes=len(network_bytes), crc32=zlib.crc32(network_bytes))
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(info).decode()})
    return bytes(model.SerializeToString())


def _read_export_data(path: Path) -> tuple[list[Path], DetectionDataset | None]:
    """Return the calibration images and, if `path` is a dataset, its validation split."""
    if path.is_dir() and not (path / "data.yaml").exists():
        return list_images(path, recursive=True), None
    image_paths = [sample.path for sample in load_dataset(path, "train").samples]
    return image_paths, load_dataset(path, "val", required=False)


def _generate_calibration_batches(
    image_paths: Sequence[Path], image_count: int, camera: CameraModality, input_size: int
) -> Iterator[ImageArray]:
    """Yield batches of one image. Every second one is augmented, since one dataset covers too few conditions."""
    rng = np.random.default_rng(0)
    for index, path_index in enumerate(rng.permutation(len(image_paths))[:image_count].tolist()):
        image = make_padded_batch(resize_long_side(IMAGE_READERS[camera](image_paths[path_index]), input_size))[0]
        if camera == "visible":
            image = night.darken_calibration_image(image, index, rng)
        elif index % 2 == 1:
            image = thermal_camera.simulate_thermal_camera(image, rng)
        yield image[None]


def _choose_confidence_threshold(detect: scoring.DetectFunction, batches: Sequence[ImageArray]) -> float:
    """Focal losses leave many low background scores, which are slow to decode. Choose a threshold above them."""
    surplus_scores = [float(detect(batch[0]).scores[_MAX_TYPICAL_BOX_COUNT:].max(initial=0)) for batch in batches]
    threshold = np.clip(np.median(surplus_scores or [0.0]), DEFAULT_CONFIDENCE_THRESHOLD, _MAX_CONFIDENCE_THRESHOLD)
    return round(float(threshold), 2)


def _measure_latency_ms(detector: Detector, image: ImageArray) -> float:
    return 1000 * median(timeit.repeat(lambda: detector(image), number=1, repeat=11))
