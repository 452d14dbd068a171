"""Read a TOML file into a validated struct, with one-line errors that name the key."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from wearable.errors import UserError
from wearable.io.files import read_text
from wearable.io.versioning import check_format_version

MAX_TOML_BYTES = 1 << 20
_MAX_PROBLEM_LENGTH = 200


class ConfigSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table. Unknown keys are rejected, since a misspelt one would silently have no effect."""


@dataclass(frozen=True, kw_only=True)
class KeyInfo:
    key: str
    """The dotted path from the top-level table, such as camera.hfov_deg."""
    types: tuple[inspect.Type, ...]
    """The members of the field's union type, without None."""
    default: object
    description: str = ""
    example: object = None

    @property
    def is_table(self) -> bool:
        return any(isinstance(member, inspect.StructType) for member in self.types)

    @property
    def choices(self) -> tuple[object, ...]:
        return tuple(
            value for member in self.types if isinstance(member, inspect.LiteralType) for value in member.values
        )


def read_toml[T: ConfigSection](path: Path, struct_type: type[T]) -> T:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        table = tomllib.loads(text)
        _check_version(table, struct_type, path)
        return convert_table(table, struct_type, origin=str(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {_truncate_message(str(error))}. Correct that line.") from error
    except RecursionError as error:
        raise UserError(f"{path} nests tables or arrays hundreds of levels deep. Is it the right file?") from error
    except ValueError as error:  # Python's limit on the digits of an integer.
        raise UserError(f"{path} has a number with thousands of digits. Correct that value.") from error


def convert_table[T: ConfigSection](table: dict[str, Any], struct_type: type[T], origin: str) -> T:
    """Validate `table`. `origin` is the file or command-line option that an error message names."""
    try:
        return msgspec.convert(table, struct_type)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).replace("`", "").partition(" - at $.")
        raise UserError(f"{origin}: {_explain_problem(_truncate_message(problem), location, struct_type)}") from error


def list_keys(struct_type: type[ConfigSection]) -> list[KeyInfo]:
    """List every key in declaration order, each table followed by its own keys."""
    return list(_iterate_keys(inspect.type_info(struct_type), prefix=""))


def _check_version(table: dict[str, Any], struct_type: type[ConfigSection], path: Path) -> None:
    """Check this first, so that a newer release's keys are not reported as misspellings."""
    current_version = next((info.default for info in list_keys(struct_type) if info.key == "version"), None)
    version = table.get("version")
    if isinstance(current_version, int) and isinstance(version, int):
        check_format_version(version, current_version, path)


def _iterate_keys(type_info: inspect.Type, prefix: str) -> Iterator[KeyInfo]:
    if isinstance(type_info, inspect.VarTupleType):  # An array of tables.
        yield from _iterate_keys(type_info.item_type, prefix)
    if not isinstance(type_info, inspect.StructType):
        return
    for field in type_info.fields:
        schema = (field.type.extra_json_schema or {}) if isinstance(field.type, inspect.Metadata) else {}
        info = KeyInfo(
            key=prefix + field.encode_name,
            types=tuple(_iterate_union_members(field.type)),
            default=field.default,
            description=schema.get("description", ""),
            example=schema.get("examples", [None])[0],
        )
        yield info
        for member in info.types:
            yield from _iterate_keys(member, f"{info.key}.")


def _iterate_union_members(type_info: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(type_info, inspect.Metadata):
        yield from _iterate_union_members(type_info.type)
    elif isinstance(type_info, inspect.UnionType):
        for member in type_info.types:
            yield from _iterate_union_members(member)
    elif not isinstance(type_info, inspect.NoneType):
        yield type_info


def _explain_problem(problem: str, location: str, struct_type: type[ConfigSection]) -> str:
    """Reword msgspec's `problem`. `location` is its dotted key, which may include array indices."""
    choices_by_key = {info.key: info.choices for info in list_keys(struct_type)}
    key = re.sub(r"\[\d+\]", "", location)
    if match := re.search("unknown field (.*)", problem, re.DOTALL):
        field_name = match[1]
        unknown_key = f"{key}.{field_name}".lstrip(".")
        keys_in_other_tables = [known for known in choices_by_key if known.rpartition(".")[2] == field_name]
        suggestions = keys_in_other_tables or difflib.get_close_matches(unknown_key.lower(), choices_by_key, 1, 0)
        return f"there is no setting {unknown_key!r}. Did you mean '{suggestions[0]}'?"
    if re.fullmatch(r"Expected (int|float)( \| null)?, got str", problem):
        return f"{location} must be a number. Write it without quotes or a unit, and with a decimal point."
    if choices := choices_by_key.get(key):
        return f"{location} has an invalid value. Use {' or '.join(map(repr, choices))}."
    return f"{location or 'a setting'} is invalid. {problem[0].upper()}{problem[1:]}."


def _truncate_message(problem: str) -> str:
    """Library messages quote the key or value, which may be as long as the file."""
    if len(problem) <= _MAX_PROBLEM_LENGTH:
        return problem
    return f"{problem[: _MAX_PROBLEM_LENGTH // 2]}...{problem[-_MAX_PROBLEM_LENGTH // 2 :]}"
