"""Sends a deployment request over ssh. Only the user and host names become arguments; none reaches a shell."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wearable.deploy.protocol import REPLY_PREFIX, DeployReply, DeployRequest
from wearable.deploy.store import DeployedModel
from wearable.errors import UserError

DEFAULT_REMOTE_DIRECTORY = "wearable-models"
_ADDRESS_PATTERN = re.compile(
    r"(?P<user>\w[\w.-]*)@(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\])(?::(?P<directory>.*))?",
    re.ASCII | re.DOTALL,
)
_REMOTE_COMMAND = (
    "sh -c 'IFS= read -r program; PATH=$PATH:$HOME/.local/bin:$HOME/.venv/bin:$HOME/wearable/.venv/bin; "
    'exec "$program" receive\''
)
"""A constant, to rule out injection. Standard input carries the program's path, and then the request."""
_SSH_OPTIONS = ("ConnectTimeout=20", "ServerAliveInterval=10", "ServerAliveCountMax=3", "ClearAllForwardings=yes")
_TIMEOUT_S = 1800


@dataclass(frozen=True)
class SshAddress:
    user: str
    host: str
    directory: str
    """Absolute, or relative to the user's home directory."""

    def __str__(self) -> str:
        return f"{self.user}@{self.host}"


@dataclass(frozen=True)
class SshOptions:
    port: int | None = None
    config_path: Path | None = None
    program: str | None = None


def parse_destination(destination: str) -> SshAddress | None:
    """Return None for a local directory. As with scp, a slash before any @ or colon marks a local path."""
    if not destination:
        raise UserError("The destination is empty. Give a directory, or user@host.")
    if not re.match(r"[^/\\]*[@:]", destination) or re.match(r"[A-Za-z]:[/\\]", destination):
        return None
    if not (match := _ADDRESS_PATTERN.fullmatch(destination)):
        raise UserError(
            f"{destination} is not user@host or user@host:directory. For a directory of that name, put ./ before it."
        )
    if (match["directory"] or "").isdecimal():
        raise UserError(f"What follows the colon is a directory. For a port, use --port {match['directory']}.")
    return SshAddress(match["user"], match["name"] or match["ipv6"], match["directory"] or DEFAULT_REMOTE_DIRECTORY)


def send_request(request: DeployRequest, address: SshAddress, ssh_options: SshOptions) -> list[DeployedModel]:
    options = [f"-o{option}" for option in _SSH_OPTIONS]
    options += ["-p", str(ssh_options.port)] if ssh_options.port else []
    options += ["-F", str(ssh_options.config_path.absolute())] if ssh_options.config_path else []
    command = ["ssh", "-T", "-a", "-x", *options, "-l", address.user, "--", address.host, _REMOTE_COMMAND]
    message = _resolve_remote_program(ssh_options).encode() + b"\n" + msgspec.msgpack.encode(request)
    try:
        result = subprocess.run(command, input=message, capture_output=True, timeout=_TIMEOUT_S, check=False)
    except FileNotFoundError as error:
        raise UserError("The program ssh is missing. Install openssh-client.") from error
    except subprocess.TimeoutExpired as error:
        raise UserError(f"{address} did not answer in {_TIMEOUT_S // 60} minutes. Check it with --status.") from error
    try:
        reply = msgspec.json.decode(result.stdout.rpartition(REPLY_PREFIX)[2].partition(b"\n")[0], type=DeployReply)
    except msgspec.DecodeError as error:
        stderr = result.stderr.decode(errors="replace")
        raise UserError(_describe_failure(address, result.returncode, stderr)) from error
    if reply.error:
        raise UserError(f"On {address}: {reply.error}")
    return reply.deployed_models


def _resolve_remote_program(ssh_options: SshOptions) -> str:
    if ssh_options.program is None:
        return "wearable"
    if not ssh_options.program.isprintable():
        raise UserError("The path after --program holds a line break or a control character. Type it again.")
    return ssh_options.program if ssh_options.program.startswith("/") else "./" + ssh_options.program.removeprefix("~/")


def _describe_failure(address: SshAddress, exit_status: int, stderr: str) -> str:
    stderr_lines = stderr.strip().splitlines() or [""]
    last_line = "".join(filter(str.isprintable, stderr_lines[-1])).rstrip(".")[:300]
    if exit_status in (126, 127):
        return f"wearable was not found on {address}. Install it there, or give its path with --program."
    if "invalid choice" in last_line:
        return f"The wearable on {address} is too old to receive models. Upgrade it."
    return (
        f"No answer came from {address}: {last_line or 'the connection ended'}. Check that ssh can log in there, "
        "and try again. No model is ever left half switched."
    )
