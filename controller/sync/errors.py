"""Telling of an error in a sync: in the log at once, and in the job's Events if it keeps coming back."""

from shunter.controller.api.events import Event
from shunter.informers.errors import ApiError
from shunter.informers.transport import TransportError

REPORT_AFTER_SECONDS = 10
REPORT_CONFLICTS_AFTER_SECONDS = 120
"""A conflict means that a cache is behind. A stalled watch is noticed and mended well within this time."""


def unforeseen(error: Exception) -> Exception | None:
    """A failed request is normal, and is logged without a traceback."""
    return None if isinstance(error, ApiError | TransportError) else error


def sync_failed(error: Exception) -> Event:
    what = f"{type(error).__name__}: {error}" if unforeseen(error) else str(error)
    return Event("SyncFailed", f"The operator keeps failing to act on this job, and will keep trying: {what}", True)
