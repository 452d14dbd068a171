"""Plots as inline SVG, because a device has no plotting library. No information depends on colour alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH = 720
_AXIS_MARGIN = 56
_BAR_ROW_HEIGHT = 42
_SCATTER_HEIGHT = 380


@dataclass(frozen=True)
class Bar:
    label: str
    median_ms: float
    p95_ms: float
    is_filled: bool = True


@dataclass(frozen=True)
class ScatterPoint:
    label: str
    time_ms: float
    ap50: float
    is_filled: bool


def render_bar_chart(alt_text: str, bars: Sequence[Bar]) -> str:
    """Each bar shows a median, and its whisker reaches the 95th percentile."""
    scale = (_WIDTH - 4) / max(max(bar.p95_ms for bar in bars), 1e-3)
    elements = []
    for index, bar in enumerate(bars):
        top = index * _BAR_ROW_HEIGHT
        median_x = bar.median_ms * scale
        p95_x = bar.p95_ms * scale
        elements += [
            f'<text x="0" y="{top + 15}">{escape(bar.label)}: {bar.median_ms:.1f} ms</text>',
            f'<rect class="{_get_css_class(bar.is_filled)}" x="1" y="{top + 21}" width="{median_x:.1f}" height="14"/>',
            f'<path class="line" d="M{median_x + 1:.1f} {top + 28}H{p95_x + 1:.1f}m0 -5v10"/>',
        ]
    return _wrap_in_svg(alt_text, len(bars) * _BAR_ROW_HEIGHT, elements)


def render_scatter_plot(alt_text: str, points: Sequence[ScatterPoint]) -> str:
    """Plot accuracy against time. Labels must be short, because baselines of equal accuracy form a cluster."""
    x_ticks = _compute_ticks(max(point.time_ms for point in points))
    y_ticks = _compute_ticks(max(point.ap50 for point in points))

    def map_x(time_ms: float) -> float:
        return round(_AXIS_MARGIN + time_ms / x_ticks[-1] * (_WIDTH - _AXIS_MARGIN - 20), 1)

    def map_y(ap50: float) -> float:
        return round(_SCATTER_HEIGHT - _AXIS_MARGIN - ap50 / y_ticks[-1] * (_SCATTER_HEIGHT - _AXIS_MARGIN - 30), 1)

    left = map_x(0)
    right = map_x(x_ticks[-1])
    bottom = map_y(0)
    top = map_y(y_ticks[-1])
    elements = [f'<text x="{map_x(tick)}" y="{bottom + 20}" text-anchor="middle">{tick:g}</text>' for tick in x_ticks]
    for tick in y_ticks:
        elements += [
            f'<path class="grid" d="M{left} {map_y(tick)}H{right}"/>',
            f'<text x="{left - 8}" y="{map_y(tick) + 5}" text-anchor="end">{tick:g}</text>',
        ]
    elements += [
        f'<path class="line" d="M{left} {top}V{bottom}H{right}"/>',
        f'<text x="{right}" y="{_SCATTER_HEIGHT - 8}" text-anchor="end">ms a frame</text>',
        '<text x="0" y="14">AP50</text>',
    ]
    for index, point in enumerate(points):
        x = map_x(point.time_ms)
        y = map_y(point.ap50)
        label_y = y + (22 if index % 2 else -10)
        elements += [
            f'<circle class="{_get_css_class(point.is_filled)}" cx="{x}" cy="{y}" r="5"/>',
            f'<text x="{x}" y="{label_y}" text-anchor="middle">{escape(point.label)}</text>',
        ]
    return _wrap_in_svg(alt_text, _SCATTER_HEIGHT, elements)


def _compute_ticks(max_value: float) -> list[float]:
    """Return round tick values from 0 to beyond `max_value`."""
    max_value = max(max_value, 1)
    magnitude = 10.0 ** math.floor(math.log10(max_value / 5))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if max_value / (magnitude * factor) <= 6)
    return [index * step for index in range(math.floor(max_value / step) + 2)]


def _get_css_class(is_filled: bool) -> str:
    return "ours" if is_filled else "baseline"


def _wrap_in_svg(alt_text: str, height: int, elements: Sequence[str]) -> str:
    return f'<svg role="img" aria-label="{escape(alt_text)}" viewBox="0 0 {_WIDTH} {height}">{"".join(elements)}</svg>'
