import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wearable.cli.doctor import STANDARD_BUTTONS, STANDARD_MOTORS
from wearable.cli.settings import read_settings
from wearable.cli.settings_template import render_settings_file, render_settings_reference
from wearable.config import CameraSettings, Settings
from wearable.io.toml import list_keys

REPOSITORY_ROOT = Path(__file__).parents[2]
VALUE_KEYS = [info for info in list_keys(Settings) if not info.is_table]


def decode_settings(text):
    return msgspec.toml.decode(text, type=Settings)


@pytest.mark.parametrize("name", ["settings.toml", "two-cameras.toml"])
def test_format_1_settings_round_trip(name):
    settings = read_settings(REPOSITORY_ROOT / "tests/compatibility/v1" / name)
    assert decode_settings(render_settings_file(settings)) == settings


@given(st.text())
def test_any_string_round_trips(source):
    assert decode_settings(render_settings_file(Settings(camera=CameraSettings(source)))).camera.source == source


def test_every_key_is_described_and_its_commented_example_is_valid():
    assert [info.key for info in VALUE_KEYS if not info.description] == []
    text = render_settings_file(Settings())
    assert decode_settings(text) == Settings()
    assert len(re.findall(r"(?m)^(# )?\w+ = ", text)) == len(VALUE_KEYS)
    uncommented = decode_settings(re.sub(r"(?m)^# (?=\w+ = |\[)", "", text))
    assert (uncommented.motors, uncommented.buttons) == (STANDARD_MOTORS, STANDARD_BUTTONS)


def test_reference_gives_type_range_and_default_of_every_key():
    rows = render_settings_reference().splitlines()[2:]
    assert [row.split("`")[1] for row in rows] == [info.key for info in VALUE_KEYS]
    assert any(row.startswith("| `camera.height_m` | number from 0.3 to 2.5 | `1.6` | The camera's") for row in rows)


def test_reference_in_the_docs_is_current():
    """To update it, paste the output of: python -m wearable.cli.settings_template"""
    page = (REPOSITORY_ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert f"{render_settings_reference()}\n" in page
