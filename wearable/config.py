"""The settings schema. Each key's description becomes its comment in the settings file and its row in the reference.

Field names are the keys of the settings file and of the flight log's header, so they must not be renamed.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from wearable.io.toml import ConfigSection

DEFAULT_FOV_DEG = 66.0
CPU_PROVIDER = "CPUExecutionProvider"
VOLUME_STEPS = (0.15, 0.3, 0.55, 0.8, 1.0)
"""The volumes that the buttons cycle through."""
MIN_CAMERA_HEIGHT_M = 0.3

GpioPin = Annotated[int, Meta(ge=0, le=27)]
CameraIndex = Annotated[int, Meta(ge=0)]
FieldOfViewDeg = Annotated[float, Meta(ge=10, le=160)]
FrameRate = Annotated[float, Meta(ge=1, le=240)]
Volume = Annotated[float, Meta(ge=0.05, le=1)]
Units = Literal["metres", "feet", "steps"]
Directions = Literal["sides", "clock"]
RotationDeg = Literal[0, 90, 180, 270]
Verbosity = Literal["full", "brief", "tones"]
Profile = Literal["cane", "guide-dog", "low-vision"]


_RENAMED_MODELS = {"lowlight-fast": "lowlight"}


def migrate_model_name(name: str) -> str:
    """Return the successor of a bundled model that an earlier release had, and any other name or path unchanged."""
    return _RENAMED_MODELS.get(name, name)


def describe(description: str, example: object = None) -> Meta:
    """Document a key. One whose default is None needs an `example`, which the settings file shows commented out."""
    return Meta(description=description, examples=[example])


class CameraSettings(ConfigSection, frozen=True):
    source: Annotated[
        str | CameraIndex | None,
        describe(
            "picamera, a camera number or device, a stream URL, a video or a directory of frames. "
            "If unset, the first camera found.",
            example="picamera",
        ),
    ] = None
    hfov_deg: Annotated[
        FieldOfViewDeg | None,
        describe("Horizontal field of view. If unset, what the camera reports, or else 66.", example=66),
    ] = None
    height_m: Annotated[
        float,
        Meta(ge=MIN_CAMERA_HEIGHT_M, le=2.5),
        describe("The camera's height above the ground. Distances to children and seated people depend on it."),
    ] = 1.6
    folder_fps: Annotated[FrameRate, describe("The frame rate of a source that has no timestamps.")] = 30.0
    denoise: Annotated[
        Literal["aligned", "average", "off"], describe("How successive frames are combined to reduce noise.")
    ] = "aligned"
    rotation_deg: Annotated[
        RotationDeg, describe("The clockwise rotation that makes the image upright, for a camera mounted that way.")
    ] = 0
    auto_rotate: Annotated[
        bool, describe("Detect a visible camera that is upside down or on its side, correct its image, and say so.")
    ] = True


class ThermalSettings(ConfigSection, frozen=True):
    """A second, thermal camera. Its position and direction are relative to the visible camera."""

    source: Annotated[
        str | CameraIndex | None,
        describe("A thermal camera beside the visible one, given like camera.source. auto finds it.", example="auto"),
    ] = None
    model: Annotated[str, describe("thermal, or a thermal model from wearable export.")] = "thermal"
    hfov_deg: Annotated[FieldOfViewDeg | None, describe("As camera.hfov_deg.", example=57)] = None
    folder_fps: Annotated[FrameRate | None, describe("If unset, camera.folder_fps.", example=9)] = None
    rotation_deg: Annotated[RotationDeg, describe("As camera.rotation_deg.")] = 0
    start_s: Annotated[
        float,
        Meta(ge=-3600, le=3600),
        describe("How long after the visible recording the thermal one began. Negative if it began before."),
    ] = 0.0
    right_deg: Annotated[float, Meta(ge=-60, le=60), describe("How far it points right of the visible camera.")] = 0.0
    up_deg: Annotated[float, Meta(ge=-30, le=30), describe("How far it points above the visible camera.")] = 0.0
    right_m: Annotated[float, Meta(ge=-0.5, le=0.5), describe("How far it sits right of the visible camera.")] = 0.0
    up_m: Annotated[float, Meta(ge=-0.5, le=0.5), describe("How far it sits above the visible camera.")] = 0.0


class DetectorSettings(ConfigSection, frozen=True):
    model: Annotated[
        str,
        describe(
            "lowlight, thermal, or a file from wearable export or wearable deploy. "
            "With the default, a thermal source gets thermal.model."
        ),
    ] = "lowlight"
    input_size: Annotated[
        Annotated[int, Meta(ge=32, le=4096)] | None,
        describe("The longer side of the detector's input in pixels. If unset, the model's own.", example=640),
    ] = None
    threads: Annotated[int, Meta(ge=1, le=64), describe("CPU threads for inference.")] = 1
    provider: Annotated[
        str, describe("An onnxruntime execution provider. One that is missing or cannot start is an error.")
    ] = CPU_PROVIDER

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "model", migrate_model_name(self.model))


class CrossingSettings(ConfigSection, frozen=True):
    signal_model: Annotated[str, describe("signals, or a file from wearable export.")] = "signals"
    crosswalk_model: Annotated[str, describe("crosswalk, or a file from wearable export.")] = "crosswalk"


class WalkwaySettings(ConfigSection, frozen=True):
    model: Annotated[str, describe("walkway, or a file from wearable export.")] = "walkway"


class SpeechSettings(ConfigSection, frozen=True):
    voice: Annotated[str, describe("en, or a pack from wearable voice. The pack sets the language.")] = "en"
    directions: Annotated[
        Directions | None,
        describe(
            "sides is left, ahead and right; with clock, twelve is where the head points. "
            "If unset, clock for the low-vision profile and sides otherwise.",
            example="clock",
        ),
    ] = None
    units: Annotated[
        Units | None, describe("A step is 0.7 m. If unset, feet in the US and metres elsewhere.", example="steps")
    ] = None
    volume: Annotated[
        Volume, describe("The buttons cannot turn faults, urgent warnings or signals down below this.")
    ] = 0.8
    verbosity: Annotated[Verbosity, describe("How much a notice says.")] = "full"
    heartbeat_s: Annotated[
        float, Meta(ge=5, le=3600), describe("Seconds of silence before a soft tone shows that the device is running.")
    ] = 30.0


class MotorSettings(ConfigSection, frozen=True):
    left_pin: Annotated[
        GpioPin, describe("The left motor's BCM number. Drive it through a transistor, never from the pin.", example=12)
    ]
    right_pin: Annotated[GpioPin, describe("The right motor's BCM number.", example=13)]
    strength: Annotated[float, Meta(ge=0.1, le=1), describe("The PWM duty cycle.")] = 1.0

    def __post_init__(self) -> None:
        if self.left_pin == self.right_pin:
            raise ValueError("left_pin and right_pin must differ")


class ButtonSettings(ConfigSection, frozen=True):
    hush_pin: Annotated[
        GpioPin | None,
        describe("The hush button's BCM number. Wire each button between its pin and ground.", example=5),
    ] = None
    crossing_pin: Annotated[GpioPin | None, describe("The crossing button's BCM number.", example=16)] = None
    describe_pin: Annotated[GpioPin | None, describe("The describe button's BCM number.", example=6)] = None


class FlightSettings(ConfigSection, frozen=True):
    folder: Annotated[
        str | None,
        describe(
            "The directory of the flight log, a record without images for bug reports. If unset, none is kept.",
            example="~/wearable-flights",
        ),
    ] = None
    megabytes: Annotated[
        int, Meta(ge=1, le=10_000), describe("The size limit of the flight log. Its oldest part is dropped.")
    ] = 50


class Settings(ConfigSection, frozen=True):
    version: Annotated[Literal[1], describe("The format version of this file.")] = 1
    country: Annotated[
        str | None,
        describe("An ISO 3166 code or English name. It selects the signal sequence and the units.", example="GB"),
    ] = None
    profile: Annotated[Profile, describe("The wearer's mobility aid, which selects the notices.")] = "cane"
    camera: CameraSettings = CameraSettings()
    thermal: ThermalSettings = ThermalSettings()
    detector: DetectorSettings = DetectorSettings()
    crossing: CrossingSettings = CrossingSettings()
    walkway: WalkwaySettings = WalkwaySettings()
    speech: SpeechSettings = SpeechSettings()
    motors: MotorSettings | None = None
    buttons: ButtonSettings = ButtonSettings()
    flight: FlightSettings = FlightSettings()

    @property
    def thermal_camera(self) -> CameraSettings:
        """The thermal camera in the same form as the visible one."""
        return CameraSettings(
            source=self.thermal.source,
            hfov_deg=self.thermal.hfov_deg,
            height_m=max(self.camera.height_m + self.thermal.up_m, MIN_CAMERA_HEIGHT_M),
            folder_fps=self.thermal.folder_fps or self.camera.folder_fps,
            denoise=self.camera.denoise,
            rotation_deg=self.thermal.rotation_deg,
        )

    @property
    def units(self) -> Units:
        return self.speech.units or ("feet" if (self.country or "").upper() == "US" else "metres")

    @property
    def directions(self) -> Directions:
        """A wearer with residual vision needs the finer clock directions to know where to look."""
        return self.speech.directions or ("clock" if self.profile == "low-vision" else "sides")


class Preferences(msgspec.Struct, frozen=True):
    """State that persists across restarts: what the buttons have changed, and what has been announced."""

    introduced: bool = True
    """Whether the first-run notice about blind spots has been played to its end."""
    volume: Volume | None = None
    verbosity: Verbosity | None = None
