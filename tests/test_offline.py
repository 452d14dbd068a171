"""No command makes a network system call, as traced by strace. scripts/check-network also runs the lengthy tests."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
from builders import write_video

# The product must disable telemetry itself. Ultralytics would disable its own on detecting pytest or CI.
TELEMETRY_VARIABLE_PREFIXES = ("ORT_", "YOLO_", "PYTEST_", "CI", "GITHUB_")


@pytest.fixture
def trace_network_calls(tmp_path):
    """Run Python with the given arguments, and return the network and DNS system calls of it and its children."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    env = {name: value for name, value in os.environ.items() if not name.startswith(TELEMETRY_VARIABLE_PREFIXES)}
    env |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}  # As on a first run.

    def run_traced(*arguments):
        trace_path = tmp_path / "trace"
        strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", trace_path]
        process = subprocess.run(
            [*strace, sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return re.findall(r".*(?:AF_INET|AF_PACKET|systemd\.Resolve).*", trace_path.read_text())

    return run_traced


def test_trace_detects_a_connection_from_a_thread(trace_network_calls):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        code = f"import socket, threading; threading.Thread(target=socket.create_connection, args=[{address}]).start()"
        assert f"htons({address[1]})" in trace_network_calls("-c", code)[-1]


@pytest.mark.parametrize("frame_count", [5, pytest.param(195, marks=pytest.mark.lengthy)])
def test_run_is_offline(trace_network_calls, walk_frames, tmp_path, frame_count):
    options = ["--realtime", "--mute", "--flight", tmp_path / "flight", "--video", tmp_path / "annotated.mp4"]
    video = write_video(tmp_path / "walk.mp4", walk_frames[:frame_count])
    assert trace_network_calls("-m", "wearable", "run", "--source", video, *options) == []


@pytest.mark.lengthy
def test_train_is_offline(trace_network_calls, dataset_yaml, tmp_path):
    (tmp_path / "tiny.toml").write_text("[schedule]\nepochs = 1\nsteps_per_epoch = 2\nbatch = 2\ncrop_sizes = [64]\n")
    options = ["--data", dataset_yaml, "--out", tmp_path / "run", "--threads", 1]
    assert trace_network_calls("-m", "wearable", "train", tmp_path / "tiny.toml", *options) == []
    assert (tmp_path / "run/model.safetensors").exists()


@pytest.mark.lengthy
def test_export_is_offline(trace_network_calls, street_dataset_yaml, tmp_path):
    options = ["--out", tmp_path / "model.onnx", "--data", street_dataset_yaml.parent / "images"]
    assert trace_network_calls("-m", "wearable", "export", "lowlight", *options) == []
    assert (tmp_path / "model.onnx").exists()
