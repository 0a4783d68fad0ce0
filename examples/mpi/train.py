"""Fit a linear model with MPI's all-reduce.

Each rank's data bears on one weight only, so the model comes out right only if all of them take part.
"""

import socket
from statistics import mean

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
truth = [float(number) for number in range(1, size + 1)]
samples = [(x / 16, truth[rank] * x / 16) for x in range(-16, 17)]

weights = [0.0] * size
for _ in range(30):
    gradient = [0.0] * size
    gradient[rank] = mean(2 * (weights[rank] * x - y) * x for x, y in samples)
    weights = [weight - world.allreduce(part) for weight, part in zip(weights, gradient, strict=True)]

learned = [round(weight, 2) for weight in weights]
assert learned == truth, learned
print(f"rank {rank} of {size} learned {learned} on {socket.gethostname()}")
