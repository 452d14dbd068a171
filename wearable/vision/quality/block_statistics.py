"""Fast statistics of small arrays, for the checks that run on every frame."""

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray


def compute_block_means(values: ImageArray, block_size_px: int) -> FloatArray:
    """Return the float32 mean of each square block of a (height, width) array. Partial blocks are left out."""
    row_count, column_count = (max(side // block_size_px, 1) for side in values.shape)
    whole_blocks = values[: row_count * block_size_px, : column_count * block_size_px].astype(np.float32, copy=False)
    return np.asarray(cv2.resize(whole_blocks, (column_count, row_count), interpolation=cv2.INTER_AREA), np.float32)


def compute_quantile(values: ImageArray, quantile: float) -> float:
    """Return the nearest-rank quantile. On a few hundred values, `np.quantile` takes ten times as long."""
    return float(np.sort(values, axis=None)[round(quantile * (values.size - 1))])
