"""The exception type for errors that the user can correct, and helpers that word its message."""

import json
import shlex
import sys

EXIT_USAGE_ERROR = 2
"""The exit status after a `UserError`."""


class UserError(Exception):
    """An error that the user can correct. The message is one line: the cause, then the remedy."""


def describe_error(error: BaseException) -> str:
    """Return a library's error message as a clause on one line, without its final full stop."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")


def describe_extra_install(extra: str) -> str:
    """Return the remedy for a missing extra: a command that installs it from where this package came from.

    The origin is always named, because the bare name would be looked up on PyPI, where this project is not published.
    """
    from importlib import metadata  # Slow to import, and needed only for this message.

    distribution = metadata.distribution("wearable")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")  # See PEP 610.
    if not (url := origin.get("url")):
        return f"Install wearable again in the same way, with its {extra} extra: wearable[{extra}]."
    if vcs_info := origin.get("vcs_info"):
        url = f"{vcs_info['vcs']}+{url}@{vcs_info['commit_id']}"
    if (distribution.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    if origin.get("dir_info", {}).get("editable"):
        command.append("-e")
    return f"To add the {extra} extra, run: {shlex.join([*command, f'wearable[{extra}] @ {url}'])}"
