"""Fit a small network on all ranks together. docs/tutorial.md runs this script."""

import argparse
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--checkpoint", type=Path, help="Resume from this file, and save to it every ten steps.")
args = parser.parse_args()

distributed.init_process_group("gloo")
rank, done = distributed.get_rank(), 0
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

if args.checkpoint and args.checkpoint.exists():
    saved = torch.load(args.checkpoint)
    model.load_state_dict(saved["model"])
    done = saved["step"]
print(f"rank {rank} (pid {os.getpid()}) starts after step {done}")

for step in range(done + 1, args.steps + 1):
    time.sleep(0.5)  # A real model's step would take a while.
    features = torch.randn(32, 4)
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(features), features.sum(dim=1, keepdim=True))
    loss.backward()
    optimizer.step()
    if rank == 0:
        print(f"step {step}/{args.steps}: loss {loss:.4f}")
        if args.checkpoint and step % 10 == 0:
            # A rename is atomic, so a rank that dies while it saves leaves the last checkpoint whole.
            torch.save({"model": model.state_dict(), "step": step}, args.checkpoint.with_suffix(".new"))
            args.checkpoint.with_suffix(".new").replace(args.checkpoint)

distributed.destroy_process_group()
