"""A directory of image files as a frame source."""

import logging
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from wearable.errors import UserError
from wearable.io.images import list_images, read_image_or_counts
from wearable.messages import Frame, ImageArray

log = logging.getLogger(__name__)

TIMESTAMP_NAME_PATTERN = re.compile(r"[0-9]+\.[0-9]+")
FPS_MISMATCH_TOLERANCE = 0.1


class FrameDirectory:
    is_live = False

    def __init__(self, directory: Path, fps: float) -> None:
        self._image_paths = list_images(directory)
        self._fps = fps
        self.skipped_frame_count = 0
        # The unit of the names is unknown, so they cannot override `fps`. A wrong rate scales every time to contact.
        implied_fps = _infer_fps_from_names(self._image_paths)
        if implied_fps and abs(implied_fps / fps - 1) > FPS_MISMATCH_TOLERANCE:
            log.warning(
                "%s plays at %g frames a second. If its file names are times in seconds, give --fps %.3g.",
                directory,
                fps,
                implied_fps,
            )

    def read_first_image(self) -> ImageArray:
        return read_image_or_counts(self._image_paths[0])

    def read_frames(self) -> Iterator[Frame]:
        """An unreadable image is logged and leaves a gap in time. If every image is unreadable, raise `UserError`."""
        for index, path in enumerate(self._image_paths):
            try:
                image = read_image_or_counts(path)
            except UserError as error:
                self.skipped_frame_count += 1
                if self.skipped_frame_count == len(self._image_paths):
                    raise
                log.error("%s", error)
            else:
                yield Frame(t=index / self._fps, image=image)


def _infer_fps_from_names(image_paths: list[Path]) -> float | None:
    """Return None unless there are several images and each is named with a decimal timestamp."""
    if len(image_paths) < 2 or not all(TIMESTAMP_NAME_PATTERN.fullmatch(path.stem) for path in image_paths):
        return None
    interval_s = median(float(later.stem) - float(earlier.stem) for earlier, later in pairwise(image_paths))
    return 1 / interval_s if interval_s > 0 else None
