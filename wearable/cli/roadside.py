"""`wearable roadside`."""

import argparse
import logging
import os
import stat
import sys
from pathlib import Path
from typing import BinaryIO

import cv2

from wearable.cli.options import parse_path
from wearable.errors import EXIT_USAGE_ERROR, UserError
from wearable.io.files import expand_path
from wearable.io.outputs import JPEG_IMAGE, PNG_IMAGE, OutputKind, check_outputs
from wearable.roadside.cameras import SiteCamera, create_site_cameras
from wearable.roadside.groups import MOBILITY_CLASSES, MobilityGroup, find_missing_classes, map_classes_to_groups
from wearable.roadside.loops import replay_recordings, run_live
from wearable.roadside.phase_sources import RecordedPhaseSource, StreamPhaseSource
from wearable.roadside.preview import write_preview
from wearable.roadside.site import SiteConfig, read_site_config
from wearable.roadside.site_controller import SiteController
from wearable.runtime.stop_signals import handle_stop_signals
from wearable.vision.inference.detector import Detector

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_roadside)
    add_argument = parser.add_argument
    add_argument(
        "--site",
        dest="site_path",
        type=parse_path,
        required=True,
        metavar="FILE.toml",
        help="the site's layout",
    )
    add_argument(
        "--phases",
        dest="phases_path",
        type=parse_path,
        metavar="FILE.jsonl",
        help="the signal's phase as JSON lines, from a recording or a named pipe; standard input by default",
    )
    add_argument(
        "--preview",
        dest="preview_path",
        type=parse_path,
        metavar="FILE.png",
        help="draw the polygons over a frame, and exit",
    )
    add_argument("--realtime", action="store_true", help="play recordings at their own speed, with the GPIO lines")


def run_roadside(site_path: Path, phases_path: Path | None, preview_path: Path | None, realtime: bool) -> int:
    site = read_site_config(site_path, allow_missing_polygons=preview_path is not None)
    cameras = create_site_cameras(site, site_path.parent)
    detector, groups = _load_detector(site, site_path.parent)
    if preview_path:
        camera_sources = [camera.settings.source for camera in cameras]
        check_outputs([(preview_path, _get_preview_kind(preview_path))], [site_path, phases_path, *camera_sources])
        errors = write_preview(cameras, detector, groups, preview_path)
        for error in errors:
            log.error("%s", error)
        return EXIT_USAGE_ERROR if errors else 0
    _run_controller(site, cameras, detector, groups, phases_path, realtime)
    has_skipped_frames = any(camera.recording.skipped_frame_count for camera in cameras if camera.recording)
    return EXIT_USAGE_ERROR if has_skipped_frames else 0


def _get_preview_kind(path: Path) -> OutputKind:
    for kind in (PNG_IMAGE, JPEG_IMAGE):
        if path.suffix.lower() in kind.suffixes:
            return kind
    raise UserError(f"The preview {path} must end in .png or .jpg. Rename it.")


def _run_controller(
    site: SiteConfig,
    cameras: list[SiteCamera],
    detector: Detector,
    groups: dict[str, MobilityGroup],
    phases_path: Path | None,
    realtime: bool,
) -> None:
    for camera in cameras:
        if camera.recording:
            camera.check_polygon_bounds(camera.read_first_frame())
    site_controller = SiteController(site, groups)
    are_cameras_recorded = all(camera.recording for camera in cameras)
    if are_cameras_recorded and not realtime:
        recorded_phases = _PhaseInput(phases_path).read_recording(list(site_controller.controllers))
        _warn_of_missing_classes(site, detector)
        replay_recordings(site_controller, cameras, detector, recorded_phases)
        return
    crossings_without_pin = [crossing.name for crossing in site.crossing if crossing.pins.green is None]
    if phases_path and not crossings_without_pin:
        raise UserError("Every crossing reads its phase from a green pin. Leave out --phases, or remove those pins.")
    phase_source = None
    if crossings_without_pin:
        phase_source = _PhaseInput(phases_path).open_live(crossings_without_pin, are_cameras_recorded)
    _warn_of_missing_classes(site, detector)
    with handle_stop_signals() as stop_event:
        run_live(site, site_controller, cameras, detector, phase_source, stop_event)


def _load_detector(site: SiteConfig, base_directory: Path) -> tuple[Detector, dict[str, MobilityGroup]]:
    """Also returns the mobility group of each class. A relative model path is resolved against `base_directory`."""
    cv2.setNumThreads(site.detector.threads)
    model_name = site.detector.model
    model_path = base_directory / expand_path(model_name)
    is_path = bool(model_path.suffix) or model_path.is_file()
    detector = Detector(model_path if is_path else model_name, site.detector.threads, site.detector.min_score)
    if not (groups := map_classes_to_groups(detector.info.classes)):
        remedy = "Give thermal, or a model with the class person."
        raise UserError(f"The model {model_name} has no class for people. {remedy}")
    return detector, groups


def _warn_of_missing_classes(site: SiteConfig, detector: Detector) -> None:
    if missing_classes := find_missing_classes(detector.info.classes):
        description = "the mobility classes"
        if len(missing_classes) < len(MOBILITY_CLASSES):
            description += f" {', '.join(missing_classes)}"
        log.warning(
            "The model %s lacks %s. Green is extended for anyone still on the crossing, by at most %d s.",
            site.detector.model,
            description,
            site.rules.get_max_extension_s("anyone"),
        )


class _PhaseInput:
    """The file or pipe of --phases, or else standard input."""

    def __init__(self, path: Path | None) -> None:
        self._path = None if path == Path("-") else path
        self._origin = str(self._path or "standard input")
        if path is None and (sys.stdin is None or sys.stdin.isatty()):
            raise UserError(
                "Nothing gives the signal's phase. Give --phases, pipe its lines in, or set green pins for a live run."
            )

    def read_recording(self, crossing_names: list[str]) -> RecordedPhaseSource:
        with self._open_stream() as stream:
            return RecordedPhaseSource(stream, self._origin, crossing_names)

    def open_live(
        self, crossing_names: list[str], are_cameras_recorded: bool
    ) -> RecordedPhaseSource | StreamPhaseSource:
        file_status = self._path.stat() if self._path else os.fstat(0)
        if not stat.S_ISREG(file_status.st_mode):
            return StreamPhaseSource(self._open_stream, self._origin, crossing_names)
        if not are_cameras_recorded:
            raise UserError(f"{self._origin} is a recording, and a camera is live. Pipe the live phase in instead.")
        return self.read_recording(crossing_names)

    def _open_stream(self) -> BinaryIO:
        # Not sys.stdin itself: the interpreter aborts at exit if a thread is blocked reading that.
        return self._path.open("rb") if self._path else open(0, "rb", closefd=False)
