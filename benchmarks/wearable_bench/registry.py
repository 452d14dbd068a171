"""The registry of `wearable bench NAME`. To add a benchmark, write one module and add one entry to BENCHMARKS.

`wearable bench --help` imports this module, so it must import no benchmark and no third-party library.
"""

import argparse
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from wearable.cli.options import (
    MODEL_HELP,
    Subparsers,
    add_subcommand,
    make_range_parser,
    parse_name_or_path,
    parse_path,
    parse_seed,
    parse_thread_count,
)
from wearable.errors import UserError


class Option:
    """The arguments of one `ArgumentParser.add_argument` call, plus how `run_benchmark` treats the value."""

    def __init__(self, name: str, *, required_data: str | None = None, is_used: bool = True, **settings: Any) -> None:
        """`required_data` describes a path that must exist. Unless `is_used`, the value is parsed and discarded."""
        self.name = name
        self.required_data = required_data
        self.is_used = is_used
        self.settings = settings

    @property
    def parameter_name(self) -> str:
        return str(self.settings.get("dest", self.name.lstrip("-").replace("-", "_")))


@dataclass(frozen=True)
class Benchmark:
    name: str
    target: str
    """A "module:function" string. The function takes the options as keyword arguments, and either yields the lines
    of its report or prints them and returns an exit status (None for 0)."""
    summary: str
    options: tuple[Option, ...]


def _parse_frame_size(text: str) -> tuple[int, int]:
    match = re.fullmatch("([0-9]{2,4})[xX]([0-9]{2,4})", text)
    if not match or not all(32 <= int(side) <= 4096 for side in match.groups()):
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 640x480, with sides from 32 to 4096")
    return int(match[1]), int(match[2])


def _make_data_option(parameter_name: str, description: str) -> Option:
    return Option(
        parameter_name, required_data=description, nargs="?", type=parse_path, metavar="path", help=description
    )


def _make_model_option(default: str) -> Option:
    help_text = f"a shipped model or an ONNX file from wearable export ({default})"
    return Option("--model", type=parse_name_or_path, default=default, help=help_text)


def _make_count_option(unit: str, default: int, minimum: int = 1, maximum: int = 1_000_000) -> Option:
    return Option(
        "--count", type=make_range_parser(int, minimum, maximum), default=default, help=f"number of {unit} ({default})"
    )


def _make_json_option(description: str = "print JSON instead of text") -> Option:
    return Option("--json", dest="as_json", action="store_true", help=description)


def _add_common_options(*options: Option) -> tuple[Option, ...]:
    """Accept a path, --model, --count and --seed, so that one command line can run several benchmarks."""
    names = {option.settings.get("metavar", option.name) for option in options}
    missing_names = [name for name in ("path", "--model", "--count", "--seed") if name not in names]
    return *options, *(Option(name, is_used=False, nargs="?", help=argparse.SUPPRESS) for name in missing_names)


_SEED = Option("--seed", type=parse_seed, default=0, help="random seed (0)")
_DETECTOR = _make_model_option("lowlight")
_TEST_DATASET = _make_data_option("dataset_path", "a data.yaml with a test split")
_LABELLED_VIDEO = _make_data_option("video_path", "a video with MOT ground truth beside it as NAME.gt.txt")
_VOICE_PACK = Option(
    "voice_pack_path", nargs="?", type=parse_path, metavar="path", help="a voice pack (the shipped one)"
)

BENCHMARKS = (
    # accuracy/
    Benchmark(
        name="accuracy",
        target="wearable_bench.accuracy.detector:run_benchmark",
        summary="the detector's AP50 on a test split",
        options=_add_common_options(_TEST_DATASET, _DETECTOR, _SEED),
    ),
    Benchmark(
        name="camera-faults",
        target="wearable_bench.accuracy.camera_faults:run_benchmark",
        summary="recall and delay of camera fault announcements, and false faults",
        options=(
            _make_data_option("directory", "a directory of MP4 clips in which the camera works"),
            _make_count_option("segments of each clip", 3, maximum=1000),
            _SEED,
        ),
    ),
    Benchmark(
        name="circles",
        target="wearable_bench.accuracy.rotation_calibration:run_benchmark",
        summary="the error of the camera calibration in wearable doctor",
        options=(_make_count_option("rendered turns", 30, maximum=10_000), _SEED),
    ),
    Benchmark(
        name="crosswalks",
        target="wearable_bench.accuracy.crosswalks:run_benchmark",
        summary="the crosswalk model on a test split",
        options=_add_common_options(_TEST_DATASET, _make_model_option("crosswalk"), _SEED),
    ),
    Benchmark(
        name="denoising",
        target="wearable_bench.accuracy.denoising:run_benchmark",
        summary="the AP50 that denoising gains on a darkened video",
        options=_add_common_options(_LABELLED_VIDEO, _DETECTOR, _SEED),
    ),
    Benchmark(
        name="motion",
        target="wearable_bench.accuracy.camera_motion:run_benchmark",
        summary="the error of the estimated camera rotation",
        options=_add_common_options(_SEED),
    ),
    Benchmark(
        name="processors",
        target="wearable_bench.accuracy.processors:run_benchmark",
        summary="whether the models give the same boxes on emulated processors",
        options=(
            Option("--model", dest="models", action="append", metavar="MODEL", help="may be repeated (all shipped)"),
            Option(
                "--pictures",
                dest="image_directory",
                type=parse_path,
                metavar="DIRECTORY",
                help="additional test images",
            ),
            _make_count_option("additional images", 8, maximum=1000),
            Option(
                "--arm-root",
                type=parse_path,
                metavar="DIRECTORY",
                help="an ARM64 Python, from scripts/check-processors",
            ),
        ),
    ),
    Benchmark(
        name="signal-clips",
        target="wearable_bench.accuracy.signal_clips:run_benchmark",
        summary="what is announced for a video of a signal",
        options=_add_common_options(
            _make_data_option("video_path", "a video of a signal"), _make_model_option("signals"), _SEED
        ),
    ),
    Benchmark(
        name="signals",
        target="wearable_bench.accuracy.signals:run_benchmark",
        summary="the signal reader on a test split",
        options=_add_common_options(_TEST_DATASET, _make_model_option("signals"), _SEED),
    ),
    Benchmark(
        name="speech",
        target="wearable_bench.accuracy.speech:run_benchmark",
        summary="how well a speech recogniser understands a voice pack",
        options=_add_common_options(
            _VOICE_PACK, Option("--count", type=make_range_parser(int, 1, 1_000_000), help="number of phrases (all)")
        ),
    ),
    Benchmark(
        name="thermal-pictures",
        target="wearable_bench.accuracy.thermal_images:run_benchmark",
        summary="AP50 for each thermal image format and denoising method, and the rotation error",
        options=_add_common_options(
            _make_data_option("dataset_path", "a data.yaml of 8-bit white-hot images with a val split"),
            _make_model_option("thermal"),
            _SEED,
        ),
    ),
    Benchmark(
        name="thermal-tracks",
        target="wearable_bench.accuracy.thermal_tracks:run_benchmark",
        summary="the continuity of person tracks in a thermal video",
        options=_add_common_options(_make_data_option("video_path", "a thermal video"), _make_model_option("thermal")),
    ),
    Benchmark(
        name="tracking",
        target="wearable_bench.accuracy.tracking:run_benchmark",
        summary="the IDF1 of the tracker and of ByteTrack",
        options=_add_common_options(_LABELLED_VIDEO, _DETECTOR),
    ),
    Benchmark(
        name="two-cameras",
        target="wearable_bench.accuracy.two_cameras:run_benchmark",
        summary="recall of the visible camera, the thermal camera and both",
        options=(
            Option("visible_path", type=parse_path, metavar="VISIBLE.yaml"),
            Option("thermal_path", type=parse_path, metavar="THERMAL.yaml", help="aligned images with the same names"),
            Option("--model", default="lowlight", help="for the visible camera (lowlight)"),
            Option("--thermal-model", default="thermal", metavar="MODEL", help="for the thermal camera (thermal)"),
            Option("--tuning", action="store_true", help="use pairs from the thermal training split, to try a change"),
        ),
    ),
    # guidance/
    Benchmark(
        name="crossings",
        target="wearable_bench.guidance.crossings:run_benchmark",
        summary="false and late walk starts at simulated crossings",
        options=_add_common_options(_make_count_option("scenes", 3000), _SEED),
    ),
    Benchmark(
        name="kitti",
        target="wearable_bench.guidance.kitti:run_benchmark",
        summary="distance and time to contact against true depth",
        options=_add_common_options(
            _make_data_option("directory", "a directory of KITTI tracking labels and calibration"), _SEED
        ),
    ),
    Benchmark(
        name="paired-scenarios",
        target="wearable_bench.guidance.paired_scenarios:run_benchmark",
        summary="warnings in simulated streets, from one camera and from two",
        options=_add_common_options(_make_count_option("scenes", 350), _SEED),
    ),
    Benchmark(
        name="profiles",
        target="wearable_bench.guidance.profiles:run_benchmark",
        summary="warnings in simulated streets for each profile",
        options=_add_common_options(_VOICE_PACK, _make_count_option("scenes", 350), _SEED),
    ),
    Benchmark(
        name="scenarios",
        target="wearable_bench.guidance.scenarios:run_benchmark",
        summary="warnings in simulated streets",
        options=_add_common_options(
            _make_count_option("scenes", 1400),
            _SEED,
            Option(
                "--noise",
                choices=("nominal", "street"),
                default="nominal",
                help="errors as for isolated objects, or as fitted to the crowd clips (nominal)",
            ),
        ),
    ),
    Benchmark(
        name="walks",
        target="wearable_bench.guidance.walks:run_benchmark",
        summary="precision, recall and rate of the warnings about people and vehicles on real clips",
        options=(
            _make_data_option("directory", "the directory of the labelled clips"),
            Option("--profile", choices=("cane", "guide-dog", "low-vision"), default="cane", help="the profile (cane)"),
            Option("--cache", dest="cache_directory", type=parse_path, help="store and reuse the detections here"),
            Option("--videos", dest="video_directory", type=parse_path, help="write annotated videos here"),
        ),
    ),
    Benchmark(
        name="risk-model",
        target="wearable_bench.guidance.risk_model:run_benchmark",
        summary="fit the risk model to simulated streets and real clips, and rank its features",
        options=(
            _make_count_option("scenes", 8000, minimum=100),
            Option("--seed", type=parse_seed, default=100, help="random seed (100)"),
            Option("--out", dest="output_path", type=parse_path, help="write the weights to this Python module"),
            Option("--clips", dest="clip_directory", type=parse_path, help="also fit to the tuning clips found here"),
            Option("--cache", dest="cache_directory", type=parse_path, help="store and reuse their detections here"),
        ),
    ),
    # live/
    Benchmark(
        name="faults",
        target="wearable_bench.live.faults:run_benchmark",
        summary="how soon each injected fault is announced",
        options=(
            Option("names", nargs="*", metavar="FAULT", help="the faults to inject (all)"),
            Option(
                "--repeats",
                type=make_range_parser(int, 1, 100),
                default=1,
                help="of each fault; the slowest is given (1)",
            ),
            _make_json_option("print one line of JSON for each injection"),
        ),
    ),
    Benchmark(
        name="footprint",
        target="wearable_bench.live.footprint:run_benchmark",
        summary="the memory, start-up time and CPU time of wearable run",
        options=(
            _DETECTOR,
            Option("--size", type=_parse_frame_size, default=(640, 480), metavar="WxH", help="frame size (640x480)"),
            Option(
                "--seconds",
                type=make_range_parser(float, 1, 3600),
                default=20,
                help="of walking, and then of standing (20)",
            ),
            Option(
                "--launches", type=make_range_parser(int, 1, 100), default=5, help="how often to time the first cue (5)"
            ),
            _make_json_option(),
        ),
    ),
    Benchmark(
        name="latency",
        target="wearable_bench.live.latency:run_benchmark",
        summary="the time from a frame's capture to its urgent sound",
        options=(_DETECTOR, _make_count_option("approaching runners, 4 s each", 40, maximum=500), _make_json_option()),
    ),
    Benchmark(
        name="soak",
        target="wearable_bench.live.soak:run_benchmark",
        summary="memory, frame age and lost cues over an hour",
        options=(
            Option("--minutes", type=make_range_parser(float, 2, 1440), default=60.0, help="how long to run (60)"),
            _make_json_option(),
        ),
    ),
    Benchmark(
        name="sound",
        target="wearable_bench.live.sound:run_benchmark",
        summary="the side, order, interruption and drop-outs of the audio output",
        options=(
            Option(
                "--seconds",
                type=make_range_parser(float, 3, 20),
                default=13,
                help="of the rendered walk, then mirrored (13)",
            ),
            Option(
                "--hushes",
                type=make_range_parser(int, 1, 200),
                default=20,
                help="how often to cut off speech with hush (20)",
            ),
            Option(
                "--load",
                type=make_range_parser(int, 0, 256),
                metavar="N",
                help="number of busy processes (one per core)",
            ),
            _make_json_option(),
        ),
    ),
    # performance/
    Benchmark(
        name="scaling",
        target="wearable_bench.performance.scaling.command:run_benchmark",
        summary="each command's time and memory on small and large input",
        options=(
            Option("names", nargs="*", metavar="CASE", help="the cases to run (all)"),
            Option(
                "--scale", type=make_range_parser(float, 0.001, 100), default=1.0, help="multiplies the input sizes (1)"
            ),
            _make_json_option("print one line of JSON for each case"),
        ),
    ),
    Benchmark(
        name="speed",
        target="wearable_bench.performance.speed.command:run_benchmark",
        summary="each stage's time at each frame size, and a comparison with other detectors",
        options=(
            Option(
                "video_path", nargs="?", type=parse_path, metavar="VIDEO", help="or a directory of frames (the demo)"
            ),
            Option("--model", dest="models", action="append", metavar="MODEL", help=f"{MODEL_HELP}; may be repeated"),
            Option(
                "--size",
                dest="sizes",
                type=_parse_frame_size,
                action="append",
                metavar="WxH",
                help="may be repeated (160x120 and up)",
            ),
            Option(
                "--threads",
                type=parse_thread_count,
                action="append",
                help="for the network; may be repeated (1, 2 and 4)",
            ),
            Option(
                "--frames",
                dest="frame_count",
                type=make_range_parser(int, 1, 100_000),
                default=150,
                help="to time (150)",
            ),
            Option(
                "--stock", type=parse_path, metavar="WEIGHTS", help="stock YOLOv8n as .pt or .safetensors, to compare"
            ),
            Option(
                "--stock-int8",
                type=parse_path,
                metavar="FILE.onnx",
                help="Ultralytics' 640x480 export of it, quantised",
            ),
            Option(
                "--paper", type=parse_path, metavar="CHECKPOINT", help="the paper's ReLU YOLOv8n; untrained by default"
            ),
            Option(
                "--data",
                dest="dataset_path",
                type=parse_path,
                metavar="DATA.yaml",
                help="also report person AP50 on it",
            ),
            Option("--split", choices=("train", "val", "test"), default="test", help="(test)"),
            Option(
                "--min-height",
                dest="min_height_px",
                type=make_range_parser(float, 0, 10_000),
                default=0,
                metavar="PX",
                help="ignore shorter people",
            ),
            _make_json_option(),
            Option(
                "--html", dest="html_path", type=parse_path, metavar="FILE.html", help="also write one page with plots"
            ),
        ),
    ),
    Benchmark(
        name="stages",
        target="wearable_bench.performance.stages:run_benchmark",
        summary="the time of each pipeline stage on a video",
        options=_add_common_options(_make_data_option("video_path", "a video"), _DETECTOR),
    ),
    # roadside/
    Benchmark(
        name="controller",
        target="wearable_bench.roadside.controller:run_benchmark",
        summary="the roadside controller in simulation, compared with the paper's Table V",
        options=(
            _make_count_option("green phases for each row", 3000, minimum=30),
            _SEED,
            Option("--only", choices=("frames", "tracking"), help="half of the report; frames by default with --json"),
            Option(
                "--interval-ms", type=make_range_parser(float, 10, 2000), help="frame interval with tracking (measured)"
            ),
            _make_json_option("print one line of JSON for each row"),
        ),
    ),
    Benchmark(
        name="sumo",
        target="wearable_bench.roadside.closed_loop:run_benchmark",
        summary="the roadside controller in a closed loop with Eclipse SUMO",
        options=(
            Option(
                "--minutes",
                type=make_range_parser(int, 1, 1440),
                default=240,
                help="of traffic for each timing plan (240)",
            ),
            _SEED,
            Option(
                "--plot", dest="plot_path", type=parse_path, default="sumo.png", metavar="FILE.png", help="(sumo.png)"
            ),
            _make_json_option("print one line of JSON for each timing plan"),
        ),
    ),
    # walkway/
    Benchmark(
        name="walkway-clips",
        target="wearable_bench.walkway.clips:run_benchmark",
        summary="warnings of fixed hazards on real clips",
        options=(_make_data_option("clip_directory", "a directory of the labelled walking clips"),),
    ),
    Benchmark(
        name="walkway-rendered",
        target="wearable_bench.walkway.rendered_walks:run_benchmark",
        summary="warnings of fixed hazards on rendered approaches",
        options=(
            _make_data_option("texture_directory", "a directory of street photographs in images/, with masks/"),
            _make_model_option("walkway"),
            _make_count_option("walks, of which one in nine has no hazard", 576),
            _SEED,
            Option("--true-masks", action="store_true", help="use the renderer's labels instead of the model"),
        ),
    ),
)


def add_benchmark_parsers(subparsers: Subparsers) -> None:
    for benchmark in BENCHMARKS:
        parser = add_subcommand(subparsers, benchmark.name, f"{__name__}:run_benchmark", benchmark.summary)
        parser.set_defaults(benchmark=benchmark)
        for option in benchmark.options:
            parser.add_argument(option.name, **option.settings)


def run_benchmark(benchmark: Benchmark, **parsed_values: Any) -> int:
    """Import and run `benchmark.target`, and return the exit status."""
    for option in benchmark.options:
        value = parsed_values[option.parameter_name]
        if option.required_data and (value is None or not value.exists()):
            raise UserError(f"bench {benchmark.name} needs the path of {option.required_data}.")
    parameter_names = [option.parameter_name for option in benchmark.options if option.is_used]
    result = pkgutil.resolve_name(benchmark.target)(**{name: parsed_values[name] for name in parameter_names})
    if not isinstance(result, Iterator):
        return int(result or 0)
    for line in result:
        print(line, flush=True)
    return 0
