"""Every stored file and argument that names the former model lowlight-fast opens lowlight."""

from pathlib import Path

import msgspec

import wearable
from wearable.cli.doctor import _make_paths_absolute
from wearable.cli.settings import read_settings
from wearable.config import Settings
from wearable.roadside.site import read_site_config
from wearable_models import checkpoint
from wearable_models.recipe import Recipe, load_recipe
from wearable_models.training import resume

FORMER_NAME = "lowlight-fast"


def test_settings_file_and_flight_log_header_give_the_default_model(tmp_path):
    (tmp_path / "settings.toml").write_text(f'[detector]\nmodel = "{FORMER_NAME}"')
    assert read_settings(tmp_path / "settings.toml") == Settings()
    assert msgspec.json.decode(f'{{"detector": {{"model": "{FORMER_NAME}"}}}}', type=Settings) == Settings()


def test_detector_argument_and_site_file_load_lowlight(tmp_path):
    crossings = (Path(__file__).with_name("v1") / "site.toml").read_text().partition("[[crossing]]")[1:]
    (tmp_path / "site.toml").write_text(f'[detector]\nmodel = "{FORMER_NAME}"\n{"".join(crossings)}')
    assert wearable.Detector(read_site_config(tmp_path / "site.toml").detector.model).info == wearable.Detector().info


def test_doctor_does_not_store_the_name_as_a_path():
    assert _make_paths_absolute({"model": FORMER_NAME}) == {"model": FORMER_NAME}


def test_recipe_and_training_state_start_from_lowlight(tmp_path):
    (tmp_path / "recipe.toml").write_text(f'weights = "{FORMER_NAME}"')
    assert load_recipe(str(tmp_path / "recipe.toml")) == Recipe(weights="lowlight")
    header = {"recipe": {"weights": FORMER_NAME}, "epochs_done": 3, "updates": 300, "format": 1}
    checkpoint.write_tensors(tmp_path / resume.STATE_FILE, {}, header)
    assert resume.count_completed_epochs(tmp_path, Recipe(weights="lowlight")) == 3
    assert checkpoint.resolve_checkpoint_path(FORMER_NAME) == checkpoint.resolve_checkpoint_path("lowlight")
