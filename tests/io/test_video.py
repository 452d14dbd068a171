import random
import shutil
import struct
import subprocess

import numpy as np
import pytest
from builders import write_video

from wearable.config import CameraSettings
from wearable.devices.cameras.discovery import open_frame_source
from wearable.errors import UserError
from wearable.io.video import VideoFile
from wearable.messages import Frame

FIXED_POINT_ONE = 1 << 16


def run_ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def compute_mean_error(image, expected):
    return np.abs(image.astype(int) - expected).mean()


def pack_display_matrix(a, b, c, d):
    return struct.pack(">9i", *(FIXED_POINT_ONE * value for value in (a, b, 0, c, d, 0, 0, 0)), 1 << 30)


def test_variable_frame_rate_keeps_its_timestamps(tmp_path, street_image):
    times = [0, 0.033, 0.066, 0.2, 0.5, 0.533, 1.2]
    for name in ("a.mp4", "a.mkv"):
        video = VideoFile(write_video(tmp_path / name, [Frame(5 + t, street_image) for t in times]))
        assert [frame.t for frame in video.read_frames()] == pytest.approx(times, abs=0.002)
        assert video.skipped_frame_count == 0


@pytest.mark.parametrize(
    "matrix",
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
    ids=str,
)
def test_display_matrix_is_applied_as_ffmpeg_applies_it(tmp_path, street_image, matrix):
    path = write_video(tmp_path / "phone.mp4", [Frame(0, street_image[::4, ::4].copy())])
    before, identity, after = path.read_bytes().rpartition(pack_display_matrix(1, 0, 0, 1))  # in the track header
    assert identity
    path.write_bytes(before + pack_display_matrix(*matrix) + after)
    run_ffmpeg("-i", path, "-c:v", "ffv1", tmp_path / "upright.avi")
    expected = VideoFile(tmp_path / "upright.avi").read_first_image()
    assert compute_mean_error(VideoFile(path).read_first_image(), expected) < 1


def test_analogue_video_gets_square_pixels(tmp_path, passerby_video):
    path = tmp_path / "pal.mp4"
    run_ffmpeg("-i", passerby_video, "-frames:v", 2, "-s", "720x576", "-aspect", "4:3", "-pix_fmt", "gray", path)
    assert VideoFile(path).read_first_image().shape == (576, 768, 3)


def test_trimmed_clip_with_longer_audio_is_not_truncated(tmp_path, passerby_video):
    run_ffmpeg("-ss", 3, "-i", passerby_video, "-f", "lavfi", "-i", "sine=d=5", "-c:v", "copy", tmp_path / "cut.mp4")
    frames = list(VideoFile(tmp_path / "cut.mp4").read_frames())
    assert frames[0].t == 0
    assert len(frames) == pytest.approx(15, abs=1)


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"], ids=["HLG", "PQ"])
def test_hdr_video_gives_the_colours_of_its_sdr_original(tmp_path, transfer):
    """The HDR file comes from zimg, which is independent of the converter under test.

    The two differ by up to 10 levels in saturated HLG colours. Without any conversion the error is over 30.
    """
    lamp_colours_bgr = np.array([[(40, 40, 230), (170, 220, 40), (235, 235, 235), (128, 128, 128)]], np.uint8)
    image = lamp_colours_bgr.repeat(64, axis=0).repeat(64, axis=1)
    (tmp_path / "sdr.raw").write_bytes(image.tobytes())
    to_hdr = f"format=gbrp,zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
    raw_input = ("-f", "rawvideo", "-pix_fmt", "bgr24", "-s", "256x64", "-i", tmp_path / "sdr.raw")
    run_ffmpeg(*raw_input, "-vf", to_hdr, "-c:v", "ffv1", tmp_path / "hdr.mkv")
    decoded_colours = VideoFile(tmp_path / "hdr.mkv").read_first_image()[32:33, 32::64]
    assert compute_mean_error(decoded_colours, lamp_colours_bgr) < 12


@pytest.mark.parametrize("name", ["camera.mjpeg", "camera.mjpg", "camera.dat"])
def test_raw_mjpeg_plays_at_the_configured_frame_rate(tmp_path, passerby_video, name):
    run_ffmpeg("-i", passerby_video, "-frames:v", 4, "-f", "mjpeg", tmp_path / name)
    source = open_frame_source(CameraSettings(source=str(tmp_path / name), folder_fps=10))
    assert [frame.t for frame in source.read_frames()] == pytest.approx([0, 0.1, 0.2, 0.3])


@pytest.mark.parametrize("garbage", [bytes(4096), random.Random(0).randbytes(4096)], ids=["zeros", "random"])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".mjpeg"])
def test_damage_in_the_middle_is_reported_and_the_rest_is_read(tmp_path, caplog, suffix, garbage):
    path = tmp_path / f"clip{suffix}"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=size=320x240:rate=15:duration=4", "-g", 10, "-threads", 1, path)
    intact = VideoFile(path, fallback_fps=15)
    intact_frames = list(intact.read_frames())
    assert (len(intact_frames), intact.skipped_frame_count) == (60, 0)
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + garbage + data[middle + len(garbage) :])
    damaged = VideoFile(path, fallback_fps=15)
    frames = list(damaged.read_frames())
    assert damaged.skipped_frame_count > 0
    assert f"{path} is damaged from" in caplog.text
    assert 30 < len(frames) < 60
    assert np.array_equal(frames[-1].image, intact_frames[-1].image)


def test_video_whose_only_keyframe_is_damaged_is_a_user_error(tmp_path):
    path = tmp_path / "clip.mp4"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=size=320x240:rate=15:duration=0.5", "-c:v", "mpeg4", path)
    data = path.read_bytes()
    path.write_bytes(data[:2000] + bytes(1000) + data[3000:])
    with pytest.raises(UserError, match="damaged"):
        VideoFile(path).read_first_image()
