"""Precision, recall and rate of the warnings about people, vehicles and detected obstacles, on real clips."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import msgspec

from wearable.config import Profile, Settings
from wearable.errors import UserError
from wearable.events import CueKey
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.config import GuidanceConfig
from wearable.guidance.engine import GuidanceEngine
from wearable.io.files import write_bytes_atomically
from wearable.io.video import VideoFile
from wearable.messages import Cue, HazardKind, Observation
from wearable.recording.flight.schema import StoredObservation, decode_observation, encode_observation
from wearable.recording.recorder import OutputOptions
from wearable.runtime.factory import PipelineFactory
from wearable.runtime.offline import run_offline
from wearable.vision.inference.detector import Detector
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY
from wearable.vision.pipeline import iterate_frame_windows
from wearable_bench.accuracy.mot_labels import BoxesById, read_ground_truth
from wearable_bench.guidance.encounters import ClipLabels, ScoredCue, find_track_id, read_labels, score_cue

_DEFAULT_CONFIG = GuidanceConfig()


@dataclass(frozen=True)
class ClipResult:
    name: str
    labels: ClipLabels
    duration_s: float
    scored_cues: list[ScoredCue]


def get_cache_path(cache_directory: Path, clip_path: Path) -> Path:
    """The name includes a checksum of the bundled models, so that new weights are never scored on old detections."""
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sorted(WEIGHTS_DIRECTORY.glob("*.onnx"))))
    return cache_directory / f"{clip_path.stem}-{checksum:08x}.json"


def load_observations(clip_path: Path, settings: Settings, cache_directory: Path | None) -> list[Observation]:
    """Run perception on the clip, or read its result from `cache_directory`, where it is stored on the first run."""
    cache_path = get_cache_path(cache_directory, clip_path) if cache_directory else None
    if cache_path and cache_path.exists():
        return list(map(decode_observation, msgspec.json.decode(cache_path.read_bytes(), type=list[StoredObservation])))
    perception = PipelineFactory(settings, Detector(settings.detector.model)).create_perception()
    observations = [perception(window)[0] for window in iterate_frame_windows(VideoFile(clip_path).read_frames())]
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes_atomically(cache_path, msgspec.json.encode(list(map(encode_observation, observations))))
    return observations


def read_true_boxes(clip_path: Path, observations: Sequence[Observation]) -> list[BoxesById]:
    """Return each frame's ground-truth boxes, scaled to the observations' image size; none if there is no file."""
    truth_path = clip_path.with_suffix(".gt.txt")
    if not truth_path.exists():
        return [{} for _ in observations]
    scale = observations[0].image_size[0] / next(VideoFile(clip_path).read_frames()).image.shape[1]
    return [
        {track_id: [scale * value for value in box] for track_id, box in (frame.scored | frame.ignored).items()}
        for frame in read_ground_truth(clip_path, len(observations))
    ]


def score_clip(
    observations: Sequence[Observation], true_boxes: Sequence[BoxesById], labels: ClipLabels, engine: GuidanceEngine
) -> list[ScoredCue]:
    track_ids: dict[int, int | None] = defaultdict(lambda: None)
    scored_cues = []
    for observation, frame_boxes in zip(observations, true_boxes, strict=True):
        cues = engine.step(observation.t, observation)
        for hazard in engine.hazards:
            if hazard.box and hazard.ttc_s is not None:
                track_ids[hazard.hazard_id] = find_track_id(hazard.box, frame_boxes)
        for cue in filter(_is_object_cue, cues):
            scored_cues.append(score_cue(cue, track_ids[cue.hazard.hazard_id] if cue.hazard else None, labels))
    return scored_cues


def _is_object_cue(cue: Cue) -> bool:
    return cue.key == CueKey.CROWD or (cue.hazard is not None and cue.hazard.kind is HazardKind.OBJECT)


def format_summary(title: str, results: Sequence[ClipResult]) -> str:
    minutes = sum(result.duration_s for result in results) / 60
    scored_cues = [scored for result in results for scored in result.scored_cues]
    phrase_counts = Counter(scored.verdict for scored in scored_cues if scored.cue.is_audible)
    urgent_counts = Counter(scored.verdict for scored in scored_cues if scored.cue.key == CueKey.URGENT)
    recalls = [
        _format_recall("in the path announced", results, "in_path", lambda cue: cue.is_audible),
        _format_recall("in the path urgent", results, "in_path", lambda cue: cue.key == CueKey.URGENT),
        _format_recall("close passes with any cue", results, "close_pass", lambda cue: True),
    ]
    return (
        f"{title}, {60 * minutes:.0f} s: "
        f"{phrase_counts.total()} phrases ({phrase_counts.total() / minutes:.1f} a minute), "
        f"{phrase_counts['useful']} useful, {phrase_counts['late']} late, {phrase_counts['needless']} needless; "
        f"{urgent_counts.total()} urgent ({urgent_counts.total() / minutes:.1f} a minute), "
        f"{urgent_counts['needless']} of them needless; "
        f"{len(scored_cues) / minutes:.1f} vibrations a minute. In time: {'; '.join(recalls)}."
    )


def _format_recall(title: str, results: Sequence[ClipResult], kind: str, is_counted: Callable[[Cue], bool]) -> str:
    """Format how many encounters of `kind` have a useful cue that satisfies `is_counted`, and the median lead time."""
    encounters = [
        (result, encounter) for result in results for encounter in result.labels.encounters if encounter.kind == kind
    ]
    lead_times_s = []
    for result, encounter in encounters:
        cue_times = [
            scored.cue.t
            for scored in result.scored_cues
            if scored.encounter is encounter and scored.verdict == "useful" and is_counted(scored.cue)
        ]
        if cue_times:
            lead_times_s.append(encounter.closest_t - min(cue_times))
    median_lead = f" (median lead {median(lead_times_s):.1f} s)" if lead_times_s else ""
    return f"{len(lead_times_s)} of {len(encounters)} {title}{median_lead}"


def run_benchmark(
    directory: Path,
    profile: Profile = "cane",
    cache_directory: Path | None = None,
    video_directory: Path | None = None,
    config: GuidanceConfig = _DEFAULT_CONFIG,
) -> Iterator[str]:
    labels_by_path = {directory / f"{name}.mp4": labels for name, labels in read_labels().items()}
    if not any(path.exists() for path in labels_by_path):
        raise UserError(f"{directory} holds none of the labelled clips. Give the directory of eth-pavement.mp4.")
    settings = Settings(profile=profile)
    renderer = CueRenderer(settings)
    results = []
    for clip_path, labels in labels_by_path.items():
        if not clip_path.exists():
            yield f"{clip_path.name} is missing, and is left out."
            continue
        observations = load_observations(clip_path, settings, cache_directory)
        engine = GuidanceEngine(settings, renderer.get_duration_s, config=config)
        scored_cues = score_clip(observations, read_true_boxes(clip_path, observations), labels, engine)
        results.append(ClipResult(clip_path.stem, labels, observations[-1].t, scored_cues))
        yield format_summary(clip_path.stem, results[-1:])
        for scored in scored_cues:
            yield f"  {scored.cue.t:.1f} s, {scored.verdict}: {renderer.render_cue(scored.cue).format_caption()}"
        if video_directory:
            video_directory.mkdir(parents=True, exist_ok=True)
            outputs = OutputOptions(video=video_directory / f"{clip_path.stem}-annotated.mp4")
            run_offline(VideoFile(clip_path).read_frames(), Detector(settings.detector.model), settings, outputs)
    groups = {
        "Clips with crowds": [result for result in results if result.labels.crowds],
        "Tuning clips": [result for result in results if result.labels.split == "tuning"],
        "Held-out clips": [result for result in results if result.labels.split == "held_out"],
        "All clips": results,
    }
    yield from (format_summary(title, group) for title, group in groups.items() if group)
