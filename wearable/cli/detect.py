"""`wearable detect`."""

import argparse
import json
import logging
from collections import deque
from functools import cache, partial
from pathlib import Path

from wearable.cli.options import MODEL_HELP, parse_name_or_path, parse_path, parse_score, parse_thread_count
from wearable.config import CrossingSettings, DetectorSettings, ThermalSettings, WalkwaySettings
from wearable.errors import EXIT_USAGE_ERROR, UserError
from wearable.guidance.config import GuidanceConfig
from wearable.io.images import convert_to_bgr, list_images, read_image_or_counts
from wearable.io.masks import MaskWriter
from wearable.messages import CameraModality, Detections, FloatArray, ImageArray
from wearable.vision.camera_kind import AMBIGUOUS_GREY_MESSAGE, MISMATCH_MESSAGES, infer_camera_kind, is_ambiguous_grey
from wearable.vision.crossing.crosswalk import detect_crosswalk_in_photo
from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable.vision.crossing.signal_reader import summarize_signals
from wearable.vision.inference.detector import Detector
from wearable.vision.walkway.segmenter import WalkwaySegmenter, classify_cells, decode_mask
from wearable.walkway_messages import ClassMask

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=detect_in_images)
    add_argument = parser.add_argument
    add_argument("paths", nargs="+", type=parse_path, metavar="IMAGE_OR_DIRECTORY")
    add_argument("--model", type=parse_name_or_path, help=f"{MODEL_HELP}; by default, the one that suits each image")
    add_argument(
        "--signal-model",
        type=parse_name_or_path,
        default="signals",
        metavar="MODEL",
        help="signals, or an ONNX file of that recipe",
    )
    add_argument(
        "--walkway-masks",
        type=parse_path,
        metavar="DIRECTORY",
        help="also write STEM.png for each image, with the walkway class of each pixel, from 0 to 9",
    )
    add_argument(
        "--walkway-model", type=parse_name_or_path, metavar="MODEL", help="walkway, or an ONNX file of that recipe"
    )
    add_argument(
        "--conf",
        type=parse_score,
        default=GuidanceConfig().hazards.warning.min_track_score,
        help="the lowest score to report (%(default)s, from which guidance trusts a detection)",
    )
    add_argument("--threads", type=parse_thread_count, default=1, help="CPU threads (1)")
    add_argument("--json", dest="as_json", action="store_true", help="print one line of JSON for each image")


def detect_in_images(
    paths: list[Path],
    model: str | None,
    signal_model: str,
    walkway_masks: Path | None,
    walkway_model: str | None,
    conf: float,
    threads: int,
    as_json: bool,
) -> int:
    """An unreadable image is reported and the others are still processed. The exit status is then 2."""
    selector = _DetectorSelector(model, threads, conf)
    read_signals = load_signal_reader(signal_model)
    if walkway_model and not walkway_masks:
        raise UserError("--walkway-model goes with --walkway-masks. Add that option with a directory.")
    segmenter = WalkwaySegmenter(walkway_model or WalkwaySettings().model, threads)
    crosswalk_network = load_crosswalk_network(CrossingSettings().crosswalk_model)
    mask_writer = MaskWriter(walkway_masks) if walkway_masks else None
    format_result = _format_json if as_json else _format_text
    pending_paths = deque(paths)
    exit_status = 0
    should_report_grey = model is None
    while pending_paths:
        path = pending_paths.popleft()
        try:
            if path.is_dir():
                pending_paths.extendleft(reversed(list_images(path, recursive=True, report_skipped=True)))
                continue
            pixels = read_image_or_counts(path)
            image_modality = infer_camera_kind(pixels)
            detector = selector.select_detector(path, image_modality)
            if should_report_grey and image_modality is None and is_ambiguous_grey(pixels):
                log.warning("%s: %s", path, AMBIGUOUS_GREY_MESSAGE)
                should_report_grey = False
            is_thermal = "thermal" in (detector.info.camera, image_modality)
            signal = "unknown"
            has_crosswalk = False
            walkway = _LazyWalkwayMask(segmenter)
            if not is_thermal:
                image = convert_to_bgr(pixels)
                signal = summarize_signals(read_signals(image))
                has_crosswalk = detect_crosswalk_in_photo(crosswalk_network, image, walkway.segment) is not None
            print(format_result(path, detector(pixels), signal, has_crosswalk), flush=True)
            if mask_writer:
                logits = walkway.get_logits(convert_to_bgr(pixels))
                mask_writer.write_mask(path, decode_mask(logits, (pixels.shape[1], pixels.shape[0])))
        except UserError as error:
            log.error("%s", error)
            exit_status = EXIT_USAGE_ERROR
    return exit_status


class _LazyWalkwayMask:
    """The walkway network's result for one image. The network runs at the first request, and never again."""

    def __init__(self, segmenter: WalkwaySegmenter) -> None:
        self._segmenter = segmenter
        self._logits: FloatArray | None = None

    def get_logits(self, image: ImageArray) -> FloatArray:
        if self._logits is None:
            self._logits = self._segmenter.compute_logits(image)
        return self._logits

    def segment(self, image: ImageArray) -> ClassMask:
        return classify_cells(self.get_logits(image))


class _DetectorSelector:
    """Use the model given as --model, or without one the shipped model for each image's modality."""

    def __init__(self, model: str | None, threads: int, conf: float) -> None:
        self._load_detector = cache(partial(Detector, threads=threads, conf=conf))
        self._is_model_explicit = model is not None
        self._default_detector = self._load_detector(DetectorSettings().model if model is None else model)
        self._has_reported_mismatch = False

    def select_detector(self, path: Path, image_modality: CameraModality | None) -> Detector:
        """`image_modality` is None if it is ambiguous. Only the first image of the other modality is reported."""
        default_modality = self._default_detector.info.camera
        if image_modality in (None, default_modality):
            return self._default_detector
        if self._is_model_explicit:
            detector = self._default_detector
            message = MISMATCH_MESSAGES[default_modality]
        else:
            detector = self._load_detector(ThermalSettings().model)
            message = "Thermal images such as this one get the thermal model. --model chooses another."
        if not self._has_reported_mismatch:
            log.warning("%s: %s", path, message)
            self._has_reported_mismatch = True
        return detector


def _format_json(path: Path, detections: Detections, signal: str, has_crosswalk: bool) -> str:
    rows = zip(detections.labels, detections.scores.tolist(), detections.boxes.tolist(), strict=True)
    records = [
        {"label": label, "score": round(score, 4), "box": [round(value, 1) for value in box]}
        for label, score, box in rows
    ]
    return json.dumps({"file": str(path), "detections": records, "signal": signal, "crosswalk": has_crosswalk})


def _format_text(path: Path, detections: Detections, signal: str, has_crosswalk: bool) -> str:
    lines = [f"{path}: {len(detections)} found" if len(detections) else f"{path}: nothing recognised"]
    for label, score, (x1, y1, x2, y2) in zip(detections.labels, detections.scores, detections.boxes, strict=True):
        lines.append(f"  {label}, score {score:.2f}, from {x1:.0f},{y1:.0f} to {x2:.0f},{y2:.0f}")
    if signal != "unknown":
        lines.append("  pedestrian signal: " + signal.replace("dont_", "don't "))
    if has_crosswalk:
        lines.append("  crosswalk")
    return "\n".join(lines)
