"""Each subject's run as one bar: the training, and then the loss to each kind of fault."""

from html import escape

from benchmarks.goodput.results import goodput, loss_by_kind
from benchmarks.goodput.schedule import Kind
from benchmarks.goodput.step_log import Use, seconds_by_use
from benchmarks.svg import picture

_LABELS, _BARS, _FIGURES, _ROW = 135, 480, 165, 34
_COLOURS = {
    "Training": "#1f6feb",
    "Starting": "#9aa4af",
    Kind.CRASH: "#cf222e",
    Kind.HANG: "#e8a317",
    Kind.DRAIN: "#1b9e8a",
    Kind.LOST_NODE: "#6e40aa",
}


def draw(runs):
    longest = max(seconds_by_use(run.log).total() for run in runs.values())
    parts, y = ['<text x="10" y="24" font-weight="bold">The same training, under the same faults</text>'], 26
    for subject, run in runs.items():
        seconds, x, y = seconds_by_use(run.log), _LABELS, y + _ROW
        amounts = {"Training": seconds[Use.TRAINING], "Starting": seconds[Use.STARTING], **loss_by_kind(run)}
        parts.append(f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(subject)}</text>')
        for name, colour in _COLOURS.items():
            width = _BARS * amounts[name] / longest
            parts.append(f'<rect x="{x:.1f}" y="{y - 16}" width="{width:.1f}" height="24" fill="{colour}"/>')
            x += width
        parts.append(f'<text x="{x + 6:.1f}" y="{y}">{seconds.total() / 60:.0f} min, {goodput(run):.0%} goodput</text>')
    y += _ROW
    for place, (name, colour) in enumerate(_COLOURS.items()):
        x = _LABELS + place * 85
        parts.append(f'<rect x="{x}" y="{y - 11}" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="{y}">{name}</text>')
    return picture(_LABELS + _BARS + _FIGURES, y + 14, parts)
