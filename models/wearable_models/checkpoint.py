"""Checkpoints: safetensors files whose metadata describes the architecture, so that loading one runs no code."""

import re
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel, torch_safe_load

from wearable.class_definitions import ClassDefinition, normalize_class_name
from wearable.errors import UserError, describe_error
from wearable.io.files import expand_path, read_bytes, write_bytes_atomically
from wearable.io.versioning import decode_versioned_json
from wearable.vision.inference.model_file import (
    BUNDLED_MODEL_TASKS,
    CHECKPOINT_SUFFIXES,
    INPUT_SIZE,
    WEIGHTS_DIRECTORY,
    ModelTask,
    is_bundled_model,
    resolve_model_path,
)
from wearable_models.architectures.branch import BranchConfig, DetectionBranch
from wearable_models.architectures.detector import build_detector
from wearable_models.crossing.networks import NETWORKS, CrossingNet
from wearable_models.data.class_info import list_standard_classes
from wearable_models.recipe import ModelConfig

FORMAT_VERSION = 2
"""Format 2 adds branches. A file without any is written as format 1."""
_BASE_ONNX_KEY = "base_onnx"
_ULTRALYTICS_WEIGHTS_URL = "https://github.com/ultralytics/assets/releases"
_METADATA_KEY = "wearable"
_SCALE_BY_STEM_CHANNELS = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}
_YOLOV5_STEM_KERNEL_SIZE = 6


class DetectorHeader(msgspec.Struct, frozen=True):
    config: ModelConfig = msgspec.field(name="shape")
    training_data: tuple[str, ...] = ()
    input_size: int = INPUT_SIZE
    class_definitions: tuple[ClassDefinition, ...] = ()
    is_fine_tuned: bool | None = None
    """None in files from before this field, for which it is inferred from the classes."""
    branches: tuple[BranchConfig, ...] = ()
    format: int = 1


class CrossingHeader(msgspec.Struct, frozen=True):
    task: ModelTask = "detect"
    training_data: tuple[str, ...] = ()
    format: int = 1


def write_tensors(path: Path, tensors: dict[str, Tensor], header: msgspec.Struct | msgspec.Raw) -> None:
    contiguous_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {_METADATA_KEY: msgspec.json.encode(header).decode()}
    write_bytes_atomically(path, safetensors.torch.save(contiguous_tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str | None]:
    """Return the tensors, and the header as JSON text if the file has one."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header_json = (file.metadata() or {}).get(_METADATA_KEY)
        if header_json:
            decode_versioned_json(header_json, object, FORMAT_VERSION, path)
        return safetensors.torch.load_file(path), header_json
    except (OSError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise UserError(
            f"Cannot read the checkpoint {path}: {describe_error(error)}. Give a safetensors file."
        ) from error


def save_detector(model: DetectionModel, path: Path) -> None:
    tensors = get_float16_state(model)
    for index, branch in enumerate(model.branches):
        tensors |= {f"branches.{index}.{name}": tensor for name, tensor in get_float16_state(branch).items()}
    if model.branches and model.base_onnx:
        tensors[_BASE_ONNX_KEY] = torch.frombuffer(bytearray(model.base_onnx), dtype=torch.uint8)
    header = DetectorHeader(
        config=model.config,
        training_data=model.training_data,
        input_size=model.input_size,
        class_definitions=model.class_definitions,
        is_fine_tuned=model.is_fine_tuned,
        branches=tuple(branch.config for branch in model.branches),
        format=FORMAT_VERSION if model.branches else 1,
    )
    write_tensors(path, tensors, header)


def save_crossing_network(network: CrossingNet, path: Path) -> None:
    write_tensors(path, get_float16_state(network), CrossingHeader(network.task, network.training_data))


def blend_checkpoints(initial_path: Path, trained_path: Path, initial_share: float, output_path: Path) -> None:
    """Write the weighted mean of two checkpoints of one architecture, with the header of `trained_path`."""
    initial_tensors, _ = read_tensors(initial_path)
    tensors, header_json = read_tensors(trained_path)
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            tensors[name] = tensor.float().lerp(initial_tensors[name].float(), initial_share).to(tensor.dtype)
    write_tensors(output_path, tensors, msgspec.Raw(header_json or "{}"))


def get_float16_state(network: nn.Module) -> dict[str, Tensor]:
    state = network.state_dict()
    return {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in state.items()}


def resolve_checkpoint_path(name: str) -> Path:
    """Return the path of the shipped checkpoint called `name`, or else `name` as a path."""
    return resolve_model_path(name).with_suffix(".safetensors") if is_bundled_model(name) else expand_path(name)


def is_bundled_checkpoint(name: str) -> bool:
    path = resolve_checkpoint_path(name)
    return path.stem in BUNDLED_MODEL_TASKS and path.resolve().parent == WEIGHTS_DIRECTORY.resolve()


def is_checkpoint_path(name: str) -> bool:
    return Path(name).suffix in CHECKPOINT_SUFFIXES


def read_task(name: str) -> ModelTask:
    if name.endswith(".pt"):
        return "detect"
    _, header = _read_crossing_checkpoint(name)
    return header.task


def _read_crossing_checkpoint(name: str) -> tuple[dict[str, Tensor], CrossingHeader]:
    tensors, header_json = read_tensors(resolve_checkpoint_path(name))
    try:
        return tensors, msgspec.json.decode(header_json or "{}", type=CrossingHeader)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} has an invalid header: {error}. Give a checkpoint from wearable train.") from error


def load_crossing_network(name: str, task: ModelTask) -> CrossingNet:
    """Load a signal or crosswalk network in evaluation mode. `name` is a shipped name or a path."""
    network = NETWORKS[task]().eval()
    tensors, header = _read_crossing_checkpoint(name)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{name} is not a {task} network. Give {task}, or a checkpoint of that recipe.") from error
    network.training_data = header.training_data
    return network


def load_detector(name: str) -> DetectionModel:
    """Load a detector in evaluation mode. `name` is a shipped name, or the path of our or Ultralytics' checkpoint."""
    path = resolve_checkpoint_path(name)
    try:
        if path.suffix == ".pt":
            tensors, header = _read_ultralytics_checkpoint(path)
        else:
            tensors, header_json = read_tensors(path)
            header = msgspec.json.decode(header_json, type=DetectorHeader) if header_json else _make_stock_header()
        model = build_detector(header.config).eval()
        has_fused_batch_norms = "model.0.conv.bias" in tensors
        if has_fused_batch_norms:
            model.fuse(verbose=False)
        model.branches = [_extract_branch(tensors, index, config) for index, config in enumerate(header.branches)]
        if _BASE_ONNX_KEY in tensors:
            model.base_onnx = tensors.pop(_BASE_ONNX_KEY).numpy().tobytes()
        model.load_state_dict(tensors)
    except (RuntimeError, AttributeError, LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise UserError(
            f"{path} is not a YOLOv8, YOLOv5nu or YOLOv5su detector. Give one from wearable train."
        ) from error
    model.training_data = header.training_data
    model.input_size = header.input_size
    model.class_definitions = header.class_definitions
    model.is_fine_tuned = _has_bundled_classes(header.config) if header.is_fine_tuned is None else header.is_fine_tuned
    if is_bundled_checkpoint(name):
        model.is_fine_tuned = True
        model.base_onnx = read_bytes(resolve_model_path(path.stem))
    return model


def _extract_branch(tensors: dict[str, Tensor], index: int, config: BranchConfig) -> DetectionBranch:
    """Build a branch from its entries in `tensors`, and remove those."""
    branch = DetectionBranch(config).eval()
    branch.load_state_dict({name: tensors.pop(f"branches.{index}.{name}") for name in branch.state_dict()})
    return branch


def _has_bundled_classes(config: ModelConfig) -> bool:
    """Fine-tuning a shipped model keeps its narrow head and its classes, of which the first two are these."""
    return config.head_width > 0 and config.classes[:2] == ("person", "bicycle")


def _make_stock_header() -> DetectorHeader:
    """Describe Ultralytics' COCO YOLOv8n, which is assumed for a safetensors file without a header."""
    config = ModelConfig(list_standard_classes("coco"), activation="silu", head_width=0)
    return DetectorHeader(config, ("COCO 2017, through Ultralytics' YOLOv8n",))


def _read_ultralytics_checkpoint(path: Path) -> tuple[dict[str, Tensor], DetectorHeader]:
    if not path.is_file():  # Ultralytics would try to download it
        is_stock_name = re.fullmatch(r"yolov\d[nsmlx]u?\.pt", path.name)
        remedy = f"Download Ultralytics' file from {_ULTRALYTICS_WEIGHTS_URL}" if is_stock_name else "Check the path"
        raise UserError(f"There is no checkpoint {path}. {remedy}.")
    try:
        # With safe_only, unpickling builds only Ultralytics' and torch's model classes, and runs no other code.
        contents, _ = torch_safe_load(str(path.resolve()), safe_only=True)
        model = (contents.get("ema") or contents["model"]).float()
    except Exception as error:  # unpickling can raise any exception
        raise UserError(f"Cannot read {path}. Give a detection checkpoint saved by Ultralytics.") from error
    class_tower = model.model[-1].cv3[0]
    class_names = model.names.values() if isinstance(model.names, dict) else model.names
    stem = model.model[0]
    version = 5 if stem.conv.kernel_size[0] == _YOLOV5_STEM_KERNEL_SIZE else 8
    config_fields = {
        "classes": [normalize_class_name(name) for name in class_names],
        "family": f"yolov{version}{_SCALE_BY_STEM_CHANNELS.get(stem.conv.out_channels)}",
        "activation": type(stem.act).__name__.lower(),
        "head_width": 0,
        # Ultralytics keeps the pretrained width when it fine-tunes, so this does not follow from the class count.
        "class_head_width": class_tower[-1].in_channels,
        "depthwise_head": isinstance(class_tower[0], nn.Sequential),
    }
    config = msgspec.convert(config_fields, ModelConfig)
    input_channels = next(module for module in class_tower.modules() if isinstance(module, nn.Conv2d)).in_channels
    is_default_width = config.class_head_width == max(input_channels, min(len(config.classes), 100))
    if is_default_width:
        config = msgspec.structs.replace(config, class_head_width=0)
    return model.state_dict(), DetectorHeader(config, (f"whatever trained {path.name}",))
