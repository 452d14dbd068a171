"""Render the settings schema as a commented settings file, or as the Markdown reference.

`python -m wearable.cli.settings_template` prints the reference.
"""

import textwrap

import msgspec
import tomli_w
from msgspec import inspect

from wearable.cli.settings import get_setting
from wearable.config import Settings
from wearable.io.toml import KeyInfo, list_keys

_FILE_HEADER = """\
# Settings for wearable run, tutorial, doctor and service.
# To change one, remove the number sign before its name, and edit its value.
"""
_COMMENT_WIDTH = 118


def render_settings_file(settings: Settings) -> str:
    """Defaults are written as comments, so that the file follows them when a later release changes them."""
    text = _FILE_HEADER
    for info in sorted(list_keys(Settings), key=lambda info: info.is_table or "." in info.key):  # Bare keys first.
        value = get_setting(settings, info.key)
        if not info.is_table:
            text += _render_entry(info, value)
        elif value is None:
            text += f"\n# For {info.key}, remove the number sign from the next line too.\n# [{info.key}]\n"
        else:
            text += f"\n[{info.key}]\n"
    return text


def render_settings_reference() -> str:
    rows = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    rows += [
        f"| `{info.key}` | {_describe_type(info)} | {_describe_default(info)} | {info.description} |"
        for info in list_keys(Settings)
        if not info.is_table
    ]
    return "\n".join(rows)


def _render_entry(info: KeyInfo, value: object) -> str:
    comment = f"{info.description} Value: {_describe_type(info).replace('`', '')}."
    comment = textwrap.fill(comment, _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# ")
    is_explicit = info.key == "version" or value not in (None, info.default)
    if value is None:
        value = info.default if info.example is None else info.example
    entry = tomli_w.dumps({info.key.rpartition(".")[2]: value})
    return f"\n{comment}\n{entry}" if is_explicit else f"\n{comment}\n# {entry}"


def _describe_type(info: KeyInfo) -> str:
    return " or ".join([f"`{choice}`" for choice in info.choices] or map(_describe_scalar_type, info.types))


def _describe_scalar_type(type_info: inspect.Type) -> str:
    match type_info:
        case inspect.IntType() | inspect.FloatType():
            name = "integer" if isinstance(type_info, inspect.IntType) else "number"
            if type_info.ge is None or type_info.le is None:
                return name
            return f"{name} from {type_info.ge:g} to {type_info.le:g}"
        case inspect.BoolType():
            return "`true` or `false`"
        case inspect.StrType():
            return "string"
    raise TypeError(f"Settings of type {type_info} have no description.")


def _describe_default(info: KeyInfo) -> str:
    if info.default is msgspec.NODEFAULT:
        return f"required in `[{info.key.partition('.')[0]}]`"
    if info.default is None:
        return "unset"
    return f"`{msgspec.json.encode(info.default).decode().strip('"')}`"


if __name__ == "__main__":
    print(render_settings_reference())
