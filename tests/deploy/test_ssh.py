"""Deployment over ssh, against a real sshd on loopback."""

import shutil
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wearable
from wearable.deploy.ssh import DEFAULT_REMOTE_DIRECTORY, SshAddress, parse_destination
from wearable.deploy.store import ModelStore
from wearable.errors import UserError

KILL_AT_STEP = """
import os, itertools
steps, fsync = itertools.count(), os.fsync
os.fsync = lambda fd: os.kill(os.getpid(), 9) if next(steps) == {} else fsync(fd)
"""
"""Each write and each rename is followed by an fsync, so this kills the process in every state of the directory."""
CROP_DETECTOR_INPUT = """
from wearable.vision.inference.detector import Detector
detect = Detector.__call__
Detector.__call__ = lambda self, image: detect(self, image[:32, :32])
"""


def get_active_class(directory):
    return wearable.Detector(directory / "visible.onnx").info.classes[0]


def test_shell_metacharacters_in_directory_are_not_interpreted(run_cli, ssh_server, make_model, tmp_path):
    directory = tmp_path / '-o it\'s "$(touch ran)" `touch ran`; *'
    target = f"{ssh_server.address}:{directory}"
    options = ssh_server.make_cli_options(shell=f"cd '{tmp_path}'; printf 'Welcome!';")
    for label in "ab":
        result = run_cli("deploy", make_model(label), target, *options)
        assert (result.status, result.err, get_active_class(directory)) == (0, "", label)
    assert "is a.onnx" in run_cli("deploy", "--rollback", target, *options).out
    assert get_active_class(directory) == "a" and list(tmp_path.iterdir()) == [directory]


def test_default_remote_program_is_found(run_cli, ssh_server, make_model, tmp_path):
    (ssh_server.directory / ".local/bin").mkdir(parents=True)
    shutil.copy(
        ssh_server.make_cli_options(shell=f"cd '{tmp_path}';")[-1], ssh_server.directory / ".local/bin/wearable"
    )
    assert run_cli("deploy", make_model("a"), ssh_server.address, "--ssh-config", ssh_server.config_path).status == 0
    assert get_active_class(tmp_path / DEFAULT_REMOTE_DIRECTORY) == "a"


@pytest.mark.parametrize("rollback", [False, True])
def test_kill_at_each_step_leaves_valid_model_and_history(run_cli, ssh_server, make_model, tmp_path, rollback):
    for label in "ab":
        run_cli("deploy", make_model(label), tmp_path / "start")
    observed_classes = []
    for step in count():
        directory = shutil.copytree(tmp_path / "start", tmp_path / str(step))
        command = ["deploy", "--rollback" if rollback else make_model("c"), f"{ssh_server.address}:{directory}"]
        result = run_cli(*command, *ssh_server.make_cli_options(KILL_AT_STEP.format(step), "exec"))
        if result.status == 0:
            break
        assert result.assert_usage_error("No answer")
        observed_classes.append(get_active_class(directory))
        ModelStore(directory).roll_back("visible", lambda *_: None)
        assert get_active_class(directory) == {"c": "b", "b": "a", "a": "person"}[observed_classes[-1]]
    assert len(observed_classes) >= 5
    assert observed_classes[0] == "b"
    assert observed_classes[-1] == get_active_class(directory) == ("a" if rollback else "c")


def test_failures_keep_the_active_model(run_cli, ssh_server, make_model, tmp_path):
    run_cli("deploy", make_model("a"), tmp_path)
    command = ["deploy", make_model("b"), f"{ssh_server.address}:{tmp_path}"]
    assert run_cli(*command, *ssh_server.make_cli_options(shell="head -c 1000 |")).assert_usage_error("cut short")
    assert run_cli(*command, *ssh_server.make_cli_options(CROP_DETECTOR_INPUT)).assert_usage_error(
        "self-test failed", "misses"
    )
    assert run_cli(*command, "--ssh-config", ssh_server.config_path, "--program", "none").assert_usage_error(
        "not found", "--program"
    )
    unauthorized_config = tmp_path / "ssh_config"
    unauthorized_config.write_text(
        ssh_server.config_path.read_text().replace(f"{ssh_server.directory}/user", f"{ssh_server.directory}/host")
    )
    assert run_cli(*command, "--ssh-config", unauthorized_config).assert_usage_error("Permission denied")
    assert get_active_class(tmp_path) == "a"


@pytest.mark.parametrize(
    ("destination", "expected_address"),
    [
        ("pi@hat.local", SshAddress("pi", "hat.local", DEFAULT_REMOTE_DIRECTORY)),
        ("pi@[fe80::1%eth0]:/srv/a:b c", SshAddress("pi", "fe80::1%eth0", "/srv/a:b c")),
        ("models", None),
        ("./pi@hat", None),
        ("/media/a:b", None),
        ("C:\\models", None),
    ],
)
def test_destination_is_parsed(destination, expected_address):
    assert parse_destination(destination) == expected_address


@pytest.mark.parametrize(
    "destination", ["", "hat:models", "pi@hat:2222", "ssh://pi@hat", "pi@-oX=y", "-v@hat", "pi@a;b"]
)
def test_ambiguous_destination_is_rejected(destination):
    with pytest.raises(UserError):
        parse_destination(destination)


@given(*[st.text("a1-.@:/[] $`;'%\n", max_size=4)] * 2)
def test_user_and_host_contain_no_shell_or_option_characters(user, host):
    try:
        address = parse_destination(f"{user}@{host}")
    except UserError:
        return
    for word in (address.user, address.host) if address else ():
        assert word[0] != "-" and not set(word) & set("@/ $`;'\n")
