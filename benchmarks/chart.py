"""The comparison as a small SVG bar chart, of medians with the range of the runs."""

from html import escape
from statistics import median

from benchmarks.comparison import TIMES, titles
from benchmarks.svg import picture

_LABELS, _BARS, _ROW = 160, 420, 20


def draw(samples, jobs):
    parts, y = [], 8
    for measure in TIMES:
        y += _ROW
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{escape(titles(jobs)[measure])}</text>')
        longest = max(map(max, samples[measure].values()))
        for name, figures in samples[measure].items():
            y += _ROW
            low, middle, high = (round(_BARS * pick(figures) / longest) for pick in (min, median, max))
            colour = "#1f6feb" if name.startswith("Shunter") else "#9aa4af"
            parts.append(f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
            parts.append(f'<rect x="{_LABELS}" y="{y - 12}" width="{middle}" height="15" fill="{colour}"/>')
            parts.append(f'<path d="M{_LABELS + low} {y - 8}v7m0 -3.5H{_LABELS + high}m0 -3.5v7" stroke="#1f2328"/>')
            parts.append(f'<text x="{_LABELS + high + 6}" y="{y}">{_label(median(figures))}</text>')
        y += _ROW // 2
    y += _ROW
    parts.append(f'<text x="10" y="{y}">Bars are medians. Whiskers run from the lowest run to the highest.</text>')
    return picture(_LABELS + _BARS + 60, y + 12, parts)


def _label(figure):
    return f"{figure:.3g}" if figure < 100 else f"{figure:,.0f}"
