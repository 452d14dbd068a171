"""`wearable demo`. It ignores the settings file, since the rendered scene has its own camera."""

import argparse
from pathlib import Path

from wearable.cli.options import add_recording_options
from wearable.config import Settings
from wearable.demo.scene import generate_demo_frames
from wearable.recording.recorder import OutputOptions
from wearable.runtime.offline import run_offline
from wearable.vision.inference.detector import Detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.set_defaults(handler=run_demo, video=Path("demo.mp4"))


def run_demo(events: Path | None, audio: Path | None, video: Path) -> None:
    outputs = OutputOptions(events=events, audio=audio, video=video, banner="rendered scene, not camera footage")
    outputs.validate_paths([])
    print("This street is rendered, not filmed, and no figure comes from it. The model and the guidance are real.")
    print(run_offline(generate_demo_frames(), Detector(), Settings(), outputs))
    print(f"Wrote {', '.join(map(str, outputs.paths))}.")
