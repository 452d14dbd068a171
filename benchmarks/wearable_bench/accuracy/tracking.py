"""`wearable bench tracking`: the IDF1 of our tracker and of ByteTrack on the same detections, and box jitter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from trackeval.metrics import Identity

from wearable.config import CameraSettings
from wearable.geometry.boxes import compute_iou_matrix
from wearable.guidance.tracking.tracker import NEW_TRACK_MIN_SCORE, Tracker
from wearable.io.video import VideoFile
from wearable.messages import Observation
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline, iterate_frame_windows
from wearable_bench.accuracy.mot_labels import (
    MATCH_IOU_THRESHOLD,
    BoxesById,
    FrameLabels,
    find_scored_boxes,
    read_ground_truth,
    stack_boxes,
)

_JITTER_WINDOW_FRAMES = 15
_JITTER_WINDOW_STRIDE = 5
_JITTER_HEIGHT_BINS_PX = ((0, 50), (50, 100), (100, 200), (200, 1000))


def compute_idf1(ground_truth: Sequence[FrameLabels], predictions: Sequence[BoxesById]) -> float:
    """Return TrackEval's identity F1 score (Ristani et al.) in percent. Both arguments have one entry per frame."""
    true_frames = [labels.scored for labels in ground_truth]
    predicted_frames = [
        dict(compress(boxes_by_id.items(), find_scored_boxes(labels, stack_boxes(boxes_by_id))))
        for labels, boxes_by_id in zip(ground_truth, predictions, strict=True)
    ]
    true_ids, true_id_count = _renumber_track_ids(true_frames)
    predicted_ids, predicted_id_count = _renumber_track_ids(predicted_frames)
    sequence = {
        "gt_ids": true_ids,
        "num_gt_ids": true_id_count,
        "num_gt_dets": sum(map(len, true_frames)),
        "tracker_ids": predicted_ids,
        "num_tracker_ids": predicted_id_count,
        "num_tracker_dets": sum(map(len, predicted_frames)),
        "similarity_scores": [
            compute_iou_matrix(stack_boxes(true_boxes), stack_boxes(predicted_boxes))
            for true_boxes, predicted_boxes in zip(true_frames, predicted_frames, strict=True)
        ],
    }
    metric = Identity({"THRESHOLD": MATCH_IOU_THRESHOLD, "PRINT_CONFIG": False})
    return 100 * float(metric.eval_sequence(sequence)["IDF1"])


def _renumber_track_ids(frames: Sequence[BoxesById]) -> tuple[list[NDArray[np.intp]], int]:
    """Return each frame's ids, renumbered consecutively from 0 as TrackEval requires, and the number of ids."""
    unique_ids = sorted({track_id for frame in frames for track_id in frame})
    return [np.searchsorted(unique_ids, list(frame)) for frame in frames], len(unique_ids)


def run_wearable_tracker(observations: Sequence[Observation]) -> list[BoxesById]:
    tracker = Tracker(CameraSettings().height_m)
    return [
        {
            track.track_id: track.detection.box
            for track in tracker.update(observation)
            if track.last_seen_t == observation.t and track.label == "person"
        }
        for observation in observations
    ]


def run_bytetrack(observations: Sequence[Observation], **options: float) -> list[BoxesById]:
    import supervision
    import trackers

    fps = (len(observations) - 1) / observations[-1].t
    tracker = trackers.ByteTrackTracker(frame_rate=fps, **options)
    frames = []
    for observation in observations:
        people = observation.detections.select_rows(np.array(observation.detections.labels) == "person")
        tracks = tracker.update(supervision.Detections(people.boxes, confidence=people.scores))
        ids_and_boxes = zip(tracks.tracker_id, tracks.xyxy, strict=True)
        frames.append({int(track_id): box for track_id, box in ids_and_boxes if track_id >= 0})
    return frames


def describe_box_jitter(frames: Sequence[BoxesById]) -> Iterator[str]:
    """Report the residual of a quadratic fit to each window of a track. It includes the motion of walking."""
    trajectories: dict[int, dict[int, Sequence[float]]] = defaultdict(dict)
    for frame_index, boxes_by_id in enumerate(frames):
        for track_id, box in boxes_by_id.items():
            trajectories[track_id][frame_index] = box
    basis = np.vander(np.arange(_JITTER_WINDOW_FRAMES, dtype=float), 3)
    degrees_of_freedom = _JITTER_WINDOW_FRAMES - 3
    rows = []
    for box_by_frame in trajectories.values():
        for start_index in box_by_frame:
            window = range(start_index, start_index + _JITTER_WINDOW_FRAMES)
            if start_index % _JITTER_WINDOW_STRIDE == 0 and all(index in box_by_frame for index in window):
                x1, y1, x2, y2 = np.array([box_by_frame[index] for index in window]).T
                series = np.column_stack([y2 - y1, x2 - x1, (x1 + x2) / 2])
                residuals = series - basis @ np.linalg.lstsq(basis, series, rcond=None)[0]
                rows.append([np.median(y2 - y1), *np.sqrt((residuals**2).sum(axis=0) / degrees_of_freedom)])
    table = np.array(rows).reshape(-1, 4)
    for min_height_px, max_height_px in _JITTER_HEIGHT_BINS_PX:
        is_in_bin = (table[:, 0] >= min_height_px) & (table[:, 0] < max_height_px)
        if is_in_bin.any():
            height_px, height_std, width_std, centre_std = np.median(table[is_in_bin], axis=0)
            yield (
                f"Jitter at {height_px:.0f} px tall: "
                f"height {height_std:.1f} px, width {width_std:.1f}, centre {centre_std:.1f}."
            )


def run_benchmark(video_path: Path, model: str) -> Iterator[str]:
    perceive = PerceptionPipeline(Detector(model), CameraSettings())
    observations = [perceive(window)[0] for window in iterate_frame_windows(VideoFile(video_path).read_frames())]
    ground_truth = read_ground_truth(video_path, len(observations))
    wearable_tracks = run_wearable_tracker(observations)
    yield f"IDF1, ours: {compute_idf1(ground_truth, wearable_tracks):.1f}"
    yield f"IDF1, ByteTrack with its defaults: {compute_idf1(ground_truth, run_bytetrack(observations)):.1f}"
    same_threshold_tracks = run_bytetrack(
        observations, track_activation_threshold=NEW_TRACK_MIN_SCORE, high_conf_det_threshold=NEW_TRACK_MIN_SCORE
    )
    yield f"IDF1, ByteTrack with our score threshold: {compute_idf1(ground_truth, same_threshold_tracks):.1f}"
    yield from describe_box_jitter(wearable_tracks)
