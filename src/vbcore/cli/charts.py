"""Line charts as inline SVG, which the report's style sheet colours."""

import math
from collections.abc import Sequence
from html import escape

_WIDTH, _HEIGHT = 480, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 462, 22, 224
#: More points than this would not show, and would swell the page.
_MOST_POINTS = 500


def line_chart(
    xs: Sequence[float], ys: Sequence[float], x_label: str, title: str, best: float | None = None
) -> str:
    """A curve over whole numbers. With ``best``, each point is a dot and that x is marked."""
    points = [(x, y) for x, y in zip(xs, ys, strict=True) if math.isfinite(y)]
    if not points:
        return ""
    points = [*points[: -1 : len(points) // _MOST_POINTS + 1], points[-1]]
    x_ticks = _ticks([x for x, _ in points], smallest_step=1)
    y_ticks = _ticks([y for _, y in points], smallest_step=1e-6 * max(abs(points[-1][1]), 1e-3))

    def across(x: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * _fraction(x, x_ticks):.1f}"

    def up(y: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * _fraction(y, y_ticks):.1f}"

    decimals = max(-math.floor(math.log10(y_ticks[1] - y_ticks[0]) + 1e-6), 0)
    parts = []
    for y in y_ticks:
        label = f"{y:,.{decimals}f}".replace("-", "\u2212")
        parts.append(f'<path class="grid" d="M{_LEFT} {up(y)}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 8}" y="{up(y)}">{label}</text>')
    parts += [f'<text x="{across(x)}" y="{_BOTTOM + 18}">{x:,.0f}</text>' for x in x_ticks]
    parts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 6}">{escape(x_label)}</text>')
    path = "L".join(f"{across(x)} {up(y)}" for x, y in points)
    parts.append(f'<path class="curve" d="M{path}"/>')
    for x, y in points[-1:] if best is None else points:
        look = 'class="best" r="6"' if x == best else 'r="3.5"'
        tip = f"<title>{escape(x_label)} {x:,.0f}: {y:,.4f}</title>"
        parts.append(f'<circle {look} cx="{across(x)}" cy="{up(y)}">{tip}</circle>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg>"
    )


def _ticks(values: list[float], smallest_step: float) -> list[float]:
    """At least two round numbers, evenly spaced, that span the values."""
    low, high = min(values), max(values)
    rough = max((high - low) / 6, smallest_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [step * i for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _fraction(value: float, ticks: list[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])
