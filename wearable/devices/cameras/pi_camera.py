"""The Raspberry Pi's CSI cameras, through picamera2."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from wearable.devices.cameras.exposure_bracket import ExposureBracket
from wearable.errors import UserError, describe_error
from wearable.messages import Frame

FRAME_WIDTH = 1280
FRAME_DURATION_US = 33_333
"""Also the longest exposure: a longer one blurs the image when the head turns."""
CAPTURE_TIMEOUT_S = 2.0
"""A loose cable raises no error, so a capture without a timeout would block forever."""
SENSOR_HFOV_DEG = {"imx708_wide": 102.0, "imx708": 66.0, "imx219": 62.2, "ov5647": 53.5}
"""By prefix of the sensor's model name. The first match applies."""
AF_MODE_MANUAL = 0
HYPERFOCAL_DISTANCE_M = 2.5
"""Of Camera Module 3, for a blur circle of one output pixel: (4.74 mm)^2 / (f/1.8 * 5.04 um).

Everything from half this distance to infinity is sharp. libcamera's default of 1 m blurs a distant signal over 2.5
pixels. The wide lens has more depth of field, so the same setting suits it.
"""


class Picamera2ImportError(UserError):
    """The library is missing or broken, so whether a camera is attached is unknown."""


class PiCamera:
    is_live = True
    skipped_frame_count = 0

    def __init__(self) -> None:
        self.is_at_crossing: Callable[[], bool] = lambda: False
        """While this returns True at night, each frame also carries a short exposure."""
        self._unread_camera: Any = _open_camera()

    def read_frames(self) -> Iterator[Frame]:
        camera = self._unread_camera or _open_camera()
        self._unread_camera = None
        try:
            _, max_gain, _ = camera.camera_controls["AnalogueGain"]
            bracket = ExposureBracket(max_gain)
            short_exposure_image = None
            while True:
                with camera.captured_request(wait=CAPTURE_TIMEOUT_S) as request:
                    image = request.make_array("main")
                    metadata = request.get_metadata()
                # A second short exposure in a row is passed on as a normal frame, so that the detector is not starved.
                is_held_back = short_exposure_image is None and bracket.is_short_exposure(metadata)
                if controls := bracket.compute_controls(self.is_at_crossing(), image, metadata):
                    camera.set_controls(controls)
                if is_held_back:
                    short_exposure_image = image
                    continue
                yield Frame(
                    t=0.0,
                    image=image,
                    hfov_deg=_compute_hfov_deg(camera, metadata),
                    short_exposure_image=short_exposure_image,
                )
                short_exposure_image = None
        except TimeoutError:
            return
        finally:
            camera.cancel_all_and_flush()  # otherwise close() queues behind the capture that timed out
            camera.close()


def _open_camera() -> Any:
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # ValueError: simplejpeg was built for another major version of NumPy
        raise Picamera2ImportError(
            f"Cannot load picamera2: {describe_error(error)}. Install python3-picamera2 with apt, and create the "
            "virtual environment from /usr/bin/python3 with --system-site-packages."
        ) from error
    try:
        camera = Picamera2()
    except (RuntimeError, IndexError) as error:
        raise UserError("No Raspberry Pi camera responds. Check its cable, and that it is not in use.") from error
    try:
        camera.configure(_create_configuration(camera))
        camera.start()
    except RuntimeError as error:
        camera.close()
        raise UserError(f"Cannot start the Raspberry Pi camera: {describe_error(error)}. Check its cable.") from error
    return camera


def _create_configuration(camera: Any) -> Any:
    sensor_width, sensor_height = camera.sensor_resolution
    even_frame_height = 2 * round(FRAME_WIDTH * sensor_height / sensor_width / 2)
    controls: dict[str, object] = {"FrameDurationLimits": (FRAME_DURATION_US, FRAME_DURATION_US)}
    if "LensPosition" in camera.camera_controls:  # picamera2 rejects these controls for a fixed-focus camera
        controls |= {"AfMode": AF_MODE_MANUAL, "LensPosition": 1 / HYPERFOCAL_DISTANCE_M}  # in dioptres
    return camera.create_video_configuration(
        main={"size": (FRAME_WIDTH, even_frame_height), "format": "RGB888"},  # BGR order in memory
        raw={"size": (sensor_width // 2, sensor_height // 2)},  # the binned mode keeps the full field of view
        controls=controls,
        queue=False,
    )


def _compute_hfov_deg(camera: Any, metadata: dict[str, Any]) -> float | None:
    model_name = camera.camera_properties.get("Model", "")
    full_hfov_deg = next((hfov for prefix, hfov in SENSOR_HFOV_DEG.items() if model_name.startswith(prefix)), None)
    if full_hfov_deg is None or "ScalerCrop" not in metadata:
        return full_hfov_deg
    _, _, crop_width, _ = metadata["ScalerCrop"]
    crop_fraction = crop_width / camera.sensor_resolution[0]
    return 2 * math.degrees(math.atan(crop_fraction * math.tan(math.radians(full_hfov_deg) / 2)))
