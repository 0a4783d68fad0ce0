"""Fit a linear model with MultiWorkerMirroredStrategy, which reads TF_CONFIG.

Each worker's data bears on one weight only, so the model comes out right only if all of them take part.
"""

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, size = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
truth = np.arange(1.0, size + 1, dtype="float32")
features = np.outer(np.linspace(-1, 1, 32), np.eye(size)[rank]).astype("float32")
targets = features @ truth

with strategy.scope():
    weights = tf.Variable(tf.zeros(size), aggregation=tf.VariableAggregation.SUM)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.linalg.matvec(features, weights) - targets))
    # An update of a mirrored variable is summed over all workers.
    weights.assign_sub(tape.gradient(loss, weights))


train = tf.function(lambda: strategy.run(step))
for _ in range(30):
    train()

np.testing.assert_allclose(weights.numpy(), truth, atol=1e-3)
print(f"rank {rank} of {size} learned", [round(float(weight), 2) for weight in weights.numpy()])
