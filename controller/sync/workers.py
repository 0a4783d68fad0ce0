"""The loop that takes keys from the queue and decides what each kind of failure deserves."""

from collections.abc import Callable

import anyio
import structlog

from shunter.controller.api.kind import Kind
from shunter.controller.sync.claims import RefusedError
from shunter.controller.sync.leader import LeadershipLostError
from shunter.controller.sync.memory import JobKey
from shunter.controller.sync.status import PruningSchemaError
from shunter.controller.sync.syncer import Syncer
from shunter.informers.errors import ApiError, ConflictError, NotFoundError
from shunter.informers.transport import TransportError

log = structlog.get_logger()


async def run_worker(syncer: Syncer, switch_off: Callable[[Kind], None]) -> None:
    """Sync jobs until cancelled. A failing job delays only itself."""
    while True:
        async with syncer.queue.claim() as key:
            structlog.contextvars.bind_contextvars(job=str(key), kind=key.kind)
            started = anyio.current_time()
            try:
                await syncer.sync_job(key)
            except LeadershipLostError:
                raise
            except PruningSchemaError:
                if kind := syncer.caches.enabled.get(key.kind):
                    switch_off(kind)
            except Exception as error:
                _retry(syncer, key, error)
            else:
                syncer.queue.forget(key)
                syncer.refusals.forget(key)
            syncer.metrics.synced(key.kind, anyio.current_time() - started)


def _retry(syncer: Syncer, key: JobKey, error: Exception) -> None:
    job = syncer.caches.job_at(key)
    if job is None:
        syncer.queue.forget(key)
        return
    if isinstance(error, RefusedError):
        syncer.queue.add_after(key, delay := syncer.refusals.next_delay(key))
        log.info("create_refused", why=str(error), retry_in_seconds=round(delay, 3))
        return
    delay = round(syncer.queue.add_with_backoff(key), 3)
    if isinstance(error, ConflictError | NotFoundError):
        syncer.memories.of(job).conflicted = True
        log.debug("cache_was_stale", error=str(error), retry_in_seconds=delay)
    else:
        syncer.metrics.sync_failed(key.kind)
        expected = isinstance(error, ApiError | TransportError)
        log.error("sync_failed", error=str(error), retry_in_seconds=delay, exc_info=None if expected else error)
