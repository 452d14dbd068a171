"""Point correspondences between two keyframes, spread evenly so that the low-contrast ground has its share."""

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import FloatArray, ImageArray

_CELL_SIZE_PX = 10
"""One corner is taken from each cell of this size in the half-resolution image."""
_BORDER_PX = 3
_MIN_CORNER_RESPONSE = 1e-5
_WINDOW_SIZE = (13, 13)
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
_MAX_ERROR_TO_CONTRAST = 0.85
"""Two windows of independent sensor noise give a ratio above 1."""
MID_GREY = 128


def apply_high_pass(grey_image: ImageArray) -> ImageArray:
    """Remove the local mean and double the contrast, so that a change of exposure does not look like motion."""
    return cv2.addWeighted(grey_image, 2, cv2.blur(grey_image, (15, 15)), -2, MID_GREY)


def select_corners(image: ImageArray) -> FloatArray:
    """Return the (N, 2) pixel of the strongest corner in each grid cell of a high-pass `image`."""
    response = cv2.cornerMinEigenVal(cv2.pyrDown(image), 3)[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    row_count, column_count = (side // _CELL_SIZE_PX for side in response.shape)
    # Spare rows are dropped at the top, because the ground is at the bottom.
    top = response.shape[0] - row_count * _CELL_SIZE_PX
    left = (response.shape[1] - column_count * _CELL_SIZE_PX) // 2
    cells = response[top:, left : left + column_count * _CELL_SIZE_PX]
    cells = cells.reshape(row_count, _CELL_SIZE_PX, column_count, _CELL_SIZE_PX).swapaxes(1, 2)
    cells = cells.reshape(row_count, column_count, _CELL_SIZE_PX**2)
    rows, columns = np.nonzero(cells.max(axis=2) > _MIN_CORNER_RESPONSE)
    y_offsets, x_offsets = np.divmod(cells.argmax(axis=2)[rows, columns], _CELL_SIZE_PX)
    corners = np.stack([left + columns * _CELL_SIZE_PX + x_offsets, top + rows * _CELL_SIZE_PX + y_offsets], axis=1)
    return np.asarray(2 * (corners + _BORDER_PX), np.float32)


def track_points(
    image: ImageArray, previous_image: ImageArray, points: FloatArray, predicted_points: FloatArray
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return where (N, 2) `points` of `image` are in `previous_image`, and which of those matches are reliable."""
    if not len(points):
        return points, np.zeros(0, bool)
    previous_points, status, errors = cv2.calcOpticalFlowPyrLK(
        image,
        previous_image,
        points,
        predicted_points.astype(np.float32, order="C"),
        winSize=_WINDOW_SIZE,
        maxLevel=2,
        criteria=_TERMINATION_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-5,
    )
    columns, rows = points.astype(int).T
    contrast = cv2.blur(cv2.absdiff(image, np.full_like(image, MID_GREY)), _WINDOW_SIZE)[rows, columns]
    is_reliable = status.ravel() > 0
    # The error of a lost point is uninitialised.
    is_reliable[is_reliable] = errors.ravel()[is_reliable] < _MAX_ERROR_TO_CONTRAST * contrast[is_reliable]
    return np.asarray(previous_points.reshape(-1, 2), np.float32), is_reliable
