"""`wearable bench processors`: whether the models give the same output on processors emulated by QEMU."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import msgspec
import numpy as np

import wearable
from wearable.cli.deploy import render_self_test_image
from wearable.deploy.detection_matching import MATCH_IOU_THRESHOLD, match_detections
from wearable.deploy.selftest import ModelSlot, SelfTestOutput, describe_mismatch, infer_model_slot, run_self_test
from wearable.errors import UserError
from wearable.io.files import wrap_write_errors
from wearable.io.images import list_images, read_image
from wearable.messages import ImageArray
from wearable.vision.inference.model_file import BUNDLED_MODEL_TASKS, INPUT_SIZE, resolve_model_path
from wearable.vision.preprocessing import resize_long_side

PROCESSORS = {
    "cortex-a72": "Cortex-A72, as in a Raspberry Pi 4",
    "cortex-a76": "Cortex-A76, as in a Raspberry Pi 5",
    "Haswell": "Haswell, with AVX2 and no VNNI",
    "Nehalem": "Nehalem, with no AVX",
}
"""Descriptions by QEMU's CPU name."""
_ARM_CPUINFO_FIELDS = {
    "cortex-a72": {"extra_features": "", "part": "0xd08"},
    "cortex-a76": {"extra_features": " atomics fphp asimdhp asimdrdm asimddp", "part": "0xd0b"},
}
_CPUINFO_TEMPLATE = (
    "processor\t: {index}\nFeatures\t: fp asimd crc32 cpuid{extra_features}\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 0\n\n"
)
_WORKER_SCRIPT = f"""
import sys, cv2, msgspec
from {run_self_test.__module__} import {run_self_test.__name__} as run_self_test
model_path, slot, *image_paths = sys.argv[1:]
print(msgspec.json.encode([run_self_test(model_path, slot, cv2.imread(path)) for path in image_paths]).decode())
"""


@dataclass(frozen=True)
class _Emulator:
    python_command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def run_self_tests(self, model_path: Path, slot: ModelSlot, images: Sequence[ImageArray]) -> list[SelfTestOutput]:
        # An OpenBLAS kernel that was selected for the host may not exist on the emulated processor.
        environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
        with tempfile.TemporaryDirectory() as directory:
            image_paths = [f"{directory}/{index}.png" for index in range(len(images))]
            for image_path, image in zip(image_paths, images, strict=True):
                cv2.imwrite(image_path, image)
            command = [*self.python_command, "-c", _WORKER_SCRIPT, str(model_path), slot, *image_paths]
            process = subprocess.run(command, env=environment | self.environment, capture_output=True, check=False)
        if process.returncode:
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"The emulated Python exited with status {process.returncode}: {last_line}")
        return msgspec.json.decode(process.stdout, type=list[SelfTestOutput])


def run_benchmark(models: list[str] | None, image_directory: Path | None, count: int, arm_root: Path | None) -> int:
    """Return 1 if any processor disagrees or cannot be emulated, otherwise 0."""
    slots = {model: infer_model_slot(resolve_model_path(model)) for model in models or BUNDLED_MODEL_TASKS}
    image_paths = list_images(image_directory, recursive=True) if image_directory else []
    stride = max(len(image_paths) // count, 1)
    extra_images = [resize_long_side(read_image(path), INPUT_SIZE) for path in image_paths[::stride][:count]]
    exit_status = 0
    for cpu_name, description in PROCESSORS.items():
        try:
            emulator = _create_emulator(cpu_name, arm_root)
            for model, slot in slots.items():
                images = [render_self_test_image(slot), *extra_images]
                model_path = resolve_model_path(model)
                native = [run_self_test(model_path, slot, image) for image in images]
                outputs_agree, summary = compare_outputs(native, emulator.run_self_tests(model_path, slot, images))
                if not outputs_agree:
                    exit_status = 1
                print(f"{description}: {model} {summary}", flush=True)
        except UserError as error:
            exit_status = 1
            print(f"{description}: not checked. {error}", flush=True)
    return exit_status


def compare_outputs(native: Sequence[SelfTestOutput], emulated: Sequence[SelfTestOutput]) -> tuple[bool, str]:
    """Return whether every image passes the self-test of `wearable deploy`, and a summary."""
    pairs = list(zip(native, emulated, strict=True))
    mismatches = [mismatch for pair in pairs if (mismatch := describe_mismatch(*pair))]
    ious, score_differences = np.hstack(
        [match_detections(expected.confident_detections, actual.detections) for expected, actual in pairs]
    )
    summary = f"agrees on {len(pairs) - len(mismatches)} of {len(pairs)} images"
    if all(expected == actual for expected, actual in pairs):
        summary += ", to the last bit."
    elif len(ious):
        summary += (
            f". Confident boxes matched: {(ious >= MATCH_IOU_THRESHOLD).sum()} of {len(ious)}. Median IoU "
            f"{np.median(ious):.3f}, minimum {ious.min():.3f}. "
            f"Largest score difference {score_differences.max():.3f}."
        )
    else:
        differences = [
            np.abs(np.subtract(expected.numbers, actual.numbers)).max(initial=0) for expected, actual in pairs
        ]
        summary += f". Largest output difference {max(differences):.2g}."
    if mismatches:
        summary += f" The first difference: {mismatches[0]}."
    return not mismatches, summary


def _create_emulator(cpu_name: str, arm_root: Path | None) -> _Emulator:
    is_arm = cpu_name in _ARM_CPUINFO_FIELDS
    qemu_name = "qemu-aarch64" if is_arm else "qemu-x86_64"
    qemu_path = shutil.which(f"{qemu_name}-static") or shutil.which(qemu_name)
    if not qemu_path:
        raise UserError(f"{qemu_name} is missing. Install qemu-user-static.")
    if not is_arm:
        if platform.machine() != "x86_64":
            raise UserError("x86 emulation uses this machine's Python. Run it on x86-64.")
        return _Emulator([qemu_path, "-cpu", cpu_name, sys.executable])
    root = arm_root.absolute() if arm_root else None
    python_path = next(root.glob("usr/bin/python3.*[0-9]"), None) if root else None
    if not (root and python_path):
        raise UserError("It needs an ARM64 Python in --arm-root. scripts/check-processors makes one.")
    # onnxruntime also selects kernels from /proc/cpuinfo, and crashes on the host's x86 version.
    cpuinfo = "".join(
        _CPUINFO_TEMPLATE.format(index=index, **_ARM_CPUINFO_FIELDS[cpu_name]) for index in range(os.cpu_count() or 1)
    )
    with wrap_write_errors(root):
        (root / "proc").mkdir(exist_ok=True)
        (root / "proc/cpuinfo").write_text(cpuinfo)
    return _Emulator(
        python_command=[qemu_path, "-cpu", cpu_name, "-L", str(root), str(python_path)],
        environment={
            "PYTHONHOME": f"{root}/usr",
            "PYTHONPATH": f"{root}/site:{Path(wearable.__file__).parents[1]}",
        },
    )
