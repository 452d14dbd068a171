"""`wearable bench thermal-tracks`: the continuity of person tracks in an unlabelled thermal video, and its cues."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wearable.config import Settings
from wearable.io.video import VideoFile
from wearable.object_classes import get_object_class
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import iterate_frame_windows

_MIN_STABLE_DURATION_S = 1.0


def run_benchmark(video_path: Path, model: str) -> Iterator[str]:
    factory = PipelineFactory(Settings(), Detector(model))
    perceive = factory.create_perception()
    engine = factory.create_engine()
    frame_indices_by_track: dict[int, list[int]] = defaultdict(list)
    cue_counts: Counter[str] = Counter()
    times = []
    rotation_count = 0
    frames = VideoFile(video_path, keep_raw_counts=True).read_frames()
    for frame_index, window in enumerate(iterate_frame_windows(frames)):
        observation, _ = perceive(window)
        cue_counts.update(cue.key for cue in engine.step(observation.t, observation))
        times.append(observation.t)
        if observation.rotation_rad is not None:
            rotation_count += 1
        for hazard in engine.hazards:
            if hazard.box and get_object_class(hazard.label).group == "person":
                frame_indices_by_track[hazard.hazard_id].append(frame_index)
    yield f"Frames: {len(times)}, covering {times[-1]:.1f} s. The camera's turn was measured in {rotation_count}."
    yield from _describe_tracks(list(frame_indices_by_track.values()), times)
    yield f"Cues: {', '.join(f'{key} {count}' for key, count in cue_counts.items()) or 'none'}."


def _describe_tracks(tracks: Sequence[list[int]], times: Sequence[float]) -> Iterator[str]:
    """Each of `tracks` lists the indices of the frames in which it has a box."""

    def get_duration_s(track: list[int]) -> float:
        return times[track[-1]] - times[track[0]]

    stable_tracks = [track for track in tracks if get_duration_s(track) >= _MIN_STABLE_DURATION_S]
    longest = ", ".join(f"{duration_s:.1f}" for duration_s in sorted(map(get_duration_s, tracks), reverse=True)[:10])
    yield f"Tracks of people: {len(tracks)}, of which {len(stable_tracks)} last a second. The longest, in s: {longest}."
    if stable_tracks:
        box_count = sum(map(len, stable_tracks))
        frame_count = sum(track[-1] - track[0] + 1 for track in stable_tracks)
        yield (
            f"Those hold {box_count / sum(map(len, tracks)):.1%} of all tracked boxes, "
            f"and have a box in {box_count / frame_count:.1%} of their frames."
        )
