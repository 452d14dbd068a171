import json
import signal
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import hypothesis
import pytest
from builders import render_street_image, write_dataset, write_video

from wearable.cli import main
from wearable.demo.scene import generate_demo_frames

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and live tests stop their runs with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_usage_error(self, *expected_fragments):
        """Assert exit status 2, and one line on stderr that contains every fragment."""
        assert self.status == 2, self
        assert len(self.err.splitlines()) == 1, self.err
        assert all(str(fragment) in self.err for fragment in expected_fragments), self.err
        return True


@pytest.fixture(autouse=True)
def isolate_device_state(tmp_path_factory, monkeypatch):
    """Hide the developer's settings, preferences and battery, and mark the first-run notice as already played."""
    state_directory = tmp_path_factory.getbasetemp() / "state"
    (state_directory / "wearable").mkdir(parents=True, exist_ok=True)
    (state_directory / "wearable/preferences.json").write_text('{"format": 1, "introduced": true}')
    monkeypatch.setenv("XDG_STATE_HOME", str(state_directory))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setattr("wearable.devices.power.POWER_SUPPLY_DIRECTORY", state_directory / "supplies")


@pytest.fixture
def run_cli(capfd):
    """Run `wearable ARGUMENTS...` in this process, and return a `CommandResult`."""

    def run_command(*arguments):
        capfd.readouterr()
        return CommandResult(main([str(argument) for argument in arguments]), *capfd.readouterr())

    return run_command


@pytest.fixture
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real footage in ../shared, which is not part of the project")
    return directory


@pytest.fixture(scope="session")
def street_image():
    """The rendered street with one person about 5 m ahead."""
    return render_street_image()


@pytest.fixture(scope="session")
def walk_frames():
    """The demo's frames before it reaches the crossing."""
    return list(islice(generate_demo_frames(), 195))


@pytest.fixture(scope="session")
def passerby_video(walk_frames, tmp_path_factory):
    """The demo's first 4 s, in which a pedestrian passes on the left."""
    return write_video(tmp_path_factory.mktemp("clip") / "walk.mp4", walk_frames[:60])


@pytest.fixture
def dataset_yaml(tmp_path):
    return write_dataset(tmp_path / "set")


@pytest.fixture(scope="session")
def street_dataset_yaml(walk_frames, tmp_path_factory):
    """A dataset of demo frames, labelled by the shipped model."""
    directory = tmp_path_factory.mktemp("street")
    video = write_video(directory / "walk.mp4", walk_frames[::3])
    options = ["--out", directory / "set", "--every", 1, "--conf", 0.5, "--drop-empty"]
    assert main(["data", "keyframes", *map(str, [video, *options])]) == 0
    return directory / "set" / "data.yaml"
