import json
import os
import subprocess
import sys
import time
from itertools import islice

import cv2
import numpy as np
import pytest
from builders import write_video

from wearable.io.video import VideoFile
from wearable.messages import Frame
from wearable.roadside import cameras

FULL_FRAME_POLYGON = "[[0, 0], [640, 0], [640, 480], [0, 480]]"
CAMERA = f'[[crossing.camera]]\nsource = "walk.mp4"\npolygon = {FULL_FRAME_POLYGON}\n'
CROSSING = '[[crossing]]\nname = "north"\ngreen_s = 1\n'
SITE = f'[detector]\nmodel = "lowlight"\n[rules]\nanyone_cap_s = 2\n{CROSSING}{CAMERA}'
GREEN = '{"t": 0, "crossing": "north", "phase": "green"}\n'


@pytest.fixture(scope="module")
def video_path(street_image, tmp_path_factory):
    """Four seconds of one person standing in the rendered street."""
    frames = [Frame(index / 4, np.roll(street_image, index % 2 * 2, axis=1)) for index in range(17)]
    return write_video(tmp_path_factory.mktemp("roadside") / "walk.mp4", frames)


@pytest.fixture
def run_roadside(run_cli, video_path, tmp_path):
    (tmp_path / "walk.mp4").symlink_to(video_path)

    def run_command(site=SITE, *options, phases=GREEN):
        (tmp_path / "site.toml").write_text(site)
        (tmp_path / "phases.jsonl").write_text(phases)
        return run_cli("roadside", "--site", tmp_path / "site.toml", "--phases", tmp_path / "phases.jsonl", *options)

    return run_command


def get_max_extension_s(result):
    return max(record.get("extend_s", 0) for record in result.json_lines)


def test_recording_extends_green_with_a_real_model(run_roadside, tmp_path):
    result = run_roadside()
    assert result.status == 0 and "lacks the mobility classes" in result.err and "at most 2 s" in result.err
    hold_records = [record for record in result.json_lines if record.get("hold") and record["reason"] == "anyone"]
    assert get_max_extension_s(result) == 2 and 2.5 <= hold_records[-1]["t"] < 3
    assert result.json_lines[-1]["extend_s"] == 0
    assert {path.name for path in tmp_path.iterdir()} == {"site.toml", "phases.jsonl", "walk.mp4"}


def test_no_request_outside_the_polygon_or_during_red(run_roadside):
    off_crossing_result = run_roadside(SITE.replace(FULL_FRAME_POLYGON, "[[0, 0], [100, 0], [0, 100]]"))
    assert not any(record.get("hold") for record in off_crossing_result.json_lines if record["t"] > 0.6)
    red_line_with_bom_and_crlf = "\ufeff" + GREEN.replace("green", "red").replace("\n", "\r\n\r\n")
    assert get_max_extension_s(run_roadside(phases=red_line_with_bom_and_crlf)) == 0


@pytest.mark.parametrize(("key", "count", "brightness"), [("frozen", 16, 1), ("blank", 16, 0), ("no_picture", 1, 1)])
def test_failed_camera_is_reported_and_holds_green(run_roadside, street_image, tmp_path, key, count, brightness):
    (tmp_path / "frames").mkdir()
    for index in range(count):
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.bmp"), street_image * brightness)
    site = SITE + CAMERA.replace('"walk.mp4"', '"frames"\nfolder_fps = 4')
    result = run_roadside(site.replace(FULL_FRAME_POLYGON, "[[0, 0], [100, 0], [0, 100]]"))
    assert [(record["camera"], record["key"]) for record in result.json_lines if record["kind"] == "fault"] == [
        (2, key)
    ]
    assert "crossing north, camera 2" in result.err and get_max_extension_s(result) == 2


def test_model_for_another_modality_is_a_fault(run_roadside, street_image, tmp_path):
    (tmp_path / "frames").mkdir()
    grey = cv2.equalizeHist(cv2.cvtColor(street_image, cv2.COLOR_BGR2GRAY))
    for index in range(10):
        false_colour = cv2.applyColorMap(np.roll(grey, index, 1), cv2.COLORMAP_INFERNO)
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.bmp"), false_colour)
    result = run_roadside(SITE.replace('"walk.mp4"', '"frames"\nfolder_fps = 2'))
    assert [record["key"] for record in result.json_lines if record["kind"] == "fault"] == ["wrong_model"]


def test_raw_thermal_counts_are_accepted(run_roadside, street_image, tmp_path):
    (tmp_path / "frames").mkdir()
    for index in range(7):
        counts = 29_000 + cv2.cvtColor(np.roll(street_image, index, 1), cv2.COLOR_BGR2GRAY).astype(np.uint16)
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.tif"), counts)
    result = run_roadside(SITE.replace('"walk.mp4"', '"frames"\nfolder_fps = 2').replace("lowlight", "thermal"))
    assert result.status == 0 and {record["kind"] for record in result.json_lines} == {"request", "status"}


def test_preview_draws_the_polygon(run_roadside, tmp_path):
    preview_path = tmp_path / "preview.png"
    result = run_roadside(
        SITE.replace(FULL_FRAME_POLYGON, "[[80, 200], [560, 200], [560, 480], [80, 480]]"), "--preview", preview_path
    )
    assert result.status == 0 and "640 by 480 pixels, 1 on the crossing" in result.out
    assert cv2.imread(str(preview_path))[30 + 250, 110].tolist() == [0, 220, 255]
    assert (
        "no polygon yet"
        in run_roadside(SITE.replace(f"polygon = {FULL_FRAME_POLYGON}", ""), "--preview", preview_path).out
    )
    preview_path.unlink()
    run_roadside(SITE.replace("480", "900"), "--preview", preview_path).assert_usage_error("camera 1", "[640, 900]")
    assert preview_path.exists()
    assert run_roadside(SITE, "--preview", tmp_path / "walk.mp4").assert_usage_error(".png")


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        (FULL_FRAME_POLYGON, "[[0, 0], [640, 480], [640, 0], [0, 480]]", "crossing north, camera 1 crosses itself"),
        (FULL_FRAME_POLYGON, "[[0, 0], [640, 480], [0, 0]]", "fewer than three corners"),
        (FULL_FRAME_POLYGON, "[[0, 0], [1, 0], [0.5, 0.9]]", "fractions"),
        (FULL_FRAME_POLYGON, "[[0, 0], [700, 0], [0, 100]]", "[700, 0] outside the 640 by 480"),
        (FULL_FRAME_POLYGON, "[[0, 0], [nan, 0], [0, 100]]", "polygon"),
        (FULL_FRAME_POLYGON, "[0, 0, 640, 480]", "polygon"),
        (FULL_FRAME_POLYGON, "[]", "has no polygon"),
        ("green_s", "gren_s", "green_s"),
        ("anyone_cap_s = 2", "anyone_cap_s = 2.5", "anyone_cap_s"),
        ("anyone_cap_s = 2", "cap_s = 9", "cap_s"),
        ("[detector]", "version = 2\n[detector]", "newer release"),
        ("walk.mp4", "wlak.mp4", "wlak.mp4"),
        ('"lowlight"', '"missing.onnx"', "missing.onnx"),
        (CAMERA, CAMERA + CROSSING + CAMERA, "named north"),
        (CAMERA, CAMERA + "".join(CROSSING.replace("north", name) + 2 * CAMERA for name in "abcd"), "9 cameras"),
        (CROSSING, f'[pins]\noutput = "level"\n{CROSSING}pins = {{ hold = 4 }}\n', "watchdog"),
        ("green_s = 1", "green_s = 1\npins = { hold = 4, green = 4 }", "pin 4"),
        ('"walk.mp4"', "7", "a camera is live"),
    ],
)
def test_invalid_site_is_reported(run_roadside, old, new, expected_text):
    assert run_roadside(SITE.replace(old, new)).assert_usage_error(expected_text)


@pytest.mark.parametrize(
    ("phases", "expected_text"),
    [
        ("", "no phases"),
        (GREEN + "green\n", "line 2"),
        (GREEN.replace("north", "nrth"), "'north'"),
        (GREEN.replace("green", "walk"), "flashing"),
        (GREEN.replace('"t": 0, ', ""), "--realtime"),
    ],
)
def test_invalid_phases_are_reported(run_roadside, phases, expected_text):
    assert run_roadside(phases=phases).assert_usage_error("phases.jsonl", expected_text)


def test_stream_password_is_never_printed(run_roadside, tmp_path, monkeypatch):
    def raise_open_error(settings):
        raise cameras.UserError(f"Cannot open {settings.source}.")

    monkeypatch.setattr(cameras, "open_frame_source", raise_open_error)
    for source in ("rtsp://me:hunter2@camera/", "rtsp://camera/password=hunter2", "rtsp:/me:hunter2@camera"):
        result = run_roadside(SITE.replace("walk.mp4", source), "--preview", tmp_path / "preview.png")
        assert result.assert_usage_error("crossing north, camera 1") and "hunter2" not in result.out + result.err


@pytest.mark.parametrize("exit_method", ["terminate", "kill", "hang up"])
def test_exited_process_leaves_no_active_request(video_path, tmp_path, exit_method):
    (tmp_path / "site.toml").write_text(SITE.replace("walk.mp4", str(video_path)))
    command = [sys.executable, "-m", "wearable", "roadside", "--site", tmp_path / "site.toml", "--realtime"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=os.environ | {"PYTHONUNBUFFERED": ""}, **pipes) as process:
        records = [json.loads(process.stdout.readline())]
        print('{"crossing": "north", "phase": "green", "left_s": 5}', file=process.stdin, flush=True)
        while not records[-1].get("hold"):
            records.append(json.loads(process.stdout.readline()))
        {"terminate": process.terminate, "kill": process.kill, "hang up": process.stdin.close}[exit_method]()
        last_request = [
            record for record in [*records, *map(json.loads, process.stdout)] if record["kind"] == "request"
        ][-1]
        assert process.wait() == {"terminate": 0, "kill": -9, "hang up": 2}[exit_method]
    if exit_method == "kill":
        assert last_request["expires_unix"] <= time.time() + 1
    else:
        assert not last_request["hold"]


def test_real_thermal_video_extends_green_only_for_the_occupied_polygon(run_roadside, shared_directory, tmp_path):
    """Three people stand in the lower half of the image from 12 s on, and nobody along its top."""
    frames = list(islice(VideoFile(shared_directory / "data/clips/thermal-handheld.mp4").read_frames(), 600, 820, 12))
    write_video(tmp_path / "thermal.mp4", [Frame(frame.t - frames[0].t, frame.image) for frame in frames])
    site = "[rules]\nanyone_cap_s = 3\n" + CROSSING + CAMERA.replace("walk", "thermal")
    occupied_result = run_roadside(site.replace(FULL_FRAME_POLYGON, "[[0, 300], [800, 300], [800, 600], [0, 600]]"))
    assert get_max_extension_s(occupied_result) == 3 and "thermal lacks the mobility classes" in occupied_result.err
    assert {record["reason"] for record in occupied_result.json_lines if record.get("extend_s") == 3} == {"anyone"}
    empty_result = run_roadside(site.replace(FULL_FRAME_POLYGON, "[[0, 0], [800, 0], [800, 80], [0, 80]]"))
    assert not any(record.get("hold") for record in empty_result.json_lines if record["t"] > 0.6)


def test_green_is_not_held_before_people_appear(run_roadside, shared_directory, tmp_path):
    frames = islice(VideoFile(shared_directory / "data/clips/thermal-handheld.mp4").read_frames(), 0, 900, 12)
    write_video(tmp_path / "thermal.mp4", list(frames))
    camera = CAMERA.replace("walk", "thermal").replace(
        FULL_FRAME_POLYGON, "[[0, 300], [800, 300], [800, 600], [0, 600]]"
    )
    phases = [(0, "green"), (8, "red"), (12, "green")]
    phase_lines = "".join(json.dumps({"t": t, "crossing": "north", "phase": phase}) + "\n" for t, phase in phases)

    result = run_roadside(CROSSING + camera, phases=phase_lines)

    hold_times = [record["t"] for record in result.json_lines if record.get("hold") and record["reason"] == "anyone"]
    assert min(hold_times) >= 12
    assert get_max_extension_s(result) == 6


def test_thermal_shutter_pause_of_three_seconds_is_not_a_fault(run_roadside, street_image, tmp_path):
    (tmp_path / "frames").mkdir()
    grey = cv2.cvtColor(street_image, cv2.COLOR_BGR2GRAY).astype(np.uint16)
    for index, shift_px in enumerate([0, 1, 2, 2, 2, 2, 2, 2, 2, 3, 4]):
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.tif"), 29_000 + np.roll(grey, shift_px, axis=1))

    result = run_roadside(SITE.replace('"walk.mp4"', '"frames"\nfolder_fps = 2.2').replace("lowlight", "thermal"))

    assert {record["kind"] for record in result.json_lines} == {"request", "status"}
