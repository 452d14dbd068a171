"""Names that appear in stored files and documented output, which a rename in Python must not change.

`v1/field-names.json` lists them as format 1 spelled them, and is never regenerated. To rename a struct's attribute,
keep its stored name with `msgspec.field(name=...)`.
"""

import json
from pathlib import Path

import msgspec
import pytest

from wearable.config import Settings
from wearable.deploy.protocol import DeployReply, DeployRequest
from wearable.deploy.store import History
from wearable.events import CUE_SPECS
from wearable.feedback.renderer import CueRenderer
from wearable.messages import Cue, Hazard, WarningLevel
from wearable.roadside.site import SiteConfig, read_site_config
from wearable.roadside.site_controller import SiteController
from wearable.vision.inference.model_file import ModelInfo
from wearable_models.checkpoint import CrossingHeader, DetectorHeader
from wearable_models.recipe import Recipe
from wearable_models.training.resume import TrainingProgress

V1_DIRECTORY = Path(__file__).with_name("v1")
STORED_STRUCTS = {
    "settings": Settings,
    "site": SiteConfig,
    "recipe": Recipe,
    "model metadata": ModelInfo,
    "detector checkpoint": DetectorHeader,
    "crossing checkpoint": CrossingHeader,
    "training state": TrainingProgress,
    "deployment history": History,
    "deployment request": DeployRequest,
    "deployment reply": DeployReply,
}


def list_stored_names(type_info, path=""):
    """Yield the dotted stored name of each field, and `name=value` for each of its enumerated values."""
    match type_info:
        case msgspec.inspect.StructType(fields=fields):
            for field in fields:
                field_path = f"{path}.{field.encode_name}".lstrip(".")
                yield field_path
                yield from list_stored_names(field.type, field_path)
        case msgspec.inspect.Metadata(type=annotated_type):
            yield from list_stored_names(annotated_type, path)
        case msgspec.inspect.LiteralType(values=values):
            yield from (f"{path}={value}" for value in values)
        case msgspec.inspect.EnumType(cls=enum_class):
            yield from (f"{path}={member.value}" for member in enum_class)
        case msgspec.inspect.UnionType(types=member_types):
            for member_type in member_types:
                yield from list_stored_names(member_type, path)
        case msgspec.inspect.CollectionType(item_type=item_type) | msgspec.inspect.DictType(value_type=item_type):
            yield from list_stored_names(item_type, path)


def read_v1_names(format_name):
    return set(json.loads((V1_DIRECTORY / "field-names.json").read_text())[format_name])


@pytest.mark.parametrize("format_name", STORED_STRUCTS)
def test_struct_keeps_its_format_1_names(format_name):
    actual_names = set(list_stored_names(msgspec.inspect.type_info(STORED_STRUCTS[format_name])))
    assert read_v1_names(format_name) - actual_names == set()


def test_format_1_cue_keys_still_exist():
    assert read_v1_names("cue keys") - set(CUE_SPECS) == set()


def test_event_line_keeps_its_documented_fields():
    hazard = Hazard(
        hazard_id=1,
        label="person",
        box=None,
        bearing_deg=-12.4,
        distance_m=8.6,
        ttc_s=2.9,
        clearance_m=0.0,
        closing_speed_m_s=1.0,
        direction="left",
        is_fast=False,
        is_on_collision_course=True,
        level=WarningLevel.NOTICE,
    )
    line = json.loads(json.dumps(CueRenderer(Settings()).render_cue(Cue(11.9, "notice", hazard)).to_event_record()))
    expected = {"t": 11.9, "kind": "hazard", "key": "notice", "label": "person", "urgent": False}
    expected |= {"bearing_deg": -12.4, "distance_m": 8.6, "ttc_s": 2.9, "haptic": "notice_left"}
    assert line.items() >= expected.items()
    assert line["text"].startswith("Person left")


def test_roadside_lines_keep_their_documented_fields():
    lines = SiteController(read_site_config(V1_DIRECTORY / "site.toml"), {}).process_tick(20.0)
    fields_by_kind = {line["kind"]: line.keys() for line in lines}
    assert fields_by_kind["request"] >= {"t", "crossing", "green", "extend_s", "hold", "louder", "reason", "valid_s"}
    assert fields_by_kind["fault"] >= {"t", "crossing", "camera", "key", "text"}
    assert fields_by_kind["status"] >= {"t", "format", "faults"}
