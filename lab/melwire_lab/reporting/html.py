"""Self-contained HTML reports. Every plain `str` is escaped; only `Html`, which these functions return, is markup."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

COLOR_COUNT = 6
# Lengths are in pixels.
WIDTH = 720
HEIGHT = 260
MARGIN = 16
CHARACTER_WIDTH = 7  # of a label, roughly
MAX_LABEL_CHARACTERS = 40
BAR_PITCH = 26
STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --dim: #59636e; --rule: #d8dee4; --paper: #fff;
  --c0: #0072b2; --c1: #d55e00; --c2: #009e73; --c3: #aa4499; --c4: #a67c00; --c5: #6e7781; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --dim: #9198a1; --rule: #343b44; --paper: #0d1117;
  --c0: #56b4e9; --c1: #f0883e; --c2: #3fcf9b; --c3: #dd8fd0; --c4: #e3c34b; --c5: #9198a1; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2rem; font-size: 1.2rem; }
.scroll { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .75rem; border-bottom: 1px solid var(--rule); text-align: left; }
th, .note, .legend { color: var(--dim); }
.number { text-align: right; }
.warning { border-left: 4px solid var(--c1); padding-left: .75rem; }
figure { margin: 1.5rem 0; }
figcaption { font-weight: 600; }
img, svg, audio { max-width: 100%; }
svg text { font-size: 12px; fill: var(--dim); }
.legend span { margin-right: 1rem; white-space: nowrap; }
"""


class Html(str):
    """Markup that needs no escaping."""


def _escape_part(part: object) -> str:
    return part if isinstance(part, Html) else escape(str(part))


def render_tag(name: str, *children: object, **attributes: object) -> Html:
    """Any element. Write `class_` for class, and `stroke_width` for stroke-width."""
    attribute_text = "".join(
        f' {key.strip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{attribute_text}>" + ("" if name in ("img", "meta") else f"{join_html(children)}</{name}>"))


def join_html(parts: Iterable[object]) -> Html:
    return Html("".join(map(_escape_part, parts)))


def render_document(title: str, *parts: object) -> str:
    """A whole document, to be written as UTF-8. It runs no script and loads nothing."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
    head = render_tag(
        "head",
        render_tag("meta", charset="utf-8"),
        render_tag("meta", name_="viewport", content="width=device-width, initial-scale=1"),
        render_tag("meta", http_equiv="Content-Security-Policy", content=policy),
        render_tag("title", title),
        render_tag("style", Html(STYLE)),
    )
    document = (
        f"<!doctype html>\n{render_tag('html', head, render_tag('body', render_tag('h1', title), *parts), lang='en')}\n"
    )
    return document.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def render_section(title: str, *parts: object) -> Html:
    return render_tag("section", render_tag("h2", title), *parts)


def render_paragraph(*parts: object) -> Html:
    return render_tag("p", *parts)


def render_note(*parts: object) -> Html:
    return render_tag("p", *parts, class_="note")


def render_warning(*parts: object) -> Html:
    return render_tag("p", *parts, class_="warning")


def render_table(header: Sequence[object], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> Html:
    """The first `text_columns` are left-aligned and the rest right-aligned. An empty header is left out."""

    def render_row(name: str, cells: Sequence[object]) -> Html:
        classes = ("text" if column < text_columns else "number" for column in range(len(cells)))
        return render_tag(
            "tr", *(render_tag(name, cell, class_=class_name) for cell, class_name in zip(cells, classes, strict=True))
        )

    head = render_tag("thead", render_row("th", header)) if header else ""
    return render_tag(
        "div",
        render_tag("table", head, render_tag("tbody", *(render_row("td", cells) for cells in rows))),
        class_="scroll",
    )


def render_figure(caption: str, *parts: object) -> Html:
    return render_tag("figure", render_tag("figcaption", caption), *parts)


def _build_data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def render_audio(data: bytes, media_type: str = "audio/wav") -> Html:
    return render_tag("audio", src=_build_data_url(data, media_type), controls="", preload="none")


@dataclass(frozen=True)
class Line:
    """A `y` of NaN breaks the line. `low` and `high`, if given, bound an interval at each `x`."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    interval: tuple[float, float] | None = None


class _Axis:
    """Maps values to pixels, over a range that ends on round numbers."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        finite = [value for value in values if math.isfinite(value)] or [0]
        low = min(finite)
        high = max(finite)
        high += low == high
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= 6)
        self.ticks = [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
        self._start = start
        self._scale = (end - start) / (self.ticks[-1] - self.ticks[0])

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self.ticks[0]) * self._scale, 1)


def _render_label(text: object, x: float, y: float, anchor: str = "middle") -> Html:
    return render_tag("text", text if isinstance(text, str) else f"{text:,.10g}", x=x, y=y, text_anchor=anchor)


def _render_path(path: str, color: str = "var(--rule)", **attributes: object) -> Html:
    return render_tag("path", d=path, fill="none", stroke=color, **attributes)


def _render_svg(title: str, height: float, parts: Iterable[Html]) -> Html:
    return render_tag("svg", *parts, viewBox=f"0 0 {WIDTH} {height}", width=WIDTH, role="img", aria_label=title)


def _draw_line(line: Line, x_axis: _Axis, y_axis: _Axis, color: str) -> list[Html]:
    parts = []
    path = ""
    is_connected = False
    for x, y in zip(line.x, line.y, strict=True):
        if math.isfinite(y):
            path += f"{'L' if is_connected else 'M'}{x_axis(x)} {y_axis(y)}h0"  # the empty stroke shows a lone point
            if len(line.x) <= 40:
                tooltip = render_tag("title", f"{line.name}: {y:,.4g} at {x:,g}")
                parts.append(render_tag("circle", tooltip, cx=x_axis(x), cy=y_axis(y), r=3, fill=color))
        is_connected = math.isfinite(y)
    spans = zip(line.x, line.low, line.high, strict=False)
    whiskers = "".join(
        f"M{x_axis(x)} {y_axis(low)}V{y_axis(high)}" for x, low, high in spans if math.isfinite(low + high)
    )
    return [
        _render_path(whiskers, color, stroke_width=5, opacity=0.3),
        _render_path(path, color, stroke_width=2, stroke_linecap="round", stroke_linejoin="round"),
        *parts,
    ]


def render_line_plot(title: str, lines: Sequence[Line], x_label: str, y_label: str, *, from_zero: bool = True) -> Html:
    left = 60
    top = 28
    bottom = HEIGHT - 40
    y_values = [y for line in lines for y in (*line.y, *line.low, *line.high)]
    x_axis = _Axis((x for line in lines for x in line.x), left, WIDTH - 2 * MARGIN)
    y_axis = _Axis([*y_values, 0] if from_zero else y_values, bottom, top)
    parts = [_render_label(y_label, 0, 12, "start"), _render_label(x_label, (left + WIDTH) / 2, HEIGHT - 4)]
    parts += [_render_label(tick, x_axis(tick), bottom + 18) for tick in x_axis.ticks]
    for tick in y_axis.ticks:
        parts += [
            _render_path(f"M{left} {y_axis(tick)}H{WIDTH - 2 * MARGIN}"),
            _render_label(tick, left - 8, y_axis(tick) + 4, "end"),
        ]
    legend = []
    for index, line in enumerate(lines):
        color = f"var(--c{index % COLOR_COUNT})"
        dashed = index >= COLOR_COUNT
        parts.append(
            render_tag("g", *_draw_line(line, x_axis, y_axis, color), stroke_dasharray="5 5" if dashed else "none")
        )
        legend += [
            render_tag("span", render_tag("b", "╍ " if dashed else "━ ", style=f"color: {color}"), line.name),
            Html(" "),
        ]
    return render_figure(title, _render_svg(title, HEIGHT, parts), render_tag("div", *legend, class_="legend"))


def render_bar_plot(title: str, bars: Sequence[Bar], label: str, *, number_format: str = ",.4g") -> Html:
    """The bars are horizontal, so that long names fit."""
    names = [
        bar.name if len(bar.name) <= MAX_LABEL_CHARACTERS else f"{bar.name[: MAX_LABEL_CHARACTERS - 1]}…"
        for bar in bars
    ]
    left = MARGIN + CHARACTER_WIDTH * max(map(len, names), default=0)
    bottom = BAR_PITCH * len(bars) + 8
    x_axis = _Axis([0, *(value for bar in bars for value in (bar.value, *(bar.interval or ())))], left, WIDTH - 70)
    parts = [_render_label(label, (left + WIDTH - 70) / 2, bottom + 34)]
    for tick in x_axis.ticks:
        parts += [_render_path(f"M{x_axis(tick)} 4V{bottom}"), _render_label(tick, x_axis(tick), bottom + 16)]
    for row, (name, bar) in enumerate(zip(names, bars, strict=True)):
        y = 6 + BAR_PITCH * (row + 0.5)
        parts.append(_render_label(name, left - 8, y + 4, "end"))
        if math.isfinite(bar.value):
            parts.append(_render_path(f"M{x_axis(0)} {y}H{x_axis(bar.value)}", "var(--c0)", stroke_width=16))
            low, high = map(x_axis, bar.interval or (bar.value, bar.value))
            if bar.interval:
                parts.append(_render_path(f"M{low} {y - 4}v8m0 -4H{high}m0 -4v8", "var(--ink)"))
            parts.append(
                _render_label(format(bar.value, number_format), max(high, x_axis(bar.value)) + 6, y + 4, "start")
            )
    return render_figure(title, _render_svg(title, bottom + 40, parts))
