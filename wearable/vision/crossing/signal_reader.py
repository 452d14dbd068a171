"""Find pedestrian signal heads in a full-resolution image, and classify each from its own crop.

A region is a row of x, y and size: the centre and the longer side of a signal head, in pixels.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import LIT_LAMP_STATES, FloatArray, ImageArray, LampState, Signal
from wearable.vision.preprocessing import resize_image, resize_long_side

SIGNAL_CLASSES = ("walk", "dont_walk", "dark", "vehicle", "other")
CROP_SIZE_PX = 56
CROP_MARGIN_FACTOR = 1.35
"""The side of a crop, in head sizes."""
FINDER_STRIDE_PX = 8
REFERENCE_HEAD_SIZE_PX = 30.0
"""The finder predicts sizes relative to this. Each pyramid level covers the octave around it."""
MAX_CANDIDATE_COUNT = 16

_LIT_CLASSES = slice(0, 2)
_PEDESTRIAN_CLASSES = slice(0, 3)
"""Columns of `SIGNAL_CLASSES`."""
_MIN_FINDER_LOGIT = -2.0
_SMALL_LEVEL_PADDING_PX = 24
_MAX_LEVEL_SIZE_PX = 2048
_MAX_UPSCALED_SIZE_PX = 480
"""An image up to this size is also searched at twice its size, since its heads are near the finder's lower limit."""
_ZOOMED_REGION_SCALE = np.array([1, 1, 0.82])
_ENCLOSING_HEAD_OFFSETS = np.array([(0, 0.45, 1.85), (0, -0.45, 1.85), (0.45, 0, 1.85), (-0.45, 0, 1.85)])
"""The x offset, y offset and size of each two-section head that could contain a section, in section sizes."""
_MIN_CHANNEL_DIFFERENCE = 6
"""In grey levels. Compression leaves less than this in a monochrome image."""
_CHROMA_IMAGE_SIZE_PX = 320
_MIN_PURPLE_FRACTION = 0.85
_MIN_MIDTONE_FRACTION = 0.15


@dataclass(frozen=True)
class SignalReaderConfig:
    min_walk_probability: float = 0.9
    min_large_walk_probability: float = 0.96
    """For a head over `large_head_size_px`, whose figure is well resolved. Flare and reflections score lower."""
    large_head_size_px: float = 40
    min_dont_walk_probability: float = 0.75
    min_dark_probability: float = 0.6
    min_candidate_probability: float = 0.1
    """Below this, a region is discarded instead of being reported as `unknown`."""
    min_head_size_px: float = 17
    min_scene_chroma: float = 48
    """Walk is not read unless some part of the image is this colourful. A washed-out red figure looks white."""


@dataclass(frozen=True)
class HeadReading:
    """The classification of one head in one image."""

    image: ImageArray
    region: FloatArray
    walk_probability: float
    dont_walk_probability: float
    min_walk_probability: float
    """The threshold for a head of this size."""
    lamp: LampState
    is_readable: bool = True
    """False if no amount of evidence may make it lit: it is too small, washed out, or contradicted."""

    def to_signal(self) -> Signal:
        x, y, size_px = self.region.tolist()
        return Signal(x, y, size_px, self.lamp)


@dataclass(frozen=True)
class SignalReader:
    finder_network: Callable[[ImageArray], FloatArray]
    """Map (N, height, width, 3) uint8 to (N, rows, columns, 4): a logit, x and y offsets, and a log size."""
    classifier_network: Callable[[ImageArray], FloatArray]
    """Map (N, 56, 56, 3) uint8 to (N, 8): the logits of `SIGNAL_CLASSES`, x and y offsets, and a log size."""
    config: SignalReaderConfig = SignalReaderConfig()

    def __call__(self, image: ImageArray) -> list[Signal]:
        """Search a whole BGR image. A monochrome image gives no signals."""
        return self.read_signals(image, self.find_candidates(image)) if has_colour(image) else []

    def find_candidates(
        self, image: ImageArray, max_count: int = MAX_CANDIDATE_COUNT, min_logit: float = _MIN_FINDER_LOGIT
    ) -> FloatArray:
        """Return (N, 3) regions, highest logit first."""
        scored_regions = [np.empty((0, 4), np.float32)]
        for level in build_pyramid(image):
            regions, logits = self._find_peaks(level, min_logit)
            scored_regions.append(np.column_stack([regions * len(image) / len(level), logits]))
        candidates = np.vstack(scored_regions)
        regions = candidates[np.argsort(-candidates[:, 3])[: 4 * max_count], :3]
        return regions[find_distinct_indices(regions)[:max_count]]

    def _find_peaks(self, level: ImageArray, min_logit: float) -> tuple[FloatArray, FloatArray]:
        """Return the regions, in `level` pixels, and the logits of the heatmap's local maxima."""
        # A close-up is found in the smallest levels, where it needs a margin like any other head.
        padding = _SMALL_LEVEL_PADDING_PX if min(level.shape[:2]) < 4 * REFERENCE_HEAD_SIZE_PX else 0
        padded_level = cv2.copyMakeBorder(level, padding, padding, padding, padding, cv2.BORDER_REPLICATE)
        cells = self.finder_network(padded_level[None])[0]
        heatmap = np.ascontiguousarray(cells[..., 0])
        is_local_maximum = heatmap >= cv2.dilate(heatmap, np.ones((3, 3), np.uint8))
        rows, columns = np.nonzero((heatmap > min_logit) & is_local_maximum)
        logits, x_offsets, y_offsets, log_sizes = cells[rows, columns].T
        centres = np.column_stack([columns + 0.5 + x_offsets, rows + 0.5 + y_offsets]) * FINDER_STRIDE_PX - padding
        return np.column_stack([centres, REFERENCE_HEAD_SIZE_PX * np.exp(log_sizes.clip(-1, 1))]), logits

    def classify_regions(self, image: ImageArray, regions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return (N, 5) probabilities of `SIGNAL_CLASSES`, and the (N, 3) regions refined onto their heads."""
        outputs = self.classifier_network(np.stack([crop_region(image, region) for region in regions]))
        offsets = outputs[:, len(SIGNAL_CLASSES) :].clip(-0.5, 0.5)
        sizes = regions[:, 2:]
        refined_regions = np.hstack([regions[:, :2] + offsets[:, :2] * sizes, sizes * np.exp(offsets[:, 2:])])
        return _compute_class_probabilities(outputs), refined_regions

    def find_enclosing_heads(self, image: ImageArray, regions: FloatArray) -> FloatArray:
        """Return the heads of which `regions` are single sections. Tracking a section would miss a phase change."""
        section_sizes = np.repeat(regions[:, 2], len(_ENCLOSING_HEAD_OFFSETS))
        heads = (regions[:, None] * (1, 1, 0) + _ENCLOSING_HEAD_OFFSETS * regions[:, None, 2:]).reshape(-1, 3)
        for _ in range(2):
            if not len(heads):
                break
            probabilities, heads = self.classify_regions(image, heads)
            is_lit_head = (heads[:, 2] > 1.5 * section_sizes) & (probabilities[:, _LIT_CLASSES].sum(axis=1) > 0.5)
            heads = heads[is_lit_head]
            section_sizes = section_sizes[is_lit_head]
        return np.asarray(heads)

    def read_signals(self, image: ImageArray, regions: FloatArray) -> list[Signal]:
        return [reading.to_signal() for reading in self.read_heads(image, regions)]

    def read_heads(self, image: ImageArray, regions: FloatArray) -> list[HeadReading]:
        """Return the pedestrian signals at or near `regions`. One that may be lit but is unreadable is `unknown`."""
        if not len(regions):
            return []
        probabilities, regions = self.classify_regions(image, regions)
        pedestrian_probabilities = probabilities[:, _PEDESTRIAN_CLASSES].sum(axis=1)
        # One section can be mistaken for a whole head, so the largest confidently lit region of a head is preferred.
        is_confidently_lit = probabilities[:, _LIT_CLASSES].max(axis=1) > self.config.min_dont_walk_probability
        order = np.lexsort((-pedestrian_probabilities, np.where(is_confidently_lit, -regions[:, 2], 0)))
        order = order[pedestrian_probabilities[order] > self.config.min_candidate_probability]
        order = order[find_distinct_indices(regions[order])]
        if not len(order):
            return []

        # Test-time augmentation: a misclassification is unlikely to repeat in a mirrored and in a zoomed crop.
        augmented_crops = []
        for region in regions[order]:
            augmented_crops += [crop_region(image, region)[:, ::-1], crop_region(image, region * _ZOOMED_REGION_SCALE)]
        augmented_probabilities = _compute_class_probabilities(self.classifier_network(np.stack(augmented_crops)))
        mean_probabilities = (probabilities[order] + augmented_probabilities.reshape(len(order), 2, -1).sum(axis=1)) / 3
        get_peak_chroma = cache(partial(measure_peak_chroma, image))
        readings = map(partial(self._make_reading, image, get_peak_chroma), regions[order], mean_probabilities)
        return [reading for reading in readings if reading]

    def _make_reading(
        self, image: ImageArray, get_peak_chroma: Callable[[], float], region: FloatArray, probabilities: FloatArray
    ) -> HeadReading | None:
        config = self.config
        walk_probability, dont_walk_probability, dark_probability = probabilities[_PEDESTRIAN_CLASSES].tolist()
        is_readable = bool(region[2] >= config.min_head_size_px)
        if is_readable and walk_probability > dont_walk_probability + dark_probability:
            is_readable = get_peak_chroma() >= config.min_scene_chroma
        is_large = region[2] > config.large_head_size_px
        min_walk_probability = config.min_large_walk_probability if is_large else config.min_walk_probability
        lamp: LampState = "unknown"
        if is_readable and walk_probability >= min_walk_probability:
            lamp = "walk"
        elif is_readable and dont_walk_probability >= config.min_dont_walk_probability:
            lamp = "dont_walk"
        elif is_readable and dark_probability >= config.min_dark_probability:
            lamp = "dark"
        elif walk_probability + dont_walk_probability <= config.min_candidate_probability:
            return None
        return HeadReading(
            image=image,
            region=region,
            walk_probability=walk_probability,
            dont_walk_probability=dont_walk_probability,
            min_walk_probability=min_walk_probability,
            lamp=lamp,
            is_readable=is_readable,
        )


def summarize_signals(signals: Sequence[Signal]) -> Literal["walk", "dont_walk", "unknown"]:
    """Return one reading for a whole image."""
    return get_unanimous_lamp(signal.lamp for signal in signals)


def get_unanimous_lamp(lamps: Iterable[str]) -> Literal["walk", "dont_walk", "unknown"]:
    """Return the state of the lit lamps if they all agree, and `unknown` otherwise."""
    lit_states = set(lamps) & set(LIT_LAMP_STATES)
    if lit_states == {"walk"}:
        return "walk"
    if lit_states == {"dont_walk"}:
        return "dont_walk"
    return "unknown"


def has_colour(image: ImageArray) -> bool:
    """Check a BGR image for any colour. Without it, a red figure is indistinguishable from the white one."""
    if _has_infrared_cast(image):
        return False
    # At night the lamp may be the only colour, so a fine grid is tried when the coarse one finds none.
    for step in (16, 2):
        blue, green, red = cv2.split(np.ascontiguousarray(image[::step, ::step]))
        if max(cv2.norm(blue, green, cv2.NORM_INF), cv2.norm(red, green, cv2.NORM_INF)) >= _MIN_CHANNEL_DIFFERENCE:
            return True
    return False


def measure_peak_chroma(image: ImageArray) -> float:
    """Return the largest difference between two channels of a BGR image, apart from its overall cast and its noise."""
    blue, green, red = cv2.split(resize_long_side(image, min(max(image.shape) // 2 + 1, _CHROMA_IMAGE_SIZE_PX)))
    peak = 0.0
    for first, second in ((red, green), (blue, green), (red, blue)):
        difference = cv2.subtract(first, second, dtype=cv2.CV_16S)
        minimum, maximum, _, _ = cv2.minMaxLoc(difference)
        mean = cv2.mean(difference)[0]
        peak = max(peak, maximum - mean, mean - minimum)
    return peak


def _has_infrared_cast(image: ImageArray) -> bool:
    """Without an infrared filter, nearly every midtone is purple, and lamp colours are lost."""
    blue, green, red = cv2.split(image[::16, ::16].astype(np.int16))
    is_midtone = (green > 20) & (green < 220)
    is_purple = (red - green >= 8) & (blue - green >= 3)
    # In a night scene, one purple sign could account for all of a few midtones.
    midtone_count = max(float(np.count_nonzero(is_midtone)), _MIN_MIDTONE_FRACTION * green.size)
    return bool(np.count_nonzero(is_purple & is_midtone) > _MIN_PURPLE_FRACTION * midtone_count)


def build_pyramid(image: ImageArray) -> Iterator[ImageArray]:
    """Yield `image` at successively halved sizes, without the levels that are too large to search."""
    if max(image.shape[:2]) <= _MAX_UPSCALED_SIZE_PX and min(image.shape[:2]) >= 3 * FINDER_STRIDE_PX:
        yield cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    while min(image.shape[:2]) >= 3 * FINDER_STRIDE_PX:
        if max(image.shape[:2]) <= _MAX_LEVEL_SIZE_PX:
            yield image
        image = resize_image(image, (image.shape[1] // 2, image.shape[0] // 2))


def crop_region(image: ImageArray, region: FloatArray) -> ImageArray:
    """Return the classifier's (56, 56, 3) uint8 input for one region."""
    x, y, size_px = region.tolist()
    side_px = max(round(size_px * CROP_MARGIN_FACTOR), 2)
    return resize_image(cv2.getRectSubPix(image, (side_px, side_px), (x - 0.5, y - 0.5)), (CROP_SIZE_PX, CROP_SIZE_PX))


def compute_same_head_matrix(regions: FloatArray) -> NDArray[np.bool_]:
    """Return (N, N): whether two regions are close enough, in position and size, to be the same signal head."""
    sizes = regions[:, 2]
    distances = np.abs(regions[:, None, :2] - regions[:, :2]).max(axis=2)
    larger_sizes = np.maximum.outer(sizes, sizes)
    smaller_sizes = np.minimum.outer(sizes, sizes)
    return np.asarray((distances < 0.45 * larger_sizes) & (larger_sizes < 2.6 * smaller_sizes))


def find_distinct_indices(regions: FloatArray) -> list[int]:
    """Apply greedy non-maximum suppression: return the indices of the regions that duplicate no earlier kept region."""
    is_same_head = compute_same_head_matrix(regions)
    kept_indices: list[int] = []
    for index in range(len(regions)):
        if not is_same_head[index, kept_indices].any():
            kept_indices.append(index)
    return kept_indices


def _compute_class_probabilities(outputs: FloatArray) -> FloatArray:
    logits = outputs[:, : len(SIGNAL_CLASSES)]
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
