"""The benchmark's cases. Each writes an input of a given size into a directory, and returns the workload to measure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2

from wearable_bench.performance.scaling import inputs, workloads

type Workload = Callable[[], object]


@dataclass(frozen=True)
class ScalingCase:
    unit: str
    min_size: int
    typical_size: int
    prepare_workload: Callable[[Path, int], Workload]


def _make_cli_workload(*arguments: object) -> Workload:
    return partial(workloads.run_command, [str(argument) for argument in arguments])


def _prepare_run(directory: Path, duration_s: int) -> Workload:
    video_path = inputs.write_video(directory, duration_s)
    return _make_cli_workload("run", "--source", video_path, "--events", directory / "events.jsonl")


def _prepare_record(directory: Path, frame_count: int) -> Workload:
    source = inputs.write_images(directory / "frames", frame_count)
    return _make_cli_workload(
        "run", "--source", source, "--video", directory / "out.mp4", "--audio", directory / "out.wav"
    )


def _prepare_detect(directory: Path, image_count: int) -> Workload:
    return _make_cli_workload("detect", inputs.write_images(directory, image_count), "--json")


def _prepare_large_image(directory: Path, megapixels: int) -> Workload:
    image = next(inputs.render_street_images(1))
    scale = (1e6 * megapixels / (image.size / 3)) ** 0.5
    cv2.imwrite(str(directory / "large.jpg"), cv2.resize(image, None, fx=scale, fy=scale))
    return _make_cli_workload("detect", directory / "large.jpg")


def _prepare_python_api(_directory: Path, call_count: int) -> Workload:
    return partial(workloads.run_detector, next(inputs.render_street_images(1)), call_count)


def _prepare_crowd_detection(_directory: Path, person_count: int) -> Workload:
    return partial(workloads.run_detector, inputs.render_crowd_image(person_count), call_count=100)


def _prepare_crowd_tracking(_directory: Path, person_count: int) -> Workload:
    return partial(workloads.run_guidance, *inputs.sample_crowd(person_count))


def _prepare_keyframes(directory: Path, duration_s: int) -> Workload:
    video_path = inputs.write_video(directory, duration_s)
    return _make_cli_workload("data", "keyframes", video_path, "--out", directory / "set", "--every", 1)


def _prepare_convert(directory: Path, image_count: int) -> Workload:
    dataset_path = inputs.write_dataset(directory / "in", train_count=image_count, val_count=2)
    return _make_cli_workload("data", "convert", "yolo", dataset_path.parent, "--out", directory / "out")


def _prepare_stats(directory: Path, image_count: int) -> Workload:
    dataset_path = inputs.write_dataset(directory, train_count=image_count, val_count=2)
    return _make_cli_workload("data", "stats", dataset_path, "--out", directory / "plots")


def _prepare_eval(directory: Path, image_count: int) -> Workload:
    dataset_path = inputs.write_dataset(directory, train_count=1, val_count=image_count)
    return _make_cli_workload("eval", "--data", dataset_path, "--out", directory / "plots")


def _prepare_export(directory: Path, image_count: int) -> Workload:
    inputs.write_images(directory, image_count)
    return _make_cli_workload("export", "lowlight", "--data", directory, "--out", directory / "model.onnx")


def _prepare_explain(directory: Path, image_count: int) -> Workload:
    return _make_cli_workload(
        "explain", inputs.write_images(directory / "in", image_count), "--out", directory / "maps"
    )


def _prepare_train(directory: Path, image_count: int) -> Workload:
    recipe_path = directory / "recipe.toml"
    recipe_path.write_text("[schedule]\nepochs = 1\nsteps_per_epoch = 0\ncrop_sizes = [256]\n")
    dataset_path = inputs.write_dataset(directory, train_count=image_count, val_count=2)
    return _make_cli_workload("train", recipe_path, "--data", dataset_path, "--out", directory / "run", "--threads", 1)


def _prepare_deploy(directory: Path, deployment_count: int) -> Workload:
    return partial(workloads.run_command, ["deploy", "lowlight", str(directory)], deployment_count)


CASES = {
    "run": ScalingCase("seconds of 1080p video", 2, 30, _prepare_run),
    "record": ScalingCase("frames of a directory, written as video and sound", 10, 300, _prepare_record),
    "detect": ScalingCase("images", 1, 1000, _prepare_detect),
    "large-picture": ScalingCase("megapixels", 1, 8, _prepare_large_image),
    "python": ScalingCase("calls of Detector", 1, 300, _prepare_python_api),
    "crowd-seen": ScalingCase("people in an image, detected 100 times", 1, 20, _prepare_crowd_detection),
    "crowd-tracked": ScalingCase("people through 10 s of guidance", 1, 20, _prepare_crowd_tracking),
    "keyframes": ScalingCase("seconds of 1080p video", 3, 30, _prepare_keyframes),
    "convert": ScalingCase("images", 10, 1000, _prepare_convert),
    "stats": ScalingCase("images", 10, 1000, _prepare_stats),
    "eval": ScalingCase("images", 10, 1000, _prepare_eval),
    "export": ScalingCase("images to calibrate on", 8, 1000, _prepare_export),
    "explain": ScalingCase("images", 1, 10, _prepare_explain),
    "train": ScalingCase("images, for one epoch", 16, 300, _prepare_train),
    "deploy": ScalingCase("deployments", 1, 10, _prepare_deploy),
}
