"""Runs in a pod, around the resilient example's train.py: keeps a journal of its steps, and has faults on demand.

Both go through the shared volume, so they outlive pods and reach a node that is cut off. See `SharedFolder`.
"""

import inspect
import json
import os
import runpy
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import resumable
from torch import distributed

SHARED = resumable.CHECKPOINT.parent
RANK = int(os.environ["RANK"])
ATTEMPT = int(os.environ.get("SHUNTER_ATTEMPT", "0"))
COLLECTIVE_TIMEOUT = timedelta(seconds=int(os.environ.get("COLLECTIVE_TIMEOUT_SECONDS", "1800")))


def note(event, **details):
    entry = {"event": event, "rank": RANK, "attempt": ATTEMPT, "pid": os.getpid(), "time": time.time(), **details}
    with (SHARED / "journal").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def is_ordered(fault):
    """An order is used up when it is carried out."""
    try:
        (SHARED / f"{fault}-{RANK}").unlink()
    except FileNotFoundError:
        return False
    note(fault)
    return True


def deadlock():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire(blocking=True)


def init_process_group(backend, original=distributed.init_process_group):
    note("rendezvous")
    if is_ordered("miss-rendezvous"):
        deadlock()
    original(backend, timeout=COLLECTIVE_TIMEOUT)


def take_step(training, original=resumable.Training.take_step):
    if is_ordered("kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    if is_ordered("stop"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if is_ordered("deadlock"):
        deadlock()
    loss = original(training)
    note("step", step=training.step, weights=training.fingerprint())
    time.sleep(float((SHARED / "pace").read_text()))
    return loss


def save(training, original=resumable.Training.save):
    was_signalled = inspect.currentframe().f_back.f_locals["stopping"]
    if was_signalled and is_ordered("slow-save"):
        time.sleep(3600)
    original(training)


distributed.init_process_group = init_process_group
resumable.Training.take_step, resumable.Training.save = take_step, save
runpy.run_path(str(Path(__file__).with_name("train.py")), run_name="__main__")
