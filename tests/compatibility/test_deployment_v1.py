"""A deployment directory as format 1 wrote it. It is never regenerated."""

import tarfile
from pathlib import Path

import wearable


def test_deployment_keeps_its_model_names_and_rolls_back(run_cli, tmp_path):
    with tarfile.open(Path(__file__).with_name("v1") / "deployed.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "deployed"
    visible_status, thermal_status = run_cli("deploy", "--status", directory).out.split("The thermal model")
    assert "is second.onnx" in visible_status
    assert "is heat.onnx" in thermal_status
    assert "is first.onnx" in run_cli("deploy", "--rollback", directory, "--only", "visible").out
    assert wearable.Detector(directory / "visible.onnx").info.classes == ("first",)
