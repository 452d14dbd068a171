"""Write one class mask for each input image, without replacing any other file."""

from pathlib import Path

from wearable.errors import UserError
from wearable.io.files import make_directory, write_bytes_atomically
from wearable.io.images import encode_image
from wearable.io.outputs import CLASS_MASK, CLASS_MASK_TAG, check_outputs
from wearable.messages import ImageArray


class MaskWriter:
    def __init__(self, directory: Path) -> None:
        make_directory(directory)
        self._directory = directory
        self._image_paths_by_stem: dict[str, Path] = {}

    def write_mask(self, image_path: Path, mask: ImageArray) -> None:
        """Write `mask`, uint8 (height, width), as STEM.png."""
        mask_path = self._directory / f"{image_path.stem}.png"
        # Some file systems ignore case.
        first_path = self._image_paths_by_stem.setdefault(image_path.stem.casefold(), image_path)
        if first_path.resolve() != image_path.resolve():
            raise UserError(f"{image_path} and {first_path} would share the mask {mask_path}. Rename one of them.")
        check_outputs([(mask_path, CLASS_MASK)], [image_path])
        write_bytes_atomically(mask_path, encode_image(mask, mask_path.suffix, CLASS_MASK_TAG))
