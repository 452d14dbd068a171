"""Converts decoded video frames to the image that a player would show."""

from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from wearable.messages import ImageArray

HDR_TRANSFER_FUNCTIONS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
"""HLG and PQ."""
SAMPLE_ASPECT_TOLERANCE = 0.01


class Orientation(NamedTuple):
    """One of the eight combinations of quarter turns and mirroring. The transpose is applied first."""

    transpose: bool = False
    flip_horizontally: bool = False
    flip_vertically: bool = False


class FrameConverter:
    """Produces upright SDR images with square pixels. Use one instance per video, since it caches colour tables."""

    def __init__(self, sample_aspect_ratio: float, *, keep_raw_counts: bool) -> None:
        self._sample_aspect_ratio = sample_aspect_ratio
        self._keep_raw_counts = keep_raw_counts
        self._orientation: Orientation | None = None
        self._sdr_reformatter = VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame) -> ImageArray:
        """Return BGR of shape (height, width, 3) and dtype uint8, or raw counts of shape (height, width) and uint16."""
        if self._orientation is None:
            self._orientation = _read_orientation(frame)
        image = self._convert_pixels(frame)
        if abs(self._sample_aspect_ratio - 1) > SAMPLE_ASPECT_TOLERANCE:
            image = cv2.resize(image, None, fx=self._sample_aspect_ratio, fy=1)
        if self._orientation.transpose:
            image = cv2.transpose(image)
        if self._orientation.flip_horizontally:
            image = cv2.flip(image, 1)
        if self._orientation.flip_vertically:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image)

    def _convert_pixels(self, frame: av.VideoFrame) -> ImageArray:
        is_high_depth_grey = frame.format.name.startswith("gray") and frame.format.components[0].bits > 8
        if self._keep_raw_counts and is_high_depth_grey:
            return frame.to_ndarray(format="gray16le")
        if frame.color_trc in HDR_TRANSFER_FUNCTIONS or frame.color_primaries == ColorPrimaries.BT2020:
            # Read as if it were SDR, such a frame is so dim and desaturated that no signal lamp is recognised.
            return self._sdr_reformatter.reformat(
                frame, format="bgr24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709
            ).to_ndarray()
        return frame.to_ndarray(format="bgr24")


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    """`frame.rotation` would drop the mirroring, which swaps left and right in every warning."""
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return Orientation()
    # The matrix maps the row vector (x, y, 1) of a stored pixel to its displayed position.
    (x_from_x, y_from_x), (x_from_y, y_from_y) = np.frombuffer(display_matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(y_from_x) > abs(x_from_x):
        return Orientation(transpose=True, flip_horizontally=x_from_y < 0, flip_vertically=y_from_x < 0)
    return Orientation(transpose=False, flip_horizontally=x_from_x < 0, flip_vertically=y_from_y < 0)
