"""How `wearable deploy` interprets its destination. tests/deploy covers the deployment itself."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("destination", ["hat.local", "raspberrypi", "192.0.2.7"])
def test_bare_name_is_ambiguous(run_cli, destination):
    run_cli("deploy", "lowlight", destination).assert_usage_error(f"user@{destination}", f"./{destination}")
    assert list(Path().iterdir()) == []


def test_host_name_stays_ambiguous_when_a_directory_has_it(run_cli):
    Path("hat.local").mkdir()
    run_cli("deploy", "lowlight", "hat.local").assert_usage_error("user@hat.local")


@pytest.mark.parametrize("destination", ["./hat.local", "new/", "existing", "."])
def test_explicit_or_existing_directory_is_local(run_cli, destination):
    Path("existing").mkdir()
    assert run_cli("deploy", "crosswalk", destination).status == 0
    assert Path(destination, "crosswalk.onnx").is_file()
