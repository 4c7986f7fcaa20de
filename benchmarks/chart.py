"""The README's chart, as SVG.

A page's theme need not be the one that an image is told of, so it has no background, and no colour that depends on one.
"""

from html import escape

from benchmarks.report import number
from benchmarks.systems import SYSTEMS

# Each has a contrast of about 4 to 1 against both white and near-black.
_INK, _ACCENT = "#737d8a", "#0f8f83"
_WIDTH, _LABELS, _ROW, _BAR, _VALUE = 880, 216, 27, 17, 70
_PANELS = [
    ("runs_a_second", "Runs a second", "more is better"),
    ("cpu_ms_a_step", "CPU for each step, in ms", "less is better"),
]
_SECTIONS = {"lean-64": "A plain graph", "guarded-64": "An agent with a tool"}


def draw(results):
    sections = {name: results["figures"][name] for name in _SECTIONS if name in results["figures"]}
    width = (_WIDTH - _LABELS) / len(_PANELS)
    parts, y = [], 20
    for place, (_, title, hint) in enumerate(_PANELS):
        words = f'<tspan font-weight="600" font-size="15">{title}</tspan><tspan dx="8" font-size="12">{hint}</tspan>'
        parts.append(f'<text x="{_LABELS + place * width:g}" y="{y}">{words}</text>')
    for section, systems in sections.items():
        parts.append(f'<path d="M0 {y + 14}H{_WIDTH}" stroke="{_INK}" stroke-opacity=".3"/>')
        parts.append(_text(0, y := y + 38, f"{_SECTIONS[section]}, 64 runs at once", 'font-weight="600"'))
        for name in sorted(systems, key=lambda name: _rank(name, systems[name])):
            y += _ROW
            parts.append(_text(_LABELS - 14, y, SYSTEMS[name].title, f'text-anchor="end" {_emphasis(name)}'))
            for place, (figure, _, _) in enumerate(_PANELS):
                longest = max(one[figure]["high"] for section in sections.values() for one in section.values())
                parts += _bar(_LABELS + place * width, y, name, systems[name][figure], (width - _VALUE) / longest)
        y += 6
    parts.append(f'<path d="M0 {y + 14}H{_WIDTH}" stroke="{_INK}" stroke-opacity=".3"/>')
    parts += _legend(y := y + 38, results)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 12}" width="{_WIDTH}" role="img"'
            f' font-family="system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="14"'
            f' fill="{_INK}">',
            "<title>Runs a second, and CPU for each step, of Stepwell and its peers</title>",
            *parts,
            "</svg>\n",
        ]
    )


def _rank(name, figures):
    return not SYSTEMS[name].durable, -figures["runs_a_second"]["median"]


def _emphasis(name):
    return f'fill="{_ACCENT}" font-weight="700"' if name == "stepwell" else ""


def _paint(durable):
    return 'fill-opacity=".55"' if durable else f'fill-opacity=".08" stroke="{_INK}" stroke-dasharray="3 2.5"'


def _bar(x, y, name, figure, scale):
    paint = f'fill="{_ACCENT}"' if name == "stepwell" else _paint(SYSTEMS[name].durable)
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
