"""Fit a linear model while workers come and go.

`torchrun` starts this script afresh whenever the set of workers changes. Each pod keeps a checkpoint, and the one that
has come furthest hands its state to the rest. Each shard of the data bears on one weight only, and the shards are dealt
out among the ranks, so the model comes out right only if all of them take part.

It trains for ten minutes, or until /state/stop appears in any pod.
"""

import time
from pathlib import Path

import torch
from torch import distributed

SHARDS, STEPS, STEP_SECONDS = 3, 6000, 0.1
CHECKPOINT, STOP = Path("/state/checkpoint"), Path("/state/stop")

distributed.init_process_group("gloo")
rank, size = distributed.get_rank(), distributed.get_world_size()
truth = torch.arange(1.0, SHARDS + 1)
features = torch.kron(torch.eye(SHARDS)[rank::size].contiguous(), torch.linspace(-1, 1, 32).unsqueeze(1))
targets = features @ truth

states = [None] * size
distributed.all_gather_object(states, torch.load(CHECKPOINT) if CHECKPOINT.exists() else (0, torch.zeros(SHARDS)))
first_step, weights = max(states, key=lambda state: state[0])
print(f"rank {rank} of {size} starts at step {first_step}")

for step in range(first_step, STEPS):
    weights.requires_grad_()
    (gradient,) = torch.autograd.grad(((features @ weights - targets) ** 2).sum() / 32, weights)
    stop = torch.tensor(int(STOP.exists()))
    distributed.all_reduce(gradient)
    distributed.all_reduce(stop)
    weights = (weights - gradient).detach()
    torch.save((step + 1, weights), CHECKPOINT.with_suffix(".new"))
    CHECKPOINT.with_suffix(".new").replace(CHECKPOINT)
    if stop:
        break
    time.sleep(STEP_SECONDS)

torch.testing.assert_close(weights, truth, atol=1e-3, rtol=0)
print(f"rank {rank} of {size} learned", [round(weight, 2) for weight in weights.tolist()])
distributed.destroy_process_group()
