"""Training that saves at intervals and reports its progress. The model is in ../resumable."""

import json
import os
import ssl
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

from resumable import CHECKPOINT_EVERY, STEPS, Training
from torch import distributed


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


def train() -> None:
    training = Training()
    while training.step < STEPS:
        loss = training.take_step()
        if training.rank == 0 and training.step % CHECKPOINT_EVERY == 0:
            training.save()
            print(f"step {training.step}: loss {loss:.4f}, weights {training.fingerprint()}")
            report(training.step, loss)
    distributed.barrier()
    print(f"rank {training.rank} ends with weights {training.fingerprint()}")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train()
    distributed.destroy_process_group()
