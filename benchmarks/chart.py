"""The comparison as a small SVG bar chart."""

from html import escape

from benchmarks.comparison import BURST, LATENCY, WIDE
from benchmarks.svg import picture

_LABELS, _BARS, _ROW = 150, 420, 20


def draw(medians):
    parts, y = [], 8
    for row in (BURST, WIDE, LATENCY):
        y += _ROW
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{escape(row)}</text>')
        for name, figure in sorted(medians[row].items(), key=lambda entry: entry[0].lower()):
            y += _ROW
            width = round(_BARS * figure / max(medians[row].values()))
            colour = "#1f6feb" if name.startswith("Shunter") else "#9aa4af"
            parts.append(f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
            parts.append(f'<rect x="{_LABELS}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{_LABELS + width + 6}" y="{y}">{figure:.3g}</text>')
        y += _ROW // 2
    return picture(_LABELS + _BARS + 60, y + 4, parts)
