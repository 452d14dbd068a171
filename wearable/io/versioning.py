"""The format-version check for every stored file and for the deployment protocol."""

import msgspec

from wearable.errors import UserError


class NewerFormatError(UserError):
    """The data has a later format version than this release can read."""


class _VersionHeader(msgspec.Struct):
    format: int


def check_format_version(version: int, supported_version: int, source: object) -> None:
    """`source` names the data in the error message, and is usually its path."""
    if version > supported_version:
        raise NewerFormatError(
            f"{source} was written by a newer release: it has format {version}, and this release reads up to "
            f"{supported_version}. Upgrade wearable."
        )


def decode_versioned_json[T](data: bytes | str, struct_type: type[T], supported_version: int, source: object) -> T:
    """Decode a JSON object that has an integer "format" field.

    The version is checked first, because a newer format may not fit `struct_type`. Raises `NewerFormatError`, or
    `msgspec.DecodeError` for any malformed data.
    """
    try:
        check_format_version(msgspec.json.decode(data, type=_VersionHeader).format, supported_version, source)
        return msgspec.json.decode(data, type=struct_type)
    except (RecursionError, UnicodeError) as error:
        raise msgspec.DecodeError(str(error)) from error
