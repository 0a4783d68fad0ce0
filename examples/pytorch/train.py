"""Teach a small network to tell two spirals apart, with DistributedDataParallel on CPUs.

Start it with plain `torchrun`: the operator's variables tell it where the other replicas are.
"""

import hashlib
import math

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 200
BATCH_SIZE = 128
REPORT_EVERY = 20


def spirals(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    arm = torch.randint(2, (count,))
    radius = 0.1 + torch.rand(count)
    angle = 2 * math.pi * radius + math.pi * arm
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points + 0.02 * torch.randn(count, 2), arm


def fingerprint(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters())
    return hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest()[:16]


def main() -> None:
    distributed.init_process_group("gloo")
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    # Each rank sees different data, so the weights stay equal only if the gradients are really shared.
    torch.manual_seed(rank)
    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    for step in range(STEPS + 1):
        points, arms = spirals(BATCH_SIZE)
        loss = nn.functional.cross_entropy(model(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % REPORT_EVERY == 0:
            total = loss.detach().clone()
            distributed.all_reduce(total)
            if rank == 0:
                print(f"step {step:3}  loss {total.item() / world_size:.4f}")

    print(f"rank {rank} of {world_size} ended with weights {fingerprint(model)}")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
