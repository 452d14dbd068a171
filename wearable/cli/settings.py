"""Resolve a command's settings: the settings file in effect, then the command-line options that override it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from wearable.config import Settings
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.toml import convert_table, read_toml

SETTINGS_FILE_NAME = "settings.toml"
PATH_KEYS = (
    "camera.source",
    "thermal.source",
    "thermal.model",
    "detector.model",
    "crossing.signal_model",
    "crossing.crosswalk_model",
    "walkway.model",
    "speech.voice",
    "flight.folder",
)
"""Keys whose value may be the path of a file or directory."""
_KEY_BY_OPTION = {
    "source": "camera.source",
    "hfov": "camera.hfov_deg",
    "height": "camera.height_m",
    "fps": "camera.folder_fps",
    "model": "detector.model",
    "imgsz": "detector.input_size",
    "thermal": "thermal.source",
    "thermal_hfov": "thermal.hfov_deg",
    "country": "country",
    "flight": "flight.folder",
}


def get_user_settings_path() -> Path:
    """Return $XDG_CONFIG_HOME/wearable/settings.toml, or the platform's equivalent. It may not exist."""
    return platformdirs.user_config_path("wearable", appauthor=False) / SETTINGS_FILE_NAME


def find_settings_path(config: Path | None) -> Path | None:
    """Return the settings file in effect, given the value of --config, or None if the built-in defaults apply."""
    if config is not None:
        return config
    user_path = get_user_settings_path()
    # A dangling symbolic link must be reported as unreadable, not treated as "no settings".
    return user_path if user_path.exists(follow_symlinks=False) else None


def load_settings(config: Path | None) -> Settings:
    """Read the settings in effect, given the value of --config, and print which file they came from."""
    if path := find_settings_path(config):
        settings = read_settings(path)
        print(f"Using the settings in {path}.", flush=True)
        return settings
    if Path(SETTINGS_FILE_NAME).is_file():
        print(
            f"Using the default settings. To use ./{SETTINGS_FILE_NAME}, move it to {get_user_settings_path()}, "
            "or pass it to --config.",
            flush=True,
        )
    return Settings()


def read_settings(path: Path) -> Settings:
    return _normalize_settings(read_toml(path, Settings), origin=str(path))


def apply_options(settings: Settings, options: Mapping[str, object]) -> Settings:
    """Override `settings` with each option that is not None, under the same validation as the file."""
    for name, value in options.items():
        if value is not None:
            origin = f"--{name.replace('_', '-')} {value}"
            settings = _normalize_settings(replace_setting(settings, _KEY_BY_OPTION[name], value, origin), origin)
    return settings


def list_input_paths(settings: Settings, config: Path | None) -> list[Path]:
    """List the settings file and every path in it, for the overwrite guard. Some may be names, not files."""
    values = [find_settings_path(config), *(get_setting(settings, key) for key in PATH_KEYS)]
    return [Path(value) for value in values if value and isinstance(value, str | Path)]


def get_setting(settings: Settings, key: str) -> object:
    """Return the value of a dotted `key`, or None if its table is absent."""
    value: object = settings
    for name in key.split("."):
        value = None if value is None else getattr(value, name)
    return value


def replace_setting(settings: Settings, key: str, value: object, origin: str) -> Settings:
    """Return a validated copy with a dotted `key` changed. `origin` is what an error message names."""
    root_table: dict[str, Any] = msgspec.to_builtins(settings)
    table_name, _, field_name = key.rpartition(".")
    table = root_table[table_name] if table_name else root_table
    table[field_name] = value
    return convert_table(root_table, Settings, origin)


def _normalize_settings(settings: Settings, origin: str) -> Settings:
    """Expand ~ in paths and reduce the country to its code.

    This is not part of the schema, so that a flight log opens whatever country its header holds.
    """
    for key in PATH_KEYS:
        value = get_setting(settings, key)
        if isinstance(value, str) and "\0" in value:
            raise UserError(f"{origin}: {key} contains a NUL character. Put a Windows path in single quotes.")
        if isinstance(value, str) and value.startswith("~"):
            settings = replace_setting(settings, key, str(expand_path(value).absolute()), origin)
    if settings.country is not None:
        from wearable.countries import find_country_code  # Loads a database, so only when it is needed.

        if (code := find_country_code(settings.country)) is None:
            remedy = "Give a two-letter ISO 3166 code, such as GB or US."
            raise UserError(f"{origin}: country {settings.country[:60]!r} is not a known country. {remedy}")
        settings = replace_setting(settings, "country", code, origin)
    return settings
