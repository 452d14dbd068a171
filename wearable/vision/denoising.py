"""Temporal denoising: frame averaging, and a motion-compensated recursive filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.vision.noise import estimate_noise
from wearable.vision.quality.block_statistics import compute_quantile

_MIN_IMAGE_SIDE_PX = 128
"""The optical flow needs several patches along each side."""


@dataclass(frozen=True)
class DenoiserConfig:
    min_noise_fraction: float = 0.02
    """An image whose noise std is below this fraction of its mean brightness is passed through."""
    bright_level: float = 100
    min_bright_noise_fraction: float = 0.08
    """Replaces `min_noise_fraction` above a mean of `bright_level`, where paving and foliage measure as noise."""
    max_history_weight: float = 2.0
    """The history's weight relative to the newest frame. The limit makes a misalignment fade within a few frames."""


@dataclass(frozen=True)
class _History:
    denoised_image: ImageArray
    flow_image: ImageArray
    """The last input frame, grey and at a quarter of the size."""
    frame_counts: FloatArray
    """At a quarter of the size: the effective number of frames averaged in `denoised_image`."""


def average_frames(images: Sequence[ImageArray]) -> ImageArray:
    """Return the mean of uint8 images, without alignment. The HRBUST-LLPED paper does this with three frames."""
    total = np.zeros(images[0].shape, np.uint16)
    for image in images:
        total += image
    return cv2.convertScaleAbs(total, alpha=1 / len(images))


class TemporalDenoiser:
    """A running average that is warped by dense optical flow, and reset wherever it disagrees with the new frame."""

    def __init__(self, config: DenoiserConfig | None = None) -> None:
        self._config = config or DenoiserConfig()
        self._optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._optical_flow.setFinestScale(0)
        self._optical_flow.setPatchStride(6)
        self._optical_flow.setGradientDescentIterations(8)
        self._history: _History | None = None

    def __call__(self, image: ImageArray) -> ImageArray:
        """Add the next (height, width, 3) uint8 frame, and return it denoised."""
        history = self._history
        self._history = None
        if min(image.shape[:2]) < _MIN_IMAGE_SIDE_PX:
            return image
        noise = estimate_noise(image)
        config = self._config
        is_bright = noise.mean_brightness > config.bright_level
        if not noise.exceeds_fraction(config.min_bright_noise_fraction if is_bright else config.min_noise_fraction):
            return image

        small_image = _downsample_by_four(image)
        flow_image = cv2.GaussianBlur(cv2.cvtColor(small_image, cv2.COLOR_BGR2GRAY), (3, 3), 0.6)
        history_weights = np.zeros(flow_image.shape, np.float32)
        if history and history.denoised_image.shape == image.shape:
            warped_history = self._warp_history(history, flow_image)
            agreement = _compute_agreement(_downsample_by_four(warped_history), small_image, noise.std)
            history_weights = agreement * np.minimum(history.frame_counts, config.max_history_weight)
            image = _blend_images(image, warped_history, history_weights / (history_weights + 1))
        self._history = _History(denoised_image=image, flow_image=flow_image, frame_counts=history_weights + 1)
        return image

    def _warp_history(self, history: _History, flow_image: ImageArray) -> ImageArray:
        height, width = history.denoised_image.shape[:2]
        flow = self._optical_flow.calc(flow_image, history.flow_image, None)  # type: ignore[call-overload]
        offsets_px = cv2.resize(flow * (width / flow_image.shape[1]), (width, height))
        # cv2.remap is nearly twice as fast on four channels as on three.
        bgra = cv2.cvtColor(history.denoised_image, cv2.COLOR_BGR2BGRA)
        warped = cv2.remap(
            bgra, offsets_px, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE
        )
        return cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR)


def _blend_images(image: ImageArray, history_image: ImageArray, history_alpha: FloatArray) -> ImageArray:
    """Blend into `history_image` by a low-resolution alpha in 0..1. This takes half the time of `cv2.blendLinear`."""
    alpha = cv2.resize(cv2.convertScaleAbs(history_alpha, alpha=255), image.shape[1::-1])
    alpha = cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR)
    # Writing into existing buffers keeps the working set within the processor's cache.
    weighted_history = cv2.multiply(history_image, alpha, dst=history_image, scale=1 / 255)
    weighted_image = cv2.multiply(image, cv2.bitwise_not(alpha, dst=alpha), dst=alpha, scale=1 / 255)
    return cv2.add(weighted_history, weighted_image, dst=weighted_history)


def _compute_agreement(history_image: ImageArray, image: ImageArray, noise_std: float) -> FloatArray:
    """Return (height, width) float32: 1 where the images differ by noise alone, falling to 0 where content differs."""
    channel_mean = np.ones((1, 3)) / 3
    difference = cv2.blur(cv2.transform(cv2.absdiff(history_image, image).astype(np.float32), channel_mean), (3, 3))
    # The median difference is due to noise, unless the whole view has changed.
    noise_difference = min(compute_quantile(difference[::3, ::3], 0.5), 0.4 * noise_std) + 0.3
    # Agreement falls linearly from 1 at 1.8 times `noise_difference` to 0 at 3 times.
    return np.asarray((2.5 - difference / (1.2 * noise_difference)).clip(0, 1), np.float32)


def _downsample_by_four(image: ImageArray) -> ImageArray:
    for _ in range(2):
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image
