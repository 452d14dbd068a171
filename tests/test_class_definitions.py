import pytest
from builders import make_hazard

from wearable import UserError
from wearable.class_definitions import (
    ClassDefinition,
    build_class_table,
    complete_definitions,
    make_default_definition,
    normalize_class_name,
)
from wearable.config import Settings
from wearable.feedback.renderer import CueRenderer
from wearable.feedback.samples import SAMPLE_RATE, encode_wav, make_silence
from wearable.messages import Cue
from wearable.object_classes import ObjectGroup, get_object_class


@pytest.mark.parametrize(
    ("name", "expected_name", "expected_group"),
    [
        ("Pedestrians", "person", "person"),
        ("motorbike", "motorcycle", "two_wheeler"),
        ("Van", "van", "vehicle"),
        ("E_Scooter", "scooter", "two_wheeler"),
        ("bollards", "bollard", "obstacle"),
        ("Pot-Hole", "pothole", "ground"),
        ("Stair", "stairs", "ground"),
        ("Bus", "bus", "vehicle"),
        ("Shopping  Cart", "shopping cart", "obstacle"),
    ],
)
def test_common_names_need_no_definition(name, expected_name, expected_group):
    assert normalize_class_name(name) == expected_name
    class_table = build_class_table(complete_definitions([expected_name], ()))
    assert get_object_class(expected_name, class_table).group == expected_group


@pytest.mark.parametrize("name", ["sidewalk", "crosswalk", "0", "class_1", "x" * 40])
def test_misleading_or_unpronounceable_name_is_spoken_as_obstacle(name):
    assert make_default_definition(name).to_object_class().spoken_name == "obstacle"


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"spoken_name": "tractor", "speech_wav": encode_wav(make_silence(0.5), SAMPLE_RATE)}, "Tractor ahead"),
        ({"spoken_name": "truck"}, "Truck ahead"),
        ({"spoken_name": "tractor"}, "Car ahead"),
    ],
)
def test_added_class_is_spoken_by_its_name_only_if_there_is_audio(fields, expected_text):
    definition = ClassDefinition(name="tractor", group=ObjectGroup.VEHICLE, **fields)
    renderer = CueRenderer(Settings(), class_definitions=[definition])
    assert renderer.render_cue(Cue(0, "urgent", make_hazard(label="tractor"))).text == expected_text


def test_damaged_audio_is_rejected():
    with pytest.raises(UserError, match="damaged"):
        CueRenderer(Settings(), class_definitions=[ClassDefinition(name="a", spoken_name="hole", speech_wav=b"RIFF")])
