"""Decoding a job for a cache. Finished jobs pile up for months and are seldom read, so those are kept compressed."""

import sys
import zlib
from functools import lru_cache

import msgspec

from shunter.controller.api.kind import Kind
from shunter.controller.api.ledger import Phase
from shunter.controller.api.state import peek_ledger
from shunter.controller.api.values import JsonObject
from shunter.informers.objects import Document


class FinishedJob(Document):
    """A job that has ended. Reading `body` is slow, so a pass over all jobs must not."""

    __slots__ = ("_compressed", "phase")
    _compressed: bytes
    phase: str | None
    """What `phase_of` says."""

    def __init__(self, job: Document, phase: str | None) -> None:
        identity = {name: getattr(job, name) for name in ("namespace", "name", "uid", "resource_version")}
        compressed = zlib.compress(msgspec.json.encode(job.body))
        for name, value in (identity | {"_compressed": compressed, "phase": phase}).items():
            object.__setattr__(self, name, value)

    @property
    def body(self) -> JsonObject:
        return _decompress(self._compressed)


# A sync or a view reads its job many times in a row.
@lru_cache(maxsize=8)
def _decompress(compressed: bytes) -> JsonObject:
    return msgspec.json.decode(zlib.decompress(compressed), type=JsonObject)


def decode_job(raw: bytes | msgspec.Raw) -> Document:
    """Keep `managedFields` until the job has a ledger. Only they tell through which API version it was created."""
    body = msgspec.json.decode(raw)
    managed_fields = body["metadata"].get("managedFields")
    job = Document.of(body)
    if managed_fields and not peek_ledger(body):
        body["metadata"]["managedFields"] = managed_fields
    return job


def decode_compactly(kind: Kind, raw: bytes | msgspec.Raw) -> Document:
    """As `decode_job`, for a cache that may hold many jobs."""
    job = decode_job(raw)
    return FinishedJob(job, phase_of(kind, job)) if _has_finished(kind, job.body) else job


def phase_of(kind: Kind, job: Document) -> str | None:
    """Return the phase in the job's ledger, or None if it has none or is another controller's."""
    if isinstance(job, FinishedJob):
        return job.phase
    phase = peek_ledger(job.body).get("phase") if kind.is_ours(job.body) else None
    return sys.intern(phase) if isinstance(phase, str) else None


def _has_finished(kind: Kind, body: JsonObject) -> bool:
    if ledger := peek_ledger(body):
        return ledger.get("phase") in (Phase.SUCCEEDED, Phase.FAILED)
    try:
        # It ended under the operator that we replace, or on another cluster.
        return bool(body.get("status")) and kind.read_state(body).terminal is not None
    except Exception:  # The job's sync reports what is wrong with its status.
        return False
