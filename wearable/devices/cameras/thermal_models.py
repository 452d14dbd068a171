"""The supported USB thermal cameras: how each is recognised, and how its frames are decoded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.io.images import convert_to_bgr
from wearable.messages import MAX_SHUTTER_PAUSE_S, Frame, ImageArray
from wearable.raw_counts import RawCounts, find_image_rows

V4L2_SYSFS_DIRECTORY = Path("/sys/class/video4linux")
Y16_FOURCC = cv2.VideoWriter.fourcc(*"Y16 ")


@dataclass(frozen=True)
class ThermalCameraModel:
    name: str
    usb_id: str
    """The vendor and product ids in hexadecimal, separated by a colon."""
    frame_shapes: tuple[tuple[int, int], ...]
    """Each (height, width) that it can send, telemetry rows included."""
    hfov_deg: dict[int, float]
    """By image width. Empty if the lens is unknown."""
    max_shutter_pause_s: float
    """The longest time for which flat-field correction stops the video."""
    has_stacked_frames: bool = False
    """A frame of `frame_shapes[0]` is an 8-bit preview above the raw counts, both declared as YUYV."""

    def request_raw_counts(self, capture: cv2.VideoCapture) -> None:
        if self.has_stacked_frames:
            height, width = self.frame_shapes[0]
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        else:
            capture.set(cv2.CAP_PROP_FOURCC, Y16_FOURCC)
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def contains_raw_counts(self, capture: cv2.VideoCapture, buffer: NDArray[Any]) -> bool:
        """A rejected format raises no error, and 8-bit UYVY also has two bytes per pixel, so size alone is no proof."""
        is_format_accepted = (
            self.has_stacked_frames or buffer.dtype == np.uint16 or capture.get(cv2.CAP_PROP_FOURCC) == Y16_FOURCC
        )
        return is_format_accepted and self._infer_raw_shape(buffer) is not None

    def decode_frame(self, buffer: NDArray[Any], *, is_raw: bool) -> Frame | None:
        """Return raw counts if `is_raw`, and otherwise the camera's own 8-bit image. None for an incomplete buffer."""
        image = self._decode_raw_counts(buffer) if is_raw else self._decode_preview(buffer)
        if image is None:
            return None
        return Frame(
            t=0.0,
            image=image,
            hfov_deg=self.hfov_deg.get(image.shape[1]),
            max_shutter_pause_s=self.max_shutter_pause_s,
        )

    def _decode_raw_counts(self, buffer: NDArray[Any]) -> RawCounts | None:
        shape = self._infer_raw_shape(buffer)
        if shape is None:
            return None
        counts: RawCounts = np.frombuffer(buffer.tobytes(), "<u2").reshape(shape)
        if self.has_stacked_frames:
            return counts[len(counts) // 2 :]
        return counts[find_image_rows(counts)]

    def _decode_preview(self, buffer: NDArray[Any]) -> ImageArray:
        image = convert_to_bgr(buffer)
        if self.has_stacked_frames and image.shape[:2] == self.frame_shapes[0]:
            image = image[: len(image) // 2]
        return image[find_image_rows(image[..., 1])]

    def _infer_raw_shape(self, buffer: NDArray[Any]) -> tuple[int, int] | None:
        """Some OpenCV backends return one long row of bytes, whose shape follows from its size."""
        if buffer.dtype == np.uint16 and buffer.ndim == 2 and len(buffer) > 1:
            return buffer.shape[0], buffer.shape[1]
        raw_shapes = self.frame_shapes[:1] if self.has_stacked_frames else self.frame_shapes
        return next(((height, width) for height, width in raw_shapes if buffer.nbytes == 2 * height * width), None)


THERMAL_CAMERA_MODELS = (
    ThermalCameraModel(
        name="Lepton",
        usb_id="1e4e:0100",
        frame_shapes=((120, 160), (122, 160), (60, 80), (63, 80)),
        hfov_deg={160: 57.0, 80: 51.0},
        max_shutter_pause_s=MAX_SHUTTER_PAUSE_S,
    ),
    ThermalCameraModel(
        name="Boson",
        usb_id="09cb:4007",
        frame_shapes=((512, 640), (514, 640), (256, 320), (258, 320)),
        hfov_deg={},  # sold with lenses from 4 to 95 degrees, and UVC does not report which
        max_shutter_pause_s=1.5,
    ),
    ThermalCameraModel(
        name="InfiRay",
        usb_id="0bda:5830",
        frame_shapes=((384, 256), (192, 256)),
        hfov_deg={256: 56.0},
        max_shutter_pause_s=1.5,
        has_stacked_frames=True,
    ),
)


def find_model_by_usb_id(address: int | str) -> ThermalCameraModel | None:
    """`address` is a camera index or a device path. The USB id comes from sysfs, so this finds nothing off Linux."""
    node_name = f"video{address}" if isinstance(address, int) else Path(address).resolve().name
    usb_directory = V4L2_SYSFS_DIRECTORY / node_name / "device" / ".."
    try:
        usb_id = ":".join((usb_directory / name).read_text().strip() for name in ("idVendor", "idProduct"))
    except OSError:
        return None
    return next((model for model in THERMAL_CAMERA_MODELS if model.usb_id == usb_id), None)


def find_model_by_shape(image_shape: tuple[int, ...]) -> ThermalCameraModel | None:
    return next((model for model in THERMAL_CAMERA_MODELS if image_shape[:2] in model.frame_shapes), None)


def list_connected_models() -> dict[int, ThermalCameraModel]:
    """By camera index."""
    indices = sorted(int(node.name.removeprefix("video")) for node in V4L2_SYSFS_DIRECTORY.glob("video[0-9]*"))
    return {index: model for index in indices if (model := find_model_by_usb_id(index))}
