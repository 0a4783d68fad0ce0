"""Fit a linear model on data that is sharded over JAX processes.

Each process's data bears on one weight only, so the model comes out right only if all of them take part.
"""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rank, size = int(os.environ["PROCESS_ID"]), int(os.environ["NUM_PROCESSES"])
jax.distributed.initialize(f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}", size, rank)

truth = np.arange(1.0, size + 1, dtype="float32")
own_features = np.outer(np.linspace(-1, 1, 32), np.eye(size)[rank]).astype("float32")
by_rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
features = jax.make_array_from_process_local_data(by_rows, own_features)
targets = jax.make_array_from_process_local_data(by_rows, own_features @ truth)


@jax.jit
def step(weights, features, targets):
    return weights - size * jax.grad(lambda weights: ((features @ weights - targets) ** 2).mean())(weights)


weights = np.zeros(size, dtype="float32")
for _ in range(30):
    weights = np.asarray(step(weights, features, targets))

np.testing.assert_allclose(weights, truth, atol=1e-3)
print(f"rank {rank} of {size} learned", [round(float(weight), 2) for weight in weights])
