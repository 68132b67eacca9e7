"""An SVG chart of one workload: each engine's totals, then each query's repeat time."""

import math
from collections.abc import Iterator
from html import escape

from benchmarks.report import milliseconds
from benchmarks.results import WorkloadResult, total

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#56b4e9", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#f0e442", "#000")
WIDTH, MARGIN = 960, 24
BAR_PITCH, BAR_HEIGHT, LABEL_WIDTH = 24, 17, 140
PLOT_HEIGHT, AXIS_WIDTH = 220, 48


def draw_chart(result: WorkloadResult, machine: str) -> str:
    engines = result.engines.values()
    plot_top = 124 + BAR_PITCH * len(engines)
    height = plot_top + PLOT_HEIGHT + 40
    left, half = MARGIN + LABEL_WIDTH, (WIDTH - 2 * MARGIN - LABEL_WIDTH) / 2
    shapes = [
        _box(0, 0, WIDTH, height, "#fff"),
        _text(MARGIN, 30, f"{result.name} on {machine}. Shorter is faster.", 'font-size="16"'),
        *(_text(MARGIN, 87 + BAR_PITCH * row, name) for row, name in enumerate(result.engines)),
        *_totals(left, half, "Repeat run, total ms", [total(e.repeats) for e in engines]),
        *_totals(left + half, half, "First run, total ms", [total(e.firsts) for e in engines]),
        _text(MARGIN, plot_top - 18, "Repeat run by query, ms", 'font-weight="bold"'),
        *_per_query(plot_top, result),
    ]
    frame = f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


def _totals(left: float, width: float, title: str, totals: list[float | None]) -> Iterator[str]:
    yield _text(left, 64, title, 'font-weight="bold"')
    scale = (width - 70) / max(filter(None, totals), default=1)
    for row, seconds in enumerate(totals):
        top, length = 74 + BAR_PITCH * row, (seconds or 0) * scale
        yield _box(left, top, length, BAR_HEIGHT, COLOURS[row % len(COLOURS)])
        yield _text(left + length + 6, top + 13, milliseconds(seconds))


def _per_query(top: float, result: WorkloadResult) -> Iterator[str]:
    columns = [engine.repeats for engine in result.engines.values()]
    longest = 1000 * max((time for column in columns for time in column if time), default=1)
    step = _round_step(longest / 5)
    steps = math.ceil(longest / step)
    left, bottom, scale = MARGIN + AXIS_WIDTH, top + PLOT_HEIGHT, PLOT_HEIGHT / (steps * step)
    for tick in (step * number for number in range(steps + 1)):
        yield _box(left, bottom - tick * scale, WIDTH - MARGIN - left, 1, "#ddd")
        yield _text(left - 6, bottom - tick * scale + 4, f"{tick:,g}", 'text-anchor="end"')
    slot = (WIDTH - MARGIN - left) / len(result.queries)
    bar = slot * 0.8 / len(columns)
    for place, query in enumerate(result.queries):
        yield _text(left + slot * (place + 0.5), bottom + 18, query, 'text-anchor="middle"')
        for index, column in enumerate(columns):
            x, length = (
                left + slot * (place + 0.1) + bar * index,
                (column[place] or 0) * 1000 * scale,
            )
            yield _box(x, bottom - length, bar, length, COLOURS[index % len(COLOURS)])


def _round_step(at_least: float) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= at_least)


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
