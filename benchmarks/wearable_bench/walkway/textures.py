"""Surface textures cut from real photographs with walkway masks, such as the `ade-walkway` set."""

from pathlib import Path

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.messages import ImageArray
from wearable.walkway_messages import ClassMask, SurfaceClass

_MIN_PATCH_SIZES_PX = {
    SurfaceClass.SIDEWALK: (96, 40),
    SurfaceClass.ROAD: (128, 48),
    SurfaceClass.STRUCTURE: (160, 120),
    SurfaceClass.VEGETATION: (80, 60),
    SurfaceClass.OBJECT: (40, 32),
}
"""Width and height."""
_GROWTH_FACTORS = (3.0, 2.2, 1.5, 1.0)
_MASK_STRIDE = 4
_MIN_MEAN_LEVEL = 60
"""Darker patches were photographed in shadow or at night. Night scenes apply their own darkening."""


class TextureLibrary:
    def __init__(self, directory: Path) -> None:
        """`directory` holds JPEG files under images/, and a PNG mask with the same stem for each under masks/."""
        mask_paths = {path.stem: path for path in (directory / "masks").rglob("*.png")}
        self._patches: dict[SurfaceClass, list[ImageArray]] = {name: [] for name in _MIN_PATCH_SIZES_PX}
        self.backdrops: list[ImageArray] = []
        """The parts of street photographs above their ground."""
        for image_path in sorted((directory / "images").rglob("*.jpg")):
            if image_path.stem not in mask_paths:
                continue
            image = cv2.imread(str(image_path))
            mask = cv2.imread(str(mask_paths[image_path.stem]), cv2.IMREAD_GRAYSCALE)
            if image is not None and mask is not None and mask.shape == image.shape[:2]:
                self._add_photograph(image, np.asarray(mask, np.uint8))
        missing_names = [name.name.lower() for name, patches in self._patches.items() if not patches]
        if missing_names or not self.backdrops:
            raise UserError(
                f"{directory} gives no texture for {', '.join(missing_names or ['the backdrop'])}. "
                "Give a directory of street photographs in images/, with their walkway masks in masks/."
            )

    def sample_patch(self, surface_class: SurfaceClass, rng: np.random.Generator) -> ImageArray:
        patches = self._patches[surface_class]
        return patches[rng.integers(len(patches))]

    def _add_photograph(self, image: ImageArray, mask: ClassMask) -> None:
        for surface_class, min_size_px in _MIN_PATCH_SIZES_PX.items():
            patch = _cut_largest_patch(image, mask, surface_class, min_size_px)
            if patch is not None and patch.mean() >= _MIN_MEAN_LEVEL:
                self._patches[surface_class].append(patch)
        ground_rows = np.flatnonzero((mask <= SurfaceClass.TERRAIN).mean(axis=1) > 0.2)
        if (mask == SurfaceClass.SKY).mean() > 0.05 and len(ground_rows) and ground_rows[0] > len(mask) / 2:
            self.backdrops.append(image[: ground_rows[0]])


def _cut_largest_patch(
    image: ImageArray, mask: ClassMask, surface_class: SurfaceClass, min_size_px: tuple[int, int]
) -> ImageArray | None:
    """Return the lowest rectangle of the largest trial size that lies wholly inside `surface_class`."""
    is_inside = (mask[::_MASK_STRIDE, ::_MASK_STRIDE] == surface_class).astype(np.uint8)
    for factor in _GROWTH_FACTORS:
        width, height = (round(side * factor / _MASK_STRIDE) for side in min_size_px)
        kernel = np.ones((height, width), np.uint8)
        corners = np.argwhere(cv2.erode(is_inside, kernel, anchor=(0, 0), borderValue=(0,)))
        if len(corners):
            top, left = corners[-1] * _MASK_STRIDE
            return image[top : top + height * _MASK_STRIDE, left : left + width * _MASK_STRIDE].copy()
    return None


def tile_patch(patch: ImageArray, tile_size_px: tuple[int, int], size_px: tuple[int, int]) -> ImageArray:
    """Scale `patch` to `tile_size_px`, and mirror it repeatedly to fill `size_px`. Sizes are width and height."""
    tile = cv2.resize(patch, tile_size_px, interpolation=cv2.INTER_AREA)
    width, height = size_px
    padding = (0, max(height - tile.shape[0], 0), 0, max(width - tile.shape[1], 0))
    return cv2.copyMakeBorder(tile, *padding, cv2.BORDER_REFLECT)[:height, :width]
