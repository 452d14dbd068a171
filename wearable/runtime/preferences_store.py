"""Persistent button preferences, because the watchdog can restart the device in the middle of a walk."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import msgspec

from wearable.config import Preferences, Settings, Verbosity, Volume
from wearable.errors import UserError
from wearable.io.files import expand_path, make_directory, read_text, write_bytes_atomically
from wearable.io.versioning import NewerFormatError, decode_versioned_json

log = logging.getLogger("wearable")
FORMAT_VERSION = 1
_MAX_FILE_BYTES = 1 << 20


class _PreferencesFile(msgspec.Struct, frozen=True):
    """The schema of preferences.json. Each pair is the value in the settings, and the value chosen with the buttons."""

    format: int
    introduced: bool = False
    volume: tuple[Volume, Volume | None] | None = None
    verbosity: tuple[Verbosity, Verbosity | None] | None = None


class PreferencesStore:
    """Load the preferences, and save them on a background thread. A file error never stops or delays a run."""

    def __init__(self, settings: Settings) -> None:
        self._speech_settings = settings.speech
        self._executor = ThreadPoolExecutor(1, "preferences")
        # The XDG path on every platform, since existing files are there.
        state_directory = expand_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        self._path = state_directory / "wearable" / "preferences.json"
        self._is_newer_format = False
        self.initial_preferences = self._load_preferences()
        self._saved_preferences = self.initial_preferences

    def save_if_changed(self, preferences: Preferences) -> None:
        """A file that a newer release wrote is never replaced."""
        if preferences != self._saved_preferences and not self._is_newer_format:
            self._saved_preferences = preferences
            self._executor.submit(self._write_file, preferences)

    def close(self) -> None:
        self._executor.shutdown()

    def _load_preferences(self) -> Preferences:
        stored = self._read_file()
        return Preferences(
            introduced=stored.introduced,
            volume=_get_override(stored.volume, self._speech_settings.volume),
            verbosity=_get_override(stored.verbosity, self._speech_settings.verbosity),
        )

    def _read_file(self) -> _PreferencesFile:
        try:
            if self._path.exists():
                text = read_text(self._path, _MAX_FILE_BYTES)
                return decode_versioned_json(text, _PreferencesFile, FORMAT_VERSION, self._path)
        except NewerFormatError:
            self._is_newer_format = True
            self._warn_unused("was written by a newer release")
        except (OSError, UserError, msgspec.DecodeError):
            self._warn_unused("is unreadable")
        return _PreferencesFile(FORMAT_VERSION)

    def _warn_unused(self, cause: str) -> None:
        log.warning("%s %s, so the volume and the verbosity are those of the settings.", self._path, cause)

    def _write_file(self, preferences: Preferences) -> None:
        stored = _PreferencesFile(
            format=FORMAT_VERSION,
            introduced=preferences.introduced,
            volume=(self._speech_settings.volume, preferences.volume),
            verbosity=(self._speech_settings.verbosity, preferences.verbosity),
        )
        try:
            make_directory(self._path.parent)
            write_bytes_atomically(self._path, msgspec.json.encode(stored))
        except (OSError, UserError) as error:
            log.warning("The volume and the verbosity will not be kept after this run. %s", error)


def _get_override[T](stored_pair: tuple[T, T | None] | None, setting: T) -> T | None:
    """Return the value chosen with the buttons, unless `setting` has been edited since: the edit takes precedence."""
    if stored_pair is None:
        return None
    previous_setting, override = stored_pair
    return override if previous_setting == setting else None
