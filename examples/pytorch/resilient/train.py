"""Training that loses no step to a planned stop. It only prints its progress. The model is in ../resumable."""

import signal
import threading

import torch
from resumable import CHECKPOINT_EVERY, STEPS, Training
from torch import distributed

# The handler only takes a note, since the signal may arrive in the middle of a step.
signalled = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: signalled.set())


def any_rank_was_signalled() -> bool:
    """The signal reaches the ranks at slightly different times, so they vote, and all stop after the same step."""
    vote = torch.tensor(int(signalled.is_set()))  # With NCCL, put it on the rank's GPU.
    distributed.all_reduce(vote, distributed.ReduceOp.MAX)
    return bool(vote)


def train() -> None:
    training, stopping = Training(), False
    while training.step < STEPS and not stopping:
        loss = training.take_step()
        stopping = any_rank_was_signalled()
        if training.rank == 0:
            print(f"step {training.step}/{STEPS}: loss {loss:.4f}", flush=True)
            if stopping or training.step % CHECKPOINT_EVERY == 0:
                training.save()
    # An exit tells Shunter that the save is done, so no rank exits before it is.
    distributed.barrier()
    print(f"rank {training.rank} {'stops' if stopping else 'ends'} with weights {training.fingerprint()}")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train()
    distributed.destroy_process_group()
