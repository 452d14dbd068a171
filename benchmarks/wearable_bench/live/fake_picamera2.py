"""A fake of the picamera2 API that the device uses. A test compares its signatures with the real source."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from wearable.messages import ImageArray


class CompletedRequest:
    def __init__(self, arrays: dict[str, ImageArray], metadata: dict[str, Any]) -> None:
        self._arrays = arrays
        self._metadata = metadata

    def make_array(self, name: str) -> ImageArray:
        return self._arrays[name]

    def get_metadata(self) -> dict[str, Any]:
        return self._metadata


class Picamera2:
    """A subclass supplies the frames by overriding `_expose`."""

    def __init__(
        self, camera_num: int = 0, verbose_console: Any = None, tuning: Any = None, allocator: Any = None
    ) -> None:
        self.sensor_resolution = (4608, 2592)
        self.camera_properties = {"Model": "imx708_wide_noir"}
        self.camera_controls = {"AnalogueGain": (1.0, 16.0, None)}
        self._pixel_format = ""
        self._is_started = False
        self._has_pending_job = False

    def _expose(self, timeout_s: float) -> tuple[ImageArray, dict[str, Any]]:
        """Return an (H, W, 3) uint8 BGR image and its metadata, or raise `TimeoutError`."""
        raise NotImplementedError

    def create_video_configuration(
        self,
        main: Any = None,
        lores: Any = None,
        raw: Any = None,
        transform: Any = None,
        colour_space: Any = None,
        buffer_count: int = 6,
        controls: Any = None,
        display: str = "main",
        encode: str = "main",
        queue: bool = True,
        sensor: Any = None,
        use_case: str = "video",
    ) -> dict[str, Any]:
        return {"main": {"format": "XBGR8888"} | (main or {})}

    def configure(self, camera_config: Any = None) -> None:
        self._pixel_format = camera_config["main"]["format"]

    def start(self, config: Any = None, show_preview: bool = False) -> None:
        self._is_started = True

    def set_controls(self, controls: dict[str, Any]) -> None:
        """Ignore `controls`: this sensor's exposure is fixed."""

    @contextmanager
    def captured_request(self, wait: Any = None, flush: Any = None) -> Generator[CompletedRequest]:
        assert self._is_started and wait and wait is not True, "without a timeout, picamera2 blocks forever"
        self._has_pending_job = True
        image, metadata = self._expose(wait)
        self._has_pending_job = False
        # Format names describe little-endian words, so "RGB888" is stored as BGR.
        yield CompletedRequest({"main": {"RGB888": image, "BGR888": image[..., ::-1]}[self._pixel_format]}, metadata)

    def cancel_all_and_flush(self) -> None:
        self._has_pending_job = False

    def close(self) -> None:
        assert not self._has_pending_job, "picamera2 blocks forever in close() while a capture job is pending"
        self._is_started = False
