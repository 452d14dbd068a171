"""`wearable explain`: LayerCAM heat maps (Jiang et al.), as in Figure 3 of the YOLO-Thermal paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from wearable.class_definitions import normalize_class_name
from wearable.errors import UserError
from wearable.io.files import make_directory, write_bytes_atomically
from wearable.io.images import encode_image, list_images
from wearable.io.outputs import DRAWN_IMAGE_TAG, PNG_IMAGE, check_outputs
from wearable.messages import Detections, FloatArray, ImageArray
from wearable.vision.inference.model_file import NMS_IOU
from wearable.vision.inference.yolo_decoder import detect_objects
from wearable.vision.preprocessing import make_padded_batch, resize_long_side
from wearable_models import checkpoint
from wearable_models.architectures.detector import forward_raw_heads, list_all_classes, to_input_tensor
from wearable_models.architectures.hooks import register_hooks
from wearable_models.data.dataset import IMAGE_READERS

_OUTPUT_SUFFIX = ".cam.png"
_WHITE = (255, 255, 255)


def explain_detections(
    paths: list[Path], model_name: str, label: str | None, conf: float, layers: list[int] | None, out: Path
) -> None:
    if model_name.endswith(".onnx"):
        raise UserError(f"{model_name} has no gradients. Give the checkpoint that it was exported from.")
    model = checkpoint.load_detector(model_name).fuse(verbose=False)
    classes = model.config.classes
    last_body_index = len(model.model) - 2
    if label is not None and normalize_class_name(label) in set(list_all_classes(model)) - set(classes):
        raise UserError(f"'{label}' is detected by a branch, which has no heat map. Give one of: {', '.join(classes)}.")
    if label is not None and normalize_class_name(label) not in classes:
        raise UserError(f"The model has no class '{label}'. Give one of: {', '.join(classes)}.")
    if layers and max(layers) > last_body_index:
        raise UserError(f"The model has no layer {max(layers)} before its head. Give 0 to {last_body_index}.")
    explained_classes = (normalize_class_name(label),) if label else classes
    image_paths = [image_path for path in paths for image_path in _list_input_images(path)]
    output_paths = [out / name for name in _make_output_names(image_paths)]
    check_outputs([(path, PNG_IMAGE) for path in output_paths], image_paths)
    for image_path, output_path in zip(image_paths, output_paths, strict=True):
        image = resize_long_side(IMAGE_READERS[model.config.camera](image_path), model.input_size)
        detections, heat_map = compute_heat_map(model, image, explained_classes, conf, layers or model.model[-1].f)
        make_directory(out)
        png = encode_image(_render_heat_map(image, detections, heat_map), output_path.suffix, DRAWN_IMAGE_TAG)
        write_bytes_atomically(output_path, png)
        print(f"{image_path}: {_describe_heat_map(detections, heat_map)}. Wrote {output_path}.", flush=True)


def compute_heat_map(
    model: DetectionModel, image: ImageArray, class_names: Sequence[str], conf: float, layer_indices: Sequence[int]
) -> tuple[Detections, FloatArray]:
    """Return the detections of `class_names`, and their (height, width) activation map in 0..1."""
    features: list[Tensor] = []

    def record_features(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        features.append(output)

    batch = make_padded_batch(image)
    with register_hooks({model.model[index]: record_features for index in layer_indices}):
        heads = forward_raw_heads(model, to_input_tensor(torch.from_numpy(batch)).requires_grad_())
    classes = model.config.classes
    height, width = image.shape[:2]
    head_arrays = [head.detach().numpy() for head in heads]
    detections = detect_objects(lambda _: head_arrays, image, image, classes, conf, NMS_IOU)
    logits, class_indices = torch.cat([class_logits.flatten(0, 2) for class_logits in heads[1::2]]).max(1)
    is_explained = (logits.sigmoid() >= conf) & torch.tensor([name in class_names for name in classes])[class_indices]
    gradients = torch.autograd.grad(logits[is_explained].sum(), features)
    layer_maps = [
        F.interpolate(compute_layer_cam(*pair), batch.shape[1:3], mode="bilinear")[0, 0, :height, :width]
        for pair in zip(features, gradients, strict=True)
    ]
    heat_map = torch.stack([layer_map / layer_map.max().clamp(min=1e-12) for layer_map in layer_maps]).amax(0)
    return detections.select_rows(np.isin(detections.labels, class_names)), heat_map.detach().numpy()


def compute_layer_cam(features: Tensor, gradients: Tensor) -> Tensor:
    """Weight each activation by its own positive gradient, and sum over the channels."""
    return (gradients.relu() * features).sum(1, keepdim=True).relu()


def _list_input_images(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        image
        for image in list_images(path, recursive=True, report_skipped=True)
        if not image.name.endswith(_OUTPUT_SUFFIX)
    ]


def _make_output_names(image_paths: Sequence[Path]) -> Iterator[str]:
    used_stems: set[str] = set()
    for index, path in enumerate(image_paths):
        stem = path.stem
        while stem.lower() in used_stems:
            stem += f"-{index + 1}"
        used_stems.add(stem.lower())
        yield stem + _OUTPUT_SUFFIX


def _render_heat_map(image: ImageArray, detections: Detections, heat_map: FloatArray) -> ImageArray:
    """Return `image` above a copy with the heat map and the boxes overlaid."""
    colours = cv2.applyColorMap(cv2.convertScaleAbs(heat_map, alpha=255), cv2.COLORMAP_TURBO)
    overlay = cv2.addWeighted(image, 0.5, colours, 0.5, 0)
    for (x1, y1, x2, y2), label in zip(detections.boxes.round().astype(int).tolist(), detections.labels, strict=True):
        cv2.rectangle(overlay, (x1, y1), (x2, y2), _WHITE)
        cv2.putText(overlay, label, (x1, max(y1 - 3, 10)), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _WHITE)
    return np.vstack([image, overlay])


def _describe_heat_map(detections: Detections, heat_map: FloatArray) -> str:
    """Return a text summary for screen readers."""
    if not len(detections):
        return "nothing recognised, so the map is blank"
    box_mask = np.zeros(heat_map.shape, bool)
    for x1, y1, x2, y2 in detections.boxes.round().astype(int):
        box_mask[y1:y2, x1:x2] = True
    counts = ", ".join(f"{detections.labels.count(label)} {label}" for label in dict.fromkeys(detections.labels))
    heat_fraction = float(heat_map[box_mask].sum()) / max(float(heat_map.sum()), 1e-12)
    return f"{counts}; the boxes cover {box_mask.mean():.0%} of the image and hold {heat_fraction:.0%} of the heat"
