"""Fit a linear model with Paddle's collectives, under `paddle.distributed.launch`.

Each worker's data bears on one weight only, so the model comes out right only if all of them take part.
"""

import numpy as np
import paddle
from paddle import distributed

distributed.init_parallel_env()
rank, size = distributed.get_rank(), distributed.get_world_size()
truth = np.arange(1.0, size + 1, dtype="float32")
features = paddle.to_tensor(np.outer(np.linspace(-1, 1, 32), np.eye(size)[rank]), dtype="float32")
targets = features @ paddle.to_tensor(truth)

weights = paddle.create_parameter([size], "float32", default_initializer=paddle.nn.initializer.Constant(0))
optimizer = paddle.optimizer.SGD(learning_rate=1.0, parameters=[weights])
for _ in range(30):
    ((features @ weights - targets) ** 2).mean().backward()
    distributed.all_reduce(weights.grad)
    optimizer.step()
    optimizer.clear_grad()

np.testing.assert_allclose(weights.numpy(), truth, atol=1e-3)
print(f"rank {rank} of {size} learned", [round(float(weight), 2) for weight in weights.numpy()])
