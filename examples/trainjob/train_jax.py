"""Sum one number from each JAX process. Run it on the jax-distributed runtime."""

import os

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize(
    coordinator_address=os.environ["JAX_COORDINATOR_ADDRESS"],
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
)
total = process_allgather(np.array(jax.process_index() + 1)).sum()
print(f"rank {jax.process_index()} of {jax.process_count()}: total {total}")
