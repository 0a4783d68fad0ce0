"""Decoding a job for a cache."""

import msgspec

from shunter.controller.api.state import peek_ledger
from shunter.informers.objects import Document


def decode_job(raw: bytes | msgspec.Raw) -> Document:
    """Keep `managedFields` until the job has a ledger. Only they tell through which API version it was created."""
    body = msgspec.json.decode(raw)
    managed_fields = body["metadata"].get("managedFields")
    job = Document.of(body)
    if managed_fields and not peek_ledger(body):
        body["metadata"]["managedFields"] = managed_fields
    return job
