"""The settings of a job, as its ledger has them. Only the operator can see every layer, so we do not look ourselves."""

from collections.abc import Iterator

from shunter.controller.api.ledger import Ledger, Phase
from shunter.controller.api.setting_layers import Setting, bad_defaults, fallback_message, in_force, resolve
from shunter.controller.api.settings import RestartScope

_PLACES_CAN_BE_LOST = (
    "Under scope job a restart recreates every pod, and on a full cluster other jobs can take their places meanwhile."
)


def settings_in_force(ledger: Ledger) -> dict[str, Setting]:
    return in_force(resolve(ledger.settings, ledger.inherited_settings), ledger.fallbacks)


def setting_notes(ledger: Ledger) -> Iterator[str]:
    asked = resolve(ledger.settings, ledger.inherited_settings)
    for name, setting in asked.items():
        if reason := ledger.fallbacks.get(name):
            yield fallback_message(name, setting, reason)
    yield from bad_defaults(ledger.inherited_settings)
    scope = in_force(asked, ledger.fallbacks).get("restart-scope")
    if scope and scope.text == RestartScope.JOB and ledger.phase is not Phase.SUCCEEDED:
        yield _PLACES_CAN_BE_LOST
