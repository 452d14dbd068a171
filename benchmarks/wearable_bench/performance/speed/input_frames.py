"""The input frames of the timing benchmarks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2

from wearable.config import CameraSettings
from wearable.demo.scene import generate_demo_frames
from wearable.devices.cameras.discovery import open_frame_source
from wearable.errors import UserError
from wearable.messages import Frame, ImageArray
from wearable.vision.inference.model_file import INPUT_SIZE
from wearable.vision.preprocessing import make_padded_batch, resize_image, resize_long_side

type FrameSize = tuple[int, int]
"""Width and height in pixels."""
COMPARISON_SIZE = (640, 480)
_LOOP_GAP_S = 0.1


def read_input_frames(
    video_path: Path | None, size: FrameSize, count: int, is_thermal: bool = False
) -> Iterator[Frame]:
    """Yield `count` frames of a video, a directory or, for None, the rendered demo. A short source is looped."""
    for frame in islice(_loop_source(video_path), count):
        image = crop_and_resize(frame.image, size)
        yield replace(frame, image=remove_colour(image) if is_thermal and not video_path else image)


def make_network_input(image: ImageArray) -> ImageArray:
    """Return the (1, height, width, 3) batch that a baseline's network gets: 640x384 for a 1280x720 `image`."""
    return make_padded_batch(resize_long_side(image, INPUT_SIZE))


def remove_colour(image: ImageArray) -> ImageArray:
    """Return grey as BGR. A thermal model would treat the demo's colours as a palette or as a camera mismatch."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def _loop_source(video_path: Path | None) -> Iterator[Frame]:
    if video_path and not (video_path.is_file() or video_path.is_dir()):
        raise UserError(f"There is no video or directory {video_path}. Check the path, or omit it to use the demo.")
    source = open_frame_source(CameraSettings(source=str(video_path.absolute()))) if video_path else None
    t = -_LOOP_GAP_S
    while True:
        start_t = t + _LOOP_GAP_S
        for frame in source.read_frames() if source else generate_demo_frames():
            t = start_t + frame.t
            yield replace(frame, t=t)


def crop_and_resize(image: ImageArray, size: FrameSize) -> ImageArray:
    """Centre-crop to the aspect ratio of `size` and then resize, so that objects are not distorted."""
    height, width = image.shape[:2]
    scale = min(width / size[0], height / size[1])
    crop_width, crop_height = (max(round(side * scale), 1) for side in size)
    top = (height - crop_height) // 2
    left = (width - crop_width) // 2
    return resize_image(image[top : top + crop_height, left : left + crop_width], size).copy()
