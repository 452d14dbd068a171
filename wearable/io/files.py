"""Size-limited reads and the atomic write. Every failure is a `UserError` that names the file."""

import os
import stat
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from wearable.errors import UserError, describe_error

MAX_TEXT_BYTES = 64 << 20
DEFAULT_FILE_MODE = 0o666
PRIVATE_FILE_MODE = 0o600


def expand_path(path: str | Path) -> Path:
    """Expand a leading ~. Unlike `Path.expanduser`, leave an unknown ~user as it is, without raising."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_bytes(path: Path, limit_bytes: int = 1 << 30) -> bytes:
    try:
        if path.stat().st_size > limit_bytes:
            raise UserError(f"{path} is larger than the limit of {limit_bytes >> 20} MB. Is it the right file?")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {describe_error(error)}. Check the path.") from error


def read_text(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Decode UTF-8, with or without a byte order mark."""
    try:
        return read_bytes(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


@contextmanager
def wrap_write_errors(path: Path) -> Generator[None]:
    """Convert an `OSError` in the block to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        remedy = "Choose another path or free disk space."
        raise UserError(f"Cannot write {path}: {describe_error(error)}. {remedy}") from error


def make_directory(path: Path) -> None:
    with wrap_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)


@contextmanager
def atomic_write(path: Path, mode: int = DEFAULT_FILE_MODE) -> Generator[Path]:
    """Yield an empty temporary file that is synced to disk and renamed to `path` if the block raises nothing.

    The temporary file is NAME.partN.SUFFIX in the same directory. It keeps the suffix and is not hidden, so that a
    recording cut off by a power failure can be found and played. The result has no permission bit outside `mode`,
    nor any that the replaced file lacked.
    """
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a directory. Give a file name.")
    if path.exists() and not path.is_file():  # A device such as /dev/null, or a pipe, must not be replaced.
        yield path
        return
    target_path = path.resolve()
    with wrap_write_errors(path):
        if target_path.exists():
            target_path.open("ab").close()  # Fails for a read-only file, which a rename would replace.
            mode &= stat.S_IMODE(target_path.stat().st_mode) | stat.S_IWUSR
        temporary_path = _create_temporary_file(target_path.with_name(target_path.stem), path.suffix, mode)
    try:
        yield temporary_path
        with wrap_write_errors(path):
            replace_and_sync(temporary_path, target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, data: bytes, mode: int = DEFAULT_FILE_MODE) -> None:
    with atomic_write(path, mode) as temporary_path, wrap_write_errors(path):
        temporary_path.write_bytes(data)


def replace_and_sync(source_path: Path, target_path: Path) -> None:
    """Rename a file so that after a power failure `target_path` holds either its old or its new content."""
    with source_path.open("r+b") as file:
        os.fsync(file.fileno())
    source_path.replace(target_path)
    if sys.platform != "win32":
        with suppress(OSError):  # Some file systems cannot sync a directory. The rename has already succeeded.
            descriptor = os.open(target_path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _create_temporary_file(prefix: Path, suffix: str, mode: int) -> Path:
    """Never reuse a name: process IDs repeat across boots, and the file may be a recording that survived a crash."""
    for number in count(os.getpid()):
        path = prefix.with_name(f"{prefix.name}.part{number}{suffix}")
        with suppress(FileExistsError):
            path.touch(mode, exist_ok=False)
            break
    return path
