"""Seeded scenes of waiting at a crossing: signal heads, head turns, occlusions and an imperfect signal reader."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from wearable.config import DEFAULT_FOV_DEG
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE
from wearable.messages import Detections, LampState, Observation, Signal

DURATION_S = 12.0
_NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), ())
_FLASH_PERIODS_S = {"US": 1.0, "CA": 1.0, "GB": 0.8, "DE": 0.0, "CN": 1.0, "KR": 1.0, "JP": 0.5}
"""By country. Zero where signals do not flash."""
_FLASH_DURATION_S = 5
_CAMERA_HEIGHT_M = 1.6
_SIGNAL_SIZE_M = 0.75
_MOTION_BLUR_RATE_RAD_S = math.radians(150)
"""Above this yaw rate, neither signals nor the camera's rotation can be measured."""
type LampTimeline = Callable[[float], LampState | None]
"""Maps a time to the lamp that a signal head shows, or to None while the head is occluded."""


@dataclass(frozen=True)
class SignalHead:
    azimuth_deg: float
    distance_m: float
    get_lamp: LampTimeline
    height_m: float = 2.7
    detection_probability: float = 1.0
    """The fraction of frames in which the reader classifies it as a pedestrian signal."""


@dataclass(frozen=True)
class CrossingScene:
    country: str
    own_head: SignalHead
    """The signal that governs the wearer's crossing."""
    distractor_heads: tuple[SignalHead, ...] = ()
    walk_start_t: float | None = None
    """When `own_head` visibly changes to walk."""
    flash_start_t: float | None = None
    get_yaw_deg: Callable[[float], float] = lambda _: 0.0
    has_led_flicker: bool = False
    """The LEDs' modulation beats with the frame rate, so some frames show a lit lamp as dark."""
    frozen_interval: tuple[float, float] = (0.0, 0.0)
    """Start and end times between which the camera repeats one frame."""


def _make_walk_start_timeline(walk_start_t: float) -> LampTimeline:
    return lambda t: "dont_walk" if t < walk_start_t else "walk"


def _add_occlusion(get_lamp: LampTimeline, start_t: float, end_t: float) -> LampTimeline:
    return lambda t: None if start_t <= t < end_t else get_lamp(t)


def _get_walk_lamp(_t: float) -> LampState:
    return "walk"


def _make_basic_scene(rng: Generator, has_walk_start: bool) -> CrossingScene:
    """One signal that shows don't walk and, if `has_walk_start`, changes to walk after 4 to 9 s."""
    walk_start_t = rng.uniform(4, 9) if has_walk_start else None
    head = SignalHead(
        azimuth_deg=rng.uniform(-15, 15),
        distance_m=rng.uniform(8, 20),
        get_lamp=_make_walk_start_timeline(walk_start_t or math.inf),
    )
    return CrossingScene(country=str(rng.choice(list(_FLASH_PERIODS_S))), own_head=head, walk_start_t=walk_start_t)


def _add_distractor(
    scene: CrossingScene, offset_deg: float, get_lamp: LampTimeline, distance_ratio: float = 1, **head_fields: float
) -> CrossingScene:
    """Add a head whose azimuth and distance are relative to those of `scene.own_head`."""
    head = SignalHead(
        azimuth_deg=scene.own_head.azimuth_deg + offset_deg,
        distance_m=scene.own_head.distance_m * distance_ratio,
        get_lamp=get_lamp,
        **head_fields,
    )
    return replace(scene, distractor_heads=(*scene.distractor_heads, head))


def _replace_timeline(scene: CrossingScene, get_lamp: LampTimeline) -> CrossingScene:
    return replace(scene, own_head=replace(scene.own_head, get_lamp=get_lamp))


def _occlude_own_head(scene: CrossingScene, start_t: float, end_t: float) -> CrossingScene:
    return _replace_timeline(scene, _add_occlusion(scene.own_head.get_lamp, start_t, end_t))


def _make_already_on_scene(rng: Generator) -> CrossingScene:
    return _replace_timeline(_make_basic_scene(rng, has_walk_start=False), _get_walk_lamp)


def _make_vehicle_light_scene(rng: Generator) -> CrossingScene:
    """A green light or arrow beside or above the signal, which the reader occasionally classifies as walk."""
    green_t = rng.uniform(2, 8)
    height_m = rng.uniform(3.8, 5.5)
    scene = _make_basic_scene(rng, has_walk_start=rng.random() < 0.5)
    get_lamp = _add_occlusion(_get_walk_lamp, 0, green_t)
    return _add_distractor(scene, rng.uniform(-6, 6), get_lamp, height_m=height_m, detection_probability=0.03)


def _make_shop_sign_scene(rng: Generator) -> CrossingScene:
    """A sign that is always misread as walk, while the red signal is occluded."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    occlusion_t = rng.uniform(3, 8)
    scene = _occlude_own_head(scene, occlusion_t, occlusion_t + rng.uniform(0.5, 4))
    offset_deg = rng.choice((-1, 1)) * rng.uniform(5, 20)
    sign_visible_t = rng.choice((0, occlusion_t))
    return _add_distractor(scene, offset_deg, _add_occlusion(_get_walk_lamp, 0, sign_visible_t))


def _make_reflection_scene(rng: Generator) -> CrossingScene:
    """The wet road reflects another signal, which changes to walk."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    get_lamp = _make_walk_start_timeline(rng.uniform(4, 9))
    scene = _occlude_own_head(scene, rng.uniform(1, 10), DURATION_S)
    return _add_distractor(scene, rng.uniform(-8, 8), get_lamp, rng.uniform(0.8, 1.2), height_m=-2.7)


def _make_head_turn_scene(rng: Generator) -> CrossingScene:
    """The wearer turns from this crossing's red to the next crossing's green, in as little as 0.2 s."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    turn_start_t = rng.uniform(3, 8)
    turn_duration_s = rng.uniform(0.2, 1.5)
    turn_deg = rng.choice((-1, 1)) * rng.uniform(35, 110)
    scene = replace(scene, get_yaw_deg=lambda t: turn_deg * min(max((t - turn_start_t) / turn_duration_s, 0), 1))
    return _add_distractor(scene, turn_deg + rng.normal(0, 1), _get_walk_lamp, rng.uniform(0.9, 1.1))


def _make_island_scene(rng: Generator) -> CrossingScene:
    """The signal beyond a traffic island changes first, often while a bus occludes the near signal."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    change_t = rng.uniform(4, 9)
    if rng.random() < 0.7:
        scene = _occlude_own_head(scene, change_t - rng.uniform(0, 2.5), change_t + rng.uniform(0.5, 3))
    return _add_distractor(scene, rng.uniform(-5, 5), _make_walk_start_timeline(change_t), rng.uniform(1.6, 2.5))


def _make_bus_scene(rng: Generator) -> CrossingScene:
    """The signal changes while it is occluded, so the time of the change is unknown."""
    scene = _make_basic_scene(rng, has_walk_start=True)
    change_t = scene.walk_start_t
    assert change_t is not None
    scene = _occlude_own_head(scene, change_t - rng.uniform(0.3, 2), change_t + rng.uniform(0.3, 2))
    return replace(scene, walk_start_t=None)


def _make_passers_by_scene(rng: Generator) -> CrossingScene:
    """A pedestrian occludes the signal for up to 0.4 s, at any time."""
    scene = _make_basic_scene(rng, has_walk_start=True)
    occlusion_t = rng.uniform(1, 10)
    return _occlude_own_head(scene, occlusion_t, occlusion_t + rng.uniform(0.1, 0.4))


def _make_flashing_scene(rng: Generator) -> CrossingScene:
    """The flashing phase at the end of walk. At night, the head is not detected during the unlit half-period."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    flash_start_t = rng.uniform(2, 5)
    country = str(rng.choice([name for name, period_s in _FLASH_PERIODS_S.items() if period_s]))
    unlit_lamp: LampState | None = "dark" if rng.random() < 0.5 else None

    def get_lamp(t: float) -> LampState | None:
        if t < flash_start_t:
            return "walk"
        if t >= flash_start_t + _FLASH_DURATION_S:
            return "dont_walk"
        is_first_half_period = (t - flash_start_t) / _FLASH_PERIODS_S[country] % 1 < 0.5
        if country in ("US", "CA"):
            return "dont_walk" if is_first_half_period else unlit_lamp
        return unlit_lamp if is_first_half_period else "walk"

    return _replace_timeline(replace(scene, country=country, flash_start_t=flash_start_t), get_lamp)


def _make_led_flicker_scene(rng: Generator) -> CrossingScene:
    return replace(_make_basic_scene(rng, has_walk_start=rng.random() < 0.5), has_led_flicker=True)


def _make_frozen_frames_scene(rng: Generator) -> CrossingScene:
    """The camera freezes on a frame that is misread as walk."""
    scene = _make_basic_scene(rng, has_walk_start=False)
    start_t = rng.uniform(3, 8)
    end_t = start_t + rng.uniform(0.5, 3)
    scene = replace(scene, frozen_interval=(start_t, end_t))
    return _replace_timeline(scene, lambda t: "walk" if start_t - 0.1 <= t < end_t else "dont_walk")


FAMILIES: dict[str, Callable[[Generator], CrossingScene]] = {
    "plain start": partial(_make_basic_scene, has_walk_start=True),
    "passers-by": _make_passers_by_scene,
    "steady red": partial(_make_basic_scene, has_walk_start=False),
    "already on": _make_already_on_scene,
    "vehicle light": _make_vehicle_light_scene,
    "shop sign": _make_shop_sign_scene,
    "reflection": _make_reflection_scene,
    "head turn": _make_head_turn_scene,
    "island": _make_island_scene,
    "bus": _make_bus_scene,
    "flashing": _make_flashing_scene,
    "beating LEDs": _make_led_flicker_scene,
    "frozen frames": _make_frozen_frames_scene,
}


def simulate_observations(scene: CrossingScene, rng: Generator) -> Iterator[Observation]:
    """Up to 15% of readings are missed, and up to 2% start a burst of one or two frames of the opposite lamp."""
    fps = rng.choice((10, 15, 30))
    miss_probability = rng.uniform(0, 0.15)
    misread_probability = rng.uniform(0, 0.02)
    sway_amplitude_deg = rng.uniform(0, 5)
    flicker_hz = rng.uniform(4, 12)
    phase_offset = rng.uniform(0, 7)
    heads = (scene.own_head, *scene.distractor_heads)
    last_misread_frames = [-math.inf] * len(heads)
    previous_yaw_rad = None
    signals: list[Signal] = []
    for frame_index in range(round(DURATION_S * fps)):
        t = frame_index / fps
        yaw_rad = math.radians(scene.get_yaw_deg(t) + sway_amplitude_deg * math.sin(1.5 * t + phase_offset))
        yaw_change_rad = 0.0 if previous_yaw_rad is None else yaw_rad - previous_yaw_rad
        previous_yaw_rad = yaw_rad
        if scene.frozen_interval[0] <= t < scene.frozen_interval[1]:
            yield Observation(t, FRAME_SIZE, FOCAL_PX, _NO_DETECTIONS, is_repeated=True, signals=tuple(signals))
            continue
        is_blurred = abs(yaw_change_rad) * fps > _MOTION_BLUR_RATE_RAD_S
        signals = []
        for head_index, head in enumerate(heads):
            lamp = head.get_lamp(t)
            if scene.has_led_flicker and (t * flicker_hz + phase_offset) % 1 < 0.25:
                lamp = "dark"
            if rng.random() < misread_probability and frame_index > last_misread_frames[head_index] + 2:
                last_misread_frames[head_index] = frame_index + int(rng.integers(2))
            if lamp and frame_index <= last_misread_frames[head_index]:
                lamp = "dont_walk" if lamp == "walk" else "walk"
            bearing_rad = math.radians(head.azimuth_deg) - yaw_rad
            is_in_view = abs(bearing_rad) < math.radians(DEFAULT_FOV_DEG / 2) and not is_blurred
            if lamp and is_in_view and rng.random() < head.detection_probability * (1 - miss_probability):
                signals.append(_project_signal(head, lamp, bearing_rad, rng))
        pitch_error, yaw_error, roll_error = rng.normal(0, 3e-4, 3).tolist()
        is_rotation_lost = is_blurred or rng.random() < 0.03
        rotation_rad = None if is_rotation_lost else (pitch_error, yaw_change_rad + yaw_error, roll_error)
        yield Observation(
            t=t,
            image_size=FRAME_SIZE,
            focal_px=FOCAL_PX,
            detections=_NO_DETECTIONS,
            rotation_rad=rotation_rad,
            signals=tuple(signals),
        )


def _project_signal(head: SignalHead, lamp: LampState, bearing_rad: float, rng: Generator) -> Signal:
    """Return the head's position and size in pixels, with measurement noise."""
    px_per_m = FOCAL_PX / head.distance_m / math.cos(bearing_rad)
    size_px = _SIGNAL_SIZE_M * px_per_m * math.exp(rng.normal(0, 0.06))
    x_error_px, y_error_px = rng.normal(0, 0.04 * px_per_m, 2)
    x_offset_px = FOCAL_PX * math.tan(bearing_rad) + x_error_px
    y_offset_px = (_CAMERA_HEIGHT_M - head.height_m) * px_per_m + y_error_px
    return Signal(FRAME_SIZE[0] / 2 + x_offset_px, FRAME_SIZE[1] / 2 + y_offset_px, size_px, lamp)
