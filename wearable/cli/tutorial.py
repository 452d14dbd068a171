"""`wearable tutorial`."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np

from wearable.cli.options import add_config_option, add_mute_option, parse_path
from wearable.cli.settings import list_input_paths, load_settings
from wearable.config import Settings
from wearable.devices.buttons import ButtonInput
from wearable.events import Button
from wearable.feedback.lessons import LESSONS, Lesson
from wearable.feedback.phrases import list_pack_texts
from wearable.feedback.renderer import CueRenderer, RenderedCue
from wearable.feedback.samples import SAMPLE_RATE, encode_wav, make_silence
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.outputs import WAV_AUDIO, check_outputs
from wearable.runtime.narrator import SENTENCE_PAUSE_S, Narrator
from wearable.runtime.stop_signals import handle_stop_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_tutorial)
    add_config_option(parser)
    parser.add_argument("--audio", type=parse_path, metavar="FILE.wav", help="write the lessons, and do not play them")
    add_mute_option(parser)


def run_tutorial(config: Path | None, audio: Path | None, mute: bool) -> None:
    settings = load_settings(config)
    if audio:
        check_outputs([(audio, WAV_AUDIO)], list_input_paths(settings, config))
        _write_lessons(CueRenderer(settings, list_pack_texts()), audio)
    else:
        _play_lessons(settings, mute)


def _render_lesson(renderer: CueRenderer, lesson: Lesson) -> list[RenderedCue]:
    return [renderer.render_narration(lesson.sentence), *map(renderer.render_cue, lesson.examples)]


def _play_lessons(settings: Settings, mute: bool) -> None:
    """The hush button skips the current lesson, and the describe button repeats it."""
    with (
        handle_stop_signals() as stop_event,
        closing(ButtonInput(settings.buttons)) as buttons,
        closing(Narrator(settings, mute)) as narrator,
    ):
        pressed_buttons: set[str] = set()

        def is_interrupted() -> bool:
            pressed_buttons.update(buttons.poll_presses() & {Button.HUSH, Button.DESCRIBE})
            return bool(pressed_buttons) or stop_event.is_set()

        lesson_index = 0
        while lesson_index < len(LESSONS) and not stop_event.is_set():
            pressed_buttons.clear()
            for rendered_cue in _render_lesson(narrator.renderer, LESSONS[lesson_index]):
                narrator.play_rendering(rendered_cue, is_interrupted)
                narrator.check_sound()
                if is_interrupted():
                    break
            if Button.DESCRIBE not in pressed_buttons:
                lesson_index += 1


def _write_lessons(renderer: CueRenderer, path: Path) -> None:
    stereo_pause = np.tile(make_silence(SENTENCE_PAUSE_S)[:, None], 2)
    with atomic_write(path) as temporary_path:
        segments = []
        for lesson in LESSONS:
            for rendered_cue in _render_lesson(renderer, lesson):
                print(rendered_cue.format_transcript())
                if rendered_cue.stereo is not None:
                    segments.append(rendered_cue.stereo)
                segments.append(stereo_pause)
        with wrap_write_errors(path):
            temporary_path.write_bytes(encode_wav(np.concatenate(segments), SAMPLE_RATE))
    print(f"Wrote {path}.")
