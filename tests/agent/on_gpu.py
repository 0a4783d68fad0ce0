"""Try the agent on a GPU, which no test can count on. Run `python -m tests.agent.on_gpu` with a CUDA build of torch.

Two ranks of NCCL share one card by posing as two hosts, and talk over loopback. Each attempt takes most of the card's
memory, so it cannot start unless the last one's is free.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from tests.agent.harness import Operator, Pod

GIB = 2**30
TRAIN = """
import os, signal, time
os.environ.update(NCCL_HOSTID="host-" + os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
import torch, torch.distributed as dist

signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"saved\\n"))
held = torch.empty(int(0.4 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda").fill_(1)
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
total = torch.ones(1, device="cuda")
dist.all_reduce(total)
os.write(1, f"sum {total.item()}\\n".encode())
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(total)
torch.cuda.synchronize()
"""
TORCHRUN = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"


def used_gib():
    free, total = torch.cuda.mem_get_info()
    return (total - free) / GIB


def reach_barrier(operator, attempt, idle):
    busy, began = used_gib(), time.monotonic()
    operator.direct(attempt, "wait", grace=1)
    # The memory is read at once, since a pause would give the driver time that a real restart does not.
    while operator.received("state")[-1] != {"attempt": attempt, "phase": "waiting"}:
        assert time.monotonic() < began + 60, "the barrier was not reached"
        time.sleep(0.001)
    left, seconds = used_gib() - idle, time.monotonic() - began
    print(f"attempt {attempt}: waiting after {seconds:.2f} s, with {left:.2f} of {busy - idle:.1f} GiB still in use")
    assert left < 0.1


def exercise(operator, pod, idle):
    for attempt in (1, 2, 3):
        operator.direct(attempt, "run")
        pod.wait_for_output("sum 2.0", count=2 * attempt)
        if attempt < 3:
            reach_barrier(operator, attempt + 1, idle)

    operator.direct(3, "checkpoint", checkpointSignal="SIGUSR1")
    operator.wait_for_state(checkpoint="signalled")
    pod.wait_for_output("saved")

    began = time.monotonic()
    operator.direct(3, "dump-stacks")
    stacks = operator.wait_for_state("stacks")["stacks"]
    places = [(stack["rank"], stack["state"], stack["frames"][-1]["code"]) for stack in stacks]
    print(f"stacks after {time.monotonic() - began:.2f} s: {places}")
    assert places == [(0, "answered", "torch.cuda.synchronize()"), (1, "answered", "time.sleep(600)")]
    reach_barrier(operator, 4, idle)
    operator.direct(4, "run")
    pod.wait_for_output("sum 2.0", count=8)


def main():
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, NCCL {torch.cuda.nccl.version()}")
    idle = used_gib()
    with tempfile.TemporaryDirectory() as name, closing(Operator(folder := Path(name))) as operator:
        (folder / "train.py").write_text(TRAIN)
        command = [sys.executable, *TORCHRUN.split(), "--local-addr=127.0.0.1", "train.py"]
        pod = Pod(folder, operator.url, command, ["--in-place"])
        try:
            exercise(operator, pod, idle)
        finally:
            pod.kill()
    print("all is well")


if __name__ == "__main__":
    main()
