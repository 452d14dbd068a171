import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from wearable.vision.inference.model_file import INPUT_NAME, METADATA_KEY, ModelInfo


def write_minimal_model(path, label, camera, second_label):
    """Write a valid ONNX detector of a few hundred bytes that reports `label` in every cell of any image."""
    nodes = [helper.make_node("Cast", [INPUT_NAME], ["float"], to=TensorProto.FLOAT)]
    nodes += [helper.make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2])]
    constants = []
    outputs = []
    for stride in (8, 16, 32):
        for kind, channel_count, bias in (("boxes", 64, 0), ("scores", 2, (1 if stride == 32 else -20, -20))):
            name = f"{kind}{stride}"
            constants += [numpy_helper.from_array(np.zeros((channel_count, 3, 1, 1), np.float32), f"{name}.w")]
            constants += [numpy_helper.from_array(np.full(channel_count, bias, np.float32), f"{name}.b")]
            nodes += [
                helper.make_node("Conv", ["planes", f"{name}.w", f"{name}.b"], [f"{name}.c"], strides=[stride] * 2)
            ]
            nodes += [helper.make_node("Transpose", [f"{name}.c"], [name], perm=[0, 2, 3, 1])]
            outputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)]
    input_info = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, [1, "rows", "columns", 3])
    graph = helper.make_graph(nodes, "tiny", [input_info], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    network = model.SerializeToString()
    info = ModelInfo((label, second_label), camera=camera, checked_bytes=len(network), crc32=zlib.crc32(network))
    helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(info).decode()})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    return lambda label, camera="visible", second_label="person": write_minimal_model(
        directory / f"{label}.onnx", label, camera, second_label
    )


@pytest.fixture(autouse=True)
def skip_retention_check(monkeypatch):
    """The minimal models detect no people. tests/export/test_export.py covers their rejection."""
    monkeypatch.setattr("wearable.cli.deploy.check_retention", lambda detector, model_name: "Not compared.")


@dataclass
class SshServer:
    """An sshd on loopback, with its own keys and configuration."""

    address: str
    config_path: Path
    directory: Path

    def make_cli_options(self, prelude="", shell=""):
        """Return deploy options for a remote program that runs the `shell` prefix and the Python `prelude` first."""
        program = self.directory / "the wearable; $(true)"
        code = f"import sys\n{prelude}\nfrom wearable.cli import main\nsys.exit(main())"
        python = f"env PYTHONPATH={shlex.quote(os.pathsep.join(sys.path))} {shlex.join([sys.executable, '-c', code])}"
        program.write_text(f'#!/bin/sh\n{shell} {python} "$@"\n')
        program.chmod(0o700)
        return ["--ssh-config", self.config_path, "--program", program]


@pytest.fixture(scope="session")
def ssh_server(tmp_path_factory):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (sshd and shutil.which("ssh")):
        pytest.skip("needs sshd and ssh, from openssh-server")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd requires this directory when run as root
    directory = tmp_path_factory.mktemp("sshd")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "PidFile none\n"
        "StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n"
        f"KexAlgorithms curve25519-sha256\nSetEnv HOME={directory}\n"
    )
    (directory / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {directory}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {directory}/known\nStrictHostKeyChecking yes\nBatchMode yes\n"
    )
    log_path = directory / "log"
    with subprocess.Popen([sshd, "-D", "-f", directory / "sshd_config", "-E", log_path]) as server:
        try:
            while not (log_path.exists() and "Server listening" in log_path.read_text()):
                assert server.poll() is None, log_path.read_text()
                time.sleep(0.02)
            yield SshServer(f"{getpass.getuser()}@127.0.0.1", directory / "ssh_config", directory)
        finally:
            server.terminate()
