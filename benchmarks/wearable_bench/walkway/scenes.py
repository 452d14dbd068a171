"""Random streets with one hazard across the path, at the world origin. The walker approaches from negative z."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from wearable.messages import ImageArray
from wearable.walkway_messages import SurfaceClass
from wearable_bench.walkway.renderer import Rectangle
from wearable_bench.walkway.textures import TextureLibrary, tile_patch

EXPECTED_LABELS = {
    "pole": ("pole",),
    "bollard": ("pole", "obstacle"),
    "wall": ("wall",),
    "stairs-up": ("stairs",),
    "stairs-down": ("stairs", "drop"),
    "kerb": ("kerb",),
    "platform-edge": ("drop",),
    "overhang": ("overhead",),
    "none": (),
}
"""Each kind of scene, with the labels that name it correctly. "none" has poles, a wall and a road beside the path."""
_OBLIQUE_KINDS = ("wall", "stairs-up", "stairs-down", "kerb", "platform-edge")
_GROUND_PX_PER_M = 48
_WALL_PX_PER_M = 36
_PROP_PX_PER_M = 120
_START_Z_M = -10.0
_END_Z_M = 30.0
_ROAD_WIDTH_M = 8.0
_FACADE_HEIGHT_M = 9.0
_KERB_HEIGHT_M = 0.12


@dataclass(frozen=True)
class Scene:
    kind: str
    rectangles: list[Rectangle]
    """In drawing order."""
    sky_colour: tuple[float, ...]
    approach_rad: float
    """The azimuth of the path, which passes through the origin."""


def build_scene(kind: str, textures: TextureLibrary, rng: np.random.Generator) -> Scene:
    return _SceneBuilder(kind, textures, rng).build()


class _SceneBuilder:
    def __init__(self, kind: str, textures: TextureLibrary, rng: np.random.Generator) -> None:
        self._kind = kind
        self._textures = textures
        self._rng = rng
        self._rectangles: list[Rectangle] = []
        self._approach_rad = math.radians(rng.uniform(-15, 15)) if kind in _OBLIQUE_KINDS else 0.0
        start_x_m = _START_Z_M * math.tan(self._approach_rad)
        self._kerb_x_m = min(start_x_m, 0) - rng.uniform(1.1, 2.5)
        self._facade_x_m = max(start_x_m, 0) + rng.uniform(0.8, 2.5)
        self._paving = textures.sample_patch(SurfaceClass.SIDEWALK, rng)
        self._asphalt = textures.sample_patch(SurfaceClass.ROAD, rng)

    def build(self) -> Scene:
        rng = self._rng
        backdrop = self._textures.backdrops[rng.integers(len(self._textures.backdrops))]
        backdrop_height_m = 60 * backdrop.shape[0] / backdrop.shape[1]
        for left_m, image in ((-90, backdrop[:, ::-1]), (-30, backdrop), (30, backdrop[:, ::-1])):
            corner = (left_m, 3 - backdrop_height_m, _END_Z_M)
            self._rectangles.append(
                Rectangle(
                    texture=image.copy(),
                    corner=corner,
                    across=(60, 0, 0),
                    down=(0, backdrop_height_m, 0),
                    surface_class=SurfaceClass.STRUCTURE,
                )
            )
        if self._kind == "kerb":
            self._add_cross_street()
        elif self._kind == "platform-edge":
            self._add_track_bed()
        elif self._kind == "stairs-down":
            self._add_descending_stairs()
        else:
            self._add_street(_END_Z_M)
        if self._kind == "wall":
            self._add_wall((self._kerb_x_m, 0.0), (self._facade_x_m, 0.0), rng.uniform(1.2, 5))
        elif self._kind == "stairs-up":
            self._add_ascending_stairs()
        elif self._kind == "overhang":
            self._add_overhang()
        elif self._kind in ("pole", "bollard"):
            is_pole = self._kind == "pole"
            width_m = 0.05 * 6 ** rng.random() if is_pole else rng.uniform(0.1, 0.25)
            self._add_post(rng.uniform(-0.2, 0.2), 0.0, width_m, 5.0 if is_pole else rng.uniform(0.6, 1.0))
        if self._kind not in _OBLIQUE_KINDS:
            for z_m in np.arange(-1.5, _START_Z_M + 3, -rng.uniform(2, 4)):
                self._add_post(self._kerb_x_m + 0.3, float(z_m), rng.uniform(0.08, 0.2), float(rng.choice([0.9, 5.0])))
        return Scene(self._kind, self._rectangles, tuple(backdrop[0].mean(axis=0).tolist()), self._approach_rad)

    def _add_street(self, end_z_m: float) -> None:
        far_kerb_x_m = self._kerb_x_m - _ROAD_WIDTH_M
        self._add_wall((far_kerb_x_m, _START_Z_M), (far_kerb_x_m, end_z_m), _FACADE_HEIGHT_M)
        road = self._add_ground(
            SurfaceClass.ROAD, (far_kerb_x_m, self._kerb_x_m), (_START_Z_M, end_z_m), _KERB_HEIGHT_M
        )
        _paint_lane_line(road)
        sidewalk = self._add_ground(SurfaceClass.SIDEWALK, (self._kerb_x_m, self._facade_x_m), (_START_Z_M, end_z_m))
        _paint_kerbstones(sidewalk)
        self._add_wall((self._facade_x_m, end_z_m), (self._facade_x_m, _START_Z_M), _FACADE_HEIGHT_M)

    def _add_cross_street(self) -> None:
        x_range_m = (-16.0, 16.0)
        self._add_wall((x_range_m[0], _ROAD_WIDTH_M + 3), (x_range_m[1], _ROAD_WIDTH_M + 3), _FACADE_HEIGHT_M)
        road = self._add_ground(SurfaceClass.ROAD, x_range_m, (-3.0, _ROAD_WIDTH_M), _KERB_HEIGHT_M)
        _paint_lane_line(road.swapaxes(0, 1))
        far_sidewalk = self._add_ground(SurfaceClass.SIDEWALK, x_range_m, (_ROAD_WIDTH_M, _ROAD_WIDTH_M + 3))
        _paint_kerbstones(far_sidewalk[::-1].swapaxes(0, 1))
        self._add_street(-3.0)
        sidewalk = self._add_ground(SurfaceClass.SIDEWALK, (self._kerb_x_m, x_range_m[1]), (-3.0, 0.0))
        _paint_kerbstones(sidewalk)
        _paint_kerbstones(sidewalk.swapaxes(0, 1))

    def _add_track_bed(self) -> None:
        x_range_m = (-14.0, 14.0)
        depth_m = self._rng.uniform(0.8, 1.2)
        far_z_m = self._rng.uniform(6, 12)
        self._add_wall((x_range_m[0], far_z_m), (x_range_m[1], far_z_m), _FACADE_HEIGHT_M, depth_m)
        bed = self._add_ground(SurfaceClass.ROAD, x_range_m, (0.0, far_z_m), depth_m)
        bed[:, np.arange(bed.shape[1]) % 30 < 11] //= 2
        for rail_z_m in np.arange(1.0, far_z_m, 1.6):
            row = len(bed) - round(rail_z_m * _GROUND_PX_PER_M)
            bed[row - 3 : row] = 190
        platform = self._add_ground(SurfaceClass.SIDEWALK, x_range_m, (_START_Z_M, 0.0))
        platform[24:30] = (60, 190, 210)
        _paint_kerbstones(platform.swapaxes(0, 1))

    def _add_descending_stairs(self) -> None:
        x_range_m = (-14.0, 14.0)
        step_count = int(self._rng.integers(3, 13))
        self._add_ground(SurfaceClass.SIDEWALK, x_range_m, (0.0, _END_Z_M), 0.16 * step_count)
        for step in range(step_count - 1, 0, -1):
            tread = self._add_ground(SurfaceClass.STAIRS, (-6.0, 6.0), (0.3 * (step - 1), 0.3 * step), 0.16 * step)
            tread[-5:] //= 2
        _paint_kerbstones(self._add_ground(SurfaceClass.SIDEWALK, x_range_m, (_START_Z_M, 0.0)).swapaxes(0, 1))

    def _add_ascending_stairs(self) -> None:
        step_count = int(self._rng.integers(3, 13))
        x_range_m = (self._kerb_x_m, self._facade_x_m)
        width_m = x_range_m[1] - x_range_m[0]
        shade = np.linspace(0.3, self._rng.uniform(0.6, 0.9), 10)[:, None, None]
        riser = (tile_patch(self._paving, (120, 10), (round(width_m * 60), 10)) * shade).astype(np.uint8)
        for step in range(step_count - 1, -1, -1):
            top_m = -0.16 * (step + 1)
            if step == step_count - 1:
                self._add_ground(SurfaceClass.SIDEWALK, x_range_m, (0.3 * step, 0.3 * step + 8), top_m)
            else:
                self._add_ground(SurfaceClass.STAIRS, x_range_m, (0.3 * step, 0.3 * (step + 1)), top_m)
            corner = (x_range_m[0], top_m, 0.3 * step)
            self._rectangles.append(
                Rectangle(
                    texture=riser,
                    corner=corner,
                    across=(width_m, 0, 0),
                    down=(0, 0.16, 0),
                    surface_class=SurfaceClass.STAIRS,
                )
            )

    def _add_overhang(self) -> None:
        """A sign, a beam or foliage that projects from the facade over the path, with its lower edge at head height."""
        rng = self._rng
        surface_class = SurfaceClass(int(rng.choice([SurfaceClass.OBJECT, SurfaceClass.VEGETATION])))
        left_m = -rng.uniform(0.2, 1.0)
        width_m = self._facade_x_m - left_m
        height_m = rng.uniform(0.15, 0.7)
        size_px = (round(width_m * _PROP_PX_PER_M), round(height_m * _PROP_PX_PER_M))
        texture = tile_patch(self._textures.sample_patch(surface_class, rng), (100, 80), size_px)
        corner = (left_m, -rng.uniform(1.35, 1.75) - height_m, 0.0)
        self._rectangles.append(
            Rectangle(
                texture=texture,
                corner=corner,
                across=(width_m, 0, 0),
                down=(0, height_m, 0),
                surface_class=surface_class,
            )
        )

    def _add_post(self, x_m: float, z_m: float, width_m: float, height_m: float) -> None:
        patch = self._textures.sample_patch(SurfaceClass.STRUCTURE, self._rng)
        grain = cv2.resize(patch[:32, :8], (16, 160))
        cylinder_shade = 0.45 + 0.55 * np.sin(np.linspace(0.2, 2.6, 16))[:, None]
        texture = (grain * cylinder_shade * self._rng.uniform(0.3, 1.0)).astype(np.uint8)
        corner = (x_m - width_m / 2, -height_m, z_m)
        self._rectangles.append(
            Rectangle(
                texture=texture,
                corner=corner,
                across=(width_m, 0, 0),
                down=(0, height_m, 0),
                surface_class=SurfaceClass.POLE,
            )
        )

    def _add_wall(
        self, start_m: tuple[float, float], end_m: tuple[float, float], height_m: float, base_m: float = 0.0
    ) -> None:
        """`start_m` and `end_m` are x and z. `base_m` is how far below the ground plane the wall starts."""
        patch = self._textures.sample_patch(SurfaceClass.STRUCTURE, self._rng)
        tile_height_px = round(min(height_m, 6) * _WALL_PX_PER_M)
        tile_size_px = (tile_height_px * patch.shape[1] // patch.shape[0], tile_height_px)
        size_px = (round(math.dist(start_m, end_m) * _WALL_PX_PER_M), round(height_m * _WALL_PX_PER_M))
        texture = tile_patch(patch[::-1].copy(), tile_size_px, size_px).copy()
        across = (end_m[0] - start_m[0], 0.0, end_m[1] - start_m[1])
        corner = (start_m[0], base_m, start_m[1])
        self._rectangles.append(
            Rectangle(
                texture=texture,
                corner=corner,
                across=across,
                down=(0, -height_m, 0),
                surface_class=SurfaceClass.STRUCTURE,
            )
        )

    def _add_ground(
        self,
        surface_class: SurfaceClass,
        x_range_m: tuple[float, float],
        z_range_m: tuple[float, float],
        depth_m: float = 0.0,
    ) -> ImageArray:
        """Add a horizontal surface `depth_m` below the ground plane. Returns its texture, far edge first, to paint."""
        rng = self._rng
        width_m = x_range_m[1] - x_range_m[0]
        length_m = z_range_m[1] - z_range_m[0]
        size_px = (round(width_m * _GROUND_PX_PER_M), round(length_m * _GROUND_PX_PER_M))
        is_road = surface_class == SurfaceClass.ROAD
        texture = tile_patch(self._asphalt if is_road else self._paving, (150, 170), size_px).copy()
        if surface_class == SurfaceClass.SIDEWALK:
            slab_px = int(rng.integers(20, 60))
            joint_shade = rng.uniform(0.65, 1.0)
            texture[::slab_px] = texture[::slab_px] * joint_shade
            texture[:, ::slab_px] = texture[:, ::slab_px] * joint_shade
            _paint_shadows(texture, rng)
        corner = (x_range_m[0], depth_m, z_range_m[1])
        self._rectangles.append(
            Rectangle(
                texture=texture,
                corner=corner,
                across=(width_m, 0, 0),
                down=(0, 0, -length_m),
                surface_class=surface_class,
            )
        )
        return texture


def _paint_kerbstones(texture: ImageArray) -> None:
    """Along the first columns."""
    texture[:, :8] = texture[:, :8] // 2 + 95
    texture[:, 8:9] //= 2
    texture[::_GROUND_PX_PER_M, :8] //= 2


def _paint_lane_line(texture: ImageArray) -> None:
    """A dashed line down the middle column."""
    middle = texture.shape[1] // 2
    texture[np.arange(len(texture)) // (2 * _GROUND_PX_PER_M) % 2 == 0, middle - 3 : middle + 3] = 215


def _paint_shadows(texture: ImageArray, rng: np.random.Generator) -> None:
    """Flat dark bars, which must not be reported as obstacles."""
    height, width = texture.shape[:2]
    shadow = np.zeros((height, width), np.uint8)
    for _ in range(rng.poisson(height * width / _GROUND_PX_PER_M**2 / 25)):
        start = rng.uniform((0, 0), (width, height))
        end = start + rng.normal(0, 1.5 * _GROUND_PX_PER_M, 2)
        cv2.line(shadow, start.astype(int).tolist(), end.astype(int).tolist(), (110,), int(rng.integers(4, 24)))
    gain = cv2.cvtColor(255 - cv2.blur(shadow, (3, 3)), cv2.COLOR_GRAY2BGR)
    cv2.multiply(texture, gain, dst=texture, scale=1 / 255)
