"""The commands on thermal input, alone and beside a visible camera."""

import re
from collections import Counter
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from builders import read_events, render_street_image, write_dataset, write_video
from thermal_builders import make_raw_counts, make_stacked_image, make_thermal_scene

import wearable
from wearable.config import CameraSettings, CrossingSettings
from wearable.devices.cameras.discovery import open_frame_source
from wearable.guidance.engine import GuidanceEngine
from wearable.io.video import VideoFile
from wearable.messages import Frame
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.pipeline import PerceptionPipeline
from wearable.vision.thermal.palettes import get_palette_colours


def convert_to_grey(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


@pytest.fixture
def run_guidance(run_cli, tmp_path):
    """Run `wearable run` with the given options, and return its result and the keys of its events."""

    def run_and_read_keys(*options):
        result = run_cli("run", "--events", tmp_path / "events.jsonl", *options)
        assert result.status == 0, result
        return result, [event["key"] for event in read_events(tmp_path / "events.jsonl")]

    return run_and_read_keys


@pytest.fixture(scope="module")
def raw_frame_directory(walk_frames, tmp_path_factory):
    """The passer-by as 16-bit frames, at half the frame rate and size."""
    directory = tmp_path_factory.mktemp("raw")
    for index, frame in enumerate(walk_frames[:60:2]):
        cv2.imwrite(str(directory / f"{index}.tif"), make_raw_counts(cv2.pyrDown(convert_to_grey(frame.image)), index))
    return directory


@pytest.mark.parametrize("encoding", ["raw", "ironbow"])
def test_run_detect_and_python_give_the_same_boxes(run_cli, street_image, tmp_path, encoding):
    grey = convert_to_grey(street_image)
    pixels = make_raw_counts(grey) if encoding == "raw" else get_palette_colours(encoding)[grey]
    cv2.imwrite(str(tmp_path / "0.png"), pixels)
    detector = wearable.Detector("thermal")
    expected = detector(pixels)
    assert detector.info.camera == "thermal"
    assert "person" in expected.labels
    (record,) = run_cli("detect", tmp_path, "--model", "thermal", "--json", "--conf", detector.conf).json_lines
    assert np.array([row["box"] for row in record["detections"]]) == pytest.approx(expected.boxes, abs=0.06)
    frames = list(open_frame_source(CameraSettings(source=str(tmp_path))).read_frames())
    assert np.array_equal(PerceptionPipeline(detector, CameraSettings())(frames)[0].detections.boxes, expected.boxes)


def test_detect_selects_the_model_for_each_image(run_cli, street_image, tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), get_palette_colours("ironbow")[convert_to_grey(street_image)])
    cv2.imwrite(str(tmp_path / "2.png"), street_image)
    expected = [
        *run_cli("detect", tmp_path / "1.png", "--json", "--model", "thermal").json_lines,
        *run_cli("detect", tmp_path / "2.png", "--json", "--model", "lowlight").json_lines,
    ]
    assert all(record["detections"] for record in expected)
    assert run_cli("detect", tmp_path, "--json").json_lines == expected


def test_raw_frames_select_the_thermal_model(run_guidance, raw_frame_directory):
    result, keys = run_guidance("--source", raw_frame_directory, "--fps", 7.5)
    assert "the model is thermal" in result.out
    assert [key for key in keys if key not in ("notice", "walkway_unwatched")] == ["no_colour"]


@pytest.mark.parametrize("command", ["run", "detect"])
def test_grey_source_is_reported_as_ambiguous_unless_a_model_is_given(run_cli, tmp_path, command):
    cv2.imwrite(str(tmp_path / "0.png"), make_thermal_scene())
    arguments = ["run", "--source", tmp_path] if command == "run" else ["detect", tmp_path]
    assert "--model thermal" in run_cli(*arguments).err
    assert not run_cli(*arguments, "--model", "lowlight").err


@pytest.fixture(scope="module")
def stacked_video(walk_frames, tmp_path_factory):
    frames = [Frame(frame.t, make_stacked_image(convert_to_grey(frame.image))) for frame in walk_frames[120:165:2]]
    frames = [Frame(frame.t - frames[0].t, frame.image) for frame in frames]
    return write_video(tmp_path_factory.mktemp("stacked") / "stacked.mp4", frames)


def test_stacked_recording_selects_the_thermal_model(run_guidance, stacked_video):
    result, _ = run_guidance("--source", stacked_video)
    assert "the model is thermal" in result.out
    assert not result.err


@pytest.mark.xfail(strict=True, reason="the thermal model boxes this grey rendering of a person only intermittently")
def test_stacked_recording_warns_of_the_head_on_pedestrian(run_guidance, stacked_video):
    _, keys = run_guidance("--source", stacked_video)
    assert {"notice", "urgent"} & set(keys)


def test_16_bit_video_keeps_its_raw_counts(tmp_path):
    raw_counts = make_raw_counts(make_thermal_scene())
    with av.open(str(tmp_path / "raw.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=9, width=320, height=240, pix_fmt="gray16le")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(raw_counts, format="gray16le")), *stream.encode(None)])
    source = open_frame_source(CameraSettings(source=str(tmp_path / "raw.mkv")))
    assert np.array_equal(next(source.read_frames()).image, raw_counts)


@pytest.mark.parametrize(("model", "expected_signal"), [("lowlight", "walk"), ("thermal", "unknown")])
def test_only_a_visible_model_reads_signals(run_cli, tmp_path, model, expected_signal):
    frame = Frame(0.0, render_street_image(25.5))
    cv2.imwrite(str(tmp_path / "walk.png"), frame.image)
    assert run_cli("detect", tmp_path, "--model", model, "--json").json_lines[0]["signal"] == expected_signal
    pipeline = PerceptionPipeline(wearable.Detector(model), CameraSettings(), CrossingDetector(CrossingSettings()))
    assert bool(pipeline([frame])[0].signals) == (model == "lowlight")


def test_mismatched_model_is_announced(run_cli, run_guidance, walk_frames, tmp_path):
    false_colour_image = get_palette_colours("jet")[make_thermal_scene()]
    thermal_frames = [Frame(index / 5, np.roll(false_colour_image, index, axis=1)) for index in range(25)]
    cases = ((thermal_frames, "lowlight", "thermal"), (walk_frames[:75:3], "thermal", "lowlight"))
    for frames, model, suggested_model in cases:
        result, keys = run_guidance("--source", write_video(tmp_path / "input.mp4", frames), "--model", model)
        assert keys.count("mismatched") == 1
        assert f"--model {suggested_model}" in result.err
        cv2.imwrite(str(tmp_path / "frame.png"), frames[0].image)
        assert f"--model {suggested_model}" in run_cli("detect", tmp_path / "frame.png", "--model", model).err


def test_two_recordings_give_one_announcement_and_one_video(
    run_guidance, passerby_video, raw_frame_directory, tmp_path
):
    sources = ["--source", passerby_video, "--thermal", raw_frame_directory, "--fps", 7.5]
    result, keys = run_guidance(*sources, "--video", tmp_path / "annotated.mp4")
    assert keys == ["notice"]
    assert "Person left" in result.out
    assert cv2.VideoCapture(str(tmp_path / "annotated.mp4")).read()[1].shape == (480, 1280, 3)


def test_recording_that_ends_early_raises_a_camera_fault(run_guidance, passerby_video, raw_frame_directory, tmp_path):
    settings_path = tmp_path / "settings.toml"
    settings_path.write_text(f"[thermal]\nsource = '{raw_frame_directory}'\nfolder_fps = 7.5\nstart_s = -3.5\n")
    _, keys = run_guidance("--source", passerby_video, "--config", settings_path)
    assert sorted(keys) == ["notice", "thermal_lost"]


def test_parked_cars_in_a_real_clip_are_not_announced(run_guidance, shared_directory, tmp_path):
    frames = list(islice(VideoFile(shared_directory / "data/clips/thermal-handheld.mp4").read_frames(), 530, 640))
    _, keys = run_guidance("--source", write_video(tmp_path / "input.mp4", frames), "--model", "thermal")
    assert "no_colour" in keys and not {"notice", "urgent"} & set(keys)


def test_three_people_in_a_real_clip_each_keep_one_track(run_guidance, shared_directory, tmp_path, monkeypatch):
    frames = list(islice(VideoFile(shared_directory / "data/clips/thermal-handheld.mp4").read_frames(), 637, 1078, 6))
    frame_counts_by_id = Counter()
    original_step = GuidanceEngine.step

    def step_and_count(engine, *arguments, **options):
        cues = original_step(engine, *arguments, **options)
        people = [hazard for hazard in engine.hazards if hazard.box and hazard.label == "person"]
        frame_counts_by_id.update(person.hazard_id for person in people)
        return cues

    monkeypatch.setattr(GuidanceEngine, "step", step_and_count)
    _, keys = run_guidance("--source", write_video(tmp_path / "input.mp4", frames), "--model", "thermal")
    assert [key for key in keys if key not in ("notice", "walkway_unwatched")] == ["no_colour"]
    assert [count > 0.75 * len(frames) for _, count in frame_counts_by_id.most_common(3)] == [True] * 3


def test_thermal_tracks_benchmark_counts_tracks(run_cli, walk_frames, tmp_path):
    video_path = write_video(tmp_path / "input.mp4", walk_frames[135:165:2])
    assert "of which 1 last a second" in run_cli("bench", "thermal-tracks", video_path, "--model", "lowlight").out


def test_paired_scenarios_benchmark_reports_each_camera_setup(run_cli):
    assert run_cli("bench", "paired-scenarios", "--count", 1).out.count("1 of 1 collision") == 3


def test_two_cameras_benchmark_reports_recall(run_cli, street_image, dataset_yaml, tmp_path):
    pytest.importorskip("ultralytics")  # Not installed on a device.
    x1, y1, x2, y2 = wearable.Detector()(street_image).boxes[0] / (640, 480, 640, 480)
    label_row = f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}"
    for index in range(2):
        cv2.imwrite(str(dataset_yaml.parent / f"images/val/{index}.png"), street_image)
        (dataset_yaml.parent / f"labels/val/{index}.txt").write_text(label_row)
    output = run_cli("bench", "two-cameras", dataset_yaml, dataset_yaml).out
    recall_by_camera = dict(re.findall(r"(\w+): recall (\d+)%", output))
    assert "training split: 2" in output
    assert recall_by_camera["Visible"] == recall_by_camera["Both"] == "100"
    unpaired_yaml = write_dataset(tmp_path / "other", (("train", 1),))
    run_cli("bench", "two-cameras", dataset_yaml, unpaired_yaml).assert_usage_error("name")
