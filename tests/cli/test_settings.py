"""Which settings file a command reads, and how its values are normalised."""

from pathlib import Path

import pytest
from builders import write_video
from msgspec.inspect import StrType

from wearable.cli.settings import apply_options, get_setting, get_user_settings_path, load_settings
from wearable.config import Settings
from wearable.io.toml import list_keys


@pytest.fixture
def user_settings_path():
    path = get_user_settings_path()
    path.parent.mkdir()
    return path


def test_config_option_overrides_the_user_file(user_settings_path, tmp_path, capsys):
    user_settings_path.write_text('country = "US"\nprofile = "guide-dog"')
    (config := tmp_path / "other.toml").write_text('country = "GB"')
    assert load_settings(None) == Settings(country="US", profile="guide-dog")
    assert load_settings(config) == Settings(country="GB")
    assert capsys.readouterr().out == f"Using the settings in {user_settings_path}.\nUsing the settings in {config}.\n"


@pytest.mark.parametrize("command", ["run", "tutorial", "service"])
def test_command_reads_the_user_file(run_cli, user_settings_path, command):
    user_settings_path.write_text("[speech]\nvolme = 1")
    run_cli(command).assert_usage_error(user_settings_path, "speech.volume")


def test_recording_is_not_paired_with_the_configured_thermal_camera(run_cli, user_settings_path, walk_frames, tmp_path):
    user_settings_path.write_text(f'thermal.source = "/dev/video{2**20}"')
    result = run_cli("run", "--mute", "--source", write_video(tmp_path / "walk.mp4", walk_frames[:3]))
    assert (result.status, result.err) == (0, "")
    assert "thermal camera in the settings is not used" in result.out


def test_dangling_link_is_an_error(run_cli, user_settings_path):
    user_settings_path.symlink_to("missing.toml")
    run_cli("tutorial", "--mute").assert_usage_error(user_settings_path)


def test_ignored_file_in_the_working_directory_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("settings.toml").write_text('country = "US"')
    assert load_settings(None) == Settings()
    assert f"move it to {get_user_settings_path()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "expected_code"),
    [
        ("UK", "GB"),
        ("gb", "GB"),
        ("u.k.", "GB"),
        ("Scotland", "GB"),
        ("the United Kingdom", "GB"),
        (" usa ", "US"),
        ("United States", "US"),
        ("DEU", "DE"),
        ("\uff2a\uff30", "JP"),
        ("South Korea", "KR"),
    ],
)
def test_country_is_reduced_to_its_code(user_settings_path, name, expected_code):
    user_settings_path.write_text(f'country = "{name}"')
    assert load_settings(None).country == expected_code
    assert apply_options(Settings(), {"country": name}).country == expected_code


@pytest.mark.parametrize("name", ["XX", "EN", "EU", "", "380", "Atlantis"])
def test_unknown_country_is_rejected(run_cli, user_settings_path, name):
    run_cli("run", "--source", "missing.mp4", "--country", name).assert_usage_error("--country", "not a known country")
    user_settings_path.write_text(f'country = "{name}"')
    run_cli("service").assert_usage_error(user_settings_path, "not a known country")


def test_tilde_is_expanded_in_every_path_setting(user_settings_path, tmp_path, monkeypatch):
    string_keys = [info.key for info in list_keys(Settings) if any(isinstance(t, StrType) for t in info.types)]
    path_keys = [key for key in string_keys if key not in ("country", "detector.provider")]
    monkeypatch.setenv("HOME", str(tmp_path))
    user_settings_path.write_text("".join(f'{key} = "~/file"\n' for key in path_keys))
    settings = load_settings(None)
    assert {key: get_setting(settings, key) for key in path_keys} == dict.fromkeys(path_keys, str(tmp_path / "file"))


@pytest.mark.parametrize("value", ["~nobody-at-all/a.mp4", "a\\u0000b", "a" * 5000], ids=lambda value: value[:9])
@pytest.mark.parametrize("key", ["camera.source", "detector.model", "speech.voice"])
def test_unusable_path_gets_one_line(run_cli, user_settings_path, passerby_video, key, value):
    user_settings_path.write_text(f'{key} = "{value}"')
    source_option = [] if key == "camera.source" else ["--source", passerby_video]
    run_cli("run", *source_option).assert_usage_error()
