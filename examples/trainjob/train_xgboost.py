"""Train on the xgboost-distributed runtime. Node n alone holds the rows from which the model can learn f(n) = n * n."""

import os
import socket
import time
from contextlib import suppress

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

task, workers, port = (int(os.environ[f"DMLC_{name}"]) for name in ("TASK_ID", "NUM_WORKER", "TRACKER_PORT"))

# XGBoost looks a name up only once, and a pod's name takes a moment to reach DNS.
address = None
while address is None:
    with suppress(socket.gaierror):
        address = socket.gethostbyname(os.environ["DMLC_TRACKER_URI"])
    time.sleep(0.5)

if task == 0:
    tracker = RabitTracker(workers, address, port, sortby="task")
    tracker.start()

settings = {"dmlc_tracker_uri": address, "dmlc_tracker_port": port, "dmlc_task_id": f"{task:05}", "dmlc_retry": 20}
with xgboost.collective.CommunicatorContext(**settings):
    model = xgboost.train({"nthread": 1}, xgboost.DMatrix([[task]] * 50, label=[task * task] * 50), num_boost_round=40)

squares = model.inplace_predict(np.arange(workers)[:, None])
print(f"rank {task} of {workers}: squares", [round(float(square)) for square in squares])
if task == 0:
    tracker.wait_for()
