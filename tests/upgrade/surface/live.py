"""What shows only against a cluster: exit codes, the keys of `-o json` and `-o yaml`, metrics and routes."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import yaml
from prometheus_client.parser import text_string_to_metric_families

from shunter.sandbox.processes import Process
from tests.support.jobs import pytorch_job
from tests.upgrade.deployment import Deployment
from tests.upgrade.json_paths import leaves
from tests.upgrade.training import Training, gang_job, runtime, runtime_job

# The values of these labels depend on what happened in the run.
INCIDENTAL_LABELS = ("job_namespace", "job_node", "method", "code", "resource", "reason", "le")


@dataclass(frozen=True)
class LiveSurface:
    exit_codes: dict[str, int]
    output_keys: set[str]
    metrics: set[str]
    routes: set[str]


class CommandLine:
    def __init__(self, version, namespace, folder):
        self._folder = folder
        self._program = version.shunter
        kubeconfig = namespace.cluster.kubeconfig_for(namespace.cluster.control_plane.token, str(namespace))
        self._env = {**os.environ, "KUBECONFIG": str(kubeconfig)}

    def run(self, line, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [self._program, *line.split()]
        return subprocess.run(command, env=self._env, cwd=self._folder, text=True, timeout=120, check=False, **streams)

    def start_waiting(self, job):
        """Start `shunter wait`, and return its process once it has found the job."""
        log = self._folder / f"wait-{job.name}.log"
        process = Process("shunter wait", [self._program, "wait", job.name], log, env=self._env)
        process.wait_until(lambda: "Running" in log.read_text(), f"shunter wait to find {job.name}")
        return process


def observe(version, namespace, folder):
    """Run a version's operator with jobs in several states, and see what it and its commands show of them."""
    with Deployment(namespace, folder) as deployment:
        deployment.roll_out(version)
        jobs = stage_jobs(namespace, folder)
        commands = CommandLine(version, namespace, folder)
        keys = output_keys(commands)
        codes = exit_codes(commands, jobs)
        operator = deployment.operator
        routes = {path for path in ("/healthz", "/readyz") if operator.probe(path) == 200}
        metrics = metric_names(operator.metrics())
        return LiveSurface(codes | {"run, then SIGTERM": operator.stop()}, keys, metrics, routes)


def stage_jobs(namespace, folder):
    namespace.create(runtime(retries=1, namespace=namespace))
    manifests = [gang_job(name, retries=0, namespace=namespace) for name in ("succeeded", "failed", "deleted")]
    manifests.append(runtime_job("running", namespace=namespace))
    jobs = {manifest["metadata"]["name"]: Training(namespace, manifest) for manifest in manifests}
    for job in jobs.values():
        job.wait_until_running()
    jobs["succeeded"].finish()
    # This code stands for SIGKILL, so the failure names a signal too.
    jobs["failed"].crash(137)
    jobs["running"].wait_until_running(without=jobs["running"].crash())
    jobs["running"].report(40)
    assert [jobs[name].wait_for_outcome() for name in ("succeeded", "failed")] == ["Succeeded", "Failed"]

    files = {
        "sound": [gang_job("gang", retries=1), runtime(retries=1), runtime_job("train")],
        "doubtful": [pytorch_job(restart_policy="Always")],
        "invalid": [pytorch_job(settings={"restart-scope": "nonsense"})],
    }
    for name, objects in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump_all(objects))
    return jobs


def output_keys(commands):
    def keys(line):
        result = commands.run(line)
        assert result.stdout, f"shunter {line}: {result.stderr}"
        data = json.loads(result.stdout) if "json" in line else list(yaml.safe_load_all(result.stdout))
        for path, value in leaves(data):
            key = "".join("[]" if isinstance(step, int) else f".{step}" for step in path)
            yield f"{line}: {key}"
            if value not in (None, [], {}):
                yield f"{line}: {key} as {type(value).__name__}"

    lines = ["list -o json", "list -o yaml", "why failed -o json", "why running -o yaml"]
    lines += ["lint invalid.yaml -o json", "render sound.yaml -o json"]
    with ThreadPoolExecutor(2) as pool:
        return set().union(*pool.map(lambda line: set(keys(line)), lines))


def exit_codes(commands, jobs):
    lines = [
        *("wait succeeded", "wait failed", "wait running --timeout 1s", "wait absent", "wait --no-such-flag"),
        *("why failed", "logs failed", "suspend failed", "submit invalid.yaml"),
        *("lint doubtful.yaml", "lint doubtful.yaml --strict", "lint invalid.yaml", "render invalid.yaml"),
        *("run -leader-elect=false -help", "run --no-such-flag", "run --kubeconfig absent"),
    ]
    with ThreadPoolExecutor(2) as pool:
        codes = dict(zip(lines, pool.map(lambda line: commands.run(line).returncode, lines), strict=True))

    with commands.start_waiting(jobs["deleted"]) as deleted, commands.start_waiting(jobs["running"]) as interrupted:
        jobs["deleted"].namespace.delete("PyTorchJob", "deleted")
        interrupted.send_signal(signal.SIGINT)
        codes |= {"wait, then deletion": deleted.wait(90), "wait, then Ctrl-C": interrupted.wait(90)}

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed_pipe:
        return codes | {"list, into a closed pipe": commands.run("list", stdout=closed_pipe).returncode}


def metric_names(text):
    names = set()
    for family in text_string_to_metric_families(text):
        if family.type == "counter":  # It may have no series yet, as when no node has failed.
            names.add(f"{family.name}_total as a counter")
        for sample in family.samples:
            names.add(f"{sample.name} as a {family.type}")
            for label, value in sample.labels.items():
                names.add(f"{sample.name}{{{label}}}")
                if label not in INCIDENTAL_LABELS:
                    names.add(f"{sample.name}{{{label}={value}}}")
    return names
