"""Data-parallel training with nothing but Python's standard library, so that it can be tried without a download.

A network with one hidden layer learns a sine wave. Each rank computes the gradient on samples of its own, and all
apply the mean. The samples depend only on the step and the rank, so a run that resumes from a checkpoint ends with the
very same weights as one that was never stopped. STEP_SECONDS stands in for the time that a real model's step takes.
"""

import hashlib
import json
import math
import os
import random
import sys
import time
from array import array
from multiprocessing.connection import Client, Listener
from pathlib import Path

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
CHECKPOINT = Path(os.environ["CHECKPOINT"])
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.2"))
STEPS, CHECKPOINT_EVERY, PRINT_EVERY = 100, 25, 5
HIDDEN_UNITS, BATCH_SIZE, LEARNING_RATE = 12, 32, 0.05


class Group:
    """The ranks, each connected to rank 0 at the address that the operator gives them."""

    def __init__(self) -> None:
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if RANK == 0:
            with Listener(address, backlog=WORLD_SIZE) as listener:
                self.peers = [listener.accept() for _ in range(WORLD_SIZE - 1)]
            return
        while True:
            try:
                self.peers = [Client(address)]
                return
            except OSError:
                time.sleep(0.05)  # Rank 0 does not listen yet.

    def mean(self, values: list[float]) -> list[float]:
        if RANK != 0:
            self.peers[0].send_bytes(array("d", values))
            return list(array("d", self.peers[0].recv_bytes()))
        parts = [values, *(array("d", peer.recv_bytes()) for peer in self.peers)]
        # fsum is exact, so the order in which the ranks connected makes no difference.
        means = [math.fsum(column) / WORLD_SIZE for column in zip(*parts, strict=True)]
        for peer in self.peers:
            peer.send_bytes(array("d", means))
        return means


def loss_and_gradient(weights: list[float], step: int) -> list[float]:
    """Return the mean squared error, followed by its gradient. Each hidden unit has a slope, a bias and a scale."""
    samples = random.Random(step * WORLD_SIZE + RANK)
    slopes, biases, scales = weights[0::3], weights[1::3], weights[2::3]
    loss, gradient = 0.0, [0.0] * len(weights)
    for _ in range(BATCH_SIZE):
        x = samples.uniform(-math.pi, math.pi)
        hidden = [math.tanh(slope * x + bias) for slope, bias in zip(slopes, biases, strict=True)]
        error = sum(scale * value for scale, value in zip(scales, hidden, strict=True)) - math.sin(x)
        loss += error**2 / BATCH_SIZE
        for unit, value in enumerate(hidden):
            inner = scales[unit] * (1 - value**2)
            for offset, derivative in enumerate((inner * x, inner, value)):
                gradient[3 * unit + offset] += 2 * error * derivative / BATCH_SIZE
    return [loss, *gradient]


def load() -> tuple[int, list[float]]:
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        return state["step"], state["weights"]
    initial = random.Random(0)
    return 0, [initial.uniform(-1, 1) for _ in range(3 * HIDDEN_UNITS)]


def save(step: int, weights: list[float]) -> None:
    """Replace the checkpoint in one step, so that a rank that dies while writing leaves the last one whole."""
    unfinished = CHECKPOINT.with_suffix(".new")
    unfinished.write_text(json.dumps({"step": step, "weights": weights}))
    unfinished.replace(CHECKPOINT)


def train() -> None:
    done, weights = load()
    group = Group()
    print(f"rank {RANK} (pid {os.getpid()}) starts after step {done}", flush=True)
    for step in range(done + 1, STEPS + 1):
        time.sleep(STEP_SECONDS)
        loss, *gradient = group.mean(loss_and_gradient(weights, step))
        weights = [weight - LEARNING_RATE * slope for weight, slope in zip(weights, gradient, strict=True)]
        saves = RANK == 0 and step % CHECKPOINT_EVERY == 0
        if saves:
            save(step, weights)
        if RANK == 0 and (step == done + 1 or step % PRINT_EVERY == 0):
            print(f"step {step}/{STEPS}: loss {loss:.4f}{' (checkpoint)' if saves else ''}", flush=True)
    print(f"rank {RANK} ends with weights {hashlib.sha256(array('d', weights)).hexdigest()[:16]}")


if __name__ == "__main__":
    try:
        train()
    except (EOFError, ConnectionError):
        sys.exit(f"rank {RANK}: connection closed by peer")
