"""Which value of a setting holds: the job's, else its runtime's, else its namespace's, else the operator's."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from shunter.controller.api.kind import Context
from shunter.controller.api.settings import (
    CHECKPOINT_NOTICE,
    FREE_DISRUPTIONS_OF_A_GANG,
    MAX_PATTERN_LENGTH,
    NONE,
    PARSERS,
    PREFIX,
    PROFILES,
    RESTART_GRACE_IN_PLACE,
    Defaults,
    RestartScope,
    parse_setting,
    settings_in,
)
from shunter.controller.api.values import format_duration, shorten
from shunter.informers.resources import NAMESPACES

THE_JOB = "the job"
THE_OPERATOR = "the operator"
BY_DEFAULT = "default"
_ALWAYS_POSSIBLE = (NONE, "false", RestartScope.POD, RestartScope.JOB)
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
    suspended_by_another_operator = state.ledger.phase is None and state.suspended and state.started_at
    if context.has_started or suspended_by_another_operator or state.terminal:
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


def asks_for(settings: Mapping[str, Setting], name: str) -> bool:
    """Whether the setting has a value that some jobs cannot have."""
    return name in settings and settings[name].text not in _ALWAYS_POSSIBLE


def in_force(asked: Mapping[str, Setting], fallbacks: Collection[str]) -> dict[str, Setting]:
    """Take away the settings that fell back, and add the defaults that follow from the rest."""
    settings = {name: setting for name, setting in asked.items() if name not in fallbacks}
    if "restart-scope" in fallbacks and "restart-scope" in asked:
        settings["restart-scope"] = asked["restart-scope"]._replace(text=RestartScope.JOB.value)
    texts = {name: setting.text for name, setting in settings.items() if setting.text != NONE}
    scope, implied = texts.get("restart-scope", RestartScope.POD), {}
    if scope != RestartScope.POD or texts.keys() & {"checkpoint-signal", "node-timeout"}:
        implied["max-disruptions"] = str(FREE_DISRUPTIONS_OF_A_GANG)
    if scope == RestartScope.IN_PLACE:
        implied["restart-grace"] = format_duration(RESTART_GRACE_IN_PLACE)
    if "checkpoint-signal" in texts:
        implied["checkpoint-notice"] = format_duration(CHECKPOINT_NOTICE)
    settings |= {name: Setting(text, BY_DEFAULT) for name, text in implied.items() if name not in texts}
    return {name: settings[name] for name in PARSERS if name in settings}


def fallback_message(name: str, asked: Setting, reason: str) -> str:
    outcome = "; scope job applies" if name == "restart-scope" else ""
    return f"{name}: {shorten(asked.text, 40)}, from {asked.origin}, is not applied: it {reason}{outcome}"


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
