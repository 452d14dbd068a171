"""Recording a flight log, and replaying it, including after disk faults."""

import errno
import gzip
import json
import os
import random
import shutil
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from builders import read_events, simulate_scene
from hypothesis import given
from hypothesis import strategies as st

from wearable.cli.settings import PATH_KEYS, replace_setting
from wearable.config import CameraSettings, FlightSettings, Preferences, Settings
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Crosswalk, Signal
from wearable.recording.flight import segments, writer
from wearable.recording.flight.entries import EngineArguments
from wearable.recording.flight.playback import ReplayedStep, replay_segments
from wearable.recording.flight.recorder import FlightRecorder
from wearable.recording.flight.snapshot import restore_snapshot, take_snapshot

V1_SEGMENT_PATH = Path(__file__).parents[1] / "compatibility/v1/flight/flight-000001.jsonl.gz"
PEOPLE = (("person", lambda t: (-0.8, 11 - 2 * (t % 5.5))), ("person", lambda t: (0, 14 - 2 * (t % 7))))
BUTTONS = ["hush", "describe", "crossing", "louder", "status"]


def get_duration_s(cue):
    return 0.5 + len(cue.key) / 10


def generate_step_inputs(duration_s, seed=0, cameras=("visible",)):
    """Yield arguments of `GuidanceEngine.step`: people, a crossing, camera dropouts, button presses and overheating."""
    rng = random.Random(seed)
    for observation in simulate_scene(duration_s, *PEOPLE, fps=10):
        t = observation.t
        if t % 20 > 12:
            signal = Signal(330, 200, 12, "walk" if t % 20 > 16 else "dont_walk")
            observation = replace(observation, signals=(signal,), crosswalk=Crosswalk(2, 15, True))
        pressed_buttons = {rng.choice(BUTTONS)} if rng.random() < 0.01 else set()
        device_faults = ["hot"] if t % 30 > 25 else []
        for camera in cameras:
            if 9 < t % 20 < 10.5:
                yield t, None, pressed_buttons, [camera], device_faults
            else:
                yield t, replace(observation, camera=camera), pressed_buttons, [], device_faults


def open_flight_recorder(directory):
    settings = Settings(
        camera=CameraSettings(source="rtsp://me:secret@camera/"), flight=FlightSettings(folder=str(directory))
    )
    return closing(FlightRecorder(EngineArguments(settings, announce_ready=True), get_duration_s))


def record_steps(recorder, step_inputs):
    """Return the cues. Pause regularly, so that the writer's queue does not overflow."""
    cues = []
    for index, arguments in enumerate(step_inputs):
        cues += recorder.step(*arguments)
        while index % 20 == 0 and recorder._writer._queue:
            time.sleep(0.001)
    return cues


def replay_and_verify(directory):
    """Assert that every step gives its recorded cues, and return the steps."""
    items = replay_segments(list(segments.list_segments(directory).values()))
    steps = [item for item in items if isinstance(item, ReplayedStep)]
    assert all(step.matches_recording for step in steps)
    return steps


def list_cues(steps):
    return [cue for step in steps for cue in step.cues]


def replace_in_segment(path, old_bytes, new_bytes):
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(old_bytes, new_bytes)))


@pytest.fixture(autouse=True)
def shorten_writer_delays(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_INTERVAL_S", 0.002)
    monkeypatch.setattr(writer, "RETRY_DELAY_S", 0)
    monkeypatch.setattr(writer, "CLOSE_TIMEOUT_S", 60)


@pytest.fixture(scope="module")
def v1_steps():
    return [segments.encode_entry(step) for step in segments.read_segment(V1_SEGMENT_PATH)[1]]


@pytest.mark.parametrize("cameras", [("visible",), ("visible", "thermal")])
def test_engine_restored_from_a_snapshot_behaves_identically(cameras):
    arguments = EngineArguments(Settings(), True, cameras, Preferences(introduced=False))
    reference_engine = arguments.create_engine(get_duration_s)
    restored_engine = arguments.create_engine(get_duration_s)
    cue_keys = set()
    for index, step_input in enumerate(generate_step_inputs(32, cameras=cameras)):
        if index % 7 == 0:
            snapshot_json = json.dumps(take_snapshot(restored_engine, get_duration_s))
            restored_engine = restore_snapshot(json.loads(snapshot_json), get_duration_s)
        cues = reference_engine.step(*step_input)
        assert restored_engine.step(*step_input) == cues
        assert restored_engine.hazards == reference_engine.hazards
        cue_keys |= {cue.key for cue in cues}
    assert cue_keys >= {"ready", "urgent", "stalled", "walk_started", "hot"}


def test_oldest_segment_is_deleted_and_the_remainder_replays(tmp_path):
    (tmp_path / "diary.txt").write_text("precious")
    with open_flight_recorder(tmp_path) as recorder:
        recorder._writer._max_total_bytes = 160_000  # each segment must hold much more than its 11 kB header
        cues = [*record_steps(recorder, generate_step_inputs(100)), recorder.force_cue(100, "stopping")]
    steps = replay_and_verify(tmp_path)
    replayed_cues = list_cues(steps)
    assert 100_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 160_000
    assert steps[0].now > 10
    assert len(replayed_cues) > 3
    assert replayed_cues == cues[-len(replayed_cues) :]
    assert (tmp_path / "diary.txt").read_text() == "precious"
    for path in segments.list_segments(tmp_path).values():
        assert b"secret" not in gzip.decompress(path.read_bytes())


@given(st.floats(0, 1), st.sampled_from([b"", b"\0" * 4096, b"\xff" * 99, b"\x1f\x8b"]))
def test_truncated_segment_keeps_its_earlier_steps(tmp_path_factory, v1_steps, kept_fraction, trailing_bytes):
    data = V1_SEGMENT_PATH.read_bytes()
    path = tmp_path_factory.getbasetemp() / "truncated"
    path.write_bytes(data[: round(kept_fraction * len(data))] + trailing_bytes)
    _, steps = segments.read_segment(path) or (None, ())
    kept_steps = [segments.encode_entry(step) for step in steps]
    assert kept_steps == v1_steps[: len(kept_steps)]
    assert len(kept_steps) >= (kept_fraction - 0.35) * len(v1_steps)


def test_run_after_a_power_cut_is_appended(run_cli, tmp_path):
    first_path = segments.get_segment_path(tmp_path, 1)
    for seed in range(2):
        with open_flight_recorder(tmp_path) as recorder:
            cues = record_steps(recorder, generate_step_inputs(8, seed))
        os.truncate(first_path, first_path.stat().st_size - 5)
    result = run_cli("replay", tmp_path)
    assert (result.status, result.out.count("from its start")) == (0, 2)
    assert list_cues(replay_and_verify(tmp_path))[-len(cues) :] == cues


def test_full_disk_loses_only_the_steps_during_it(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    step_inputs = list(generate_step_inputs(30))
    with open_flight_recorder(tmp_path) as recorder:
        cues = record_steps(recorder, step_inputs[:50])
        with monkeypatch.context() as patch:
            patch.setattr(segments, "encode_batch", raise_disk_full)
            cues += record_steps(recorder, step_inputs[50:150])
            assert recorder.has_failed
        cues += record_steps(recorder, step_inputs[150:])
    reference_engine = GuidanceEngine(Settings(), get_duration_s, announce_ready=True)
    assert cues == [cue for arguments in step_inputs for cue in reference_engine.step(*arguments)]
    times = [step.now for step in replay_and_verify(tmp_path)]
    assert (times[0], times[-1]) == (0, step_inputs[-1][0])
    assert 10 not in times
    assert not recorder.has_failed
    assert all(path.stat().st_size for path in tmp_path.iterdir())


def test_blocked_disk_does_not_block_guidance(tmp_path, monkeypatch):
    unblock_event = threading.Event()
    step_inputs = list(generate_step_inputs(30))
    monkeypatch.setattr(os, "fsync", lambda _: unblock_event.wait())
    monkeypatch.setattr(writer, "MAX_QUEUE_LENGTH", 40)
    with open_flight_recorder(tmp_path) as recorder:
        for arguments in step_inputs[:200]:
            recorder.step(*arguments)
        assert len(recorder._writer._queue) <= 40
        unblock_event.set()
        record_steps(recorder, step_inputs[200:])
    steps = replay_and_verify(tmp_path)
    assert len(steps) < len(step_inputs)
    assert steps[-1].now == step_inputs[-1][0]


def test_live_run_replays_to_the_same_events(run_cli, passerby_video, tmp_path):
    live_path = tmp_path / "live.jsonl"
    replayed_path = tmp_path / "replayed.jsonl"
    log_directory = tmp_path / "mes vols"
    arguments = ("run", "--source", passerby_video, "--flight", log_directory)
    assert run_cli(*arguments).assert_usage_error("--realtime")
    assert run_cli(*arguments, "--realtime", "--mute", "--events", live_path).status == 0
    assert "All are as recorded" in run_cli("replay", log_directory, "--events", replayed_path).out
    assert read_events(replayed_path) == read_events(live_path) != []
    assert sum(path.stat().st_size for path in log_directory.iterdir()) < 100_000


def test_replay_reports_cues_that_differ(run_cli, tmp_path):
    with open_flight_recorder(tmp_path) as recorder:
        record_steps(recorder, generate_step_inputs(2))
    replace_in_segment(segments.get_segment_path(tmp_path, 1), b'"key":"ready"', b'"key":"blank"')
    result = run_cli("replay", tmp_path)
    assert result.status == 1
    assert "which has blank" in result.out


def test_missing_log_is_a_usage_error(run_cli, tmp_path):
    assert run_cli("replay", tmp_path).assert_usage_error("no flight log")
    assert run_cli("replay", tmp_path / "none").assert_usage_error("Check the path")


@pytest.mark.parametrize(("version", "expected_message"), [(b"99", "newer release"), (b'"1"', "does not replay")])
def test_unsupported_format_version_is_a_usage_error(run_cli, tmp_path, version, expected_message):
    replace_in_segment(Path(shutil.copy(V1_SEGMENT_PATH, tmp_path)), b'"format":1', b'"format":' + version)
    assert run_cli("replay", tmp_path).assert_usage_error(expected_message)


@pytest.mark.parametrize(
    "qualified_name",
    ["pathlib:Path", "wearable.messages:IntEnum", "wearable.geometry.rotations:make_rotation_matrix"],
)
def test_snapshot_instantiates_only_guidance_classes(qualified_name):
    with pytest.raises((TypeError, ValueError), match=r"cannot hold|not a guidance class"):
        restore_snapshot(["struct", qualified_name, {}], get_duration_s)


def test_no_path_in_the_settings_reaches_the_log(tmp_path):
    settings = Settings()
    for key in PATH_KEYS:
        settings = replace_setting(settings, key, str(tmp_path / "wearer-name" / key), origin="test")
    with closing(FlightRecorder(EngineArguments(settings), get_duration_s)) as recorder:
        recorder.step(0.0)
    (segment_path,) = tmp_path.rglob("flight-*.jsonl.gz")
    assert b"wearer-name" not in gzip.decompress(segment_path.read_bytes())
