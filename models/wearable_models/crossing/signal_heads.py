"""Render sprites of signal heads, and of the signs that could be mistaken for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray
from wearable_models.crossing import symbols
from wearable_models.crossing.symbols import SymbolRenderer

SPRITE_SIZE_PX = 144
HEAD_PX = 96
"""The longer side of the head, which is centred in the sprite."""
_LAMP_COLOUR_RANGES = {
    "green": ((0.02, 1, 0.1), (0.85, 1, 0)),
    "red": ((0.11, 0, 1), (0, 0.07, 1)),
    "orange": ((0.01, 0.05, 1), (0.01, 0.3, 1)),
    "amber": ((0, 0.25, 1), (0.02, 0.65, 1)),
    "white": ((0.8, 0.93, 1), (1, 0.8, 0.6)),
}
"""A lamp's colour is interpolated between two BGR values in linear light."""
# In the tuples that are sampled from, repetition raises an entry's probability.
_PALE_HOUSING_COLOURS = ((130, 130, 130), (175, 165, 160), (190, 170, 155), (215, 215, 215))
_HOUSING_COLOURS = ((22, 22, 22),) * 3 + ((60, 60, 60), (20, 150, 205), (35, 55, 25)) + _PALE_HOUSING_COLOURS
_SIGN_COLOURS = ((170, 75, 10), (190, 100, 20), (60, 130, 10), (20, 190, 230), (225, 225, 225), (30, 30, 190))
_BLACK_INK = (20, 20, 20)
_WHITE_INK = (235, 235, 235)
_VEHICLE_SYMBOLS = (
    *[symbols.draw_disc] * 4,
    *[symbols.draw_arrow] * 3,
    *(symbols.draw_bicycle, symbols.draw_tram_symbol, symbols.draw_block),
)
_WHITE_DISTRACTOR_SYMBOLS = (
    *(symbols.draw_hand, symbols.draw_standing_figure, symbols.draw_block, symbols.draw_block),
    *(symbols.draw_scribble, symbols.draw_digits, symbols.draw_letter),
)
_GREEN_DISTRACTOR_SYMBOLS = (symbols.draw_scribble, symbols.draw_letter, symbols.draw_block)
_DONT_WALK_SYMBOLS = (*[symbols.draw_standing_figure] * 8, symbols.draw_hand, symbols.draw_walking_figure)
_SIGN_SYMBOLS = (
    *[symbols.draw_walking_figure] * 4,
    *(symbols.draw_letter, symbols.draw_arrow, symbols.draw_bicycle, symbols.draw_scribble),
)
_EXIT_SIGN_SYMBOLS = (symbols.draw_arrow, symbols.draw_letter, symbols.draw_tram_symbol)


@dataclass(frozen=True)
class Sprite:
    kind: str
    """One of SIGNAL_CLASSES."""
    surface: ImageArray
    """uint8 BGRA (SPRITE_SIZE_PX, SPRITE_SIZE_PX, 4): the daylight appearance."""
    emission: ImageArray
    """uint8 BGR of the same size: the light that the lamps emit, in linear units."""
    is_photo: bool = False
    """If true, `surface` already includes the lamps' daylight appearance."""


@dataclass(frozen=True)
class _LampSection:
    lit_symbol: SymbolRenderer | None = None
    colour: str = "white"
    unlit_symbol: SymbolRenderer | None = None
    """The symbol that is faintly visible while the lamp is off."""
    is_inverted: bool = False
    """The whole lens is lit, and the symbol is whiter than the rest."""


class _HeadLayout(NamedTuple):
    sections: list[_LampSection]
    is_horizontal: bool


def choose_random[T](rng: Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def sample_lamp_colour(name: str, rng: Generator) -> FloatArray:
    start, end = np.array(_LAMP_COLOUR_RANGES[name])
    return np.asarray(start + (end - start) * rng.random() + rng.uniform(0, 0.04))


def render_sprite(kind: str, rng: Generator) -> Sprite:
    """`kind` is one of SIGNAL_CLASSES."""
    if kind == "other" and rng.random() < 0.6:
        return _render_sign(rng)
    if kind == "vehicle" and rng.random() < 0.5:
        layout = _sample_vehicle_layout(rng)
    elif rng.random() < 0.4:
        layout = _sample_north_american_layout(kind, rng)
    else:
        layout = _sample_red_green_layout(kind, rng)
    return _render_head(kind, layout, rng)


def _sample_north_american_layout(kind: str, rng: Generator) -> _HeadLayout:
    symbol, colour = {
        "walk": (symbols.draw_walking_figure, "white"),
        "dont_walk": (symbols.draw_hand, choose_random(rng, ("orange", "orange", "red"))),
        "dark": (None, "white"),
        "vehicle": (choose_random(rng, _VEHICLE_SYMBOLS), choose_random(rng, ("white", "white", "green", "amber"))),
        "other": (choose_random(rng, _WHITE_DISTRACTOR_SYMBOLS), "white"),
    }[kind]
    primary = _LampSection(symbol, colour, choose_random(rng, (symbols.draw_walking_figure, symbols.draw_hand)))
    has_countdown = rng.random() < (0.4 if kind in ("dont_walk", "dark") else 0.08)
    secondary = _LampSection(
        lit_symbol=symbols.draw_digits if has_countdown else None,
        colour="orange",
        unlit_symbol=choose_random(rng, (symbols.draw_digits, symbols.draw_walking_figure, symbols.draw_hand)),
    )
    layout_selector = rng.random()
    if layout_selector < 0.2:
        return _HeadLayout([primary], is_horizontal=False)
    sections = [primary, secondary] if has_countdown or rng.random() < 0.7 else [secondary, primary]
    return _HeadLayout(sections, is_horizontal=layout_selector < 0.6)


def _sample_red_green_layout(kind: str, rng: Generator) -> _HeadLayout:
    """Vehicle symbols appear in these housings too, so that the network must use the symbol to recognise "walk"."""
    red = _LampSection(unlit_symbol=symbols.draw_standing_figure)
    green = _LampSection(unlit_symbol=symbols.draw_walking_figure)
    is_inverted = rng.random() < 0.07
    if kind == "dont_walk":
        red = _LampSection(choose_random(rng, _DONT_WALK_SYMBOLS), "red", is_inverted=is_inverted)
    elif kind == "walk":
        green = _LampSection(symbols.draw_walking_figure, "green", is_inverted=is_inverted)
    elif kind == "vehicle" and rng.random() < 0.15:
        red = _LampSection(choose_random(rng, _VEHICLE_SYMBOLS), "red")
    elif kind == "vehicle":
        green = _LampSection(choose_random(rng, _VEHICLE_SYMBOLS), "green", is_inverted=is_inverted)
    elif kind == "other":
        green = _LampSection(choose_random(rng, _GREEN_DISTRACTOR_SYMBOLS), "green", is_inverted=is_inverted)
    is_red_lit = red.lit_symbol is not None
    sections = [red, green]
    variant_selector = rng.random()
    countdown_symbol = choose_random(rng, (symbols.draw_digits, symbols.draw_digits, symbols.draw_countdown_bars))
    countdown = _LampSection(countdown_symbol, "red" if is_red_lit else "green")
    if variant_selector < 0.15:  # a countdown in the unlit section
        sections = [red, countdown] if is_red_lit else [countdown, green]
    elif variant_selector < 0.33:  # a third section
        sections.insert(choose_random(rng, (0, 1, 2, 2)), countdown if rng.random() < 0.6 else _LampSection())
    elif variant_selector < 0.37:  # two red figures
        sections.insert(0, red)
    elif variant_selector < 0.44 and not is_inverted:  # one two-colour section
        sections = [red if is_red_lit else green]
    return _HeadLayout(sections, is_horizontal=len(sections) == 2 and rng.random() < 0.06)


def _sample_vehicle_layout(rng: Generator) -> _HeadLayout:
    sections = [_LampSection(unlit_symbol=symbols.draw_disc)] * choose_random(rng, (3, 3, 3, 4))
    lit_index = choose_random(rng, (0, 0, 1, 2, 2, 2))
    sections[lit_index] = _LampSection(choose_random(rng, _VEHICLE_SYMBOLS), ("red", "amber", "green")[lit_index])
    if len(sections) > 3 and rng.random() < 0.6:
        sections[3] = _LampSection(symbols.draw_arrow, "green")
    return _HeadLayout(sections, is_horizontal=rng.random() < 0.2)


def _render_head(kind: str, layout: _HeadLayout, rng: Generator) -> Sprite:
    surface, emission = _render_pole(rng)
    rim_px = int(rng.integers(1, 8))
    pitch_px = (HEAD_PX - 2 * rim_px) // len(layout.sections)
    aspect_ratio = rng.uniform(0.9, 2) if layout.is_horizontal else rng.uniform(0.85, 1.15)
    breadth_px = min(round(pitch_px * aspect_ratio), HEAD_PX - 2 * rim_px)
    cell_size = np.array((pitch_px, breadth_px) if layout.is_horizontal else (breadth_px, pitch_px))
    cell_step = np.array((pitch_px, 0) if layout.is_horizontal else (0, pitch_px))
    origin = (SPRITE_SIZE_PX - cell_size - cell_step * (len(layout.sections) - 1)) // 2
    housing_colour = np.array(choose_random(rng, _HOUSING_COLOURS)) * rng.uniform(0.6, 1.15) + rng.normal(0, 4, 3)
    housing_size = SPRITE_SIZE_PX - 2 * (origin - rim_px)
    _fill_rounded_rectangle(surface, origin - rim_px, housing_size, int(rng.integers(1, 12)), housing_colour)
    if origin[0] > 40 and rng.random() < 0.25:
        _draw_notice_plate(surface, int(origin[0]) - rim_px - 2, rng)
    lens_colour = rng.uniform(8, 45) * choose_random(rng, (1, 1, 2, 2.8)) + rng.normal(0, 3, 3)
    has_round_lenses = rng.random() < 0.4
    margin_px = int(rng.integers(0, 5))
    symbol_scale = rng.uniform(0.78, 1)
    unlit_contrast = rng.uniform(0, 26) * rng.random()
    lens_size = cell_size - 2 * margin_px
    corner_radius = int(lens_size.min()) // 2 if has_round_lenses else 3
    symbol_size = np.minimum(lens_size * symbol_scale, lens_size[::-1] * symbol_scale * (1.15, 1.6)).astype(int)
    for index, section in enumerate(layout.sections):
        lens_origin = origin + index * cell_step + margin_px
        _fill_rounded_rectangle(surface, lens_origin, lens_size, corner_radius, lens_colour + rng.normal(0, 3))
        _shade_lens(_get_region(surface, lens_origin, lens_size), rng)
        symbol_origin = lens_origin + (lens_size - symbol_size) // 2
        symbol_surface = _get_region(surface, symbol_origin, symbol_size)
        if section.unlit_symbol and rng.random() < (0.15 if section.lit_symbol else 0.5):
            mask = cv2.resize(section.unlit_symbol(rng), symbol_size.tolist())
            symbol_surface += (mask * (unlit_contrast / 255)).astype(np.uint8)[..., None]
        if section.lit_symbol:
            mask = cv2.resize(symbols.apply_lamp_style(section.lit_symbol(rng), rng), symbol_size.tolist())
            symbol_surface[mask > 127] //= choose_random(rng, (1, 3))
            _get_region(emission, symbol_origin, symbol_size)[:] = _render_lamp_emission(mask, section, rng)
    return Sprite(kind, surface, emission)


def _get_region(image: ImageArray, origin: ImageArray, size: ImageArray) -> ImageArray:
    """Return a writable view of the colour channels of a rectangle."""
    return image[origin[1] : origin[1] + size[1], origin[0] : origin[0] + size[0], :3]


def _shade_lens(lens: ImageArray, rng: Generator) -> None:
    if rng.random() < 0.4:  # reflections of the street
        gains = cv2.resize(rng.uniform(0.5, 1.5, (3, 3)), lens.shape[1::-1])
        lens[:] = (lens * gains[..., None]).clip(0, 225)
    if rng.random() < 0.4:  # the visor's shadow
        lens[: len(lens) // 4] //= 2


def _render_lamp_emission(symbol_mask: ImageArray, section: _LampSection, rng: Generator) -> ImageArray:
    symbol_colour = sample_lamp_colour(section.colour, rng)
    if section.is_inverted:
        background_colour = symbol_colour * 0.35
        symbol_colour = (symbol_colour + 1) / 2
    else:
        background_colour = symbol_colour * (0.08 * rng.random() ** 3)
    return cv2.transform(symbol_mask, np.column_stack([symbol_colour - background_colour, background_colour * 255]))


def _render_sign(rng: Generator) -> Sprite:
    """Render a crossing, exit or shop sign. Many of these hard negatives show a walking figure."""
    surface, emission = _render_pole(rng)
    background = np.array(choose_random(rng, _SIGN_COLOURS)) * rng.uniform(0.5, 1.1)
    is_blue = background.argmax() == 0
    is_exit_sign = background.argmax() == 1  # green
    size = np.array([HEAD_PX, HEAD_PX * (rng.uniform(0.4, 0.6) if is_exit_sign else rng.uniform(0.8, 1))], int)
    origin = (SPRITE_SIZE_PX - size) // 2
    _fill_rounded_rectangle(surface, origin, size, choose_random(rng, (3, 3, int(size[1]) // 2)), background)
    ink = _BLACK_INK if background.sum() > 330 or rng.random() < 0.15 else _WHITE_INK
    if is_blue and rng.random() < 0.6:
        triangle = np.array([(0, -42), (42, 36), (-42, 36)], np.int32) + SPRITE_SIZE_PX // 2
        cv2.fillPoly(surface, [triangle], (*_WHITE_INK, 255))
        ink = _BLACK_INK
    symbol_px = int(size[1] * rng.uniform(0.55, 0.85))
    main_symbol = choose_random(rng, _SIGN_SYMBOLS)
    exit_symbol = choose_random(rng, _EXIT_SIGN_SYMBOLS)
    sign_symbols = [main_symbol, exit_symbol] if is_exit_sign else [main_symbol]
    for index, draw_symbol in enumerate(sign_symbols[:: choose_random(rng, (1, -1))]):
        x = (SPRITE_SIZE_PX - symbol_px * len(sign_symbols)) // 2 + index * symbol_px
        y = (SPRITE_SIZE_PX - symbol_px) // 2
        is_symbol = cv2.resize(draw_symbol(rng), (symbol_px, symbol_px)) > 127
        surface[y : y + symbol_px, x : x + symbol_px][is_symbol] = (*ink, 255)
    if rng.random() < 0.5:  # backlit or retroreflective
        face = _get_region(surface, origin, size)
        _get_region(emission, origin, size)[:] = cv2.multiply(face, face, scale=0.3 / 255)
    return Sprite("other", surface, emission)


def render_screen(content: ImageArray, rng: Generator) -> Sprite:
    """Render a television or a lit window that shows the BGR `content`: like a lamp, a bright area in a dark frame."""
    surface = np.zeros((SPRITE_SIZE_PX, SPRITE_SIZE_PX, 4), np.uint8)
    emission = np.zeros((SPRITE_SIZE_PX, SPRITE_SIZE_PX, 3), np.uint8)
    size = rng.permutation([HEAD_PX, int(HEAD_PX * rng.uniform(0.6, 1))])
    _fill_rounded_rectangle(surface, (SPRITE_SIZE_PX - size) // 2, size, 3, rng.uniform(8, 80) + rng.normal(0, 5, 3))
    screen_size = (size * rng.uniform(0.5, 0.9, 2)).astype(int)
    levels = cv2.resize(content, screen_size.tolist()).astype(np.float32)
    grey_levels = levels.mean(axis=2, keepdims=True)
    levels = grey_levels + (levels - grey_levels) * rng.random()
    # The gain and the offset range from a faithful picture to a few overexposed patches.
    levels = ((levels - levels.mean()) / (levels.std() + 1) * rng.uniform(0.2, 0.9) + rng.uniform(0.4, 1)).clip(0, 1)
    colour = sample_lamp_colour(choose_random(rng, ("white", "white", "white", "green")), rng).clip(0, 1)
    _get_region(emission, (SPRITE_SIZE_PX - screen_size) // 2, screen_size)[:] = 255 * levels**2 * colour
    return Sprite("other", surface, emission)


def _draw_notice_plate(surface: ImageArray, right: int, rng: Generator) -> None:
    """Draw a plate with four lines of lettering that ends at the column `right`."""
    left = max(right - int(rng.integers(25, 45)), 0)
    top = int(rng.integers(20, 45))
    surface[top : top + 84, left:right] = (*[rng.integers(150, 240)] * 3, 255)
    for y in range(top + 4, top + 80, 19):
        is_lettering = cv2.resize(symbols.draw_scribble(rng), (right - left, 18)) > 100
        surface[y : y + 18, left:right][is_lettering] = (*choose_random(rng, _SIGN_COLOURS), 255)


def _render_pole(rng: Generator) -> tuple[ImageArray, ImageArray]:
    """Return a new surface, usually with a pole and its brackets, and an empty emission layer."""
    surface = np.zeros((SPRITE_SIZE_PX, SPRITE_SIZE_PX, 4), np.uint8)
    centre = SPRITE_SIZE_PX // 2
    colour = (*[rng.uniform(20, 200)] * 3, 255)
    x = int(rng.integers(10, SPRITE_SIZE_PX - 10))
    if rng.random() < 0.7:
        cv2.line(surface, (x, choose_random(rng, (0, centre))), (x, SPRITE_SIZE_PX), colour, int(rng.integers(6, 20)))
        for y in (centre - 50, centre + 50)[rng.integers(3) :]:
            cv2.line(surface, (x, y), (centre, y), colour, 4)
    return surface, np.zeros((SPRITE_SIZE_PX, SPRITE_SIZE_PX, 3), np.uint8)


def _fill_rounded_rectangle(
    surface: ImageArray, origin: ImageArray, size: ImageArray, radius: int, colour: FloatArray
) -> None:
    top_left = (origin + radius).tolist()
    bottom_right = (origin + size - 1 - radius).tolist()
    opaque_colour = (*colour.clip(0, 255).tolist(), 255)
    cv2.rectangle(surface, top_left, bottom_right, opaque_colour, cv2.FILLED)
    cv2.rectangle(surface, top_left, bottom_right, opaque_colour, 2 * radius)
