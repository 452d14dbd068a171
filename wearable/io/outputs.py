"""The overwrite guard: no output may replace an input, another output, or an existing file of another kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wearable.errors import UserError
from wearable.io.files import expand_path, wrap_write_errors

ANNOTATED_VIDEO_TAG = "Annotated by wearable"
"""The MP4 comment that distinguishes a --video output, which may be replaced, from camera footage, which may not."""
CLASS_MASK_TAG = "Walkway mask by wearable"
"""The PNG comment that distinguishes a predicted mask from a photograph or a dataset's labels."""
DRAWN_IMAGE_TAG = "Drawn by wearable"
"""The PNG or JPEG comment that distinguishes a plot, a heat map or a preview from any other image."""
_SAMPLE_BYTES = 1 << 17
_UNSTRUCTURED_TEXT = re.compile(rb"(?!(\xef\xbb\xbf)?\s*[{\[])[^\x00-\x08\x0e-\x1f]*")
"""Text that is not JSON. It has no signature, so only the suffix tells its kind."""


@dataclass(frozen=True, kw_only=True)
class OutputKind:
    description: str
    suffixes: tuple[str, ...]
    signature: bytes
    """A regular expression that is found in the first and last `_SAMPLE_BYTES` of a file of this kind."""
    requires_suffix: bool = False


EVENT_LOG = OutputKind(
    description="an event log", suffixes=(".jsonl",), signature=rb'\A\{(?=[^\n]*"t": )(?=[^\n]*"key": )'
)
WAV_AUDIO = OutputKind(description="a WAV file", suffixes=(".wav",), signature=rb"\ARIFF....WAVE", requires_suffix=True)
ANNOTATED_VIDEO = OutputKind(
    description="a video that wearable annotated",
    suffixes=(".mp4",),
    signature=rb"\A....ftyp.*" + ANNOTATED_VIDEO_TAG.encode(),
    requires_suffix=True,
)
PNG_IMAGE = OutputKind(
    description="a PNG image that wearable drew",
    suffixes=(".png",),
    signature=rb"\A\x89PNG.*" + DRAWN_IMAGE_TAG.encode(),
)
TRAINING_CURVES = OutputKind(
    description="a plot of training curves",
    suffixes=(".png",),
    # A resumed run must be able to replace the curves of an earlier release, which have no DRAWN_IMAGE_TAG.
    signature=rb"\A\x89PNG.*Software\x00Matplotlib",
)
CLASS_MASK = OutputKind(
    description="a mask from wearable detect", suffixes=(".png",), signature=rb"\A\x89PNG.*" + CLASS_MASK_TAG.encode()
)
JPEG_IMAGE = OutputKind(
    description="a JPEG image that wearable drew",
    suffixes=(".jpg", ".jpeg"),
    signature=rb"\A\xff\xd8\xff.*" + DRAWN_IMAGE_TAG.encode(),
)
HTML_REPORT = OutputKind(description="an HTML page", suffixes=(".html", ".htm"), signature=rb"(?i)\A<!doctype html")
EXPORTED_MODEL = OutputKind(
    description="a model from wearable export", suffixes=(".onnx",), signature=rb"\A\x08.*\x0a\x08wearable\x12"
)
CHECKPOINT = OutputKind(description="a checkpoint", suffixes=(".safetensors",), signature=rb'\A.{8}\{"')
VOICE_PACK = OutputKind(description="a voice pack", suffixes=(".zip",), signature=rb"\APK.*voice\.json")
SYSTEMD_UNIT = OutputKind(description="a systemd unit", suffixes=(".service",), signature=rb"\n\[Service\]\n")
_IMAGE_KINDS = (PNG_IMAGE, JPEG_IMAGE)


def check_outputs(outputs: Iterable[tuple[Path | None, OutputKind]], inputs: Iterable[object] = ()) -> None:
    """Raise `UserError` unless each output can be written without loss. Call this before any lengthy work.

    An output path of None is an option that was not given. `inputs` are the files and frame directories that the
    command reads. Values that name no file, such as None, a camera index or a shipped model's name, are harmless.
    """
    input_paths = {_resolve_path(value) for value in inputs if isinstance(value, str | Path)}
    input_file_ids = {_get_file_id(path) for path in input_paths} - {None}
    output_paths: set[Path] = set()
    for path, kind in outputs:
        if path is None:
            continue
        if kind.requires_suffix and path.suffix.lower() not in kind.suffixes:
            raise UserError(f"The output {path} must end in {kind.suffixes[0]}. Rename it.")
        if path.is_char_device():  # Such as /dev/null, which holds nothing to lose.
            continue
        resolved_path = _resolve_path(path)
        with wrap_write_errors(path):
            if resolved_path in output_paths:
                raise UserError(f"Writing {path} would replace another output of this command. Choose another name.")
            if resolved_path in input_paths or _get_file_id(path) in input_file_ids:
                raise UserError(f"Writing {path} would replace an input of this command. Choose another name.")
            if kind in _IMAGE_KINDS and _resolve_path(path.parent) in input_paths:
                raise UserError(f"Writing {path} would replace or add an input frame. Choose another directory.")
            if path.is_file() and not _is_replaceable(path, kind):
                raise UserError(
                    f"Writing {path} would replace a file that is not {kind.description}. "
                    "Choose another name, or delete that file first."
                )
        output_paths.add(resolved_path)


def _resolve_path(path: str | Path) -> Path:
    return expand_path(path).resolve()


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which also match for a hard link or on a case-insensitive file system."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_replaceable(path: Path, kind: OutputKind) -> bool:
    sample = _read_head_and_tail(path)
    if not sample or re.search(kind.signature, sample, re.DOTALL):
        return True
    return path.suffix.lower() in kind.suffixes and _UNSTRUCTURED_TEXT.fullmatch(sample) is not None


def _read_head_and_tail(path: Path) -> bytes:
    """ONNX metadata, a ZIP directory and some MP4 headers are at the end of the file."""
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(len(head), path.stat().st_size - _SAMPLE_BYTES))
        return head + file.read()
