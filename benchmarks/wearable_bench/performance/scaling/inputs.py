"""Generates inputs of any size quickly, by repeating a few frames of the rendered demo street."""

import os
from collections.abc import Iterator
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from wearable.demo.canvas import Canvas
from wearable.demo.figures import draw_person
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE, compute_camera_pose, render_frame
from wearable.demo.street import Street
from wearable.messages import FloatArray, ImageArray

_FPS = 30
_LOOP_DURATION_S = 2
_DEMO_START_T = 8.0
_FULL_HD_SIZE = (1920, 1080)


def render_street_images(count: int) -> Iterator[ImageArray]:
    rng = np.random.default_rng(0)
    street = Street(rng)
    return (render_frame(street, _DEMO_START_T + index / _FPS, rng) for index in range(count))


def write_video(directory: Path, duration_s: int) -> Path:
    """Write a 1080p video, by encoding _LOOP_DURATION_S and repeating its packets. Return its path."""
    loop_path = directory / "loop.mp4"
    with av.open(str(loop_path), "w") as container:
        stream = container.add_stream("h264", rate=_FPS, options={"preset": "ultrafast", "crf": "30"})
        stream.codec_context.width, stream.codec_context.height = _FULL_HD_SIZE
        for image in render_street_images(_FPS * _LOOP_DURATION_S):
            widescreen_image = np.asarray(cv2.resize(image[60:420], _FULL_HD_SIZE), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(widescreen_image, format="bgr24")))
        container.mux(stream.encode(None))
    video_path = directory / "long.mp4"
    with av.open(str(loop_path)) as source, av.open(str(video_path), "w") as container:
        output_stream = container.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux() if packet.size]
        for index, (data, is_keyframe) in enumerate(islice(cycle(packets), duration_s * _FPS)):
            packet = av.Packet(data)
            packet.stream = output_stream
            packet.time_base = Fraction(1, _FPS)
            packet.is_keyframe = is_keyframe
            packet.pts = index
            packet.dts = index
            container.mux(packet)
    return video_path


def write_images(directory: Path, count: int) -> Path:
    """Write `count` JPEG files and return `directory`. All but the first few are hard links, which use no space."""
    directory.mkdir(parents=True, exist_ok=True)
    unique_count = min(count, _FPS)
    for index, image in enumerate(render_street_images(unique_count)):
        cv2.imwrite(str(directory / f"{index}.jpg"), image)
    for index in range(unique_count, count):
        os.link(directory / f"{index % unique_count}.jpg", directory / f"{index}.jpg")
    return directory


def write_dataset(directory: Path, train_count: int, val_count: int) -> Path:
    """Write a YOLO dataset with arbitrary labels, and return the path of its data.yaml."""
    for split, count in (("train", train_count), ("val", val_count)):
        write_images(directory / "images" / split, count)
        label_directory = directory / "labels" / split
        label_directory.mkdir(parents=True)
        for index in range(count):
            (label_directory / f"{index}.txt").write_text("0 0.5 0.6 0.06 0.2\n0 0.1 0.7 0.1 0.3\n")
    dataset_path = directory / "data.yaml"
    dataset_path.write_text("train: images/train\nval: images/val\nnames: [person]\n")
    return dataset_path


def sample_crowd(person_count: int) -> tuple[FloatArray, FloatArray]:
    """Return (N, 2) positions in metres right and ahead, and (N,) closing speeds in m/s."""
    rng = np.random.default_rng(0)
    depths_m = rng.uniform(9, 25, person_count)
    positions_m = np.column_stack([depths_m * rng.uniform(-0.5, 0.5, person_count), depths_m])
    return positions_m, rng.uniform(-0.3, 0.7, person_count)


def render_crowd_image(person_count: int) -> ImageArray:
    canvas = Canvas(FRAME_SIZE, FOCAL_PX, *compute_camera_pose(0))
    Street(np.random.default_rng(0)).draw_background(canvas)
    positions_m, _ = sample_crowd(person_count)
    for x, z in sorted(positions_m.tolist(), key=lambda position: -position[1]):
        coat = (50 + 90 * (x % 1), 60, 170 * (z % 1))
        draw_person(canvas, x, z, gait_phase_rad=x, coat_colour=coat, trousers_colour=(75, 55, 40), brightness=0.9)
    return canvas.image
