"""Creating a TrainJob together with the Secrets that hold its folder."""

import asyncio
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio

from shunter.cli.jobs.applying import Applied, Applier, as_manifest_error
from shunter.cli.jobs.deleting import delete_jobs
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.shipped_folders import is_held_by_kueue, store_part
from shunter.cli.jobs.terminal import remark
from shunter.cli.manifests import Manifest
from shunter.controller.kinds.trainjob.kind import TRAIN_JOB
from shunter.controller.kinds.trainjob.spec import TRAIN_JOBS
from shunter.controller.view.job import FoundJob
from shunter.informers.client import PatchType


async def apply_with_folder(
    session: Session, applier: Applier, job: Manifest, folder: Sequence[Manifest], earlier: Sequence[Applied]
) -> Applied:
    """The job comes first, so that its Secrets have an owner from their first moment, and none can be left behind.

    It is suspended until they are there. Kueue may admit it sooner, and its pods then wait for their volume.
    """
    found = None
    try:
        with _terminating_like_ctrl_c():
            # An interruption in the middle of this request would leave us without the UID to delete.
            creation = asyncio.ensure_future(applier.apply(job, earlier, new_spec={"suspend": True}))
            try:
                await asyncio.shield(creation)
            finally:
                result = await creation
                found = FoundJob(TRAIN_JOB, result.body)
            for secret in folder:
                with as_manifest_error(secret):
                    await store_part(session, secret.body, found)
            if result.before or job.body["spec"].get("suspend") or is_held_by_kueue(found):
                return result
            patch = {"metadata": {"uid": found.uid}, "spec": {"suspend": False}}
            body = await session.client.patch(
                TRAIN_JOBS, found.namespace, found.name, patch, patch_type=PatchType.MERGE
            )
            return result._replace(body=body)
    except BaseException:
        if found and not result.before:
            with anyio.CancelScope(shield=True):
                await delete_jobs(session, [found], lambda deleted: remark(f"{deleted}, since it lacked its folder"))
        raise


@contextmanager
def _terminating_like_ctrl_c() -> Iterator[None]:
    """Left to themselves, these signals would end the process with no clean-up."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
