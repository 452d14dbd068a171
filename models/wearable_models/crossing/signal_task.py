"""Training batches, losses and hard-negative mining of the signal network."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from wearable.io.images import read_image
from wearable.messages import LIT_LAMP_STATES, FloatArray, ImageArray
from wearable.vision.crossing.signal_reader import (
    FINDER_STRIDE_PX,
    REFERENCE_HEAD_SIZE_PX,
    SIGNAL_CLASSES,
    SignalReader,
    crop_region,
)
from wearable.vision.preprocessing import resize_image, resize_long_side
from wearable_models.augmentation import night
from wearable_models.crossing import evaluation, patches, photos, signal_heads
from wearable_models.crossing.networks import SignalNet
from wearable_models.crossing.patches import PATCH_PX, Patch
from wearable_models.crossing.signal_heads import choose_random
from wearable_models.crossing.task import forward_batch, to_array_function
from wearable_models.data.dataset import DetectionDataset, LabelledImage
from wearable_models.recipe import Recipe

_RENDERED_KINDS = ("walk",) * 6 + ("dont_walk",) * 4 + ("dark",) + ("vehicle",) * 6 + ("other",) * 2
"""Repetition sets each kind's probability."""
_MINED_KIND = "no signal"
"""The label of a mined patch, for which any class except a lit pedestrian signal is correct."""
_CORRECT_CLASS_MASKS = {kind: [name == kind for name in SIGNAL_CLASSES] for kind in SIGNAL_CLASSES}
_CORRECT_CLASS_MASKS[_MINED_KIND] = [name not in LIT_LAMP_STATES for name in SIGNAL_CLASSES]
_FINDER_MIN_HEAD_PX = 16
_FINDER_MAX_HEAD_PX = 48
_NIGHT_MAX_GREY_LEVEL = 35
_MINING_CANDIDATE_COUNT = 8
_MINING_MIN_LOGIT = -4.0
_MIN_NEGATIVE_POOL_SIZE = 100
_SCENES_PER_CROP = 1 / 40
_SCREEN_PROBABILITY = 0.03
# Cumulative probabilities of the sources of a patch. An empty source passes its share on to a later one.
_NEGATIVE_PHOTO_LIMIT = 0.07
_WALK_NEGATIVE_LIMIT = 0.14
_CLASSIFIER_NEGATIVE_LIMIT = 0.2
_FINDER_NEGATIVE_LIMIT = 0.26
_BACKGROUND_LIMIT = 0.29
_PHOTO_LIMIT = 0.43
_CUT_OUT_LIMIT = 0.57


class _Scene(NamedTuple):
    image: ImageArray
    is_night: bool


class SignalTask:
    def __init__(
        self,
        network: SignalNet,
        recipe: Recipe,
        train_datasets: Sequence[DetectionDataset],
        validation_datasets: Sequence[DetectionDataset],
    ) -> None:
        self._network = network
        self._recipe = recipe
        self._train_datasets = train_datasets
        self._validation_samples = [sample for dataset in validation_datasets for sample in dataset.samples]
        self._reader = SignalReader(
            to_array_function(network, network.detect_heads), to_array_function(network, network.classify_crops)
        )
        self._photos_by_dataset = [
            _extract_photos_by_kind(dataset, is_night=not source.darken)
            for dataset, source in zip(train_datasets, recipe.data, strict=True)
        ]
        self._negative_photos = [photo for by_kind in self._photos_by_dataset for photo in by_kind.get("other", [])]
        self._dataset_weights = np.array([source.share for source in recipe.data])
        self._scenes: list[_Scene] = []
        self._finder_negatives: deque[Patch] = deque(maxlen=30_000)
        """False proposals that the classifier rejects."""
        self._classifier_negatives: deque[Patch] = deque(maxlen=5000)
        """False proposals that the classifier scores as lit."""
        self._walk_negatives: deque[Patch] = deque(maxlen=3000)
        """False proposals that the classifier scores as walk. They are the rarer kind, so they have their own share."""
        self._previous_patches: list[Patch] = []

    def begin_epoch(self, rng: Generator) -> None:
        """Sample the epoch's background scenes, and mine them for hard negatives."""
        schedule = self._recipe.schedule
        self._scenes = []
        scene_count = min(max(round(schedule.steps_per_epoch * schedule.batch * _SCENES_PER_CROP), 8), 1000)
        probabilities = self._dataset_weights / self._dataset_weights.sum()
        for dataset_index in rng.choice(len(self._train_datasets), scene_count, p=probabilities).tolist():
            sample = choose_random(rng, self._train_datasets[dataset_index].samples)
            is_daylight = self._recipe.data[dataset_index].darken
            image = _read_background(sample, rng)
            self._scenes.append(_Scene(image, is_night=not is_daylight))
            if is_daylight and rng.random() < 0.15 and min(image.shape[:2]) > 64:
                image = night.simulate_night_street(image, np.empty((0, 4)), np.empty((0, 4)), rng)
            elif rng.random() < 0.25:  # swap red and green: photos contain many red lamps and few green ones
                image = np.ascontiguousarray(image[..., [0, 2, 1]])
            self._mine_hard_negatives(image, may_contain_signals=not set(LIT_LAMP_STATES).isdisjoint(sample.labels))

    def compute_losses(self, batch_size: int, rng: Generator) -> dict[str, Tensor]:
        # Synthesising a patch costs more than training on it, so each is reused, mirrored, in the next step.
        new_patches = [self._sample_patch(rng) for _ in range(batch_size // 2)]
        batch = new_patches + [_mirror_patch(patch) for patch in self._previous_patches]
        self._previous_patches = new_patches
        # A frame has thousands of background cells per signal, so the finder gets additional negatives.
        negative_pool = self._finder_negatives or new_patches
        negatives = [_shift_patch(choose_random(rng, negative_pool), rng) for _ in range(batch_size // 2)]
        return self._compute_finder_losses(batch + negatives) | self._compute_classifier_losses(batch, rng)

    def compute_validation_metrics(self) -> dict[str, float]:
        return evaluation.compute_signal_metrics(self._reader, self._validation_samples)

    def _mine_hard_negatives(self, image: ImageArray, may_contain_signals: bool) -> None:
        regions = self._reader.find_candidates(image, _MINING_CANDIDATE_COUNT, _MINING_MIN_LOGIT)
        if not len(regions):
            return
        probabilities = self._reader.classify_regions(image, regions)[0][:, :2]
        for (x, y, size_px), (walk_probability, dont_walk_probability) in zip(regions, probabilities, strict=True):
            lit_probability = walk_probability + dont_walk_probability
            if may_contain_signals and lit_probability > 0.5:  # probably an unlabelled real signal
                continue
            scale = 2 ** max(round(np.log2(size_px / REFERENCE_HEAD_SIZE_PX)), 0)
            context = cv2.getRectSubPix(image, (PATCH_PX * scale,) * 2, (float(x), float(y)))
            patch = Patch(
                resize_image(context, (PATCH_PX, PATCH_PX)), _make_centred_region(size_px / scale), (_MINED_KIND,)
            )
            if walk_probability > 0.05:
                self._walk_negatives.append(patch)
            elif lit_probability > 0.05:
                self._classifier_negatives.append(patch)
            else:
                self._finder_negatives.append(patch)

    def _sample_patch(self, rng: Generator) -> Patch:
        """Return a mined negative, a plain background, or a real, cut-out or rendered head."""
        selector = rng.random()
        scene = choose_random(rng, self._scenes)
        if selector < _NEGATIVE_PHOTO_LIMIT and self._negative_photos:
            return patches.crop_photo_patch(choose_random(rng, self._negative_photos), rng)
        negatives = self._walk_negatives if selector < _WALK_NEGATIVE_LIMIT else self._classifier_negatives
        if selector >= _CLASSIFIER_NEGATIVE_LIMIT or len(negatives) < _MIN_NEGATIVE_POOL_SIZE:
            negatives = self._finder_negatives
        if selector < _FINDER_NEGATIVE_LIMIT and negatives:
            mined = _shift_patch(choose_random(rng, negatives), rng)
            return Patch(patches.resimulate_camera(mined.image, rng), mined.regions, mined.kinds)
        if selector < _BACKGROUND_LIMIT:
            regions = _make_centred_region(rng.uniform(15, 50))
            return Patch(
                patches.resimulate_camera(patches.sample_background(scene.image, rng), rng), regions, ("other",)
            )
        photo = self._sample_photo(rng) if selector < _CUT_OUT_LIMIT else None
        # A head that was photographed at night has no daylight appearance to relight.
        if photo and (selector < _PHOTO_LIMIT or photo.is_night):
            return patches.crop_photo_patch(photo, rng)
        if photo:
            sprites = [photos.cut_out_sprite(photo, rng)]
        elif selector > 1 - _SCREEN_PROBABILITY:
            content = patches.sample_background(choose_random(rng, self._scenes).image, rng)
            sprites = [signal_heads.render_screen(content, rng)]
        else:
            sprites = [signal_heads.render_sprite(choose_random(rng, _RENDERED_KINDS), rng)]
        if rng.random() < 0.2:
            sprites.append(signal_heads.render_sprite(choose_random(rng, ("vehicle", "vehicle", "other")), rng))
        # Mined patches are cluttered. If heads had only plainer backgrounds, clutter would predict "no signal".
        if self._finder_negatives and rng.random() < 0.5:
            background = np.roll(choose_random(rng, self._finder_negatives).image, int(rng.integers(-24, 24)), axis=1)
            return patches.composite_sprites(sprites, background, bool(background.mean() < _NIGHT_MAX_GREY_LEVEL), rng)
        return patches.composite_sprites(sprites, patches.sample_background(scene.image, rng), scene.is_night, rng)

    def _sample_photo(self, rng: Generator) -> photos.HeadPhoto | None:
        has_photos = [bool(dataset_photos) for dataset_photos in self._photos_by_dataset]
        if not any(has_photos):
            return None
        weights = np.where(has_photos, self._dataset_weights, 0)
        photos_by_kind = self._photos_by_dataset[rng.choice(len(weights), p=weights / weights.sum())]
        # Each kind is equally likely, since vehicle lights far outnumber pedestrian heads in a street.
        return choose_random(rng, photos_by_kind[choose_random(rng, sorted(photos_by_kind))])

    def _compute_finder_losses(self, batch: Sequence[Patch]) -> dict[str, Tensor]:
        cells = forward_batch(self._network, self._network.detect_heads, [patch.image for patch in batch])
        targets = torch.from_numpy(np.stack([_make_finder_targets(patch) for patch in batch])).to(cells.device)
        is_positive = targets[..., 0] > 0
        is_supervised = targets[..., 0] >= 0
        objectness_loss = F.binary_cross_entropy_with_logits(
            cells[..., 0][is_supervised], targets[..., 0][is_supervised], reduction="sum"
        )
        box_loss = F.l1_loss(cells[..., 1:][is_positive], targets[..., 1:][is_positive], reduction="sum")
        return {"objectness": objectness_loss / len(batch), "box": box_loss / len(batch)}

    def _compute_classifier_losses(self, batch: Sequence[Patch], rng: Generator) -> dict[str, Tensor]:
        crops, kinds, jitters = [], [], []
        for patch in batch:
            for region, kind in zip(patch.regions, patch.kinds, strict=True):
                is_inside_patch = np.abs(region[:2] - PATCH_PX / 2).max() < (PATCH_PX - region[2] / 2) / 2
                if not is_inside_patch:
                    continue
                # The crop is off by this x, y and log size, which the network learns to regress.
                jitter = (rng.normal(0, (0.14, 0.17, 0.24)) * choose_random(rng, (0.4, 1))).clip(-0.45, 0.45)
                size_px = region[2] / np.exp(jitter[2])
                crops.append(crop_region(patch.image, np.array([*region[:2] - jitter[:2] * size_px, size_px])))
                kinds.append(kind)
                jitters.append(jitter)
        # Keep the batch size constant: the convolution backend compiles new kernels for each size.
        indices = rng.permutation(len(crops))[np.arange(len(batch)) % len(crops)]
        outputs = forward_batch(self._network, self._network.classify_crops, np.stack(crops)[indices])
        class_logits, predicted_jitters = outputs.split([len(SIGNAL_CLASSES), 3], dim=1)
        is_correct_class = torch.tensor(
            [_CORRECT_CLASS_MASKS[kinds[index]] for index in indices], device=outputs.device
        )
        log_likelihoods = class_logits.log_softmax(1).masked_fill(~is_correct_class, -torch.inf).logsumexp(1)
        is_head = ~is_correct_class[:, SIGNAL_CLASSES.index("other")]
        refinement_errors = (predicted_jitters - outputs.new_tensor(np.array(jitters)[indices])).abs().sum(1) * is_head
        return {"class": -log_likelihoods.mean(), "refinement": 1.5 * refinement_errors.mean()}


def _extract_photos_by_kind(dataset: DetectionDataset, is_night: bool) -> dict[str, list[photos.HeadPhoto]]:
    photos_by_kind: dict[str, list[photos.HeadPhoto]] = {}
    for sample in dataset.samples:
        for photo in photos.extract_head_photos(sample, is_night):
            photos_by_kind.setdefault(photo.kind, []).append(photo)
    return photos_by_kind


def _read_background(sample: LabelledImage, rng: Generator) -> ImageArray:
    """Read an image at a random scale, with its pedestrian signals and unspecified traffic lights painted over."""
    image = read_image(sample.path)
    for label, box in zip(sample.labels, sample.boxes * (image.shape[1::-1] * 2), strict=True):
        if label in (*LIT_LAMP_STATES, "traffic light"):
            x1, y1, x2, y2 = (box + np.tile(box[2:] - box[:2], 2) * (-0.2, -0.2, 0.2, 0.2)).clip(0).astype(int)
            image[y1:y2, x1:x2] = cv2.mean(image)[:3]
    return resize_long_side(image, max(round(min(max(image.shape), 1280) * rng.uniform(0.7, 1.2)), PATCH_PX))


def _make_centred_region(size_px: float) -> FloatArray:
    return np.array([[PATCH_PX / 2, PATCH_PX / 2, size_px]])


def _shift_patch(patch: Patch, rng: Generator) -> Patch:
    shift = rng.integers(-FINDER_STRIDE_PX, FINDER_STRIDE_PX, 2)
    return Patch(np.roll(patch.image, shift.tolist(), (1, 0)), patch.regions + np.append(shift, 0), patch.kinds)


def _mirror_patch(patch: Patch) -> Patch:
    return Patch(cv2.flip(patch.image, 1), patch.regions * (-1, 1, 1) + (PATCH_PX, 0, 0), patch.kinds)


def _make_finder_targets(patch: Patch) -> FloatArray:
    """Return (rows, columns, 4): objectness (1 on a lit head, 0 off it, -1 to ignore), x and y offsets, log size."""
    cell_count = PATCH_PX // FINDER_STRIDE_PX
    targets = np.zeros((cell_count, cell_count, 4), np.float32)
    cell_centres = np.arange(cell_count) + 0.5
    for (x, y, size_px), kind in zip(patch.regions, patch.kinds, strict=True):
        if kind not in LIT_LAMP_STATES:
            continue
        offset_x = x / FINDER_STRIDE_PX - cell_centres
        offset_y = (y / FINDER_STRIDE_PX - cell_centres)[:, None]
        distance = np.maximum(abs(offset_x), abs(offset_y))
        targets[distance < 0.45 * size_px / FINDER_STRIDE_PX + 0.5, 0] = -1
        if _FINDER_MIN_HEAD_PX <= size_px <= _FINDER_MAX_HEAD_PX:
            targets[distance < 0.8, 0] = 1
            targets[..., 1] = offset_x
            targets[..., 2] = offset_y
            targets[..., 3] = np.log(size_px / REFERENCE_HEAD_SIZE_PX)
    return targets
