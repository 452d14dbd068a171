"""Train the orientation classifier: `python -m wearable_models.orientation DIRECTORY... --out orientation.onnx`.

Training is self-supervised. Every image must be upright, and the label is the rotation that is applied to it.
"""

import argparse
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from wearable.messages import ImageArray
from wearable.vision.quality.orientation import INPUT_NAME, INPUT_SIZE_PX, OUTPUT_NAME

_CACHE_SIZE_PX = 112
_BATCH_SIZE = 64
_MAX_ROLL_DEG = 15
_LOG_INTERVAL_STEPS = 250
_LAYER_CHANNELS_AND_STRIDES = ((12, 2), (24, 2), (32, 1), (48, 2), (64, 2))


class OrientationNetwork(nn.Module):
    """Map grey images, (N, 64, 64) uint8, to (N, 4) logits: how many anticlockwise quarter turns were applied."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        input_channels = 1
        feature_size = INPUT_SIZE_PX
        for output_channels, stride in _LAYER_CHANNELS_AND_STRIDES:
            convolution = nn.Conv2d(input_channels, output_channels, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True)]
            input_channels = output_channels
            feature_size //= stride
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(input_channels * feature_size**2, 4))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # The square root expands the shadows, where most of a night scene's structure is.
        levels = images[:, None].float().sqrt()
        centred = levels - levels.mean((2, 3), keepdim=True)
        normalized = centred / (centred.abs().mean((2, 3), keepdim=True) + 0.2)
        logits: torch.Tensor = self.classifier(self.features(normalized.contiguous(memory_format=torch.channels_last)))
        return logits


def load_images(directories: Sequence[Path]) -> list[ImageArray]:
    """Read every JPEG file under `directories` as a square grey image."""
    paths = sorted(path for directory in directories for path in directory.rglob("*.jpg"))
    images = (cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_2) for path in paths)
    size = (_CACHE_SIZE_PX, _CACHE_SIZE_PX)
    return [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images if image is not None]


def augment_image(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Apply a random crop, roll, mirror, exposure, blur and noise. Narrow crops imitate a camera on its side."""
    crop_extent = rng.uniform((0.35, 0.55), 1) * _CACHE_SIZE_PX
    crop_centre = rng.uniform(crop_extent / 2, _CACHE_SIZE_PX - crop_extent / 2)
    roll_rad = math.radians(rng.triangular(-_MAX_ROLL_DEG, 0, _MAX_ROLL_DEG))
    rotation = np.array([[math.cos(roll_rad), -math.sin(roll_rad)], [math.sin(roll_rad), math.cos(roll_rad)]])
    linear = rotation * crop_extent / INPUT_SIZE_PX * (rng.choice((-1, 1)), 1)
    affine = np.column_stack([linear, crop_centre - linear.sum(axis=1) * INPUT_SIZE_PX / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, affine, (INPUT_SIZE_PX, INPUT_SIZE_PX), flags=flags, borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.2:
        crop = cv2.GaussianBlur(crop, (5, 5), rng.uniform(0.4, 1.2))
    levels = (crop.astype(np.float32) / 255) ** math.exp(rng.uniform(-0.4, 0.9)) * rng.uniform(90, 300)
    noise = rng.standard_normal(crop.shape, np.float32) * rng.uniform(0, 1.5)
    return np.asarray((levels + noise).clip(0, 255), np.uint8)


def train_network(images: Sequence[ImageArray], step_count: int, seed: int) -> OrientationNetwork:
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = OrientationNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=step_count, pct_start=0.1)
    total_loss = 0.0
    for step in range(1, step_count + 1):
        labels = rng.integers(4, size=_BATCH_SIZE)
        indices = rng.integers(len(images), size=_BATCH_SIZE).tolist()
        batch = [np.rot90(augment_image(images[i], rng), label) for i, label in zip(indices, labels, strict=True)]
        loss = nn.functional.cross_entropy(network(torch.from_numpy(np.stack(batch))), torch.from_numpy(labels))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        total_loss += loss.item()
        if step % _LOG_INTERVAL_STEPS == 0:
            print(f"Step {step} of {step_count}: loss {total_loss / _LOG_INTERVAL_STEPS:.3f}.", flush=True)
            total_loss = 0.0
    return network.eval()


def export_network(network: OrientationNetwork, path: Path) -> None:
    """Write an ONNX file that takes the four rotations of one image as a batch."""
    example = torch.zeros((4, INPUT_SIZE_PX, INPUT_SIZE_PX), dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):  # The TorchScript exporter warns that it is deprecated.
        torch.onnx.export(network, (example,), path, input_names=[INPUT_NAME], output_names=[OUTPUT_NAME], dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY", help="upright JPEG images")
    parser.add_argument("--out", type=Path, required=True, help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    images = load_images(arguments.directories)
    if not images:
        parser.error("the directories contain no readable .jpg file")
    export_network(train_network(images, arguments.steps, arguments.seed), arguments.out)


if __name__ == "__main__":
    main()
