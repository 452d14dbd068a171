"""Decode image files, upright, into the pixel layout that every stage takes, and encode output images."""

import functools
import io
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import PIL.PngImagePlugin
from numpy.typing import NDArray

from wearable.errors import UserError, describe_error
from wearable.messages import ImageArray
from wearable.raw_counts import convert_to_raw_counts

log = logging.getLogger(__name__)
MAX_MEGAPIXELS = 100
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "HEIF": (".heic", ".heif", ".hif"),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm", ".pnm"),
}
IMAGE_SUFFIXES = frozenset(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes)
_FORMAT_NAMES = "JPEG, PNG, HEIC, AVIF, BMP, TIFF, WebP or PNM"
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_MAX_SKIPPED_NAMES = 20
_JPEG_QUALITY = 95
_FRACTION_PATTERN = re.compile(r"(?<=[0-9]\.)[0-9]+(?!\.?[0-9])")
_open_with_pillow = PIL.Image.open
"""Bound at import, because Ultralytics patches in a version that tries to install a plugin for any bad file."""


def check_image_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise _make_size_error(name)


def convert_to_bgr(pixels: NDArray[Any]) -> ImageArray:
    """Convert (H, W) or (H, W, 1) grey, BGR or BGRA of uint8 or uint16 to (H, W, 3) uint8 BGR."""
    if not isinstance(pixels, np.ndarray):
        raise UserError(f"Expected an image as a NumPy array, not {type(pixels).__name__}. Did it fail to load?")
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    has_valid_shape = pixels.ndim in (2, 3) and channel_count in (1, 3, 4) and pixels.size > 0
    if not has_valid_shape or pixels.dtype not in (np.uint8, np.uint16):
        raise UserError(f"Expected a grey, BGR or BGRA image of uint8 or uint16, not {pixels.dtype} {pixels.shape}.")
    check_image_size(pixels.shape[1], pixels.shape[0], "The image")
    if pixels.dtype == np.uint16:
        # Sensors store 10, 12 or 14 bits in 16-bit files, which would be nearly black if scaled by 65535.
        used_bits = max(8, int(pixels.max()).bit_length())
        bit_depth = used_bits + used_bits % 2
        pixels = cv2.convertScaleAbs(pixels, alpha=255 / (2**bit_depth - 1))
    if channel_count == 3:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if channel_count == 1 else cv2.COLOR_BGRA2BGR)


def read_image(path: Path) -> ImageArray:
    """Return (H, W, 3) uint8 BGR."""
    return _normalize_to_bgr(_decode_file(path))


def read_image_or_counts(path: Path) -> NDArray[Any]:
    """As `read_image`, but grey of more than 8 bits stays (H, W) uint16 raw counts, which a thermal model needs."""
    pixels = _decode_file(path)
    raw_counts = convert_to_raw_counts(pixels)
    return _normalize_to_bgr(pixels) if raw_counts is None else raw_counts


def read_index_image(path: Path) -> NDArray[np.uint8]:
    """Return the (H, W) stored values of a label mask: grey levels, or palette indices rather than their colours."""
    with _open_image(path) as image:
        pixels = np.atleast_3d(np.asarray(image))
        channels = pixels[..., :-1] if image.mode in ("LA", "RGBA") else pixels
    if (channels != channels[..., :1]).any() or channels.max() > 255:
        raise UserError(f"{path} does not hold class indices. Save it as an 8-bit grey or palette PNG.")
    return channels[..., 0].astype(np.uint8)


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height without decoding the pixels."""
    with _open_image(path) as image:
        # Pillow itself swaps a TIFF's size. For a PNG, getexif() decodes the pixels unless EXIF precedes them.
        exif = image.getexif() if "exif" in image.info else {}
        is_transposed = exif.get(PIL.ExifTags.Base.Orientation, 1) in _TRANSPOSING_ORIENTATIONS
        return (image.height, image.width) if is_transposed else image.size


def encode_image(pixels: ImageArray, suffix: str, comment: str) -> bytes:
    """Encode uint8 grey or BGR as PNG if `suffix` is .png, and otherwise as JPEG. `comment` is the file's metadata."""
    image = PIL.Image.fromarray(pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    encoded = io.BytesIO()
    if suffix.lower() == ".png":
        metadata = PIL.PngImagePlugin.PngInfo()
        metadata.add_text("Comment", comment)
        image.save(encoded, "PNG", pnginfo=metadata)
    else:
        image.save(encoded, "JPEG", quality=_JPEG_QUALITY, comment=comment)
    return encoded.getvalue()


def list_images(directory: Path, recursive: bool = False, report_skipped: bool = False) -> list[Path]:
    """List image files in natural order, ignoring hidden files. `report_skipped` logs the names of all other files."""
    image_paths = []
    skipped_paths = []
    for path in _iterate_visible_files(directory, recursive):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            image_paths.append(path)
        else:
            skipped_paths.append(path)
    if report_skipped:
        _report_skipped_files(directory, skipped_paths)
    if not image_paths:
        raise UserError(f"{directory} holds no images. Give a directory of {_FORMAT_NAMES} files.")
    return _sort_naturally(image_paths)


def _iterate_visible_files(directory: Path, recursive: bool) -> Iterator[Path]:
    """A symbolic link to a directory is yielded like a file and not followed, since it may form a cycle."""

    def raise_error(error: OSError) -> None:
        raise UserError(f"Cannot read {error.filename}: {describe_error(error)}. Check the path.") from error

    for parent, subdirectory_names, file_names in directory.walk(on_error=raise_error):
        subdirectory_names[:] = [name for name in subdirectory_names if recursive and not name.startswith(".")]
        yield from (parent / name for name in file_names if not name.startswith("."))


def _report_skipped_files(directory: Path, paths: list[Path]) -> None:
    """Log one line for each suffix, so that thousands of label files cannot hide one raw photo."""
    names_by_suffix = defaultdict(list)
    for path in sorted(paths):
        names_by_suffix[path.suffix.lower()].append(str(path.relative_to(directory)))
    for suffix, names in names_by_suffix.items():
        listing = ", ".join(names[:_MAX_SKIPPED_NAMES])
        if len(names) > _MAX_SKIPPED_NAMES:
            listing += f" and {len(names) - _MAX_SKIPPED_NAMES} more {suffix} files"
        log.warning("Skipped in %s, as not a supported image type: %s", directory, listing)


def _sort_naturally(paths: list[Path]) -> list[Path]:
    """Sort numbers by value and letters without case: frame2 before Frame10, and the timestamp 1.25 before 1.5."""
    import natsort  # Not needed with a live camera.

    fractions = {fraction for path in paths for fraction in _FRACTION_PATTERN.findall(path.stem)}
    widths = {len(fraction) for fraction in fractions}
    # A decimal is printed at a fixed width or without trailing zeros. So 1.9 beside 1.10 is a counter, not a fraction.
    are_counters = len(widths) > 1 and any(len(fraction) > 1 and fraction.endswith("0") for fraction in fractions)
    padded_width = 0 if are_counters else max(widths, default=0)

    def make_sort_key(path: Path) -> tuple[tuple[str, ...], str]:
        return path.parent.parts, _FRACTION_PATTERN.sub(lambda match: match[0].ljust(padded_width, "0"), path.stem)

    return natsort.natsorted(sorted(paths), key=make_sort_key, alg=natsort.ns.IGNORECASE)


def _make_size_error(name: object) -> UserError:
    return UserError(f"{name} is larger than the limit of {MAX_MEGAPIXELS} megapixels. Shrink it first.")


def _normalize_to_bgr(pixels: NDArray[Any]) -> ImageArray:
    """As `convert_to_bgr`, for any integer or float dtype. Floats up to 1 are fractions of full scale."""
    if pixels.dtype == np.uint8:
        return convert_to_bgr(pixels)
    scale = 255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 1
    return convert_to_bgr((pixels * np.float32(scale)).clip(0, 65535).astype(np.uint16))


def _decode_file(path: Path) -> NDArray[Any]:
    """Return uint8 BGR, or the file's own channels and dtype if it has more than 8 bits per channel."""
    with _open_image(path) as image:
        is_high_bit_depth = image.mode.startswith(("I", "F")) or any(";16" in str(tile.args) for tile in image.tile)
        PIL.ImageOps.exif_transpose(image, in_place=True)  # Also decodes, and so detects truncation.
        if is_high_bit_depth and image.format == "HEIF":
            return np.asarray(image)
        if is_high_bit_depth:
            return _decode_high_bit_depth(path)
        rgb_image = image if image.mode == "RGB" else image.convert("RGB")
        return cv2.cvtColor(np.asarray(rgb_image), cv2.COLOR_RGB2BGR)


def _decode_high_bit_depth(path: Path) -> NDArray[Any]:
    """Use OpenCV: Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit sensor's image black."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels is None:
        raise ValueError("its pixel format is not supported")
    return pixels


@contextmanager
def _open_image(path: Path) -> Generator[PIL.ImageFile.ImageFile]:
    """Open with Pillow, which gives the size before decoding and rejects a truncated file."""
    _register_heif_plugin()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            _open_with_pillow(path, formats=tuple(_SUFFIXES_BY_FORMAT)) as image,
        ):
            check_image_size(image.width, image.height, path)
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise _make_size_error(path) from error
    except PIL.UnidentifiedImageError as error:
        raise UserError(f"{path} is not an image. Use {_FORMAT_NAMES}.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        remedy = "Check the path, or copy the file again."
        raise UserError(f"Cannot read {path}: {describe_error(error)}. {remedy}") from error


@functools.cache
def _register_heif_plugin() -> None:
    import pillow_heif  # Loads libheif, which a live camera does not need.

    pillow_heif.register_heif_opener()
