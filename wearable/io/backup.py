"""Replace a file that the user may have edited, keeping a backup."""

from itertools import count
from pathlib import Path

from wearable.errors import UserError
from wearable.io.files import DEFAULT_FILE_MODE, atomic_write, wrap_write_errors, write_bytes_atomically


def write_with_backup(path: Path, text: str, mode: int = DEFAULT_FILE_MODE) -> str:
    """Write `text`, first copying any different content to NAME.old-N. Return a message that names both files."""
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"Cannot write {path}: a path in it is not UTF-8. Rename that file or directory.") from error
    message = f"Wrote {path}."
    with atomic_write(path, mode) as temporary_path, wrap_write_errors(path):
        temporary_path.write_bytes(data)
        if path.is_file() and (previous_data := path.read_bytes()) != data:
            backup_path = _find_unused_backup_path(path)
            write_bytes_atomically(backup_path, previous_data, mode & temporary_path.stat().st_mode)
            message += f" The earlier file is now {backup_path}."
    return message


def _find_unused_backup_path(path: Path) -> Path:
    candidates = (path.with_name(f"{path.name}.old-{number}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False))
