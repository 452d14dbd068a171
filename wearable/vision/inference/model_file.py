"""Load an ONNX model file, and validate the metadata that describes it."""

import shlex
import zlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from wearable.class_definitions import ClassDefinition
from wearable.config import CPU_PROVIDER, migrate_model_name
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.versioning import decode_versioned_json
from wearable.messages import CameraModality
from wearable.vision.inference.session import OnnxSession

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "weights"
MODEL_FORMAT_VERSION = 2
"""Format 2 adds branches. A model without any is written as format 1, which earlier releases read."""
METADATA_KEY = "wearable"
INPUT_NAME = "bgr"
INPUT_SIZE = 640
DEFAULT_CONFIDENCE_THRESHOLD = 0.02
NMS_IOU = 0.6
MAX_MODEL_BYTES = 1 << 30
CHECKPOINT_SUFFIXES = (".safetensors", ".pt")

ModelTask = Literal["detect", "signals", "crosswalk", "walkway"]
BUNDLED_MODEL_TASKS: dict[str, ModelTask] = {
    "lowlight": "detect",
    "thermal": "detect",
    "signals": "signals",
    "crosswalk": "crosswalk",
    "walkway": "walkway",
}


class ModelInfo(msgspec.Struct, frozen=True):
    """The JSON metadata stored under `METADATA_KEY`. The field names are part of the file format."""

    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    format: int = 1
    task: ModelTask = "detect"
    camera: CameraModality = "visible"
    precision: Literal["int8", "fp32"] = "int8"
    input_size: Annotated[int, Meta(ge=32, le=4096)] = INPUT_SIZE
    conf: Annotated[float, Meta(ge=0, le=1)] = DEFAULT_CONFIDENCE_THRESHOLD
    iou: Annotated[float, Meta(ge=0, le=1)] = NMS_IOU
    training_data: tuple[str, ...] = ()
    branches: tuple[tuple[str, ...], ...] = ()
    """The subset of `classes` that each additional head detects."""
    added_class_count: Annotated[int, Meta(ge=0)] = 0
    """This many classes, at the end of `classes`, have no score channel in the main head."""
    class_definitions: tuple[ClassDefinition, ...] = ()
    checked_bytes: int = 0
    crc32: int = 0
    """The checksum of the first `checked_bytes` bytes, which hold the graph. Corrupt weights would otherwise load."""

    def __post_init__(self) -> None:
        if not all(name in self.classes for names in self.branches for name in names):
            raise ValueError("branches names a class that is not in classes")


def is_bundled_model(model: str | Path) -> bool:
    return migrate_model_name(str(model)) in BUNDLED_MODEL_TASKS


def resolve_model_path(model: str | Path) -> Path:
    """Return the file for a bundled model's name, or `model` itself as a path."""
    if is_bundled_model(model):
        return WEIGHTS_DIRECTORY / f"{migrate_model_name(str(model))}.onnx"
    return expand_path(model)


def load_model(
    model: str | Path, threads: int, task: ModelTask = "detect", provider: str = CPU_PROVIDER
) -> tuple[OnnxSession, ModelInfo]:
    """Load a bundled model by name, or a file from `wearable export`. Raise UserError unless it is valid for `task`."""
    bundled_names = [name for name, bundled_task in BUNDLED_MODEL_TASKS.items() if bundled_task == task]
    remedy = f"Give {', '.join(bundled_names)}, or a file from wearable export."
    session, info = _open_model(model, threads, provider, remedy)
    if info.task != task:
        raise UserError(f"{model} is a model for the task '{info.task}', not '{task}'. {remedy}")
    return session, info


def read_model_info(model: str | Path) -> ModelInfo:
    """Return the metadata of a valid model of any task."""
    remedy = f"Give {', '.join(BUNDLED_MODEL_TASKS)}, or a file from wearable export."
    return _open_model(model, 1, CPU_PROVIDER, remedy)[1]


def _open_model(model: str | Path, threads: int, provider: str, remedy: str) -> tuple[OnnxSession, ModelInfo]:
    path = resolve_model_path(model)
    if not path.is_file():
        raise UserError(f"There is no model {model}. {remedy}")
    if path.suffix in CHECKPOINT_SUFFIXES:
        raise UserError(
            f"{path} is a checkpoint, which must be exported first: "
            f"wearable export {shlex.quote(str(path))} --data DATA.yaml --out model.onnx"
        )
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"{path} is larger than the limit of 1 GB for a model. Is it the right file?")
    model_bytes = path.read_bytes()
    session = OnnxSession(model_bytes, name=str(path), thread_count=threads, provider=provider)
    info = _parse_model_info(session.get_metadata(METADATA_KEY), path)
    if zlib.crc32(memoryview(model_bytes)[: info.checked_bytes]) != info.crc32:
        raise UserError(f"{path} is damaged, or was changed after its export. Copy or export it again.")
    return session, info


def _parse_model_info(metadata_json: str, path: Path) -> ModelInfo:
    try:
        return decode_versioned_json(metadata_json, ModelInfo, MODEL_FORMAT_VERSION, path)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not a wearable model. Convert its checkpoint with wearable export.") from error
