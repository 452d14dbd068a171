"""`wearable deploy`."""

import argparse
import pkgutil
import shlex
import tempfile
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from wearable.cli.export import EXPORT_HANDLER, add_detector_options
from wearable.cli.options import make_range_parser, parse_name_or_path, parse_path
from wearable.cli.settings import get_user_settings_path
from wearable.demo.scene import WALK_SIGNAL_START_T, render_frame
from wearable.demo.street import Street
from wearable.deploy import ssh
from wearable.deploy.protocol import DeployRequest, execute_request
from wearable.deploy.selftest import ModelSlot, infer_model_slot, run_self_test
from wearable.deploy.store import DeployedModel, compute_sha256
from wearable.diagnostics.retention import check_retention, check_walkway_retention
from wearable.errors import UserError
from wearable.io.files import read_bytes
from wearable.messages import ImageArray
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import CHECKPOINT_SUFFIXES, is_bundled_model, resolve_model_path
from wearable.vision.walkway.segmenter import WalkwaySegmenter

_PEDESTRIAN_SCENE_T = 9.0
_GENERIC_STEMS = ("model", "best", "last")
_SETTING_KEY_BY_SLOT: dict[ModelSlot, str] = {
    "visible": "detector.model",
    "thermal": "thermal.model",
    "signals": "crossing.signal_model",
    "crosswalk": "crossing.crosswalk_model",
    "walkway": "walkway.model",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=deploy_model)
    add_argument = parser.add_argument
    add_argument(
        "model",
        nargs="?",
        type=parse_name_or_path,
        metavar="MODEL",
        help="an ONNX file from wearable export, a checkpoint or a shipped model's name",
    )
    add_argument("destination", metavar="DESTINATION", help="user@host, user@host:directory, or a local ./directory")
    add_argument("--rollback", action="store_true", help="without MODEL: return to the previous model")
    add_argument("--only", dest="slot", choices=get_args(ModelSlot), help="the model to roll back")
    add_argument("--status", action="store_true", help="without MODEL: list the deployed models and their history")
    add_argument("--data", type=parse_path, help="with a checkpoint: as for wearable export")
    add_argument("--fp32", action="store_true", help="with a checkpoint: do not quantise to INT8")
    add_detector_options(parser)
    add_argument("--port", type=make_range_parser(int, 1, 65535), help="the ssh port")
    add_argument("--ssh-config", type=parse_path, metavar="FILE", help="in place of ~/.ssh/config")
    add_argument("--program", metavar="PATH", help="the path of wearable on the device, if it is not found")


def deploy_model(
    model: str | None,
    destination: str,
    rollback: bool,
    status: bool,
    slot: ModelSlot | None,
    data: Path | None,
    fp32: bool,
    imgsz: int | None,
    voice: str | None,
    allow_regression: bool,
    port: int | None,
    ssh_config: Path | None,
    program: str | None,
) -> None:
    """A checkpoint is exported first. That happens here, because only the CLI may call into the export package."""
    if [model is not None, rollback, status].count(True) != 1:
        raise UserError("Give a model and a destination, or --rollback or --status and a destination.")
    if slot and not rollback:
        raise UserError("--only goes with --rollback. A deployed model's kind comes from its metadata.")
    is_checkpoint = Path(model or "").suffix in CHECKPOINT_SUFFIXES
    if (data or fp32 or imgsz or voice) and not is_checkpoint:
        raise UserError(
            "--data, --fp32, --imgsz and --voice are for exporting. Leave them out, or give a checkpoint as the model."
        )
    target = DeployTarget(destination, ssh.SshOptions(port=port, config_path=ssh_config, program=program))
    if rollback:
        target.roll_back_model(slot)
    elif model is None:
        target.print_status()
    elif is_checkpoint:
        with tempfile.TemporaryDirectory() as temporary_directory:
            exported_path = Path(temporary_directory, "exported.onnx")
            pkgutil.resolve_name(EXPORT_HANDLER)(
                model, exported_path, data, fp32, imgsz=imgsz, voice=voice, allow_regression=allow_regression
            )
            target.install_model(str(exported_path), _get_display_name(Path(model)), allow_regression)
    else:
        target.install_model(model, _get_display_name(resolve_model_path(model)), allow_regression)


def render_self_test_image(slot: ModelSlot | None) -> ImageArray:
    """Render the demo street: two people and a car for a detector, or a crosswalk with its signal at walk."""
    rng = np.random.default_rng(0)
    t = WALK_SIGNAL_START_T if slot in ("signals", "crosswalk") else _PEDESTRIAN_SCENE_T
    return render_frame(Street(rng), t, rng)


class DeployTarget:
    """A model directory, on this machine or on a device that is reached over ssh."""

    def __init__(self, destination: str, ssh_options: ssh.SshOptions) -> None:
        self._address = ssh.parse_destination(destination)
        self._ssh_options = ssh_options
        self._directory = self._address.directory if self._address else destination
        if self._address is None:
            _check_local_destination(destination, ssh_options)
        elif not self._directory.isprintable():
            raise UserError("The directory's name contains a line break or a control character. Type it again.")
        if ssh_options.config_path and not ssh_options.config_path.is_file():
            raise UserError(f"There is no file {ssh_options.config_path}. Check the path after --ssh-config.")

    def install_model(self, model: str, display_name: str, allow_regression: bool = False) -> None:
        model_path = resolve_model_path(model)
        slot = infer_model_slot(model_path)
        if slot in ("visible", "thermal") and not is_bundled_model(model):
            detector = Detector(model_path)
            detector.require_person_class(display_name)
            if not allow_regression:
                print(check_retention(detector, display_name))
        if slot == "walkway" and not is_bundled_model(model) and not allow_regression:
            print(check_walkway_retention(WalkwaySegmenter(model_path), display_name))
        image = render_self_test_image(slot)
        model_bytes = read_bytes(model_path)
        expected = run_self_test(model_path, slot, image)
        if not (len(expected.confident_detections) or expected.numbers or allow_regression):
            raise UserError(
                f"{display_name} finds nothing in the self-test image, so it was not deployed. "
                "Check its training, or add --allow-regression."
            )
        request = DeployRequest(
            action="install",
            directory=self._directory,
            slot=slot,
            name=display_name.encode(errors="replace").decode(),
            model=model_bytes,
            sha256=compute_sha256(model_bytes),
            png=_encode_png(image),
            expected=expected,
        )
        (deployed,) = self._send_request(request)
        print("The copy is intact, and passed the self-test.")
        print(self._describe_model(deployed))
        print(self._describe_usage(deployed))

    def roll_back_model(self, slot: ModelSlot | None) -> None:
        png = _encode_png(render_self_test_image(slot))
        (deployed,) = self._send_request(
            DeployRequest(action="rollback", directory=self._directory, slot=slot, png=png)
        )
        print(f"Rolled back. {self._describe_model(deployed)}")
        print(self._describe_usage(deployed))

    def print_status(self) -> None:
        for deployed in self._send_request(DeployRequest(action="status", directory=self._directory)):
            print(self._describe_model(deployed))
            for entry in reversed(deployed.history):
                is_active = entry is deployed.history[-1] and entry.model == deployed.sha256
                date = f", deployed {entry.deployed_at}" if entry.deployed_at else ""
                summary = f": {entry.summary}" if entry.summary else ""
                print(
                    f"  {'Now' if is_active else 'Earlier'} {entry.name} (SHA-256 {entry.model[:12]}){date}{summary}."
                )

    def _send_request(self, request: DeployRequest) -> list[DeployedModel]:
        if self._address is None:
            return execute_request(request)
        return ssh.send_request(request, self._address, self._ssh_options)

    def _describe_model(self, deployed: DeployedModel) -> str:
        location = f"on {self._address}" if self._address else "here"
        name = deployed.name or (
            "a file that wearable deploy did not put there, or that has been damaged, or the shipped model of an "
            "earlier release"
        )
        return f"The {deployed.slot} model {location}, {deployed.path}, is {name} (SHA-256 {deployed.sha256[:12]})."

    def _describe_usage(self, deployed: DeployedModel) -> str:
        settings_path = "the device's ~/.config/wearable/settings.toml" if self._address else get_user_settings_path()
        message = (
            "A wearable run that is under way keeps its model until it is restarted. "
            f"To use this one, set {_SETTING_KEY_BY_SLOT[deployed.slot]} to that path in {settings_path}"
        )
        if deployed.slot in ("visible", "thermal"):
            return f"{message}, or run: wearable run --model {shlex.quote(deployed.path)}"
        return f"{message}."


def _get_display_name(path: Path) -> str:
    """Every run writes model.safetensors and best.safetensors, so those need their directory to tell them apart."""
    return f"{path.absolute().parent.name}/{path.name}" if path.stem in _GENERIC_STEMS else path.name


def _check_local_destination(destination: str, ssh_options: ssh.SshOptions) -> None:
    """A bare name may be a host. It is a directory only if that exists and the name has no domain or address form."""
    is_bare_name = Path(destination).name == destination and destination not in ("~", "..")
    if is_bare_name and ("." in destination or not Path(destination).is_dir()):
        raise UserError(
            f"{destination} could be a host or a directory. For a device, give user@{destination}; "
            f"for a directory on this machine, give ./{destination}"
        )
    if ssh_options != ssh.SshOptions():
        raise UserError(f"{destination} is a local directory, so ssh is not used. For a device, give user@host.")


def _encode_png(image: ImageArray) -> bytes:
    return cv2.imencode(".png", image)[1].tobytes()
