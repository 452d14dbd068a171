"""Speech engine for macOS and Windows, through pyttsx3."""

import threading
from pathlib import Path

from wearable.errors import UserError, describe_error

_TIMEOUT_S = 5.0


class Pyttsx3Engine:
    def __init__(self) -> None:
        try:
            import pyttsx3  # Not installed on Linux.

            self._engine = pyttsx3.init()
        except Exception as error:  # Each system's driver has its own exception types.
            raise UserError(f"No speech synthesiser works: {describe_error(error)}. Use a Piper voice.") from error

    def list_voices(self) -> list[tuple[str, str, str]]:
        voices = self._engine.getProperty("voices")
        return [(voice.id, str(voice.languages[0]), voice.name) for voice in voices if voice.languages]

    def synthesize_to_file(self, text: str, voice_id: str, wpm: int, path: Path) -> None:
        """Run the event loop for one utterance; if several are queued, pyttsx3 writes only the last."""
        engine = self._engine
        finished_event = threading.Event()
        errors: list[Exception] = []
        listeners = [
            engine.connect("finished-utterance", lambda **_: finished_event.set()),
            engine.connect("error", lambda exception, **_: errors.append(exception)),
        ]
        engine.setProperty("voice", voice_id)
        engine.setProperty("rate", wpm)
        engine.save_to_file(text, str(path))
        engine.runAndWait()
        finished_event.wait(_TIMEOUT_S)  # `runAndWait` may return before synthesis has finished.
        for listener in listeners:
            engine.disconnect(listener)
        if errors:  # Otherwise synthesis would continue with the previous voice.
            raise UserError(f"The voice {voice_id} failed: {describe_error(errors[0])}. Try another voice.")
