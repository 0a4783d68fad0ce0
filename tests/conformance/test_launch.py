"""`launch` trains a real model: on real kubelets, and in the sandbox."""

import os
import random
import subprocess

from tests.cli.commands import PROGRAMS
from tests.launch.folders import write
from tests.support.runtimes import chart_runtimes, namespaced, pod_templates

TRAINING = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
weight = torch.zeros(1, requires_grad=True)
for _ in range(30):
    (gradient,) = torch.autograd.grad((weight - 2 * dist.get_rank()) ** 2, weight)
    dist.all_reduce(gradient)
    weight.data -= float(sys.argv[2]) * gradient
print(f"weight {weight.item():.2f}")
dist.destroy_process_group()
"""


def test_local_trains_on_two_nodes_with_no_cluster(tmp_path):
    command = [
        PROGRAMS / "shunter",
        "launch",
        "--local",
        "--nodes=2",
        "--gpus=8",
        "--queue=q",
        "train.py",
        "--l",
        "0.1",
    ]
    env = os.environ | {"KUBECONFIG": os.devnull}
    run = subprocess.run(command, cwd=write(tmp_path, {"train.py": TRAINING}), env=env, capture_output=True, text=True)
    assert (run.returncode, run.stdout.count("weight 1.00")) == (0, 2), run.stdout + run.stderr


def test_the_folder_is_unpacked_for_a_user_who_is_not_root_on_a_read_only_root(built_in, namespace, tmp_path):
    runtime = namespaced(chart_runtimes()["torch-distributed"])
    template = built_in.with_python(pod_templates(runtime)["node"])
    template["spec"]["containers"][0]["securityContext"] = {"readOnlyRootFilesystem": True}
    namespace.create(runtime)
    checks = "print('found', os.getuid(), os.path.getsize('weights'), sys.argv[3])"
    write(tmp_path, {"train.py": f"{TRAINING}\n{checks}", "weights": random.Random(0).randbytes(1_500_000)})

    flags = ["--kubeconfig", built_in.kubeconfig, "-n", namespace, "--nodes=2", "--run-as-user=1000", "--timeout=4m"]
    command = [PROGRAMS / "shunter", "launch", *flags, "--set=max-restarts=0", "train.py", "--l", "0.1", "$(HOME) $$"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (run.returncode, run.stdout.count("weight 1.00")) == (0, 2), run.stdout + run.stderr
    assert run.stdout.count("found 1000 1500000 $(HOME) $$\n") == 2, run.stdout
