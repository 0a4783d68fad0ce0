"""One job's settings: what its layers ask for, less what this job cannot have."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from shunter.controller.api.events import Event
from shunter.controller.api.kind import Context
from shunter.controller.api.setting_layers import (
    THE_JOB,
    Setting,
    asks_for,
    bad_defaults,
    error_in,
    fallback_message,
    in_force,
    inherited_defaults,
    resolve,
)
from shunter.controller.api.settings import (
    AGENT_SETTINGS,
    NONE,
    PARSERS,
    PREFIX,
    Defaults,
    JobSettings,
    RestartScope,
    Restriction,
    annotation_path,
    parse_container_names,
    parse_setting,
    settings_in,
)
from shunter.controller.api.values import JsonObject, Problem, shorten

_NO_STATUS_SERVER = Restriction(
    (*AGENT_SETTINGS, "report-progress", "progress-timeout"), "needs the operator's status server, which is off"
)
_NO_REPORTS = f'needs {PREFIX}report-progress: "true" or a {PREFIX}progress-pattern'


class SettingsReader:
    """`settings` is usable whatever `problems` and `warnings` say, since a job that has started goes on."""

    def __init__(
        self,
        metadata: JsonObject,
        context: Context,
        *,
        main_containers: Collection[str],
        restrictions: Sequence[Restriction] = (),
        runtime: Defaults | None = None,
        own_budget: str = "",
        always_reports: bool = False,
    ) -> None:
        """`own_budget` is the path of a field in which the job limits its own restarts, if it does."""
        self._context, self._main_containers = context, main_containers
        self.problems: list[Problem] = []
        own = self._read_own(settings_in(metadata.get("annotations")))
        inherited = inherited_defaults(metadata.get("namespace") or "default", context, runtime)
        self.warnings = [Event("InvalidDefault", message, warning=True) for message in bad_defaults(inherited)]
        self._asked = resolve(own, inherited)
        self._fallbacks: dict[str, str] = {}

        restrictions = (*restrictions, *([] if context.options.status_server else [_NO_STATUS_SERVER]))
        unavailable = frozenset(name for restriction in restrictions for name in restriction.settings)
        for restriction in restrictions:
            self._restrict(restriction)
        if not (always_reports or self._asks_for("report-progress") or self._asks_for("progress-pattern")):
            never_asked = not self._fallbacks.keys() & {"report-progress", "progress-pattern"}
            self._restrict(Restriction(["progress-timeout"], _NO_REPORTS, refuses=never_asked))
        if "sidecars" in self._asked and (error := self._error_in("sidecars", self._asked["sidecars"].text)):
            self._restrict(Restriction(["sidecars"], error))
        if own_budget and self._asks_for("max-restarts") and "max-restarts" not in own:
            self._fallbacks["max-restarts"] = f"gives way to the job's own {own_budget}"
        self.settings = JobSettings(
            **self._values(), in_effect=own, inherited=inherited, fallbacks=self._fallbacks, unavailable=unavailable
        )

    def _read_own(self, written: Mapping[str, str]) -> dict[str, str]:
        """A bad value gives way to the last valid one, if the ledger has one."""
        errors = {name: error for name, text in written.items() if (error := self._error_in(name, text))}
        self.problems += [Problem(annotation_path(name), error) for name, error in errors.items()]
        own = {name: text for name, text in written.items() if name not in errors}
        last_valid = self._context.state.ledger.settings
        for name in _meant_names(errors):
            if name in last_valid and not self._error_in(name, last_valid[name]):
                own.setdefault(name, last_valid[name])
        return own

    def _error_in(self, name: str, text: str) -> str | None:
        error = error_in(name, text)
        if name == "sidecars" and not error:
            added = parse_container_names(text) - self._context.options.sidecars
            if training := sorted(added.intersection(self._main_containers)):
                return f"must not name {training[0]}, which trains"
        return error

    def _asks_for(self, name: str) -> bool:
        return asks_for(self._asked, name) and name not in self._fallbacks

    def _restrict(self, restriction: Restriction) -> None:
        for name in filter(self._asks_for, restriction.settings):
            setting, reason = self._asked[name], restriction.reason
            self._fallbacks[name] = reason
            if restriction.refuses and setting.source == THE_JOB:
                self.problems.append(_refusal(name, setting, reason))
            else:
                self.warnings.append(Event("SettingNotApplied", fallback_message(name, setting, reason), warning=True))

    def _values(self) -> dict[str, Any]:
        options = self._context.options
        values: dict[str, Any] = {"worker_services": options.worker_services, "sidecars": options.sidecars}
        for name, setting in in_force(self._asked, self._fallbacks).items():
            if name != "profile" and (value := parse_setting(name, setting.text)) is not None:
                values[name.replace("-", "_")] = value
        return values


def _meant_names(names: Collection[str]) -> Iterator[str]:
    """An edit may have put a typo into the name, rather than into the value."""
    for name in names:
        yield from [name] if name in PARSERS else get_close_matches(shorten(name, 100), PARSERS, n=1)


def _refusal(name: str, setting: Setting, reason: str) -> Problem:
    if setting.profile:
        override = f"{PREFIX}{name}: {RestartScope.JOB if name == 'restart-scope' else NONE}"
        return Problem(annotation_path("profile"), f"its {name}: {setting.text} {reason}; add {override}")
    return Problem(annotation_path(name), f"{setting.text} {reason}; use job" if name == "restart-scope" else reason)
