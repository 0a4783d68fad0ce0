"""Grow one XGBoost model from rows that are spread over the pods.

Each pod has the rows for one value of the feature, so the model comes out right only if all of them take part.
"""

import os
import socket
import time

import numpy as np
import xgboost
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

rank, size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))


def resolve(host):
    """The Master's name appears in DNS only once its pod has an address."""
    for _ in range(300):
        try:
            return socket.gethostbyname(host)
        except socket.gaierror:
            time.sleep(1)
    raise SystemExit(f"{host} does not resolve")


master = resolve(os.environ["MASTER_ADDR"])
if rank == 0:
    tracker = RabitTracker(n_workers=size, host_ip=master, port=port, sortby="task")
    tracker.start()

with CommunicatorContext(dmlc_tracker_uri=master, dmlc_tracker_port=port, dmlc_task_id=f"{rank:05}", dmlc_retry=20):
    rows = xgboost.DMatrix(np.full((100, 1), rank), label=np.full(100, rank + 1.0))
    model = xgboost.train({"eta": 0.5, "nthread": 1}, rows, num_boost_round=30)

learned = model.inplace_predict(np.arange(size).reshape(-1, 1))
np.testing.assert_allclose(learned, np.arange(1.0, size + 1), atol=1e-3)
print(f"rank {rank} of {size} learned", [round(float(value), 2) for value in learned])
if rank == 0:
    tracker.wait_for()
