"""`wearable bench kitti`: errors of distance and time to contact against KITTI's lidar-measured tracks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from wearable.errors import UserError
from wearable.guidance.hazards.estimator import HazardEstimator
from wearable.io.files import read_text
from wearable.messages import Detections, FloatArray, Hazard, Observation
from wearable_bench.simulation.noise import add_box_noise

_FRAME_INTERVAL_S = 0.1
_CAMERA_HEIGHT_M = 1.65
_DIFFERENCE_HALF_SPAN = 3
"""True closing speeds are central differences over this many frames on each side."""
_LABEL_COLUMNS = (0, 6, 7, 8, 9, 13, 15, 11, 12, 16)
"""Frame index, x1, y1, x2, y2, the centre's x and z, width, length and yaw."""
_DETECTOR_LABELS = {
    "Pedestrian": "person",
    "Person": "person",
    "Cyclist": "person",
    "Car": "car",
    "Van": "car",
    "Truck": "truck",
}


@dataclass(frozen=True)
class GroundTruthObject:
    kitti_class: str
    box: FloatArray
    """Shape (4,): x1, y1, x2, y2 in pixels."""
    distance_m: float
    """To the centre of the object."""
    surface_distance_m: float
    """To the nearest point of its footprint, which is what the wearer would touch."""
    ttc_s: float
    """Depth divided by closing speed; NaN if the object is not approaching, and at each end of a track."""


type EstimatePair = tuple[GroundTruthObject, Hazard | None]


def _read_labels(path: Path, rng: Generator | None) -> dict[int, list[GroundTruthObject]]:
    """Return the objects by frame index. If `rng` is given, add detector noise to their boxes."""
    rows_by_track = defaultdict(list)
    for fields in map(str.split, read_text(path).splitlines()):
        if fields and fields[2] in _DETECTOR_LABELS:
            track_id, kitti_class = fields[1:3]
            rows_by_track[track_id, kitti_class].append([float(fields[column]) for column in _LABEL_COLUMNS])
    objects_by_frame = defaultdict(list)
    for (_, kitti_class), rows in rows_by_track.items():
        boxes: FloatArray = np.array(rows)[:, 1:5]
        if rng:
            boxes = add_box_noise(boxes, _FRAME_INTERVAL_S, rng)
        depth_by_frame = {int(row[0]): row[6] for row in rows}
        for (frame, *_, x, z, width_m, length_m, yaw), box in zip(rows, boxes, strict=True):
            earlier_depth_m = depth_by_frame.get(int(frame) - _DIFFERENCE_HALF_SPAN, np.nan)
            later_depth_m = depth_by_frame.get(int(frame) + _DIFFERENCE_HALF_SPAN, np.nan)
            closing_m = earlier_depth_m - later_depth_m
            ttc_s = z * 2 * _DIFFERENCE_HALF_SPAN * _FRAME_INTERVAL_S / closing_m if closing_m > 0 else np.nan
            along_m = abs(x * math.cos(yaw) - z * math.sin(yaw)) - length_m / 2
            across_m = abs(x * math.sin(yaw) + z * math.cos(yaw)) - width_m / 2
            ground_truth = GroundTruthObject(
                kitti_class=kitti_class,
                box=box,
                distance_m=math.hypot(x, z),
                surface_distance_m=math.hypot(max(along_m, 0), max(across_m, 0)),
                ttc_s=ttc_s,
            )
            objects_by_frame[int(frame)].append(ground_truth)
    return objects_by_frame


def _read_focal_px(calibration_path: Path) -> float:
    projection_line = next(line for line in read_text(calibration_path).splitlines() if line.startswith("P2"))
    return float(projection_line.split()[1])


def _infer_image_size(label_path: Path) -> tuple[int, int]:
    """The labels do not store the image size, but their boxes are clipped to it."""
    objects_by_frame = _read_labels(label_path, rng=None)
    max_x, max_y = np.max([each.box[2:] for objects in objects_by_frame.values() for each in objects], axis=0)
    return round(max_x) + 1, round(max_y) + 1


def estimate_hazards(directory: Path, file_name: str, rng: Generator | None) -> Iterator[EstimatePair]:
    """Yield each labelled box of a sequence with its hazard. There are no images, so camera rotation is unknown."""
    label_path = directory / "label" / file_name
    focal_px = _read_focal_px(directory / "calib" / file_name)
    objects_by_frame = _read_labels(label_path, rng)
    image_size = _infer_image_size(label_path)
    estimator = HazardEstimator(_CAMERA_HEIGHT_M)
    for frame_index in range(max(objects_by_frame) + 1):
        objects = objects_by_frame.get(frame_index, [])
        detections = Detections(
            boxes=np.array([each.box for each in objects]).reshape(-1, 4).clip(0, image_size * 2),
            scores=np.ones(len(objects)),
            labels=tuple(_DETECTOR_LABELS[each.kitti_class] for each in objects),
        )
        observation = Observation(frame_index * _FRAME_INTERVAL_S, image_size, focal_px, detections)
        hazard_by_box = {hazard.box: hazard for hazard in estimator.update(observation)}
        for ground_truth, box in zip(objects, detections.boxes.tolist(), strict=True):
            yield ground_truth, hazard_by_box.get(tuple(box))


def compute_relative_errors(pairs: Sequence[EstimatePair]) -> tuple[list[float], list[float]]:
    """Return the errors of distance (3 to 20 m) and time to contact (1 to 6 s). A missing estimate is infinite."""
    distance_errors = []
    ttc_errors = []
    for ground_truth, hazard in pairs:
        if 3 <= ground_truth.distance_m <= 20:
            distance_errors.append(abs(hazard.distance_m / ground_truth.distance_m - 1) if hazard else np.inf)
        if 1 <= ground_truth.ttc_s <= 6:
            ttc_errors.append(abs(hazard.ttc_s / ground_truth.ttc_s - 1) if hazard and hazard.ttc_s else np.inf)
    return distance_errors, ttc_errors


def compute_surface_errors(pairs: Sequence[EstimatePair]) -> list[float]:
    """Return the same boxes' distance errors against the nearest surface, to which guidance ranges a vehicle."""
    return [
        abs(hazard.distance_m / ground_truth.surface_distance_m - 1) if hazard else np.inf
        for ground_truth, hazard in pairs
        if 3 <= ground_truth.distance_m <= 20
    ]


def run_benchmark(directory: Path, seed: int) -> Iterator[str]:
    file_names = sorted(path.name for path in (directory / "label").glob("*.txt"))
    if not file_names:
        raise UserError(f"{directory} has no label/*.txt. Give a directory with KITTI's label and calib directories.")
    for condition, rng in (("True boxes", None), ("Simulated jitter", np.random.default_rng(seed))):
        groups = {file_name: list(estimate_hazards(directory, file_name, rng)) for file_name in file_names}
        all_pairs = [pair for pairs in groups.values() for pair in pairs]
        for kitti_class in _DETECTOR_LABELS:
            groups[kitti_class] = [pair for pair in all_pairs if pair[0].kitti_class == kitti_class]
        groups["all"] = all_pairs
        for title, pairs in groups.items():
            distance_errors, ttc_errors = compute_relative_errors(pairs)
            if distance_errors and ttc_errors:
                yield (
                    f"{condition}, {title}: median error {np.median(distance_errors):.1%} in distance "
                    f"({len(distance_errors)} boxes), {np.median(ttc_errors):.1%} in time to contact "
                    f"({len(ttc_errors)}); {np.median(compute_surface_errors(pairs)):.1%} to the nearest surface."
                )
