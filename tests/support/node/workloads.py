"""Jobs for tests of the operator itself."""

from tests.support.jobs import V1_KINDS, pytorch_job
from tests.support.node.images import BUSYBOX_IMAGE
from tests.support.waiting import wait_for

UNTIL_TOLD = "trap exit TERM; until [ -e /tmp/finish ]; do sleep 0.5; done"

# Each rank sees other data, so the weights agree at the end only if gradients really crossed between the pods.
TRAINING = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(dist.get_world_size(), 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
sample = torch.eye(dist.get_world_size())[[dist.get_rank()]]
step, finish = 0, torch.zeros(1)
while step < 100 or not finish:
    optimizer.zero_grad()
    (model(sample) - dist.get_rank() - 1).square().mean().backward()
    optimizer.step()
    step += 1
    if step == 100:
        print("training", flush=True)
    time.sleep(0.5 if step > 100 else 0)
    finish.fill_(os.path.exists("/tmp/finish"))
    dist.broadcast(finish, 0)
print("weights", [round(weight, 2) for weight in model.module.weight[0].tolist()], flush=True)
dist.barrier()
dist.destroy_process_group()
"""


def templates(job):
    return [role["template"] for role in job["spec"][V1_KINDS[job["kind"]][0]].values()]


def in_shell(job, script=UNTIL_TOLD):
    """Make every pod of a v1 job run a shell script."""
    for template in templates(job):
        template["spec"]["containers"][0].update(image=BUSYBOX_IMAGE, command=["sh", "-c", script])
    return job


def shell_job(namespace, name, script=UNTIL_TOLD, *, workers=1, **fields):
    return in_shell(pytorch_job(name, namespace=namespace, workers=workers, **fields), script)


def training_job(namespace, name, *, workers):
    """Trains until `finish` is called. Rank r teaches weight r to be r + 1."""
    job = pytorch_job(name, namespace=namespace, workers=workers, restart_policy="Never")
    for template in templates(job):
        template["spec"]["containers"][0]["command"] = ["python", "-c", TRAINING]
        namespace.cluster.with_python(template)
    return job


def spread_over_nodes(job):
    """Give each node that takes pods an equal share of a v1 job's."""
    for template in templates(job):
        spread_pods(template, job["metadata"]["name"])
    return job


def spread_pods(template, group):
    label = {"example.com/spread": group}
    constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": label},
    }
    template.setdefault("metadata", {}).setdefault("labels", {}).update(label)
    template["spec"]["topologySpreadConstraints"] = [constraint]
    return template


def running_pods(namespace, count):
    """Wait for them, and return what tells a restarted pod or container from the same one."""

    def running():
        pods = namespace.pods()
        assert [pod["status"]["phase"] for pod in pods.values()] == ["Running"] * count
        return {
            name: (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"])
            for name, pod in pods.items()
        }

    # Long enough for a named cluster to pull PyTorch's image.
    return wait_for(running, f"{count} running pods", timeout=600)


def finish(namespace, pod):
    # The container may end before the exec does, which then fails.
    namespace.kubectl.run("exec", pod, "--", "touch", "/tmp/finish")
