"""Which value of a setting holds: the job's, else its runtime's, else its namespace's, else the operator's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shunter.controller.api.kind import Context
from shunter.controller.api.settings import (
    MAX_PATTERN_LENGTH,
    PARSERS,
    PREFIX,
    PROFILES,
    Defaults,
    parse_setting,
    settings_in,
)
from shunter.controller.api.values import shorten
from shunter.informers.resources import Resource

NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
THE_JOB = "the job"
THE_OPERATOR = "the operator"
_MAX_UNKNOWN_NAMES = 3


class Setting(NamedTuple):
    text: str
    source: str
    profile: str = ""
    """The profile that stands for it, if the source does not name the setting itself."""

    @property
    def origin(self) -> str:
        return f"profile {self.profile} of {self.source}" if self.profile else self.source


def inherited_defaults(namespace: str, context: Context, runtime: Defaults | None) -> tuple[Defaults, ...]:
    """Once a job has started, only its ledger counts. So a job that an earlier release started inherits nothing."""
    state = context.state
    if context.has_started or state.started_at or state.terminal:
        return state.ledger.inherited_settings
    metadata = (context.lookup(NAMESPACES, "", namespace) or {}).get("metadata") or {}
    layers = (
        runtime,
        Defaults(f"namespace {namespace}", settings_in(metadata.get("annotations"))),
        Defaults(THE_OPERATOR, dict(context.options.job_defaults)),
    )
    return tuple(_bounded(layer) for layer in layers if layer and layer.settings)


def _bounded(layer: Defaults) -> Defaults:
    """Every job's status gets a copy, so keep only as much of a mistake as it takes to point at it."""
    # One character too many keeps a value invalid, where a cut at the limit could change its meaning.
    known = {name: shorten(text, MAX_PATTERN_LENGTH + 1) for name, text in layer.settings.items() if name in PARSERS}
    unknown = sorted(layer.settings.keys() - PARSERS.keys())[:_MAX_UNKNOWN_NAMES]
    return Defaults(layer.source, known | dict.fromkeys(unknown, ""))


def resolve(own: Mapping[str, str], inherited: Sequence[Defaults]) -> dict[str, Setting]:
    """Return the nearest valid value of each setting. Only the nearest profile counts, as a part of its own layer."""
    chosen: dict[str, Setting] = {}
    for layer in (Defaults(THE_JOB, dict(own)), *inherited):
        valid = {name: text for name, text in layer.settings.items() if not error_in(name, text)}
        profile = "" if "profile" in chosen else valid.get("profile", "")
        implied = {name: Setting(text, layer.source, profile) for name, text in PROFILES.get(profile, {}).items()}
        chosen = implied | {name: Setting(text, layer.source) for name, text in valid.items()} | chosen
    return {name: chosen[name] for name in PARSERS if name in chosen}


def bad_defaults(inherited: Sequence[Defaults]) -> Iterator[str]:
    """These only warn, since one typo on a namespace would otherwise fail all of its jobs."""
    for layer in inherited:
        for name, text in sorted(layer.settings.items()):
            if error := error_in(name, text):
                yield f"{PREFIX}{name} of {layer.source} is ignored: {error}"


def error_in(name: str, text: str) -> str | None:
    try:
        parse_setting(name, text)
    except ValueError as error:
        return str(error)
    return None
