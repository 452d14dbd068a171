"""The report as lines of text. The HTML report reuses some of them."""

from collections import defaultdict
from collections.abc import Iterator

from wearable_bench.performance.speed.results import DetectorResult, PipelineResult, SpeedReport

_CONTENTION_WALL_TO_CPU_RATIO = 1.1


def format_report(report: SpeedReport) -> Iterator[str]:
    yield from format_environment(report)
    for pipeline_result in report.pipelines:
        yield ""
        yield from _format_pipeline_result(pipeline_result)
    yield ""
    yield "From a 640x480 frame to boxes on one thread, interleaved, fastest first:"
    for result in report.race:
        accuracy = "" if result.ap50 is None else f", AP50 {result.ap50:.1f}"
        yield f"  {format_detector_name(result)}: {result.time}, CPU {result.cpu_ms:.1f} ms{accuracy}."
    yield from format_notes(report)
    yield from format_speed_ups(report)
    yield from format_pipeline_ratios(report)


def format_environment(report: SpeedReport) -> Iterator[str]:
    yield f"Machine: {report.machine}."
    yield f"Libraries: {', '.join(f'{name} {version}' for name, version in report.versions.items())}."
    yield f"Frames: {report.pipelines[0].frames} from {report.source}. Reading them is not timed."


def format_detector_name(result: DetectorResult) -> str:
    return result.name if result.trained else f"{result.name}, untrained"


def format_notes(report: SpeedReport) -> Iterator[str]:
    if report.scored_on:
        yield f"AP50 is for {report.scored_on}, each fitted into 640x480."
    if any(result.time.median_ms > _CONTENTION_WALL_TO_CPU_RATIO * result.cpu_ms for result in report.race):
        yield "Other processes competed for the processor, so only the CPU times are reliable."
    if not all(result.trained for result in report.race):
        yield "Untrained networks are for timing only. They detect almost nothing, so decoding takes almost no time."
    for result in report.race:
        if result.fault:
            yield f"Not counted in the speed-ups: {result.name}, since {result.fault}."
    names_by_reason = defaultdict(list)
    for name, reason in report.missing.items():
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        yield f"Not run: {'; '.join(names)}. Reason: {reason}"


def format_speed_ups(report: SpeedReport) -> Iterator[str]:
    for speed_up in report.speed_ups:
        baseline = f"the fastest stock baseline that ran ({speed_up.peer})"
        if speed_up.over == "predict":
            baseline = "Ultralytics predict"
        yield f"{speed_up.model} is {speed_up.times:.2f} times as fast as {baseline}, by CPU time."


def format_pipeline_ratios(report: SpeedReport) -> Iterator[str]:
    for ratio in report.pipeline_ratios:
        family = "stock detector" if ratio.over == "stock" else "YOLO26n"
        yield (
            f"The whole pipeline with {ratio.model} at {ratio.width}x{ratio.height} takes {ratio.ratio:.2f} of the "
            f"time of the fastest {family} alone ({ratio.peer}): {ratio.cpu_ms:.1f} against {ratio.peer_cpu_ms:.1f} "
            "mean CPU ms, interleaved."
        )


def _format_pipeline_result(result: PipelineResult) -> Iterator[str]:
    yield f"{result.model} at {result.configuration}: {result.whole} for a whole frame."
    for stage, timing in result.stages.items():
        yield f"  {stage}: {timing}."
    yield f"  The other stages add {result.rest_percent:.0f}% to the mean CPU time of the network and decoding."
    memory = "" if result.peak_mb is None else f" Peak memory {result.peak_mb:.0f} MB."
    yield f"  CPU time {result.cpu_ms:.1f} ms a frame.{memory} Threads in all: {result.process_threads}."
