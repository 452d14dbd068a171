"""Files as each format version wrote them. They are never regenerated: a new version adds a directory.

The networks in them have constant weights, so that they compress to almost nothing.
"""

import lzma
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from json_assertions import assert_contains_json

import wearable
from wearable.config import Settings
from wearable.feedback.voice_pack import VoicePack
from wearable.io.toml import read_toml
from wearable.messages import Crosswalk, Signal
from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable_models import checkpoint
from wearable_models.crossing.evaluation import detect_crosswalk_in_photo
from wearable_models.evaluation import scoring
from wearable_models.recipe import Recipe

V1_DIRECTORY = Path(__file__).with_name("v1")


def decompress_fixture(name, directory):
    directory.mkdir(exist_ok=True)
    (directory / name).write_bytes(lzma.decompress((V1_DIRECTORY / f"{name}.xz").read_bytes()))
    return str(directory / name)


@pytest.mark.parametrize(
    ("name", "struct_type"), [("settings.toml", Settings), ("two-cameras.toml", Settings), ("recipe.toml", Recipe)]
)
def test_every_toml_key_keeps_its_value(name, struct_type):
    assert_contains_json(
        msgspec.to_builtins(read_toml(V1_DIRECTORY / name, struct_type)),
        tomllib.loads((V1_DIRECTORY / name).read_text()),
    )


def test_detector_model_and_checkpoint_load(tmp_path):
    model = checkpoint.load_detector(decompress_fixture("model.safetensors", tmp_path))
    detector = wearable.Detector(decompress_fixture("model.onnx", tmp_path))
    assert model.training_data == detector.info.training_data == ("Rendered",)
    for detect in (detector, scoring.make_detect_function(model)):
        detections = detect(np.zeros((480, 640, 3), np.uint8))
        assert (detections.labels[0], detections.scores[0]) == ("car", pytest.approx(0.731, abs=1e-3))
        assert detections.boxes[0].tolist() == [0, 0, 256, 256]


@pytest.mark.parametrize("task", ["signals", "crosswalk"])
def test_crossing_model_and_checkpoint_load(tmp_path, task):
    network = checkpoint.load_crossing_network(decompress_fixture(f"{task}.safetensors", tmp_path), task)
    assert network.training_data == ("Rendered",)
    model = decompress_fixture(f"{task}.onnx", tmp_path)
    image = np.zeros((480, 640, 3), np.uint8)
    if task == "signals":
        image[:100, :100] = (0, 255, 0)  # Walk is never read in an image without colour.
        assert load_signal_reader(model).read_signals(image, np.array([[90.0, 80, 30]])) == [Signal(90, 80, 30, "walk")]
    else:
        assert detect_crosswalk_in_photo(load_crosswalk_network(model), image) == Crosswalk(0, None, False)


def test_training_run_resumes(run_cli, dataset_yaml, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decompress_fixture("resume.safetensors", tmp_path / "run")
    result = run_cli("train", V1_DIRECTORY / "recipe.toml", "--out", "run", "--epochs", 2)
    assert "Resuming after epoch 1" in result.out
    assert result.status == 0


def test_voice_pack_uses_its_own_fragments_and_falls_back_on_english():
    voice = VoicePack(str(V1_DIRECTORY / "voice.zip"))
    # The stored fragment is a constant level. The resampler's filter rings at its abrupt end.
    assert voice.concatenate_fragments(("person",))[-600:-500] == pytest.approx(0.25, abs=1e-3)
    assert np.array_equal(voice.concatenate_fragments(("left",)), VoicePack("en").concatenate_fragments(("left",)))
