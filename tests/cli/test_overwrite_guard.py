"""Every command that writes a file refuses to replace an input or a file of another kind."""

import shlex
import shutil
from pathlib import Path

import cv2
import pytest
from builders import write_dataset, write_video

SITE_TOML = """
[[crossing]]
name = "north"
green_s = 14
camera = [{ source = "frames", polygon = [[0, 0], [100, 0], [100, 100]] }]
"""
FOREIGN_FILE_COMMANDS = [
    "demo --events {}out.jsonl",
    "demo --audio {}out.wav",
    "demo --video {}out.mp4",
    "run --source walk.mp4 --events {}walk2.mp4",
    "run --source walk.mp4 --audio {}out.wav",
    "run --source walk.mp4 --video {}walk2.mp4",
    "replay frames --events {}walk2.mp4",
    "tutorial --audio {}out.wav",
    "doctor --mute --config {}walk2.mp4",
    "service --out {}walk2.mp4",
    "voice --out {}walk2.mp4",
    "roadside --site site.toml --preview {}out.png",
    "data keyframes walk.mp4 --out {}walk2.mp4",
    "data convert yolo set --out {}walk2.mp4",
    "export crosswalk --out {}out.onnx",
    "deploy crosswalk {}./walk2.mp4",
    "bench speed --html {}walk2.mp4",
    "bench sumo --plot {}walk2.mp4",
]
"""The argument after {} is created as a copy of camera footage."""


@pytest.fixture(scope="module")
def template_directory(walk_frames, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_video(directory / "walk.mp4", walk_frames[:3])
    (directory / "frames").mkdir()
    cv2.imwrite(str(directory / "frames/1.png"), walk_frames[0].image)
    (directory / "site.toml").write_text(SITE_TOML)
    write_dataset(directory / "set", (("train", 2), ("val", 1)))
    return directory


@pytest.fixture(autouse=True)
def copy_inputs(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", FOREIGN_FILE_COMMANDS)
def test_file_of_another_kind_is_not_replaced(run_cli, command):
    output_name = command.partition("{}")[2]
    shutil.copy("walk.mp4", output_name)
    files_before = read_all_files()
    run_cli(*shlex.split(command.format(""))).assert_usage_error(Path(output_name).name)
    assert read_all_files() == files_before


@pytest.mark.parametrize(
    ("command", "output_path"),
    [
        ("data stats set --out out", "out/stats.png"),
        ("eval lowlight --data set --out out", "out/errors.png"),
        ("explain frames/1.png --out out", "out/1.cam.png"),
        ("train --data set --out out --epochs 1", "out/model.safetensors"),
    ],
)
def test_file_of_another_kind_in_an_output_directory_is_not_replaced(run_cli, command, output_path):
    Path("out").mkdir()
    shutil.copy("walk.mp4", output_path)
    run_cli(*shlex.split(command)).assert_usage_error("out")
    assert Path(output_path).read_bytes() == Path("walk.mp4").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "run --source walk.mp4 --video walk.mp4",
        "run --source walk.mp4 --thermal frames --events frames/1.png",
        "run --source frames --events frames/1.png",
        "roadside --site site.toml --preview frames/1.png",
        "roadside --site site.toml --preview frames/2.png",
        "eval lowlight --data set --out set/images/val",
        "data stats set --out set/images/train",
    ],
)
def test_input_is_not_replaced(run_cli, command):
    files_before = read_all_files()
    run_cli(*shlex.split(command)).assert_usage_error("would replace")
    assert read_all_files() == files_before


@pytest.mark.parametrize(
    "command",
    [
        "run --source walk.mp4 --events out.jsonl --audio out.wav --video out.mp4",
        "roadside --site site.toml --preview out.png",
        "roadside --site site.toml --preview out.jpg",
        "service --out out.service",
        "data stats set --out out",
        "explain frames/1.png --out out",
    ],
)
def test_command_can_replace_its_own_earlier_output(run_cli, command):
    assert [run_cli(*shlex.split(command)).status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("command", "output_path"),
    [
        ("roadside --site site.toml --preview out/photo.png", "out/photo.png"),
        ("roadside --site site.toml --preview out/photo.jpg", "out/photo.jpg"),
        ("bench sumo --plot out/photo.png", "out/photo.png"),
        ("data stats set --out out", "out/stats.png"),
        ("eval lowlight --data set --out out", "out/errors.png"),
        ("explain frames/1.png --out out", "out/1.cam.png"),
    ],
)
def test_unrelated_image_is_not_replaced(run_cli, command, output_path):
    Path("out").mkdir()
    cv2.imwrite(output_path, cv2.imread("frames/1.png"))
    files_before = read_all_files()
    run_cli(*shlex.split(command)).assert_usage_error(output_path, "would replace")
    assert read_all_files() == files_before


@pytest.mark.parametrize("flight_path", ["walk.mp4", "site.toml"])
def test_flight_log_does_not_replace_a_file(run_cli, flight_path):
    files_before = read_all_files()
    result = run_cli("run", "--source", "walk.mp4", "--realtime", "--mute", "--flight", flight_path)
    assert f"Cannot write the flight log in {flight_path}" in result.err
    assert read_all_files() == files_before


def test_flight_log_keeps_the_files_of_its_directory(run_cli):
    shutil.copy("walk.mp4", "flight-000001.jsonl.gz")
    files_before = read_all_files()
    assert run_cli("run", "--source", "walk.mp4", "--realtime", "--mute", "--flight", ".").status == 0
    files_after = read_all_files()
    assert files_after.pop(Path("flight-000002.jsonl.gz"))
    assert files_after == files_before
