"""Filling in what an earlier release did not store. The result is only read, so no finished job is written again."""

from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import GroupFailureReason
from shunter.controller.api.state import EndReason, JobState

# These messages are in stored jobs, so the phrases stay as they are when ours are reworded.
_REASON_BY_PHRASE = {
    "is invalid": EndReason.INVALID,
    "deadline": EndReason.DEADLINE,
    "did not all start": EndReason.STARTUP_TIMEOUT,
    "restartPolicy is Never": GroupFailureReason.REPLICA_FAILED,
    "restartPolicy ExitCode": GroupFailureReason.PERMANENT_EXIT_CODE,
    "backoff limit": GroupFailureReason.OUT_OF_RETRIES,
    "hung and may not restart": EndReason.PROGRESS_TIMEOUT,
    "may not restart": EndReason.OUT_OF_RESTARTS,
    "has used its": EndReason.OUT_OF_RESTARTS,
}


def with_failure_reasons(state: JobState) -> JobState:
    """A job that failed before `failureReasons` existed, or under Kubeflow's operator, says why only in its message."""
    terminal, ledger = state.terminal, state.ledger
    if terminal is None or terminal.succeeded or ledger.failure_reasons:
        return state
    summary = ledger.incidents[-1].summary if ledger.incidents else ""
    own_words = terminal.message.removesuffix(summary)
    reasons = tuple(reason for phrase, reason in _REASON_BY_PHRASE.items() if phrase.lower() in own_words.lower())
    by_incident = own_words != terminal.message
    return evolve(state, ledger=replace(ledger, failure_reasons=reasons[:1], failed_by_incident=by_incident))
