"""A camera that cannot see is announced in time, and one that can see is not."""

from itertools import islice

import cv2
import numpy as np
import pytest

import wearable
from wearable.config import CameraSettings
from wearable.guidance.faults.camera_health import CameraHealthConfig
from wearable.io.video import VideoFile
from wearable.messages import Frame
from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.pipeline import PerceptionPipeline
from wearable.vision.quality.freeze import FreezeDetector
from wearable.vision.quality.monitor import ImageQualityMonitor
from wearable_bench.accuracy.camera_faults import SubsampledDetector, iterate_fault_cues
from wearable_bench.simulation import camera_faults as simulator

FPS = 15
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "g": "12"}


@pytest.fixture(scope="module")
def detector():
    return SubsampledDetector("lowlight")


def assess_image(image):
    return ImageQualityMonitor("visible", is_worn=True).assess_thumbnail(make_thumbnail(image), t=0)


def measure_frozen_durations(images):
    freeze_detector = FreezeDetector()
    return [
        freeze_detector.measure_frozen_duration(make_thumbnail(image), index / FPS)
        for index, image in enumerate(images)
    ]


@pytest.mark.parametrize(
    ("make_degradation", "is_blank", "impairment"),
    [
        (simulator.make_finger, True, None),
        (simulator.make_pocket, True, None),
        (simulator.make_defocus, False, "blur"),
        (simulator.make_drops, False, "blur"),
        (simulator.make_fog, False, "blur"),
        (simulator.make_glare, False, "glare"),
    ],
)
def test_degraded_image_is_classified(street_image, make_degradation, is_blank, impairment):
    quality = assess_image(make_degradation((640, 480), np.random.default_rng(0))(street_image, 0))
    assert (quality.is_blank, quality.impairment) == (is_blank, impairment)


def test_dim_noisy_and_slightly_soft_images_are_usable(street_image):
    darkened_image = simulator.darken_image(street_image, np.random.default_rng(0))
    for image in (street_image, street_image // 4, darkened_image, cv2.GaussianBlur(street_image, (0, 0), 1.5)):
        quality = assess_image(image)
        assert (quality.is_blank, quality.impairment) == (False, None)


def test_reencoded_freeze_with_clock_is_timed_from_onset_and_ends(walk_frames):
    images = [frame.image for frame in walk_frames[:16]]
    freeze = simulator.make_freeze_with_clock((640, 480), np.random.default_rng(0))
    frozen_images = [freeze(images[9], index / FPS) for index in range(20)]
    video = simulator.transcode_h264([*images[:10], *frozen_images, *images[10:]], FPS, ENCODER_OPTIONS)
    durations_s = measure_frozen_durations(video)
    assert not any(durations_s[:10])
    assert all(durations_s[16:30])
    assert durations_s[29] == pytest.approx(20 / FPS, abs=1.1 / FPS)
    assert not any(durations_s[32:])


def test_freeze_of_a_blurred_image_is_timed_but_is_not_a_repeated_frame(walk_frames):
    monitor = ImageQualityMonitor("visible", is_worn=True)
    images = [frame.image for frame in walk_frames[:10]] + [cv2.GaussianBlur(walk_frames[10].image, (0, 0), 8)] * 9
    *_, quality = (monitor.assess_thumbnail(make_thumbnail(image), index / FPS) for index, image in enumerate(images))
    assert (quality.impairment, quality.is_repeated) == ("blur", False)
    assert quality.frozen_s == pytest.approx(8 / FPS)


def test_still_scene_with_sensor_noise_is_not_frozen(walk_frames):
    rng = np.random.default_rng(0)
    still_images = [simulator.add_sensor_noise(walk_frames[9].image, 2, rng) for _ in range(25)]
    assert not any(measure_frozen_durations([*(frame.image for frame in walk_frames[:10]), *still_images]))
    # The encoder removes the noise from some frames, so short runs are identical. None may reach the fault timeout.
    durations_s = measure_frozen_durations(simulator.transcode_h264(still_images, FPS, ENCODER_OPTIONS))
    assert max(durations_s) < CameraHealthConfig().timeout_s


def test_duplicated_frames_are_not_a_freeze(walk_frames):
    assert not any(measure_frozen_durations(frame.image for frame in walk_frames[:12] for _ in range(2)))


@pytest.mark.parametrize(("clockwise_deg", "rotation_code"), [(180, cv2.ROTATE_180), (270, cv2.ROTATE_90_CLOCKWISE)])
def test_rotation_setting_restores_image_and_focal_length(street_image, detector, clockwise_deg, rotation_code):
    frame = Frame(0, cv2.rotate(street_image, rotation_code), hfov_deg=90)
    settings = CameraSettings(rotation_deg=clockwise_deg, denoise="off")
    observation, image = PerceptionPipeline(detector, settings)([frame])
    assert np.array_equal(image, street_image)
    assert observation.focal_px == pytest.approx(frame.image.shape[1] / 2)
    assert observation.orientation_correction_deg == 0


def test_sideways_camera_is_corrected_and_correction_ends_when_upright(walk_frames):
    pipeline = PerceptionPipeline(wearable.Detector("lowlight"), CameraSettings(denoise="off"))
    corrections_deg = []
    for index, frame in enumerate(walk_frames[105:165:3]):
        image = cv2.rotate(frame.image, cv2.ROTATE_90_CLOCKWISE) if index < 12 else frame.image
        corrections_deg.append(pipeline([Frame(frame.t, image)])[0].orientation_correction_deg)
    assert corrections_deg[11] == 270
    assert corrections_deg[-1] == 0


@pytest.mark.parametrize(
    ("name", "expected_key", "deadline_s"),
    [
        ("frozen", "frozen", 1),
        ("frozen-with-clock", "frozen", 1),
        ("finger", "blank", 1),
        ("pocket", "blank", 1),
        ("blurred", "blurred", 3),
        ("glare", "glare", 3),
        ("upside-down", "rotated", 3),
    ],
)
def test_fault_in_real_clip_is_announced_in_time(shared_directory, detector, name, expected_key, deadline_s):
    frames = VideoFile(shared_directory / f"data/failing-inputs/camera-faults/{name}.mp4").read_frames()
    cue = next(iterate_fault_cues(islice(frames, 32, None), detector))
    assert cue.key == expected_key
    assert 3 <= cue.t <= 3 + deadline_s
