"""`wearable run`."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from wearable.cli.options import COUNTRY_HELP, MODEL_HELP, add_config_option, add_mute_option, add_recording_options
from wearable.cli.settings import apply_options, list_input_paths, load_settings
from wearable.config import Settings
from wearable.devices.cameras.discovery import is_camera_source
from wearable.errors import EXIT_USAGE_ERROR, UserError
from wearable.recording.recorder import OutputOptions
from wearable.runtime.camera_inputs import open_cameras
from wearable.runtime.heap import limit_malloc_arenas
from wearable.runtime.live import run_live
from wearable.runtime.offline import run_offline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_guidance)
    add_argument = parser.add_argument
    add_argument("--source", help="picamera, a camera number or device, a stream URL, a video or a directory of frames")
    add_argument("--model", help=f"{MODEL_HELP}; by default, the one that suits the source")
    add_argument(
        "--thermal", metavar="SOURCE", help="a thermal camera or recording beside the visible one; auto finds one"
    )
    add_argument("--imgsz", type=int, metavar="PX", help="the longer side of the detector's input (the model's)")
    add_config_option(parser)
    add_argument("--hfov", type=float, metavar="DEG", help="the horizontal field of view")
    add_argument("--thermal-hfov", type=float, metavar="DEG", help="the same for --thermal")
    add_argument("--fps", type=float, help="the frame rate of a source that has no timestamps (30)")
    add_argument("--country", metavar="CC", help=COUNTRY_HELP)
    add_recording_options(parser)
    add_argument("--realtime", action="store_true", help="play a recording at its own speed, with sound and vibration")
    add_mute_option(parser)
    add_argument("--flight", metavar="DIRECTORY", help="keep a flight log, without images, for bug reports")


def run_guidance(
    config: Path | None,
    events: Path | None,
    audio: Path | None,
    video: Path | None,
    realtime: bool,
    mute: bool,
    **setting_options: object,
) -> int:
    """Return exit status 2 if any frame could not be read."""
    limit_malloc_arenas()
    settings = apply_options(load_settings(config), setting_options)
    settings = _drop_unpaired_thermal_camera(settings, setting_options)
    outputs = OutputOptions(events=events, audio=audio, video=video)
    outputs.validate_paths(list_input_paths(settings, config))
    cameras = open_cameras(settings, is_model_explicit=setting_options.get("model") is not None)
    source, detector = cameras[0]
    thermal = cameras[1] if len(cameras) > 1 else None
    if realtime or any(camera.source.is_live for camera in cameras):
        run_live(source, detector, settings, outputs, mute, thermal)
    elif setting_options.get("flight"):
        raise UserError("--flight records a live run. Add --realtime, or send the recording itself.")
    else:
        thermal_input = (thermal.source.read_frames(), thermal.detector) if thermal else None
        print(run_offline(source.read_frames(), detector, settings, outputs, thermal_input))
    return EXIT_USAGE_ERROR if any(camera.source.skipped_frame_count for camera in cameras) else 0


def _drop_unpaired_thermal_camera(settings: Settings, options: dict[str, object]) -> Settings:
    """A recording given as --source shows another scene than the device's live thermal camera, so do not fuse them."""
    is_recording_option = options.get("source") is not None and not is_camera_source(settings.camera.source)
    is_thermal_from_file = options.get("thermal") is None and settings.thermal.source is not None
    if is_recording_option and is_thermal_from_file and is_camera_source(settings.thermal.source):
        print("The source is a recording, so the thermal camera in the settings is not used.", flush=True)
        return replace(settings, thermal=replace(settings.thermal, source=None))
    return settings
