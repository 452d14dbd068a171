"""The deployment request and reply, and the receiver. Local and ssh destinations run the same code."""

import sys
from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from wearable.deploy.selftest import ModelSlot, SelfTestOutput, describe_mismatch, run_self_test
from wearable.deploy.store import DeployedModel, ModelStore
from wearable.errors import UserError
from wearable.io.versioning import check_format_version

FORMAT_VERSION = 1
REPLY_PREFIX = b"wearable-reply:"
"""Separates the reply from any output of login scripts."""


class DeployRequest(msgspec.Struct, frozen=True):
    action: Literal["install", "rollback", "status"]
    directory: str = msgspec.field(name="folder")
    slot: ModelSlot | None = None
    name: str = ""
    model: bytes = b""
    sha256: str = ""
    png: bytes = b""
    """The input image of the self-test."""
    expected: SelfTestOutput | None = None
    """The sender's output for `png`."""
    format: int = FORMAT_VERSION


class DeployReply(msgspec.Struct, frozen=True):
    deployed_models: list[DeployedModel] = msgspec.field(name="held", default_factory=list)
    error: str | None = None


def execute_request(request: DeployRequest) -> list[DeployedModel]:
    """Execute the request, and return the models that the affected slots now hold."""
    try:
        directory = Path(request.directory).expanduser().absolute()
    except RuntimeError as error:
        raise UserError(f"{request.directory} starts in the home of an unknown user. Give the full path.") from error
    store = ModelStore(directory)

    def validate_model(model_path: Path, slot: ModelSlot) -> None:
        if request.slot not in (None, slot):
            raise UserError(f"That is a {slot} model, not a {request.slot} one. Deploy a {request.slot} model.")
        image = cv2.imdecode(np.frombuffer(request.png, np.uint8), cv2.IMREAD_COLOR)
        if image is None:
            raise UserError("The self-test image arrived damaged, so nothing was switched. Try again.")
        actual = run_self_test(model_path, slot, image)
        if request.expected and (mismatch := describe_mismatch(request.expected, actual)):
            raise UserError(
                f"The self-test failed at the destination: {mismatch}. Nothing was switched. "
                "Install the same release at both ends, or export with --fp32."
            )

    if request.action == "install":
        installed_slot = store.install_model(request.name, request.model, request.sha256, validate_model)
        return [store.get_deployed_model(installed_slot)]
    slots = [request.slot] if request.action == "rollback" and request.slot else store.list_slots()
    if not (slots and directory.is_dir()):
        raise UserError(f"No model has been deployed to {directory}. Check the destination.")
    if request.action == "rollback":
        if len(slots) > 1:
            raise UserError(f"{directory} holds several models. Add --only with one of: {', '.join(slots)}.")
        store.roll_back(slots[0], validate_model)
    return [store.get_deployed_model(slot) for slot in slots]


def receive_request() -> None:
    """Handle `wearable receive`, which `wearable deploy` runs over ssh: read stdin and reply on stdout."""
    data = sys.stdin.buffer.read()
    try:
        check_format_version(msgspec.msgpack.decode(data)["format"], FORMAT_VERSION, "The request")
        reply = DeployReply(execute_request(msgspec.msgpack.decode(data, type=DeployRequest)))
    except (msgspec.DecodeError, KeyError, TypeError):
        reply = DeployReply(error="The transfer was cut short or damaged, and nothing was switched. Try again.")
    except UserError as error:
        reply = DeployReply(error=str(error))
    sys.stdout.buffer.write(b"\n" + REPLY_PREFIX + msgspec.json.encode(reply) + b"\n")
