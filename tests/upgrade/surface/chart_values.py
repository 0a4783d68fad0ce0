"""The values of both charts. One counts as kept if setting it still changes what Helm renders."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce

import yaml

from tests.support.helm import Helm
from tests.upgrade.json_paths import leaves

_MONITORING = {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}
_NAMED = {
    "image": {"repository": "example.com/shunter"},
    "watchNamespaces": ["team"],
    "serviceAccount": {"name": "ours"},
}
# Some values matter only beside others, so each is tried on top of these in turn. The CRDs are slow to render.
SETUPS = {
    "shunter": [
        _NAMED | {"crds": {"install": False}, "metrics": _MONITORING, "statusServer": {"secretName": "ours"}},
        _NAMED | {"statusServer": {"enabled": False}},
    ],
    "shunter-runtimes": [{}],
}
# The chart's schema refuses most of these for any one value, and the first that it takes is used.
SAMPLES = {
    str: ["other", "7s", "sha256:" + "0" * 64, "jax", "torch"],
    list: [["other"], [{"name": "other"}], ["tfjobs"]],
    dict: [{"other": "other"}],
    type(None): [7],
}


def with_value(values, path, value):
    head, *rest = path
    return values | {head: with_value(values.get(head, {}), rest, value) if rest else value}


@cache
def render(chart, values):
    """Return Helm's output, or None if it refuses the values, which are given as JSON."""
    result = Helm().run("template", "test", chart, "--kube-version=1.34.0", values=json.loads(values))
    return None if result.returncode else result.stdout


def has_effect(chart, setup, path, value):
    return render(chart, json.dumps(with_value(setup, path, value))) not in (None, render(chart, json.dumps(setup)))


def schema_of(chart):
    file = chart / "values.schema.json"
    return json.loads(file.read_text()) if file.exists() else {}


def settings_of(chart):
    """Return each value's default by its path. A list counts as one value, so a path ends before its first index."""
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    # Every runtime takes this switch, which values.yaml leaves unset.
    for runtime in list(defaults.get("runtimes", {}).values())[:1]:
        runtime.setdefault("enabled", True)
    paths = (path[: [*map(type, path), int].index(int)] for path, _ in leaves(defaults))
    return {path: reduce(dict.get, path, defaults) for path in paths}


def trials_for(chart, path, default):
    """Return the (setup, value) pairs that show a value at work: one, or one for each of its choices."""
    schema = reduce(lambda schema, key: schema.get("properties", {}).get(key, {}), path, schema_of(chart))
    if choices := schema.get("enum"):
        rounds = [[choice] for choice in choices if choice != default]
    elif isinstance(default, bool):
        rounds = [[not default, default]]
    else:
        rounds = [[default + 1] if isinstance(default, int) else SAMPLES[type(default)]]
    trials = []
    for values in rounds:
        pairs = ((setup, value) for setup in SETUPS[chart.name] for value in values)
        trials.append(next((pair for pair in pairs if has_effect(chart, pair[0], path, pair[1])), None))
    assert None not in trials, f"nothing in SETUPS and SAMPLES shows what {'.'.join(path)} does in {chart.name}"
    return trials


def lost_in_chart(before, after):
    def is_lost(setting):
        path, default = setting
        return not all(has_effect(after, setup, path, value) for setup, value in trials_for(before, path, default))

    settings = settings_of(before)
    with ThreadPoolExecutor(2) as pool:
        lost = {
            ".".join(path) for path, gone in zip(settings, pool.map(is_lost, settings.items()), strict=True) if gone
        }
    # A parent chart sets `global` and `enabled`, which only the schema names.
    if schema_of(after).get("additionalProperties") is False:
        lost |= schema_of(before).get("properties", {}).keys() - schema_of(after)["properties"].keys()
    return lost


def lost_chart_values(released, later):
    charts = (chart.relative_to(released.source) for chart in (released.source / "charts").iterdir())
    return {
        f"{chart.name}: {lost}"
        for chart in charts
        for lost in lost_in_chart(released.source / chart, later.source / chart)
    }
