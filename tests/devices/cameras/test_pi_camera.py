import ast
import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from wearable.config import CameraSettings
from wearable.devices.cameras.discovery import open_frame_source
from wearable_bench.live import fake_picamera2

PICAMERA2_SOURCE_DIRECTORY = Path(sys.prefix, "picamera2-source", "picamera2")
CONTROL_LATENCY_FRAMES = 3
FOCUS_CONTROLS = {"AfMode": (0, 2, 0), "LensPosition": (0.0, 32.0, 1.0)}


@pytest.fixture
def install_camera(monkeypatch, street_image):
    """Install a fake picamera2 whose cable comes loose after `frame_count` frames. Returns a record of its calls."""

    def install(frame_count=2, exposure_us=33_000, get_illumination=lambda frame_index: 1, extra_controls=None):
        auto_exposure = {"ExposureTime": exposure_us, "AnalogueGain": 6.0}
        record = SimpleNamespace(calls=[], controls=None)

        class SimulatedCamera(fake_picamera2.Picamera2):
            def __init__(self):
                super().__init__()
                self.camera_controls |= extra_controls or {}
                self.frame_index = 0
                self.queued_exposures = [auto_exposure] * (CONTROL_LATENCY_FRAMES + 1)

            def create_video_configuration(self, **options):
                record.controls = options["controls"]
                return super().create_video_configuration(**options)

            def set_controls(self, controls):
                self.queued_exposures[-1] = controls if controls["ExposureTime"] else auto_exposure

            def _expose(self, wait_s):
                if self.frame_index == frame_count:
                    raise TimeoutError
                self.frame_index += 1
                exposure = self.queued_exposures.pop(0)
                self.queued_exposures.append(self.queued_exposures[-1])
                relative_exposure = exposure["ExposureTime"] * exposure["AnalogueGain"] / (6 * exposure_us)
                linear_gain = get_illumination(self.frame_index) * relative_exposure
                image = cv2.convertScaleAbs(street_image, alpha=linear_gain ** (1 / 2.2))
                return image, {"ScalerCrop": (1152, 0, 2304, 2592)} | exposure

            def start(self):
                record.calls.append("start")
                super().start()

            def cancel_all_and_flush(self):
                record.calls.append("cancel")
                super().cancel_all_and_flush()

            def close(self):
                record.calls.append("close")
                super().close()

        monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=SimulatedCamera))
        return record

    return install


def capture_at_crossing(first_index=10, end_index=999):
    source = open_frame_source(CameraSettings())
    frames = []
    source.is_at_crossing = lambda: first_index <= len(frames) < end_index
    for frame in source.read_frames():
        frames.append(frame)
    return frames


def list_decorators(function_node):
    return [ast.unparse(decorator) for decorator in function_node.decorator_list]


@pytest.mark.skipif(not PICAMERA2_SOURCE_DIRECTORY.is_dir(), reason="needs picamera2's source from scripts/setup")
@pytest.mark.parametrize(
    ("file_name", "fake", "private_names"),
    [
        ("picamera2.py", fake_picamera2.Picamera2(), ["__init__"]),
        ("request.py", fake_picamera2.CompletedRequest({}, {}), []),
    ],
)
def test_fake_matches_real_picamera2_signatures(file_name, fake, private_names):
    """The source is parsed and never run, since it imports only on a Raspberry Pi."""
    module = ast.parse((PICAMERA2_SOURCE_DIRECTORY / file_name).read_text())
    (real_class,) = (node for node in module.body if getattr(node, "name", None) == type(fake).__name__)
    methods = {node.name: node for node in real_class.body if isinstance(node, ast.FunctionDef)}
    attributes = {name for name, node in methods.items() if "property" in list_decorators(node)}
    attributes |= {
        node.attr for node in ast.walk(real_class) if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store
    }
    for name in [name for name in dir(fake) if not name.startswith("_")] + private_names:
        member = getattr(fake, name)
        if not callable(member):
            assert name in attributes
            continue
        real_arguments = methods[name].args
        parameters = inspect.signature(member).parameters.values()
        assert [parameter.name for parameter in parameters] == [node.arg for node in real_arguments.args[1:]], name
        default_count = sum(parameter.default is not parameter.empty for parameter in parameters)
        assert default_count == len(real_arguments.defaults), name
        is_context_manager = any("contextmanager" in decorator for decorator in list_decorators(methods[name]))
        assert hasattr(member, "__wrapped__") == is_context_manager, name


def test_pi_camera_is_discovered_first_and_reopens_after_a_loose_cable(install_camera, street_image):
    record = install_camera()
    source = open_frame_source(CameraSettings())
    frames = [*source.read_frames(), *source.read_frames()]
    assert record.calls == ["start", "cancel", "close"] * 2
    assert len(frames) == 4
    assert (frames[0].image == street_image).all()
    assert frames[0].hfov_deg == pytest.approx(63.4, abs=0.1)


def test_focusable_lens_is_fixed_at_the_hyperfocal_distance(install_camera):
    record = install_camera(extra_controls=FOCUS_CONTROLS)
    open_frame_source(CameraSettings())
    assert (record.controls["AfMode"], record.controls["LensPosition"]) == (0, 0.4)


def test_fixed_focus_camera_gets_no_focus_controls(install_camera):
    """picamera2 raises RuntimeError for a control that the camera does not advertise."""
    record = install_camera()
    open_frame_source(CameraSettings())
    assert record.controls.keys().isdisjoint(FOCUS_CONTROLS)


def test_short_exposures_are_attached_at_night_and_never_replace_the_main_image(install_camera, street_image):
    install_camera(frame_count=120)
    frames = capture_at_crossing(end_index=40)
    assert all(frame.image.mean() == pytest.approx(street_image.mean(), rel=0.02) for frame in frames)
    assert all(frame.short_exposure_image.mean() < 0.4 * street_image.mean() for frame in frames[15:40])
    assert all(frame.short_exposure_image is None for frame in frames[:10] + frames[45:])


@pytest.mark.parametrize("illumination", [0.5, 3])
def test_brightness_is_regulated_while_bracketing(install_camera, street_image, illumination):
    install_camera(frame_count=120, get_illumination=lambda frame_index: 1 if frame_index < 40 else illumination)
    assert capture_at_crossing()[-1].image.mean() == pytest.approx(street_image.mean(), rel=0.05)


def test_no_bracketing_in_daylight(install_camera):
    install_camera(frame_count=120, exposure_us=2000)
    assert all(frame.short_exposure_image is None for frame in capture_at_crossing())
