"""A user's session with the kubeflow SDK. It runs in the SDK's own environment, and prints what it saw as JSON."""

import json
import sys

from kubeflow.trainer import CustomTrainer, KubernetesBackendConfig, TrainerClient


def train(go_file):
    import os
    import time

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    while not os.path.exists(go_file):  # noqa: PTH110
        time.sleep(0.1)
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: total {total.item()}")
    dist.destroy_process_group()


def main(kubeconfig, namespace, go_file):
    client = TrainerClient(KubernetesBackendConfig(config_file=kubeconfig, namespace=namespace))
    seen = {"runtimes": {runtime.name: runtime.trainer.framework for runtime in client.list_runtimes()}}
    name = client.train(trainer=CustomTrainer(func=train, func_args={"go_file": go_file}, num_nodes=2))

    running = client.wait_for_job_status(name, status={"Running"}, timeout=300, polling_interval=1)
    seen["running"] = {step.name: step.status for step in running.steps}
    # Training waits for this, so that it cannot end between two polls, and so that the log is followed live.
    open(go_file, "w").close()  # noqa: PTH123
    seen["followed"] = list(client.get_job_logs(name, follow=True))

    seen["final"] = client.wait_for_job_status(name, timeout=300, polling_interval=1).status
    seen["other_log"] = list(client.get_job_logs(name, step="node-1"))
    seen["events"] = [(event.involved_object_kind, event.reason) for event in client.get_job_events(name)]
    seen["listed"] = [(job.name == name, job.status, job.num_nodes) for job in client.list_jobs()]
    client.delete_job(name)
    seen["after_delete"] = [job.name for job in client.list_jobs()]
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
