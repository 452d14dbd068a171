import numpy as np
import pytest

from wearable.vision.denoising import TemporalDenoiser


@pytest.mark.parametrize(
    ("brightness", "noise_std", "is_denoised"), [(40, 0.3, False), (40, 2, True), (140, 7, False), (140, 16, True)]
)
def test_bright_image_needs_more_noise_to_be_denoised(brightness, noise_std, is_denoised):
    rng = np.random.default_rng(0)
    denoise = TemporalDenoiser()
    first, second = (rng.normal(brightness, noise_std, (240, 320, 3)).round().astype(np.uint8) for _ in range(2))
    denoise(first)
    assert (denoise(second).std() < 0.9 * second.std()) == is_denoised
