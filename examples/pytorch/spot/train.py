"""DDP training that may be stopped at any moment, and still ends with the very same weights.

A checkpoint holds all the state there is, and each batch depends only on the step and the rank. STEP_SECONDS stands in
for the time that a real model's step would take.
"""

import hashlib
import json
import os
import ssl
import time
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

import torch
from torch import distributed, nn

STEPS, CHECKPOINT_EVERY = 200, 5
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.3"))
CHECKPOINT = Path(os.environ.get("CHECKPOINT", "/checkpoints/latest.pt"))


def batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(step * distributed.get_world_size() + rank)
    features = torch.randn(32, 4, generator=generator)
    return features, features.sin().sum(dim=1, keepdim=True)


def save(state: dict[str, object]) -> None:
    """Replace the checkpoint in one step, so that a pod that dies while writing leaves the last one whole."""
    unfinished = CHECKPOINT.with_suffix(".new")
    with unfinished.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(CHECKPOINT)


def report(step: int, loss: float) -> None:
    """Tell Shunter how far we are. The step makes each report differ from the last, which is what progress means."""
    if not (url := os.environ.get("KUBEFLOW_TRAINER_SERVER_URL")):
        return
    status = {
        "lastUpdatedTime": datetime.now(UTC).isoformat(timespec="seconds"),
        "progressPercentage": 100 * step // STEPS,
        "metrics": [{"name": "step", "value": str(step)}, {"name": "loss", "value": f"{loss:.4f}"}],
    }
    try:
        token = Path(os.environ["KUBEFLOW_TRAINER_SERVER_TOKEN"]).read_text()
        body = json.dumps({"trainerStatus": status}).encode()
        request = urllib.request.Request(url, body, {"Authorization": f"Bearer {token}"})
        trust = ssl.create_default_context(cafile=os.environ["KUBEFLOW_TRAINER_SERVER_CA_CERT"])
        urllib.request.urlopen(request, timeout=3, context=trust).close()
    except OSError as error:
        print(f"step {step} was not reported: {error}")  # Training must not depend on the operator.


def fingerprint(model: nn.Module) -> str:
    return hashlib.sha256(nn.utils.parameters_to_vector(model.parameters()).detach().numpy()).hexdigest()[:16]


def train() -> None:
    rank = distributed.get_rank()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    # Without this option DDP regroups the gradients after a process's first step, so a resumed run would round its
    # sums differently. Real training can do without being equal to the last bit.
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    print(f"attempt {os.environ.get('SHUNTER_ATTEMPT', 0)}: rank {rank} (pid {os.getpid()}) starts after step {done}")

    for step in range(done + 1, STEPS + 1):
        features, targets = batch(step, rank)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(parallel(features), targets)
        loss.backward()
        optimizer.step()
        if rank == 0 and step % CHECKPOINT_EVERY == 0:
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            print(f"step {step}: loss {loss.item():.4f}, weights {fingerprint(model)}")
            report(step, loss.item())
        time.sleep(STEP_SECONDS)
    distributed.barrier()
    print(f"rank {rank} ends with weights {fingerprint(model)}")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train()
    distributed.destroy_process_group()
