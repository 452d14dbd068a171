"""`wearable replay`."""

import argparse
from pathlib import Path

from wearable.cli.options import add_events_option, parse_path
from wearable.errors import UserError
from wearable.recording.flight.playback import ReplaySection, replay_segments
from wearable.recording.flight.segments import list_segments
from wearable.recording.recorder import OutputOptions, open_recorder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=replay_flight_log)
    parser.add_argument(
        "log_path", type=parse_path, metavar="DIRECTORY", help="from wearable run --flight, or one of its files"
    )
    add_events_option(parser)


def replay_flight_log(log_path: Path, events: Path | None) -> int:
    """Return exit status 1 if any step's cues differ from the recorded ones."""
    segment_paths = list(list_segments(log_path).values()) if log_path.is_dir() else [log_path]
    outputs = OutputOptions(events=events)
    outputs.validate_paths(segment_paths)
    section: ReplaySection | None = None
    is_first_step = False
    cue_count = 0
    mismatch_count = 0
    with open_recorder(outputs) as recorder:
        for item in replay_segments(segment_paths):
            if isinstance(item, ReplaySection):
                section = item
                is_first_step = True
                continue
            assert section is not None
            if is_first_step:
                print(_format_heading(section, item.now))
                is_first_step = False
            cue_count += len(item.cues)
            for cue in item.cues:
                recorder.record_cue(section.renderer.render_cue(cue))
            if not item.matches_recording:
                mismatch_count += 1
                captions = "; ".join(section.renderer.render_cue(cue).format_caption() for cue in item.recorded_cues)
                print(f"{item.now:.1f} s, differs from the log, which has {captions or 'no cue'}")
        if section is None:
            raise UserError(f"{log_path} holds no flight log. Give the directory that wearable run had as --flight.")
    if mismatch_count:
        print(f"Cues: {cue_count}. Steps that differ from the log: {mismatch_count}.")
        return 1
    print(f"Cues: {cue_count}. All are as recorded.")
    return 0


def _format_heading(section: ReplaySection, first_step_t: float) -> str:
    header = section.header
    starts_mid_run = header.first_step_index > 0
    start = f"{first_step_t:.1f} s" if starts_mid_run else "its start"
    heading = f"The walk of {header.started_at}, from {start}."
    if not section.has_same_guidance:
        heading += f" It was recorded with other guidance, of release {header.release}, so cues may differ."
    is_state_restored = section.has_same_guidance and bool(header.engine_snapshot)
    if starts_mid_run and not is_state_restored:
        heading += " Guidance starts here without its earlier state."
    return heading
