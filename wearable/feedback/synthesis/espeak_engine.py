"""Speech engine for Linux: one `espeak-ng` process per utterance, so the output depends only on the arguments."""

import subprocess
from pathlib import Path

from wearable.errors import UserError, describe_error

_TIMEOUT_S = 30.0


class EspeakEngine:
    def list_voices(self) -> list[tuple[str, str, str]]:
        rows = [line.split() for line in _run_espeak(["--voices"]).splitlines()[1:]]
        return [(file.lower(), tag, title.replace("_", " ")) for _, tag, _, title, file, *_ in rows]

    def synthesize_to_file(self, text: str, voice_id: str, wpm: int, path: Path) -> None:
        _run_espeak(["-v", voice_id, "-s", str(wpm), "-b", "1", "-w", str(path), "--stdin"], text)


def _run_espeak(arguments: list[str], input_text: str = "") -> str:
    """Return the standard output of `espeak-ng`. Text goes to standard input, so it is never parsed as an option."""
    try:
        process = subprocess.run(
            ["espeak-ng", *arguments],
            input=input_text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"No speech synthesiser works: {describe_error(error)}. Install espeak-ng.") from error
    if process.returncode:
        cause = " ".join(process.stderr.split()).rstrip(".") or f"exit status {process.returncode}"
        raise UserError(f"espeak-ng failed: {cause}. Try another voice.")
    return process.stdout
