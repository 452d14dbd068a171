"""Copy-paste augmentation: segment pedestrians from labelled images, and paste them dimmed into other scenes.

A cutout is a uint8 BGRA (height, width, 4) image of one person.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.random import Generator
from ultralytics.nn.tasks import DetectionModel

from wearable.geometry.boxes import compute_iou_matrix, overlaps_any
from wearable.messages import FloatArray, ImageArray
from wearable_models.data.dataset import DetectionDataset, LabelledImage
from wearable_models.evaluation import scoring
from wearable_models.progress import track_progress

_CUTOUT_HEIGHT_PX = 160
_MARGIN_PX = 16
_MIN_SOURCE_HEIGHT_PX = 70
_MIN_SILHOUETTE_SCORE = 0.5
_MIN_THERMAL_CONTRAST = 30


def extract_cutouts(datasets: Sequence[DetectionDataset], verifier: DetectionModel) -> list[ImageArray]:
    """Segment with GrabCut. It often fails, so a cutout is kept only if `verifier` detects its mask as a person."""
    cv2.setRNGSeed(0)
    detect = scoring.make_detect_function(verifier, _CUTOUT_HEIGHT_PX + 4 * _MARGIN_PX)
    cutouts = []
    for image, box in _iterate_isolated_pedestrians(datasets):
        cutout = _segment_with_grabcut(image, box)
        if cutout is None:
            continue
        silhouette = np.pad(200 - cutout[..., 3] // 4 * 3, 2 * _MARGIN_PX, constant_values=200)
        detections = detect(silhouette[..., None].repeat(3, axis=2))
        if detections.labels[:1] == ("person",) and detections.scores[0] > _MIN_SILHOUETTE_SCORE:
            cutouts.append(cutout)
    return cutouts


def extract_thermal_cutouts(datasets: Sequence[DetectionDataset]) -> list[ImageArray]:
    """Segment by intensity the pedestrians who are warmer than their background."""
    cutouts = (_segment_by_intensity(image, box) for image, box in _iterate_isolated_pedestrians(datasets))
    return [cutout for cutout in cutouts if cutout is not None]


def get_pedestrian_mask(sample: LabelledImage) -> ImageArray:
    """Return whether each box is an upright, untruncated person, assuming an aspect ratio of about 4:3."""
    width, height = (sample.boxes[:, 2:] - sample.boxes[:, :2]).T
    is_person = np.array(sample.labels, str) == "person"
    is_untruncated = (sample.boxes[:, :2] > 0.01).all(axis=1) & (sample.boxes[:, 2:] < 0.99).all(axis=1)
    return np.asarray(is_person & is_untruncated & (height > 1.9 * width))


def _iterate_isolated_pedestrians(datasets: Sequence[DetectionDataset]) -> Iterator[tuple[ImageArray, FloatArray]]:
    """Yield the image and the pixel box of each large enough pedestrian who overlaps no other box."""
    samples = [sample for dataset in datasets for sample in dataset.samples]
    for sample in track_progress(samples, "Cutting people out of images"):
        is_isolated = (compute_iou_matrix(sample.boxes, sample.boxes) > 0.2).sum(axis=1) == 1
        boxes = sample.boxes[get_pedestrian_mask(sample) & is_isolated]
        if not len(boxes):
            continue
        image = sample.read_image()
        for box in boxes * (image.shape[1::-1] * 2):
            if box[3] - box[1] >= max(_MIN_SOURCE_HEIGHT_PX, 1.8 * (box[2] - box[0])):
                yield image, box


def _segment_by_intensity(image: ImageArray, box: FloatArray) -> ImageArray | None:
    x1, y1, x2, y2 = box.round().astype(int)
    grey = image[y1:y2, x1:x2, 1]
    margin = (x2 - x1) // 2
    background_level = np.quantile(image[y1:y2, max(x1 - margin, 0) : x2 + margin, 1], 0.6)
    contrast = np.quantile(grey, 0.85) - background_level
    if contrast < _MIN_THERMAL_CONTRAST:
        return None
    alpha = ((grey - background_level) / contrast * 4 - 0.4).clip(0, 1)
    has_plausible_area = 0.3 < alpha.mean() < 0.7
    spans_box_height = (alpha.max(axis=1) > 0.5).mean() > 0.9
    if not (has_plausible_area and spans_box_height):
        return None
    # Brighten the person enough to contrast with any scene.
    brightened = cv2.convertScaleAbs(image[y1:y2, x1:x2], alpha=130 / (contrast + background_level), beta=110)
    return np.dstack([brightened, (255 * alpha).astype(np.uint8)])


def _segment_with_grabcut(image: ImageArray, box: FloatArray) -> ImageArray | None:
    x1, y1, x2, y2 = box
    scale = _CUTOUT_HEIGHT_PX / (y2 - y1)
    box_width = max(round((x2 - x1) * scale), 8)
    transform = np.array([[scale, 0, _MARGIN_PX - x1 * scale], [0, scale, _MARGIN_PX - y1 * scale]])
    patch_size = box_width + 2 * _MARGIN_PX, _CUTOUT_HEIGHT_PX + 2 * _MARGIN_PX
    antialiased = cv2.GaussianBlur(image, (0, 0), 0.3 / scale)
    patch = cv2.warpAffine(antialiased, transform, patch_size, borderMode=cv2.BORDER_REPLICATE)
    mask = np.zeros(patch.shape[:2], np.uint8)
    rectangle = (_MARGIN_PX, _MARGIN_PX, box_width, _CUTOUT_HEIGHT_PX)
    cv2.rectangle(mask, rectangle, (cv2.GC_PR_FGD,), -1)
    # A thin vertical strip through the head and torso is certain foreground.
    torso_rows = slice(_MARGIN_PX + _CUTOUT_HEIGHT_PX // 14, _MARGIN_PX + _CUTOUT_HEIGHT_PX * 3 // 5)
    mask[torso_rows, patch_size[0] // 2 - 1 : patch_size[0] // 2 + 2] = cv2.GC_FGD
    cv2.grabCut(patch, mask, rectangle, np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    foreground = mask & 1
    x, y, width, height = cv2.boundingRect(foreground)
    fills_box = height > 0.88 * _CUTOUT_HEIGHT_PX and width > 0.7 * box_width
    if not (fills_box and foreground[y : y + height].any(axis=1).mean() > 0.97):
        return None
    return np.dstack([patch, foreground * 255])[y : y + height, x : x + width]


def paste_cutouts(
    cutouts: Sequence[ImageArray],
    clean: ImageArray,
    dimmed: ImageArray,
    min_gain: float,
    existing_boxes: FloatArray,
    rng: Generator,
) -> FloatArray:
    """Paste up to four people into the square images `clean` and `dimmed`, in place, avoiding `existing_boxes`.

    In `dimmed` their brightness is scaled by `min_gain` to 1. Returns their (people, 4) pixel boxes.
    """
    image_size = len(clean)
    pasted_boxes: list[FloatArray] = []
    horizon_row = rng.uniform(0.2, 0.6) * image_size
    eye_height_fraction = rng.uniform(0.8, 1)
    distant_boxes = existing_boxes[existing_boxes[:, 3] - existing_boxes[:, 1] < 0.6 * image_size]
    if len(distant_boxes):  # heads and car roofs are close to the horizon
        horizon_row = distant_boxes[rng.integers(len(distant_boxes)), 1]
    log_heights = rng.uniform(np.log(32), np.log(min(0.75 * image_size, 230)), rng.integers(1, 5))
    for height in np.sort(np.exp(log_heights)).astype(int):
        cutout = cutouts[int(rng.integers(len(cutouts)))]
        width = min(max(round(height * cutout.shape[1] / cutout.shape[0] * rng.uniform(0.85, 1.1)), 4), image_size)
        x = rng.integers(image_size - width + 1)
        y = int(np.clip(horizon_row - (1 - eye_height_fraction) * height, 0, image_size - height))
        box = np.array([x, y, x + width, y + height], np.float32)
        if overlaps_any(box, np.vstack([existing_boxes, *pasted_boxes]), 0.45):
            continue
        scaled = cv2.resize(cutout[:, :: rng.choice((1, -1))], (width, height), interpolation=cv2.INTER_AREA)
        alpha = cv2.GaussianBlur(scaled[..., 3] / np.float32(255), (3, 3), 0.5, borderType=cv2.BORDER_CONSTANT)
        alpha = alpha[..., None]
        for image, gain in ((clean, 1.0), (dimmed, _sample_row_gains(height, min_gain, rng))):
            region = image[y : y + height, x : x + width]
            region[:] = region * (1 - alpha) + (scaled[..., :3] * gain).clip(0, 255) * alpha
        pasted_boxes.append(box)
    return np.array(pasted_boxes, np.float32).reshape(-1, 4)


def _sample_row_gains(height: int, min_gain: float, rng: Generator) -> FloatArray:
    """Return (height, 1, 1) gains. Lamps often light only legs or shoulders, and clothes differ at the waist."""
    gains = min_gain ** (rng.random() + np.linspace(-1, 1, height) * rng.normal(0, 0.25)).clip(0, 1)
    waist_row = round(height * rng.uniform(0.45, 0.7))
    gains *= np.repeat(rng.uniform(0.6, 1.2, 2), (waist_row, height - waist_row))
    return np.asarray(gains[:, None, None])
