"""The README's chart, as SVG.

A page's theme need not be the one that an image is told of, so it has no background, and no colour that depends on one.
"""

from collections import defaultdict
from html import escape
from itertools import chain

from benchmarks.report import number
from benchmarks.systems import SYSTEMS, VARIANTS

# Each has a contrast of about 4 to 1 against both white and near-black.
_INK, _ACCENT = "#737d8a", "#0f8f83"
_WIDTH, _LABELS, _ROW, _BAR, _VALUE = 880, 216, 27, 17, 70
_LESS, _MORE = "less is better", "more is better"


def _under_load(workload):
    return [
        (workload, "runs_a_second", "Runs a second", _MORE),
        (workload, "cpu_ms_a_step", "CPU ms a step", _LESS),
    ]


# Each section's panels. Those that show the same figure share a scale.
_SECTIONS = {
    "A real client, 16 at once": [
        ("real-watched", "cpu_ms_a_run", "CPU ms a run, watched", _LESS),
        ("real-unwatched", "cpu_ms_a_run", "CPU ms a run, unwatched", _LESS),
    ],
    "A plain graph, 64 at once": _under_load("lean-64"),
    "An agent, 64 at once": _under_load("guarded-64"),
}
# The variants that wait for each commit are left to the tables.
_ROWS = SYSTEMS | {"stepwell-http": SYSTEMS["stepwell"]._replace(title=VARIANTS["stepwell-http"].title)}


def draw(results):
    figures, parts, y, longest = results["figures"], [], -14, defaultdict(float)
    sections = {title: panels for title, panels in _SECTIONS.items() if all(one[0] in figures for one in panels)}
    for workload, figure, *_ in chain(*sections.values()):
        longest[figure] = max(longest[figure], *(one[figure]["high"] for one in figures[workload].values()))
    for section, panels in sections.items():
        if parts:
            parts.append(_rule(y + 14))
        parts.append(_text(0, y := y + 38, section, 'font-weight="600"'))
        width = (_WIDTH - _LABELS) / len(panels)
        for place, (*_, title, hint) in enumerate(panels):
            words = f'<tspan font-weight="600">{title}</tspan><tspan dx="8" font-size="12">{hint}</tspan>'
            parts.append(f'<text x="{_LABELS + place * width:g}" y="{y}">{words}</text>')
        for name in _ranked(figures, *panels[0]):
            y += _ROW
            parts.append(_text(_LABELS - 14, y, _ROWS[name].title, f'text-anchor="end" {_emphasis(name)}'))
            for place, (workload, figure, *_) in enumerate(panels):
                scale = (width - _VALUE) / longest[figure]
                parts += _bar(_LABELS + place * width, y, name, figures[workload][name][figure], scale)
        y += 6
    parts.append(_rule(y + 14))
    parts += _legend(y := y + 38, results)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 12}" width="{_WIDTH}" role="img"'
            f' font-family="system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="14"'
            f' fill="{_INK}">',
            "<title>The CPU and the runs a second of Stepwell and its peers</title>",
            *parts,
            "</svg>\n",
        ]
    )


def _ranked(figures, workload, figure, _title, hint):
    systems, sign = figures[workload], 1 if hint == _LESS else -1
    names = [name for name in systems if name in _ROWS]
    return sorted(names, key=lambda name: (not _ROWS[name].durable, sign * systems[name][figure]["median"]))


def _rule(y):
    return f'<path d="M0 {y}H{_WIDTH}" stroke="{_INK}" stroke-opacity=".3"/>'


def _emphasis(name):
    return f'fill="{_ACCENT}" font-weight="700"' if name.startswith("stepwell") else ""


def _paint(durable):
    return 'fill-opacity=".55"' if durable else f'fill-opacity=".08" stroke="{_INK}" stroke-dasharray="3 2.5"'


def _bar(x, y, name, figure, scale):
    paint = f'fill="{_ACCENT}"' if name.startswith("stepwell") else _paint(_ROWS[name].durable)
    low, high = (x + figure[end] * scale for end in ("low", "high"))
    return [
        f'<rect x="{x:g}" y="{y - 13.5}" width="{figure["median"] * scale:.1f}" height="{_BAR}" rx="3" {paint}/>',
        _whisker(low, high, y - 5) if high > low else "",
        _text(high + 8, y, number(figure["median"]), _emphasis(name)),
    ]


def _whisker(low, high, y):
    return f'<path d="M{low:.1f} {y - 3}v6m0 -3H{high:.1f}m0 -3v6" fill="none" stroke="{_INK}" stroke-width="1.25"/>'


def _legend(y, results):
    hardware, small = results["hardware"], 'font-size="12"'
    return [
        f'<rect x="1" y="{y - 10}" width="20" height="12" rx="3" {_paint(durable=True)}/>',
        _text(28, y, "Durable", small),
        f'<rect x="96" y="{y - 10}" width="20" height="12" rx="3" {_paint(durable=False)}/>',
        _text(123, y, "Not durable", small),
        _whisker(_LABELS, _LABELS + 20, y - 4),
        _text(_LABELS + 28, y, f"Range of {results['repeats']} repeats; the bar is their median", small),
        _text(_WIDTH, y, f"{hardware['cores']} cores of {hardware['cpu']:.36}", f'{small} text-anchor="end"'),
    ]


def _text(x, y, words, attributes):
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
