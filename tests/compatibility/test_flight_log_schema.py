"""The stored schema of the flight log, field by field.

`v1/flight-every-field` was written by format 1's own code and is never regenerated. Every field of its header and of
its first step differs from its default. Later steps set one boolean each, which detects swapped fields.
"""

import gzip
import json
import math
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from json_assertions import assert_contains_json

from wearable.class_definitions import ClassDefinition
from wearable.config import Preferences, Settings
from wearable.messages import Crosswalk, Cue, Detections, Hazard, HazardKind, Observation, Signal, WarningLevel
from wearable.recording.flight import segments, snapshot
from wearable.recording.flight.entries import EngineArguments, FlightHeader, FlightStep
from wearable.walkway_messages import EgoMotion, FreeSpaceProfile, WalkwayObservation

V1_PATH = Path(__file__).with_name("v1") / "flight-every-field/flight-000001.jsonl.gz"
V1_OBSERVATION = Observation(
    t=1.25,
    image_size=(640, 480),
    focal_px=492.5,
    detections=Detections(
        boxes=np.array([[10, 20, 30, 80], [100.5, 110, 150, 210]], np.float32),
        scores=np.array([0.75, 0.5]),
        labels=("person", "car"),
    ),
    rotation_rad=(0.01, -0.02, 0.03),
    is_blank=True,
    is_repeated=True,
    signals=(Signal(x=330.5, y=200.25, size_px=12.75, lamp="dont_walk"),),
    crosswalk=Crosswalk(bearing_deg=2.5, heading_deg=-15.5, is_near=True),
    is_monochrome=True,
    camera="thermal",
    max_shutter_pause_s=3.25,
    has_model_mismatch=True,
)
V1_HAZARD = Hazard(
    hazard_id=4,
    label="bicycle",
    box=(1.5, 2.5, 3.5, 4.5),
    bearing_deg=-12.5,
    distance_m=8.25,
    ttc_s=2.75,
    clearance_m=0.375,
    closing_speed_m_s=4.125,
    direction="left",
    is_fast=True,
    is_on_collision_course=True,
    level=WarningLevel.URGENT,
    split_from_id=3,
)
V1_CUE = Cue(
    t=1.375,
    key="urgent",
    hazard=V1_HAZARD,
    has_multiple_hazards=True,
    is_audible=False,
    has_speech=False,
    bearing_deg=21.5,
    side="right",
    omits_distance=True,
    volume=0.55,
)
V1_STEP = FlightStep(
    now=1.5,
    observation=V1_OBSERVATION,
    pressed_buttons=("hush",),
    failed_cameras=("visible",),
    device_faults=("hot",),
    forced_cue_key="stopping",
    durations_s=(0.625, 1.125),
    cues=(V1_CUE,),
)
V1_PREFERENCES = Preferences(introduced=False, volume=0.3, verbosity="tones")

V2_PATH = Path(__file__).with_name("v2") / "flight-every-field/flight-000001.jsonl.gz"
V2_WALKWAY = WalkwayObservation(
    EgoMotion(-0.125, 0.03125, 0.015625, yaw_change_rad=0.0625, right_m=0.02, forward_m=0.25, is_tracked=True),
    FreeSpaceProfile(0.65, *np.arange(22, dtype=np.float16).reshape(11, 2)),
)
V2_OBSERVATION = replace(
    V1_OBSERVATION, frozen_s=0.4, impairment="glare", orientation_correction_deg=180, walkway=V2_WALKWAY
)
V2_HAZARD = replace(V1_HAZARD, kind=HazardKind.WALKWAY, slope=-1, added_class_group="ground")
V2_CUE = replace(V1_CUE, hazard=V2_HAZARD, distance_m=4.5, closing_speed_m_s=1.25)
V2_STEP = replace(V1_STEP, observation=V2_OBSERVATION, cues=(V2_CUE,))
V2_START = EngineArguments(
    settings=Settings(),
    announce_ready=True,
    cameras=("thermal",),
    preferences=V1_PREFERENCES,
    class_definitions=(ClassDefinition(name="rack", spoken_name="rack", height_m=0.8, speech_wav=b"RIFF"),),
)
V2_HEADER = FlightHeader(2, "1.2.3", 123, "2027-01-04 22:05:09", 7, V2_START, ["list", 1])

# The samples of the current format. Use `replace` to give each field added after format 2 a non-default value.
CURRENT_HEADER = replace(V2_HEADER, format_version=segments.FORMAT_VERSION)
CURRENT_STEP = V2_STEP


def flatten_fields(value, path=""):
    """Yield (dotted path, value, default) for each field of a message, recursively."""
    if is_dataclass(value):
        defaults = {field.name: field.default for field in fields(value)}
    elif isinstance(value, Preferences):
        defaults = {field.name: field.default for field in msgspec.structs.fields(value)}
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from flatten_fields(item, f"{path}[{index}]")
        return
    else:
        return
    for name, default in defaults.items():
        member = getattr(value, name)
        nested = list(flatten_fields(member, f"{path}.{name}"))
        yield from nested or [(f"{path}.{name}", member, default)]


def get_field_values(message):
    return {
        path: (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value
        for path, value, _ in flatten_fields(message)
    }


def test_format_1_header_is_read_field_by_field():
    header, _ = segments.read_segment(V1_PATH)
    assert (header.format_version, header.release, header.started_at, header.first_step_index) == (
        1,
        "0.1.0",
        "2027-01-04 22:05:09",
        7,
    )
    assert header.guidance_checksum == json.loads(gzip.decompress(V1_PATH.read_bytes()).splitlines()[0])["guidance"]
    assert header.engine_snapshot[0] == "object"
    assert header.engine_arguments.announce_ready is True
    assert header.engine_arguments.cameras == ("visible", "thermal")
    assert header.engine_arguments.preferences == V1_PREFERENCES


def test_format_1_steps_are_read_field_by_field():
    arguments = (2.0, (640, 480), 492.5, V1_OBSERVATION.detections)
    cues = (
        Cue(2.0, "notice", has_multiple_hazards=True),
        Cue(2.0, "notice", is_audible=False),
        Cue(2.0, "notice", has_speech=False),
        Cue(2.0, "notice", omits_distance=True),
        Cue(
            2.0,
            "notice",
            Hazard(
                hazard_id=4,
                label="bicycle",
                box=None,
                bearing_deg=-12.5,
                distance_m=8.25,
                ttc_s=None,
                clearance_m=math.inf,
                closing_speed_m_s=4.125,
                direction="left",
                is_fast=False,
                is_on_collision_course=True,
                level=WarningLevel.URGENT,
                split_from_id=3,
            ),
        ),
    )
    expected_steps = [
        V1_STEP,
        FlightStep(2.0, Observation(*arguments, is_blank=True)),
        FlightStep(2.0, Observation(*arguments, is_repeated=True)),
        FlightStep(2.0, Observation(*arguments, is_monochrome=True)),
        FlightStep(2.0, Observation(*arguments, has_model_mismatch=True)),
        FlightStep(2.0, Observation(*arguments, rotation_rad=None)),
        FlightStep(2.0, cues=cues),
    ]
    _, steps = segments.read_segment(V1_PATH)
    for actual, expected in zip(steps, expected_steps, strict=True):
        assert get_field_values(actual) == get_field_values(expected)


def test_format_2_is_read_field_by_field():
    header, (step,) = segments.read_segment(V2_PATH)
    assert get_field_values(header) == get_field_values(V2_HEADER)
    assert get_field_values(step) == get_field_values(V2_STEP)


def test_format_1_is_written_again_with_the_same_keys_and_values():
    header, steps = segments.read_segment(V1_PATH)
    rewritten_lines = gzip.decompress(segments.encode_batch([header, *steps])).splitlines()
    expected_records = list(map(json.loads, gzip.decompress(V1_PATH.read_bytes()).splitlines()))
    detector_settings = expected_records[0]["start"]["settings"]["detector"]
    assert detector_settings["model"] == "lowlight-fast"
    detector_settings["model"] = "lowlight"  # the only value that a migration changes
    assert_contains_json(list(map(json.loads, rewritten_lines)), expected_records)


@pytest.mark.parametrize("sample", [CURRENT_HEADER, CURRENT_STEP], ids=["header", "step"])
def test_samples_set_every_field_of_every_message_type(sample):
    """This fails when a message type gains a field. Set it in the CURRENT_ samples, and store it in `schema.py`."""
    unset_fields = [
        path
        for path, value, default in flatten_fields(sample)
        if default is not MISSING and np.array_equal(value, default)
    ]
    assert unset_fields == []


def test_every_field_survives_a_round_trip(tmp_path):
    path = tmp_path / "flight-000001.jsonl.gz"
    path.write_bytes(segments.encode_batch([CURRENT_HEADER, CURRENT_STEP]))
    header, (step,) = segments.read_segment(path)
    assert get_field_values(header) == get_field_values(CURRENT_HEADER)
    assert get_field_values(step) == get_field_values(CURRENT_STEP)


@pytest.mark.parametrize(
    ("relative_path", "is_covered"),
    [
        ("guidance/tracking/tracker.py", True),
        ("geometry/kalman.py", True),
        ("object_classes.py", True),
        ("events.py", True),
        (f"{Cue.__module__.removeprefix('wearable.')}.py", True),
        ("vision/detector.py", False),
    ],
)
def test_guidance_checksum_covers_every_module_that_a_snapshot_depends_on(tmp_path, relative_path, is_covered):
    path = tmp_path / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    checksums = set()
    for source in ("THRESHOLD = 1", "THRESHOLD = 2"):
        path.write_text(source)
        checksums.add(snapshot.compute_guidance_checksum(tmp_path))
    assert (len(checksums) == 2) == is_covered
