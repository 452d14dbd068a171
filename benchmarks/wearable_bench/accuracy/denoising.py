"""`wearable bench denoising`: person AP50 on a video for each denoising method, at three light levels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wearable.config import CameraSettings
from wearable.io.video import VideoFile
from wearable.messages import Detections, Frame
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline, iterate_frame_windows
from wearable_bench.accuracy.mot_labels import FrameLabels, find_scored_boxes, read_ground_truth, stack_boxes
from wearable_models.augmentation.night import simulate_exposure
from wearable_models.evaluation.scoring import compute_ap50


def run_benchmark(video_path: Path, model: str, seed: int) -> Iterator[str]:
    original_frames = list(VideoFile(video_path).read_frames())
    ground_truth = read_ground_truth(video_path, len(original_frames))
    detector = Detector(model)
    rng = np.random.default_rng(seed)
    frames_by_condition = {
        "As filmed": original_frames,
        "Darkened": [Frame(frame.t, simulate_exposure(frame.image, rng)) for frame in original_frames],
        "With a third of that light": [
            Frame(frame.t, simulate_exposure(frame.image, rng, photons=5)) for frame in original_frames
        ],
    }
    for condition, frames in frames_by_condition.items():
        for settings in (CameraSettings(denoise="off"), CameraSettings(denoise="average"), CameraSettings()):
            ap50 = _compute_person_ap50(PerceptionPipeline(detector, settings), frames, ground_truth)
            yield f"{condition}, denoise {settings.denoise}: AP50 {ap50:.1f}"


def _compute_person_ap50(
    perceive: PerceptionPipeline, frames: Sequence[Frame], ground_truth: Sequence[FrameLabels]
) -> float:
    """Score each observation against the frame with its timestamp, so the lag of averaging is not penalised."""
    index_by_t = {frame.t: index for index, frame in enumerate(frames)}
    targets = []
    predictions = []
    for observation, _ in map(perceive, iterate_frame_windows(frames)):
        index = index_by_t[observation.t]
        detections = observation.detections
        boxes = detections.boxes * (frames[index].image.shape[1] / observation.image_size[0])
        is_scored = find_scored_boxes(ground_truth[index], boxes)
        predictions.append(Detections(boxes, detections.scores, detections.labels).select_rows(is_scored))
        true_boxes = stack_boxes(ground_truth[index].scored)
        targets.append(Detections(true_boxes, np.ones(len(true_boxes)), ("person",) * len(true_boxes)))
    return compute_ap50(targets, predictions, ["person"])["person"]
