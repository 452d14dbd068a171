"""Schema and validation of the site file. docs/roadside.md describes each key."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from wearable.config import GpioPin
from wearable.errors import UserError
from wearable.io.toml import ConfigSection, read_toml
from wearable.roadside.groups import MAX_EXTENSION_S, MobilityGroup
from wearable.roadside.polygon import validate_polygon

MAX_CAMERAS = 8
_Pixel = Annotated[float, Meta(ge=0, le=100_000)]
_ExtensionSeconds = Annotated[int, Meta(ge=1, le=max(MAX_EXTENSION_S.values()))]


class SiteCameraConfig(ConfigSection, frozen=True):
    source: Annotated[str, Meta(min_length=1)] | Annotated[int, Meta(ge=0)]
    polygon: Annotated[tuple[tuple[_Pixel, _Pixel], ...], Meta(max_length=100)] = ()
    folder_fps: Annotated[float, Meta(ge=1, le=240)] = 30.0


class CrossingPins(ConfigSection, frozen=True):
    green: GpioPin | None = None
    hold: GpioPin | None = None
    louder: GpioPin | None = None


class CrossingConfig(ConfigSection, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    green_s: Annotated[float, Meta(ge=1, le=600)]
    camera: Annotated[tuple[SiteCameraConfig, ...], Meta(min_length=1, max_length=2)]
    pins: CrossingPins = CrossingPins()

    def format_camera_label(self, camera_index: int) -> str:
        return f"crossing {self.name}, camera {camera_index + 1}"


class SitePins(ConfigSection, frozen=True):
    alive: GpioPin | None = None
    fault: GpioPin | None = None
    output: Literal["pulse", "level"] = "pulse"


class SiteDetectorConfig(ConfigSection, frozen=True):
    model: str = "thermal"
    threads: Annotated[int, Meta(ge=1, le=64)] = 1
    min_score: Annotated[float, Meta(ge=0.01, le=0.95)] = 0.3


class ExtensionRules(ConfigSection, frozen=True):
    absence_frames: Annotated[int, Meta(ge=1, le=100)] = 2
    tracking: bool = True
    absence_s: Annotated[float, Meta(ge=0, le=5)] = 0.4
    anyone_cap_s: _ExtensionSeconds = 6
    cap_s: _ExtensionSeconds = 8
    camera_timeout_s: Annotated[float, Meta(ge=0.5, le=10)] = 2.0

    def get_max_extension_s(self, group: MobilityGroup) -> int:
        return min(MAX_EXTENSION_S.get(group, self.anyone_cap_s), self.cap_s)


class SiteConfig(ConfigSection, frozen=True):
    crossing: Annotated[tuple[CrossingConfig, ...], Meta(min_length=1)]
    version: Literal[1] = 1
    detector: SiteDetectorConfig = SiteDetectorConfig()
    rules: ExtensionRules = ExtensionRules()
    pins: SitePins = SitePins()


def read_site_config(path: Path, allow_missing_polygons: bool = False) -> SiteConfig:
    """`allow_missing_polygons` is for --preview, from which the corners are read."""
    site = read_toml(path, SiteConfig)
    for error in _find_config_errors(site, allow_missing_polygons):
        raise UserError(f"{path}: {error}.")
    return site


def _find_config_errors(site: SiteConfig, allow_missing_polygons: bool) -> Iterator[str]:
    if (count := sum(len(crossing.camera) for crossing in site.crossing)) > MAX_CAMERAS:
        yield f"there are {count} cameras, and the limit is {MAX_CAMERAS}. Split them between two site files"
    for name, count in Counter(crossing.name for crossing in site.crossing).items():
        if count > 1:
            yield f"{count} crossings are named {name}. Give each a name of its own"
    for crossing in site.crossing:
        for index, camera in enumerate(crossing.camera):
            if not camera.polygon and not allow_missing_polygons:
                yield f"{crossing.format_camera_label(index)} has no polygon. Read its corners from --preview"
            if camera.polygon and (error := validate_polygon(camera.polygon)):
                yield f"the polygon of {crossing.format_camera_label(index)} {error}"
    pin_tables = [crossing.pins for crossing in site.crossing]
    crossing_pins = [pin for table in pin_tables for pin in structs.astuple(table)]
    for pin, count in Counter([site.pins.alive, site.pins.fault, *crossing_pins]).items():
        if pin is not None and count > 1:
            yield f"pin {pin} is used {count} times. Give each line a pin of its own"
    has_request_pin = any(pins.hold is not None or pins.louder is not None for pins in pin_tables)
    if has_request_pin and site.pins.output == "level" and site.pins.alive is None:
        yield (
            'with output = "level", a hold or louder pin stays high if this program is killed. '
            "Set alive under [pins], and wire it to a watchdog relay as docs/roadside.md describes"
        )
