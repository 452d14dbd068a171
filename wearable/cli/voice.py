"""`wearable voice`."""

import argparse
from pathlib import Path

import tomli_w

from wearable.cli.options import make_range_parser, parse_path
from wearable.cli.settings import get_user_settings_path
from wearable.errors import UserError
from wearable.feedback.language import LANGUAGES
from wearable.feedback.synthesis.fragments import Synthesizer, measure_speech_rate_wpm, synthesize_fragments
from wearable.feedback.synthesis.system_voice import SystemVoice, list_system_voices
from wearable.feedback.voice_pack import write_voice_pack
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.outputs import VOICE_PACK, check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=make_voice_pack)
    add_argument = parser.add_argument
    add_argument(
        "piper_path", nargs="?", type=parse_path, metavar="VOICE.onnx", help="a Piper voice; by default, the system's"
    )
    add_argument("--out", dest="output_path", type=parse_path, metavar="FILE.zip", help="the pack to write")
    add_argument("--language", metavar="CODE", help=f"one of {', '.join(LANGUAGES)} (the voice's own, or en)")
    add_argument("--voice", dest="voice_name", metavar="NAME", help="one of the system's voices")
    add_argument("--list", dest="list_only", action="store_true", help="list the system's voices, and write nothing")
    add_argument(
        "--rate",
        dest="rate_wpm",
        type=make_range_parser(int, 120, 500),
        metavar="WPM",
        help="words a minute, 120 to 500 (the voice's own)",
    )
    add_argument(
        "--speed", type=make_range_parser(float, 0.5, 3), help="a multiple of the voice's own rate, in place of --rate"
    )


def make_voice_pack(
    piper_path: Path | None,
    output_path: Path | None,
    language: str | None,
    voice_name: str | None,
    list_only: bool,
    rate_wpm: int | None,
    speed: float | None,
) -> None:
    if language is not None:
        language = _parse_language(language)
    if list_only:
        _print_system_voices(language)
        return
    if output_path is None:
        raise UserError("Name the pack to write, as in --out mine.zip.")
    if rate_wpm and speed:
        raise UserError("--rate and --speed both set the speech rate. Give one of them.")
    if piper_path and voice_name:
        raise UserError("A Piper voice and --voice both name the voice. Give one of them.")
    check_outputs([(output_path, VOICE_PACK)], [piper_path, f"{piper_path}.json"] if piper_path else [])
    synthesizer = _load_piper_voice(piper_path) if piper_path else SystemVoice(language, voice_name)
    if language not in (None, synthesizer.language):
        voice = piper_path or voice_name
        raise UserError(f"{voice} speaks {synthesizer.language}, not {language}. Choose another voice.")
    with atomic_write(output_path) as temporary_path:  # Entered first, so that a bad path fails before synthesis.
        fragments = synthesize_fragments(synthesizer, rate_wpm, speed or 1.0)
        with wrap_write_errors(output_path):
            write_voice_pack(
                temporary_path, fragments, synthesizer.sample_rate, synthesizer.credit, synthesizer.language
            )
    measured_wpm = measure_speech_rate_wpm(lambda english: len(fragments[english]) / synthesizer.sample_rate)
    contents = f"{len(fragments)} phrases in {synthesizer.language}, at {measured_wpm:.0f} words a minute"
    print(f"Wrote {output_path}: {contents}.")
    if synthesizer.language != "en":
        print("The phrases are model-translated, and no native speaker has checked them.")
    toml_entry = tomli_w.dumps({"voice": str(output_path.absolute())}).strip()
    print(f"To use it, put {toml_entry} under [speech] in {get_user_settings_path()}.")


def _parse_language(tag: str) -> str:
    """Reduce a tag such as de_AT or zh-Hans to its language code."""
    code = tag.lower().replace("_", "-").partition("-")[0]
    if code not in LANGUAGES:
        raise UserError(f"There are no phrases in {code!r}. Use --language with one of {', '.join(LANGUAGES)}.")
    return code


def _print_system_voices(language: str | None) -> None:
    for voice_name, (code, title) in list_system_voices().items():
        if language in (None, code):
            print(f"{voice_name}: {title}, language {code}")


def _load_piper_voice(path: Path) -> Synthesizer:
    from wearable.feedback.synthesis.piper_voice import PiperVoice  # Needs the piper extra.

    return PiperVoice(path)
