"""DDP training that may be stopped at any moment, and still ends with the very same weights.

A checkpoint holds all the state there is, and each batch depends only on the step and the rank. STEP_SECONDS stands in
for the time that a real model's step would take.
"""

import hashlib
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn

STEPS = int(os.environ.get("STEPS", "200"))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.3"))
CHECKPOINT_EVERY = int(os.environ.get("CHECKPOINT_EVERY", "5"))
CHECKPOINT = Path(os.environ.get("CHECKPOINT", "/checkpoints/latest.pt"))


class Training:
    """It resumes from the checkpoint, if there is one. `step` is the last step that is done."""

    def __init__(self) -> None:
        self.rank, self.step = distributed.get_rank(), 0
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.02, momentum=0.9)
        if CHECKPOINT.exists():
            state = torch.load(CHECKPOINT)
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step = state["step"]
        # Without this option DDP regroups the gradients after a process's first step, so a resumed run would round its
        # sums differently. Real training can do without being equal to the last bit.
        self.parallel = nn.parallel.DistributedDataParallel(self.model, find_unused_parameters=True)
        attempt = os.environ.get("SHUNTER_ATTEMPT", "0")
        print(f"attempt {attempt}: rank {self.rank} (pid {os.getpid()}) starts after step {self.step}")

    def take_step(self) -> float:
        """Return the loss."""
        time.sleep(STEP_SECONDS)
        self.step += 1
        generator = torch.Generator().manual_seed(self.step * distributed.get_world_size() + self.rank)
        features = torch.randn(32, 4, generator=generator)
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.parallel(features), features.sin().sum(dim=1, keepdim=True))
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def save(self) -> None:
        """Replace the checkpoint in one step, so that a pod that dies while writing leaves the last one whole."""
        unfinished = CHECKPOINT.with_suffix(".new")
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "step": self.step}
        with unfinished.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(CHECKPOINT)

    def fingerprint(self) -> str:
        weights = nn.utils.parameters_to_vector(self.model.parameters())
        return hashlib.sha256(weights.detach().numpy()).hexdigest()[:16]
