"""`wearable data keyframes`: extract, denoise and pre-label video frames, as in the HRBUST-LLPED paper."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.io.video import VideoFile
from wearable.messages import FloatArray, Frame, ImageArray
from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.denoising import TemporalDenoiser, average_frames
from wearable.vision.inference.detector import Detector
from wearable_models.data.writer import assign_split, create_dataset
from wearable_models.progress import track_progress

log = logging.getLogger("wearable.keyframes")
SPLIT_GAP_S = 5.0
"""The last sixth of the footage is held out, and keyframes this close before it are dropped as its neighbours."""
SEARCH_RADIUS_FRAMES = 7
"""The sharpest frame is chosen within this many frames of each sampling time."""


class Keyframe(NamedTuple):
    frame_index: int
    frame: Frame
    neighbours: list[ImageArray]
    """The images of the previous and the next frame, where they exist."""


class _LabelledKeyframe(NamedTuple):
    stem: str
    video_index: int
    t: float
    """Seconds since the start of the first video, as if the videos were consecutive."""
    person_boxes: FloatArray
    """(people, 4): x1, y1, x2, y2, normalised to 0..1."""
    png_path: Path


def extract_keyframes(
    videos: list[Path], out: Path, every_s: float, method: str, split_by: str, model: str, conf: float, keep_empty: bool
) -> None:
    if split_by == "video" and len(videos) < 2:
        raise UserError("--split-by video needs two videos or more. Add another, or leave the option out.")
    sources = [VideoFile(path) for path in videos]
    detector = Detector(model, conf=conf)
    # The splits depend on the keyframe count, so the images wait in a temporary directory until that is known.
    with create_dataset(out, classes=["person"]) as writer, TemporaryDirectory(dir=out.resolve().parent) as directory:
        keyframes: list[_LabelledKeyframe] = []
        t = 0.0
        for video_index, (video_path, source) in enumerate(zip(videos, sources, strict=True)):
            video_start_t = t
            selected = select_sharpest_frames(source.read_frames(), every_s)
            for keyframe in track_progress(selected, f"Keyframes of {video_path}"):
                t = video_start_t + keyframe.frame.t
                image = _denoise_image(keyframe.frame.image, keyframe.neighbours, method)
                detections = detector(image)
                boxes = detections.boxes[np.array(detections.labels, str) == "person"] / (image.shape[1::-1] * 2)
                if len(boxes) or keep_empty:
                    png_path = Path(directory, str(len(keyframes)))
                    png_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
                    stem = f"{video_path.stem}-{keyframe.frame_index:06}"
                    keyframes.append(
                        _LabelledKeyframe(
                            stem=stem, video_index=video_index, t=t, person_boxes=boxes, png_path=png_path
                        )
                    )
        if not keyframes:
            raise UserError("The model found nobody in any keyframe. Lower --conf, or leave out --drop-empty.")
        for labelled, split in zip(keyframes, _assign_splits(keyframes, split_by, len(videos)), strict=True):
            if split:
                png = labelled.png_path.read_bytes()
                labels = ["person"] * len(labelled.person_boxes)
                writer.add_image(split, labelled.stem, ".png", png, labelled.person_boxes, labels)
            labelled.png_path.unlink()
    print("The boxes are model-labelled. Correct them, and add the people that the model missed, before training.")
    if split_by == "frame":
        log.warning("Neighbouring frames are in both splits, so val overestimates accuracy. The default avoids that.")
    if not writer.image_counts["val"] or not writer.image_counts["train"]:
        log.warning("Too little footage to fill both train and val. Add more, or lower --every.")


def _assign_splits(keyframes: Sequence[_LabelledKeyframe], split_by: str, video_count: int) -> Sequence[str | None]:
    """Return each keyframe's split, or None to drop it."""
    if split_by == "frame":
        return [assign_split(index) for index in range(len(keyframes))]
    if split_by == "video":
        # Videos are counted from the last, so that one is held out even if there are fewer than six.
        return [assign_split(keyframe.video_index - video_count) for keyframe in keyframes]
    first_val_index = len(keyframes) - max(round(len(keyframes) / 6), 1)
    last_train_t = keyframes[first_val_index].t - SPLIT_GAP_S
    if keyframes[0].t > last_train_t:
        return ["train"] * len(keyframes)
    train_splits = ["train" if keyframe.t <= last_train_t else None for keyframe in keyframes[:first_val_index]]
    return [*train_splits, *["val"] * (len(keyframes) - first_val_index)]


def select_sharpest_frames(frames: Iterable[Frame], interval_s: float) -> Iterator[Keyframe]:
    """Yield the sharpest frame within SEARCH_RADIUS_FRAMES of each multiple of `interval_s`."""
    radius = SEARCH_RADIUS_FRAMES + 1  # a candidate at the edge needs its neighbour too
    window: deque[Frame | None] = deque([None] * (2 * radius + 1), maxlen=2 * radius + 1)
    next_sample_t = 0.0
    selected_index = -1
    for newest_index, frame in enumerate(chain(frames, [None] * radius)):
        window.append(frame)
        centre_frame = window[radius]
        if centre_frame is None or centre_frame.t < next_sample_t - 1e-6:
            continue
        next_sample_t = (centre_frame.t + 1e-6) // interval_s * interval_s + interval_s
        oldest_index = newest_index - 2 * radius
        candidates = {
            offset: candidate
            for offset, candidate in enumerate(window)
            if candidate and 0 < offset < 2 * radius and oldest_index + offset > selected_index
        }
        if not candidates:
            continue
        offset, sharpest = max(candidates.items(), key=lambda item: _measure_sharpness(item[1].image))
        selected_index = oldest_index + offset
        neighbours = [neighbour.image for neighbour in (window[offset - 1], window[offset + 1]) if neighbour]
        yield Keyframe(selected_index, sharpest, [image for image in neighbours if image.shape == sharpest.image.shape])


def _measure_sharpness(image: ImageArray) -> float:
    """Variance of the Laplacian. The image is downscaled and blurred first, or the noisiest frame would score best."""
    return float(cv2.Laplacian(cv2.GaussianBlur(make_thumbnail(image), (3, 3), 0), cv2.CV_32F).var())


def _denoise_image(image: ImageArray, neighbours: Sequence[ImageArray], method: str) -> ImageArray:
    if method == "average":
        return average_frames([image, *neighbours])
    if method == "off":
        return image
    denoiser = TemporalDenoiser()
    for neighbour in neighbours:
        denoiser(neighbour)
    return denoiser(image)
