"""Installs without a checkout: from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import pytest
from builders import render_street_image

PROJECT_DIRECTORY = Path(__file__).parents[1]


def run_command(*arguments, cwd=None):
    result = subprocess.run([str(argument) for argument in arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(directory):
    run_command("uv", "build", "--quiet", "--wheel", "--python", sys.executable, "-o", directory, PROJECT_DIRECTORY)
    return next(directory.glob("*.whl"))


def get_git_url(_directory):
    return f"wearable @ git+{PROJECT_DIRECTORY.as_uri()}"


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv, from the dev extra")
@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_installed_package_detects_and_speaks(get_requirement, tmp_path):
    environment = tmp_path / "venv"
    run_command("uv", "venv", "--quiet", "--python", sys.executable, environment)
    run_command("uv", "pip", "install", "--quiet", "--python", environment, "--no-deps", get_requirement(tmp_path))
    # Reuse the installed dependencies. Their directory's .pth files, which point at the checkout, are not processed.
    site_packages = next(environment.glob("lib/*/site-packages"))
    dependency_directories = {sysconfig.get_path("purelib"), str(Path(cv2.__file__).parents[1])}
    (site_packages / "dependencies.pth").write_text("\n".join(dependency_directories))
    frame_directory = tmp_path / "frames"
    frame_directory.mkdir()
    cv2.imwrite(str(frame_directory / "0.png"), render_street_image())

    module_path = run_command(
        environment / "bin/python", "-c", "import wearable; print(wearable.__file__)", cwd=tmp_path
    )
    output = run_command(environment / "bin/wearable", "detect", frame_directory, "--json", cwd=tmp_path)
    run_command(environment / "bin/wearable", "run", "--source", frame_directory, "--audio", "out.wav", cwd=tmp_path)

    assert Path(module_path.strip()).is_relative_to(site_packages)
    assert "person" in [detection["label"] for detection in json.loads(output)["detections"]]
    assert (tmp_path / "out.wav").stat().st_size > 0
