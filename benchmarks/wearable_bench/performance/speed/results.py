"""The results of `wearable bench speed`. The JSON report serialises these classes, so field names are JSON keys."""

from dataclasses import dataclass, field
from typing import Literal

from wearable_bench.resource_usage import JSON_FORMAT_VERSION, TimingSummary

type DetectorKind = Literal["ours", "predict", "stock", "other"]
"""`predict` is stock YOLOv8n under Ultralytics, and `stock` is stock YOLOv8n in any other runtime."""
type BaselineFamily = Literal["stock", "yolo26n"]
BASELINE_FAMILIES: tuple[BaselineFamily, ...] = ("stock", "yolo26n")


@dataclass(frozen=True)
class PipelineResult:
    """All stages for one model, frame size and thread count, measured in a separate process."""

    model: str
    width: int
    height: int
    threads: int
    frames: int
    stages: dict[str, TimingSummary]
    detector: TimingSummary
    whole: TimingSummary
    """The sum of all stages."""
    rest_percent: float
    """The mean CPU time of all other stages, as a percentage of the detector's."""
    cpu_ms: float
    peak_mb: float | None
    process_threads: int

    @property
    def configuration(self) -> str:
        return f"{self.width}x{self.height}, {self.threads} {'thread' if self.threads == 1 else 'threads'}"


@dataclass(frozen=True)
class DetectorResult:
    """One detector's time from a 640x480 frame to boxes, on one thread."""

    name: str
    kind: DetectorKind
    trained: bool
    time: TimingSummary
    cpu_ms: float
    fault: str | None = None
    """Why this result is excluded from the speed-ups."""
    ap50: float | None = None


@dataclass(frozen=True)
class SpeedUp:
    model: str
    over: Literal["fastest", "predict"]
    peer: str
    """The baseline's name."""
    times: float
    """The baseline's CPU time divided by the model's."""


@dataclass(frozen=True)
class PipelineRatio:
    """The whole pipeline on one thread, against one family's fastest detector alone on the same frames."""

    model: str
    width: int
    height: int
    over: BaselineFamily
    peer: str
    """The baseline's name."""
    cpu_ms: float
    peer_cpu_ms: float
    ratio: float
    """`cpu_ms` divided by `peer_cpu_ms`. Both are means per frame."""


@dataclass(frozen=True)
class SpeedReport:
    machine: str
    versions: dict[str, str]
    source: str
    pipelines: list[PipelineResult]
    race: list[DetectorResult]
    """The detector comparison, fastest first."""
    speed_ups: list[SpeedUp]
    missing: dict[str, str]
    """For each baseline that did not run, the reason."""
    scored_on: str | None
    """Describes the data behind `DetectorResult.ap50`."""
    pipeline_ratios: list[PipelineRatio] = field(default_factory=list)
    format: int = JSON_FORMAT_VERSION
