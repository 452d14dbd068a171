"""The shipped signal reader and crosswalk finder, on the rendered street and on real images."""

import math
from dataclasses import replace
from itertools import islice
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from builders import make_observation, render_street_image, write_video
from walkway_builders import make_profile, make_transverse_segment

import wearable
from wearable.config import CrossingSettings
from wearable.demo.scene import FOCAL_PX, WALK_SIGNAL_START_T, compute_camera_pose
from wearable.geometry.rotations import compute_euler_angles
from wearable.io.images import read_image
from wearable.io.video import VideoFile
from wearable.messages import Frame
from wearable.vision import camera_motion
from wearable.vision.crossing import networks, signal_reader
from wearable.vision.crossing.crosswalk import detect_crosswalk
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable.vision.crossing.signal_reader import has_colour, summarize_signals
from wearable.vision.preprocessing import resize_long_side
from wearable.walkway_messages import EgoMotion, SurfaceClass, WalkwayObservation
from wearable_bench.accuracy.signal_clips import VARIANTS, collect_signal_cues


@pytest.fixture(scope="module")
def read_signals():
    return load_signal_reader("signals")


@pytest.fixture(scope="module")
def dont_walk_image():
    return render_street_image(WALK_SIGNAL_START_T - 0.01)


@pytest.fixture(scope="module")
def walk_image():
    return render_street_image(WALK_SIGNAL_START_T)


def crop_around_signal(image, signal, radius_factor):
    x = round(signal.x)
    y = round(signal.y)
    radius_px = round(signal.size_px * radius_factor)
    return image[y - radius_px : y + radius_px, x - radius_px : x + radius_px]


def draw_bloomed_lamp(image, signal):
    """Return a copy of `image` in which a disc covers the walk figure."""
    image = image.copy()
    centre = (round(signal.x), round(signal.y + signal.size_px / 4))
    cv2.circle(image, centre, round(signal.size_px / 4.5), (150, 220, 30), -1, cv2.LINE_AA)
    return image


def test_detect_command_reads_each_image(run_cli, dont_walk_image, walk_image, tmp_path):
    grey = cv2.cvtColor(walk_image, cv2.COLOR_BGR2GRAY)
    for index, image in enumerate(
        (
            dont_walk_image,
            walk_image,
            np.hstack([dont_walk_image, walk_image]),
            render_street_image(1),
            grey,
            walk_image[:9, :1],
        )
    ):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    assert [line["signal"] for line in run_cli("detect", tmp_path, "--json").json_lines] == ["dont_walk", "walk"] + [
        "unknown"
    ] * 4
    assert "pedestrian signal: don't walk\n  crosswalk" in run_cli("detect", tmp_path / "0.png").out


def test_close_up_and_small_signal_are_read(read_signals, walk_image):
    (signal,) = [signal for signal in read_signals(walk_image) if signal.lamp == "walk"]
    assert (
        summarize_signals(
            read_signals(
                cv2.resize(crop_around_signal(walk_image, signal, 0.8), (900, 900), interpolation=cv2.INTER_CUBIC)
            )
        )
        == "walk"
    )
    assert (
        summarize_signals(read_signals(cv2.copyMakeBorder(walk_image, 300, 300, 640, 640, cv2.BORDER_CONSTANT)))
        == "walk"
    )


@pytest.mark.parametrize("shape", [(403, 1210), (1210, 403)])
def test_finder_strips_match_a_single_pass(read_signals, monkeypatch, shape):
    batch = np.random.default_rng(0).integers(0, 256, (1, *shape, 3), np.uint8)
    strip_cells = read_signals.finder_network(batch)
    monkeypatch.setattr(networks, "_MAX_STRIP_AREA_PX", batch.size)
    np.testing.assert_allclose(strip_cells, read_signals.finder_network(batch), atol=1e-4)


def test_peak_chroma_is_measured_once_for_several_walk_heads(read_signals, walk_image, monkeypatch):
    measure_peak_chroma = Mock(wraps=signal_reader.measure_peak_chroma)
    monkeypatch.setattr(signal_reader, "measure_peak_chroma", measure_peak_chroma)
    assert [signal.lamp for signal in read_signals(np.hstack([walk_image, walk_image]))].count("walk") == 2
    assert measure_peak_chroma.call_count == 1


def test_green_disc_is_not_walk(read_signals, walk_image):
    (signal,) = [signal for signal in read_signals(walk_image) if signal.lamp == "walk"]
    assert summarize_signals(read_signals(draw_bloomed_lamp(walk_image, signal))) == "unknown"


def test_green_vehicle_light_above_red_figure_is_ignored(read_signals, dont_walk_image):
    (signal,) = [signal for signal in read_signals(dont_walk_image) if signal.lamp == "dont_walk"]
    image = dont_walk_image.copy()
    centre = (round(signal.x), round(signal.y - signal.size_px))
    assert (
        summarize_signals(read_signals(cv2.circle(image, centre, round(signal.size_px / 4), (190, 255, 60), -1)))
        == "dont_walk"
    )


@pytest.mark.parametrize("saturation", [0.04, 0.08, 0.15])
def test_washed_out_image_is_never_read_as_walk(read_signals, dont_walk_image, walk_image, saturation):
    for image in (dont_walk_image, walk_image):
        grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        assert summarize_signals(read_signals(cv2.addWeighted(image, saturation, grey, 1 - saturation, 0))) != "walk"


def test_short_exposure_reads_bloomed_lamp_unless_exposures_conflict(read_signals, dont_walk_image, walk_image):
    def read_exposures(image, short_exposure_image):
        observation = CrossingDetector(CrossingSettings())(
            Frame(0, image, short_exposure_image=short_exposure_image),
            camera_motion.make_thumbnail(image),
            make_observation(0),
        )
        return summarize_signals(observation.signals)

    (signal,) = [signal for signal in read_signals(walk_image) if signal.lamp == "walk"]
    assert read_exposures(draw_bloomed_lamp(walk_image, signal), walk_image) == "walk"
    assert read_exposures(dont_walk_image, walk_image) == "unknown"


def test_signal_is_tracked_through_rotation_between_searches(walk_image):
    crossing_detector = CrossingDetector(CrossingSettings())
    shifted_image = np.roll(walk_image, -40, axis=1)
    crossing_detector(Frame(0, walk_image), camera_motion.make_thumbnail(walk_image), make_observation(0))
    observation = crossing_detector(
        Frame(0.05, shifted_image),
        camera_motion.make_thumbnail(shifted_image),
        make_observation(0.05, rotation_rad=(0, 40 / FOCAL_PX, 0)),
    )
    assert summarize_signals(observation.signals) == "walk"


@pytest.mark.parametrize("t", [22.5, 23.5, 26.0, 28.0])
def test_crosswalk_heading_matches_street(t):
    crosswalk = detect_crosswalk(load_crosswalk_network("crosswalk"), render_street_image(t)[..., 1], FOCAL_PX)
    assert crosswalk.is_near
    assert crosswalk.heading_deg == pytest.approx(
        -math.degrees(compute_euler_angles(compute_camera_pose(t)[1])[0]), abs=4
    )


def test_paving_is_not_a_crosswalk(street_image):
    assert not detect_crosswalk(load_crosswalk_network("crosswalk"), street_image[..., 1], FOCAL_PX)


@pytest.mark.parametrize(
    ("surface", "presence_logit", "is_expected"),
    [("ROAD", 2, True), ("STAIRS", 2, False), ("SIDEWALK", 2, False), ("ROAD", -1, False), ("STAIRS", 10, True)],
)
def test_low_confidence_stripes_count_only_on_a_road(surface, presence_logit, is_expected):
    mask = np.full((80, 104), SurfaceClass[surface], np.uint8)
    mask[:, :20] = SurfaceClass.ROAD  # a road beside the stripes does not count
    outputs = np.array([[presence_logit, 1, 0, 1, 0]], np.float32)
    crosswalk = detect_crosswalk(lambda views: outputs, np.zeros((240, 320), np.uint8), 250, lambda: mask)
    assert (crosswalk is not None) == is_expected


@pytest.mark.parametrize(
    ("layer", "stairs_slope", "is_expected"), [("drop_m", 0, False), ("stairs_m", 1, False), ("stairs_m", 0, True)]
)
def test_stripes_count_only_if_parallax_shows_no_change_of_level(dont_walk_image, layer, stairs_slope, is_expected):
    profile = make_profile([make_transverse_segment(layer, 4)], 0, stairs_slope=stairs_slope)
    observation = CrossingDetector(CrossingSettings())(
        Frame(0, dont_walk_image),
        camera_motion.make_thumbnail(dont_walk_image),
        make_observation(0, walkway=WalkwayObservation(EgoMotion(0, 0, 0.01), profile)),
    )
    assert (observation.crosswalk is not None) == is_expected


def test_model_for_another_task_is_rejected(run_cli, passerby_video, tmp_path):
    with pytest.raises(wearable.UserError, match="lowlight"):
        wearable.Detector("signals")
    (tmp_path / "s.toml").write_text("[crossing]\nsignal_model = 'crosswalk'")
    assert run_cli("run", "--source", passerby_video, "--config", tmp_path / "s.toml").assert_usage_error(
        "crosswalk", "Give signals"
    )


def test_real_images_give_no_false_walk(read_signals, shared_directory):
    pytest.importorskip("ultralytics")  # It is not installed on a device.
    from wearable_models.crossing.evaluation import compute_signal_metrics
    from wearable_models.data.dataset import load_dataset

    toronto_metrics = compute_signal_metrics(
        read_signals, load_dataset(shared_directory / "data/signals-toronto", "test").samples
    )
    assert toronto_metrics["percent read right"] >= 90 and not toronto_metrics["false walks"]
    for name in ("vehicle-lights", "msrs-night", "coco"):
        assert all(
            summarize_signals(read_signals(read_image(sample.path))) != "walk"
            for sample in load_dataset(shared_directory / "data" / name, "test").samples
        )


@pytest.mark.parametrize("long_side", [640, 960])
def test_real_change_to_green_is_announced(shared_directory, long_side):
    frames = list(islice(VideoFile(shared_directory / "data/clips/japan-red-to-green.mp4").read_frames(), 300, None))
    frames = [replace(frame, image=resize_long_side(frame.image, long_side)) for frame in frames]
    (start_t,) = [t for t, key in collect_signal_cues(frames) if key == "walk_started"]
    assert 17.2 < start_t <= 18.2
    frames_after_change = [replace(frame, t=frame.t - 17.5) for frame in frames if frame.t >= 17.5]
    assert [key for _, key in collect_signal_cues(frames_after_change)] == ["walk_already_on"]


@pytest.mark.parametrize("variant", ["darkened", "shaken", "halved"])
def test_real_change_to_green_is_announced_in_degraded_video(shared_directory, variant):
    rng = np.random.default_rng(0)
    frames = islice(VideoFile(shared_directory / "data/clips/japan-red-to-green.mp4").read_frames(), 420, 550, 2)
    cues = collect_signal_cues(replace(frame, t=frame.t - 14, image=VARIANTS[variant](frame, rng)) for frame in frames)
    (start_t,) = [t + 14 for t, key in cues if key == "walk_started"]
    assert 17.2 < start_t <= 18.2


def test_real_fading_green_is_withdrawn(shared_directory):
    cues = collect_signal_cues(VideoFile(shared_directory / "data/clips/japan-green-fades.mp4").read_frames())
    assert [key for _, key in cues] == ["walk_already_on", "signal_lost"]
    assert 210 / 30 < cues[1][0] <= 265 / 30 + 0.5


def test_infrared_cast_has_no_colour_but_sodium_light_has(street_image):
    grey = street_image[..., 1:2]
    assert not has_colour((grey * (1.2, 0.8, 1.3)).clip(0, 255).astype(np.uint8))
    assert has_colour((grey * (0.2, 0.8, 1.4)).clip(0, 255).astype(np.uint8))


def test_real_camera_without_infrared_filter_is_announced(shared_directory, run_cli, tmp_path):
    frames = list(islice(VideoFile(shared_directory / "data/failing-inputs/signal-noir.mp4").read_frames(), 0, 180, 8))
    assert "signal reading is off" in run_cli("run", "--source", write_video(tmp_path / "noir.mp4", frames)).out
