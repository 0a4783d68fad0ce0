"""`make demo`: train examples/recovery in a sandbox, kill one of its ranks, and show what the recovery cost."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from shunter.cli.jobs.kustomizing import read_or_build
from shunter.sandbox.processes import free_port

EXAMPLE = Path(__file__).resolve().with_name("recovery")
SANDBOX_RUN = [Path(sys.executable).with_name("shunter"), "sandbox", "run", "--ignore-devices", "--timeout=10m", "-"]
VICTIM, KILL_AT_STEP = 1, 45


def narrate(text: str) -> None:
    click.secho(f"\n>>> {text}\n", bold=True, fg="magenta")


def read_example() -> str:
    objects = [manifest.body for manifest in read_or_build([str(EXAMPLE)], recursive=False)]
    [job] = (each for each in objects if each["kind"] == "PyTorchJob")
    # The sandbox's pods share this machine's ports, and the usual 23456 may be taken.
    master = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    master["ports"] = [{"name": "pytorchjob-port", "containerPort": free_port()}]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def relay_and_kill(log: Iterable[str]) -> None:
    """Show the pods' output, and kill the victim once. Pods are processes of this machine, so its pid is ours too."""
    pid, step, killed = 0, 0, False
    for line in log:
        click.echo(line, nl=False)
        if started := re.search(rf"rank {VICTIM} \(pid (\d+)\)", line):
            pid = int(started[1])
        elif progress := re.search(r"step (\d+)/", line):
            step = int(progress[1])
        if pid and step >= KILL_AT_STEP and not killed:
            narrate(f"kill -9 {pid}: rank {VICTIM} dies, as if it had run out of memory.")
            os.kill(pid, signal.SIGKILL)
            killed = True


@click.command()
def main() -> None:
    manifests = read_example()
    narrate(
        "Three ranks will train one model under a real Kubernetes control plane, as processes of this machine.\n"
        f">>> Each pod asks for a GPU, and runs without. At step {KILL_AT_STEP}, we kill rank {VICTIM}."
    )
    with subprocess.Popen(SANDBOX_RUN, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sandbox:
        assert sandbox.stdin
        assert sandbox.stdout
        with sandbox.stdin:
            sandbox.stdin.write(manifests)
        # The sandbox is the one to stop, and to clean up. Our log ends when it has.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: sandbox.send_signal(received))
        relay_and_kill(sandbox.stdout)
    if sandbox.returncode:
        raise SystemExit(sandbox.returncode)
    narrate(
        "The job kept its pods, and went on from its last checkpoint. The report above says what that cost.\n"
        ">>> Progress is reported every 2 s, so the last steps before the kill count as stalled, and not as redone.\n"
        ">>> Everything is stopped. To try a job of your own: .venv/bin/shunter sandbox run --ignore-devices FILE"
    )


if __name__ == "__main__":
    main()
