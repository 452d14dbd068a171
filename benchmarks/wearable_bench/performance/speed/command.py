"""The entry point: validates the options, runs the measurements and writes the report in each format."""

import json
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path

from wearable.errors import UserError
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.outputs import HTML_REPORT, check_outputs
from wearable.messages import ImageArray
from wearable.vision.inference.detector import Detector
from wearable_bench.performance.speed import comparison, html_report, text_report
from wearable_bench.performance.speed.baselines import BaselineWeights, load_baselines, select_fastest_candidates
from wearable_bench.performance.speed.comparison import DetectorUnderTest
from wearable_bench.performance.speed.input_frames import (
    COMPARISON_SIZE,
    FrameSize,
    crop_and_resize,
    make_network_input,
    read_input_frames,
)
from wearable_bench.performance.speed.pipeline import WARM_UP_FRAME_COUNT, measure_pipeline
from wearable_bench.performance.speed.pipeline_ratio import make_whole_pipeline, measure_pipeline_ratios
from wearable_bench.performance.speed.results import PipelineRatio, SpeedReport
from wearable_bench.resource_usage import describe_machine, run_in_fresh_process

DEFAULT_SIZES = ((160, 120), (320, 240), COMPARISON_SIZE, (1280, 720), (1920, 1080))
_MAX_COMPARISON_IMAGES = 50
_MAX_CALIBRATION_IMAGES = 16
_LIBRARIES = ("wearable", "onnxruntime", "opencv-python", "numpy")
_BASELINE_LIBRARIES = ("torch", "ultralytics", "openvino", "ncnn")


def run_benchmark(
    *,
    video_path: Path | None,
    models: list[str] | None,
    sizes: list[FrameSize] | None,
    threads: list[int] | None,
    frame_count: int,
    stock: Path | None,
    stock_int8: Path | None,
    paper: Path | None,
    dataset_path: Path | None,
    split: str,
    min_height_px: float,
    as_json: bool,
    html_path: Path | None,
) -> None:
    models = list(dict.fromkeys(models or ["lowlight"]))
    weight_paths = [path for path in (stock, stock_int8, paper) if path]
    _validate_paths(weight_paths, [*filter(None, (video_path, dataset_path)), *map(Path, models)], html_path)
    detectors = [comparison.load_exported_detector(model) for model in models]
    images = _read_comparison_images(video_path, models, frame_count)
    scorer = None
    if dataset_path:
        from wearable_bench.performance.speed.scoring import AccuracyScorer

        scorer = AccuracyScorer(dataset_path, split, min_height_px)
    with (
        atomic_write(html_path) if html_path else nullcontext() as temporary_html_path,
        tempfile.TemporaryDirectory() as directory,
    ):
        calibration_images = scorer.read_calibration_images(_MAX_CALIBRATION_IMAGES) if scorer else []
        calibration_images = calibration_images or images[:: math.ceil(len(images) / _MAX_CALIBRATION_IMAGES)]
        weights = BaselineWeights(stock=stock, stock_int8=stock_int8, paper=paper)
        baselines, skip_reasons = load_baselines(weights, calibration_images, Path(directory))
        detectors += baselines
        results = [
            replace(result, ap50=scorer.compute_ap50(detector.detect) if scorer and detector.is_trained else None)
            for detector, result in zip(
                detectors, comparison.time_detectors(detectors, images, frame_count), strict=True
            )
        ]
        configurations = _list_configurations(sizes, threads)
        pipeline_ratios = []
        for size in dict.fromkeys(size for size, _ in configurations) if baselines else ():
            sized_images = [crop_and_resize(image, size) for image in calibration_images]
            if make_network_input(sized_images[0]).shape[1:3] == COMPARISON_SIZE[::-1]:
                names = select_fastest_candidates(results, is_comparison_shape=True)
                candidates = [baseline for baseline in baselines if baseline.name in names]
            else:
                names = select_fastest_candidates(results, is_comparison_shape=False)
                candidates, reasons = load_baselines(weights, sized_images, Path(directory), names)
                skip_reasons |= {f"{name}, at {size[0]}x{size[1]}": reason for name, reason in reasons.items()}
            for model in models:
                pipeline_ratios += _compare_pipeline(model, video_path, size, frame_count, candidates)
        report = SpeedReport(
            machine=describe_machine(),
            versions=_get_installed_versions(_LIBRARIES + _BASELINE_LIBRARIES if baselines else _LIBRARIES),
            source=str(video_path or "the rendered demo"),
            pipelines=[
                run_in_fresh_process(partial(measure_pipeline, model, video_path, size, thread_count, frame_count))
                for model in models
                for size, thread_count in configurations
            ],
            race=sorted(results, key=lambda result: result.cpu_ms),
            speed_ups=comparison.compute_speed_ups(results),
            missing=skip_reasons,
            scored_on=scorer.description if scorer else None,
            pipeline_ratios=pipeline_ratios,
        )
        print(json.dumps(asdict(report)) if as_json else "\n".join(text_report.format_report(report)), flush=True)
        if html_path and temporary_html_path:
            page = html_report.render_page(report)
            with wrap_write_errors(html_path):
                temporary_html_path.write_text(page, encoding="utf-8", errors="backslashreplace")
    if html_path and not as_json:
        print(f"Wrote {html_path}.")


def _compare_pipeline(
    model: str, video_path: Path | None, size: FrameSize, frame_count: int, baselines: Sequence[DetectorUnderTest]
) -> list[PipelineRatio]:
    is_thermal = Detector(model).info.camera == "thermal"
    frames = read_input_frames(video_path, size, WARM_UP_FRAME_COUNT + frame_count, is_thermal)
    return measure_pipeline_ratios(model, size, make_whole_pipeline(model), baselines, frames)


def _validate_paths(weight_paths: Sequence[Path], other_input_paths: Sequence[Path], html_path: Path | None) -> None:
    for path in weight_paths:
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path; weights are never downloaded.")
    if html_path and html_path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The output {html_path} must end in .html. Rename it.")
    check_outputs([(html_path, HTML_REPORT)], [*weight_paths, *other_input_paths])


def _read_comparison_images(video_path: Path | None, models: Sequence[str], frame_count: int) -> list[ImageArray]:
    is_thermal = any(Detector(model).info.camera == "thermal" for model in models)
    frames = read_input_frames(video_path, COMPARISON_SIZE, frame_count, is_thermal)
    return [frame.image for frame in islice(frames, 0, None, math.ceil(frame_count / _MAX_COMPARISON_IMAGES))]


def _list_configurations(sizes: list[FrameSize] | None, thread_counts: list[int] | None) -> list[tuple[FrameSize, int]]:
    """The default is every size on one thread, then 640x480 on two and four threads if there are enough cores."""
    configurations = [(size, thread_count) for size in sizes or DEFAULT_SIZES for thread_count in thread_counts or [1]]
    if not sizes and not thread_counts:
        core_count = os.cpu_count() or 1
        configurations += [(COMPARISON_SIZE, thread_count) for thread_count in (2, 4) if thread_count <= core_count]
    return list(dict.fromkeys(configurations))


def _get_installed_versions(package_names: tuple[str, ...]) -> dict[str, str]:
    versions = {}
    for name in package_names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
