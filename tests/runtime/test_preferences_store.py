from contextlib import closing
from pathlib import Path

import pytest

from wearable.config import Preferences, Settings, SpeechSettings
from wearable.runtime.preferences_store import PreferencesStore

CHOSEN_PREFERENCES = Preferences(introduced=True, volume=0.3, verbosity="brief")
FIRST_RUN_PREFERENCES = Preferences(introduced=False)


@pytest.fixture
def preferences_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "wearable").mkdir()
    return tmp_path / "wearable" / "preferences.json"


def load_then_save(new_preferences=None, **speech_settings):
    """Simulate one run, and return the preferences that it started with."""
    with closing(PreferencesStore(Settings(speech=SpeechSettings(**speech_settings)))) as store:
        store.save_if_changed(new_preferences or store.initial_preferences)
        return store.initial_preferences


def test_preferences_persist_until_the_setting_is_edited(preferences_path):
    assert load_then_save(CHOSEN_PREFERENCES) == FIRST_RUN_PREFERENCES
    assert load_then_save() == CHOSEN_PREFERENCES
    assert load_then_save(volume=0.5) == Preferences(introduced=True, volume=None, verbosity="brief")


def test_format_1_is_read(preferences_path):
    preferences_path.write_bytes((Path(__file__).parents[1] / "compatibility/v1/preferences.json").read_bytes())
    assert load_then_save() == CHOSEN_PREFERENCES


@pytest.mark.parametrize("content", [b"", b"\0\0\0", b"\xff", b"[]", b'{"format": 1, "volume": [0.8, 0]}'])
def test_corrupt_file_is_treated_as_a_first_run(preferences_path, content):
    preferences_path.write_bytes(content)
    assert load_then_save(CHOSEN_PREFERENCES) == FIRST_RUN_PREFERENCES
    assert load_then_save() == CHOSEN_PREFERENCES


def test_file_of_a_newer_format_is_not_overwritten(preferences_path):
    preferences_path.write_text('{"format": 2}')
    assert load_then_save(CHOSEN_PREFERENCES) == FIRST_RUN_PREFERENCES
    assert preferences_path.read_text() == '{"format": 2}'


def test_unwritable_path_raises_no_error(preferences_path):
    preferences_path.mkdir()
    assert load_then_save(CHOSEN_PREFERENCES) == FIRST_RUN_PREFERENCES
    assert load_then_save() == FIRST_RUN_PREFERENCES
