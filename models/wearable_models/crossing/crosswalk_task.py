"""Training batches and losses of the crosswalk network.

Photos supervise only the presence of a crosswalk. Directions are supervised by rendered road markings, and by a
consistency loss on pairs of views of one photo, whose headings must differ by the known yaw between them.
A view is a uint8 greyscale image of GROUND_VIEW_SIZE.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from wearable.errors import UserError
from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.io.images import read_image
from wearable.messages import FloatArray, ImageArray
from wearable.vision.crossing.crosswalk import GROUND_VIEW_SIZE, warp_to_ground_view
from wearable.vision.preprocessing import resize_long_side
from wearable_models.augmentation.night import sample_log_uniform
from wearable_models.crossing import evaluation, road_markings
from wearable_models.crossing.networks import CrosswalkNet
from wearable_models.crossing.signal_heads import choose_random
from wearable_models.crossing.task import forward_batch, to_array_function
from wearable_models.data.dataset import DetectionDataset, LabelledImage
from wearable_models.recipe import Recipe

_PHOTO_SIZE_PX = 320
_FOV_RANGE_DEG = 62, 90
_VERTICAL_STRETCH_RANGE = 0.75, 1.15
_YAW_RANGE_RAD = -0.25, 0.25
_NOISE_TEXTURE = np.random.default_rng(0).standard_normal((512, 512), np.float32)


class CrosswalkTask:
    def __init__(
        self,
        network: CrosswalkNet,
        recipe: Recipe,
        train_datasets: Sequence[DetectionDataset],
        validation_datasets: Sequence[DetectionDataset],
    ) -> None:
        self._network = network
        self._validation_samples = [sample for dataset in validation_datasets for sample in dataset.samples]
        # These dictionaries are keyed by whether the photos contain a crosswalk.
        self._photos: dict[bool, list[ImageArray]] = {True: [], False: []}
        weights: dict[bool, list[float]] = {True: [], False: []}
        for source, dataset in zip(recipe.data, train_datasets, strict=True):
            for sample in dataset.samples:
                has_crosswalk = "crosswalk" in sample.labels
                self._photos[has_crosswalk].append(_read_grey_photo(sample))
                weights[has_crosswalk].append(source.share / len(dataset.samples))
        if not all(self._photos.values()):
            raise UserError(
                "Training needs images with a 'crosswalk' box and images without one. Add the missing kind."
            )
        self._cumulative_probabilities = {key: np.cumsum(values) / sum(values) for key, values in weights.items()}

    def begin_epoch(self, rng: Generator) -> None:
        """Do nothing: every epoch samples from the same photos."""

    def compute_losses(self, batch_size: int, rng: Generator) -> dict[str, Tensor]:
        """A batch is a quarter paired views of crosswalk photos, a quarter background photos, and half rendered."""
        pair_count = max(batch_size // 8, 1)
        views = []
        pair_yaws = []
        for _ in range(pair_count):
            photo = self._sample_photo(has_crosswalk=True, rng=rng)
            fov_deg = rng.uniform(*_FOV_RANGE_DEG)
            stretch = rng.uniform(*_VERTICAL_STRETCH_RANGE)
            pair_yaws.append(rng.uniform(*_YAW_RANGE_RAD, 2))
            first_view, second_view = (_warp_photo(photo, fov_deg, stretch, yaw, rng) for yaw in pair_yaws[-1])
            # Without the mirroring, a constant offset of all headings would satisfy the consistency loss.
            views += [first_view, cv2.flip(second_view, 1)]
        target_rows = [road_markings.make_presence_target(is_present=True)] * (2 * pair_count)
        views += [self._sample_background_view(rng) for _ in range(2 * pair_count)]
        target_rows += [road_markings.make_presence_target(is_present=False)] * (2 * pair_count)
        coverage_masks = [_sample_coverage_mask(rng) for _ in range(8 * pair_count)]
        for index, coverage_mask in enumerate(coverage_masks[4 * pair_count :]):
            background = self._sample_background_view(rng)
            texture = self._sample_background_view(rng)
            view, target = road_markings.render_view(background, texture, index % 3 > 0, coverage_mask, rng)
            views.append(view)
            target_rows.append(target)
        inputs = [_simulate_camera(view, rng) * mask for view, mask in zip(views, coverage_masks, strict=True)]
        outputs = forward_batch(self._network, self._network, inputs)

        targets = torch.tensor(np.array(target_rows), dtype=torch.float32, device=outputs.device)
        is_supervised = ~targets.isnan()
        targets = targets.nan_to_num()
        class_losses = F.binary_cross_entropy_with_logits(outputs[:, :2], targets[:, :2], reduction="none")
        class_losses = class_losses * is_supervised[:, :2]
        direction_losses = F.smooth_l1_loss(outputs[:, 2:], targets[:, 2:], reduction="none", beta=0.1)
        direction_losses = direction_losses * is_supervised[:, 2:]
        return {
            "presence": class_losses[:, 0].mean(),
            "proximity": 0.3 * class_losses[:, 1].mean(),
            "direction": 2 * direction_losses.sum(1).mean(),
            "consistency": 0.3 * _compute_consistency_loss(outputs[: 2 * pair_count, 3:], np.array(pair_yaws)),
        }

    def compute_validation_metrics(self) -> dict[str, float]:
        run_network = to_array_function(self._network, self._network)
        return evaluation.compute_crosswalk_metrics(run_network, self._validation_samples)

    def _sample_photo(self, has_crosswalk: bool, rng: Generator) -> ImageArray:
        index = int(np.searchsorted(self._cumulative_probabilities[has_crosswalk][:-1], rng.random()))
        photo = self._photos[has_crosswalk][index]
        return cv2.flip(photo, 1) if rng.random() < 0.5 else photo

    def _sample_background_view(self, rng: Generator) -> ImageArray:
        return _warp_photo(
            self._sample_photo(has_crosswalk=False, rng=rng),
            fov_deg=rng.uniform(*_FOV_RANGE_DEG),
            stretch=rng.uniform(*_VERTICAL_STRETCH_RANGE),
            yaw=rng.uniform(*_YAW_RANGE_RAD),
            rng=rng,
        )


def _read_grey_photo(sample: LabelledImage) -> ImageArray:
    return cv2.cvtColor(resize_long_side(read_image(sample.path), _PHOTO_SIZE_PX), cv2.COLOR_BGR2GRAY)


def _warp_photo(photo: ImageArray, fov_deg: float, stretch: float, yaw: float, rng: Generator) -> ImageArray:
    """Return the ground view of `photo` after a turn by `yaw` radians and a small random pitch and roll."""
    yaw_and_pitch = make_rotation_matrix(yaw, rng.normal(0, 0.05), 0)
    roll = make_rotation_matrix(0, 0, rng.normal(0, 0.02))
    transform = np.diag([1, 1 / stretch, 1]) @ yaw_and_pitch @ roll
    return warp_to_ground_view(photo, compute_focal_length(photo.shape[1], fov_deg), transform, cv2.BORDER_REPLICATE)


def _compute_consistency_loss(heading_vectors: Tensor, pair_yaws: FloatArray) -> Tensor:
    """Penalise pairs whose headings disagree once each view's yaw is removed. The second view is mirrored.

    `heading_vectors` is (2 * pairs, 2): the cosine and sine of twice the heading. `pair_yaws` is (pairs, 2).
    """
    first_angle, second_angle = torch.atan2(heading_vectors[:, 1], heading_vectors[:, 0] + 1e-6).view(-1, 2).T
    yaw_differences = 2 * (pair_yaws[:, 0] - pair_yaws[:, 1])
    angle_errors = first_angle + second_angle + heading_vectors.new_tensor(yaw_differences)
    confidence = heading_vectors.detach().norm(dim=1).view(-1, 2).amin(1).clamp(max=1) ** 2
    return torch.mean(confidence * 2 * (angle_errors / 2).sin().abs())


def _simulate_camera(view: ImageArray, rng: Generator) -> ImageArray:
    """Apply daylight or uneven street lighting, gamma, blur and noise."""
    view_width, view_height = GROUND_VIEW_SIZE
    levels: ImageArray = view.astype(np.float32)
    if rng.random() < 0.4:
        illumination = np.exp(rng.normal(0, rng.uniform(0.1, 0.6), (3, 4))).astype(np.float32)
        levels *= cv2.resize(illumination, GROUND_VIEW_SIZE) * sample_log_uniform(rng, 0.15, 0.9)
    levels = cv2.pow(levels / 255, math.exp(rng.normal(0, 0.2))) * 255
    sigma_x = rng.uniform(0.2, 0.7) * choose_random(rng, (1, 1, 1, 3))
    blurred = cv2.GaussianBlur(levels, (7, 3), sigma_x, sigmaY=rng.uniform(0.2, 0.7))
    x, y = rng.integers(len(_NOISE_TEXTURE) - view_width, size=2)
    noise = _NOISE_TEXTURE[y : y + view_height, x : x + view_width]
    return cv2.addWeighted(blurred, 1, noise, sample_log_uniform(rng, 0.3, 4), 0, dtype=cv2.CV_8U)


def _sample_coverage_mask(rng: Generator) -> ImageArray:
    """Return the part of the view that a camera covers. Landscape misses the bottom, and portrait the sides."""
    view_width, view_height = GROUND_VIEW_SIZE
    mask = np.ones((view_height, view_width), bool)
    if rng.random() < 0.5:
        mask[rng.integers(85, view_height) :] = False
    if rng.random() < 0.2:
        margin = rng.integers(1, 42)
        mask[:, :margin] = False
        mask[:, -margin:] = False
    return mask
