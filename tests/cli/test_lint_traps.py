"""Jobs that the cluster accepts, and that would waste a night."""

import pytest

from tests.cli.test_lint import said, shared_memory
from tests.crds.cases import CONTAINER, JOB, WORKER, jax, mpi, patch, pytorch, runtime, trainjob

NODE = f"{JOB}.template.spec.containers.0"
MPI_WORKER = "spec.mpiReplicaSpecs.Worker.template.spec"
SCOPE = "shunter.dev/restart-scope"
EIGHT = {"spec.nprocPerNode": "8"}
EXIT_CODE = {f"{WORKER}.restartPolicy": "ExitCode"}


def annotated(key, value="job"):
    return {"metadata.annotations": {key: value}}


def runs(*words):
    return {f"{CONTAINER}.command": list(words)}


def script(text):
    return {f"{CONTAINER}.command": ["/bin/bash", "-ec"], f"{CONTAINER}.args": [text]}


def limited(name, amount=1):
    return {f"{CONTAINER}.resources.limits": {name: amount}} | shared_memory()


def with_gpus(count, pod_spec):
    return {f"{pod_spec}.containers.0.resources.limits": {"nvidia.com/gpu": count}, f"{pod_spec}.hostIPC": True}


def exit_code_rule(*values):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": list(values)}}
    policy = {f"{JOB}.podFailurePolicy.rules": [rule], f"{JOB}.template.spec.restartPolicy": "Never"}
    return runtime(policy | {f"{NODE}.command": ["torchrun", "train.py"]})


def namespace(annotations):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "annotations": annotations}}


MEANT = f"did you mean {SCOPE}?"
TRAPS = {
    **{
        f"annotation {key}": ([pytorch(annotated(key))], MEANT)
        for key in (
            *("shunter.io/restart-scope", "shunter/restart-scope", "shuntr.dev/restart_scope", "restart-scope"),
            *("Shunter.dev/restartScope", "shunter.dev.restart-scope", "shunter.kubeflow.org/restart-scope"),
        )
    },
    "prefix on a runtime": ([runtime(annotated("shunter.io/restart-scope"))], MEANT),
    "prefix on a namespace": ([pytorch(), namespace({"shunter.io/restart-scope": "job"})], MEANT),
    "setting as a label": ([pytorch({"metadata.labels": {SCOPE: "job"}})], "no effect as a label"),
    "setting on a pod template": (
        [pytorch({f"{WORKER}.template.metadata.annotations": {SCOPE: "job"}})],
        f"[Worker].template.metadata.annotations[{SCOPE}]: has no effect on a template",
    ),
    "setting on a runtime's template": (
        [runtime({"spec.template.metadata.annotations": {SCOPE: "job"}})],
        "in the TrainingRuntime's own annotations",
    ),
    "setting in a patch": (
        [
            runtime(),
            trainjob(
                {
                    "spec.runtimePatches": [patch()],
                    "spec.runtimePatches.0.trainingRuntimeSpec.template.metadata.annotations": {SCOPE: "job"},
                }
            ),
        ],
        "in the TrainJob's own annotations",
    ),
    "scope job without a limit": ([pytorch(annotated(SCOPE))], "nothing limits the restarts"),
    "scope job under Never": ([jax(annotated(SCOPE))], "under Never a crash fails the job"),
    "scope job without restarts": ([runtime(), trainjob(annotated(SCOPE))], "may not restart"),
    "inherited scope without restarts": ([runtime(annotated(SCOPE)), trainjob()], "may not restart"),
    "ExitCode, torchrun": ([pytorch(EXIT_CODE | runs("torchrun", "a.py"))], "Worker].restartPolicy: torchrun exits"),
    "ExitCode, its module": ([pytorch(EXIT_CODE | runs("python3", "-m", "torch.distributed.run"))], "use OnFailure"),
    "ExitCode, in a script": (
        [pytorch(EXIT_CODE | script("# it's ours\ncd /w && A=1 exec /opt/bin/torchrun \\\n a.py\n"))],
        "use OnFailure",
    ),
    "ExitCode, under the agent": (
        [
            pytorch(
                EXIT_CODE
                | runs("torchrun")
                | annotated("shunter.dev/silence-timeout", "5m")
                | {"spec.elasticPolicy": {}},
                Worker=2,
            )
        ],
        "use OnFailure",
    ),
    "a rule on a hidden exit code": ([exit_code_rule(42), trainjob()], "never sees exit code 42"),
    "no launcher": ([pytorch(EIGHT | runs("python", "train.py"))], "command: starts one process in each pod"),
    "no launcher in a script": (
        [pytorch(EIGHT | script("pip install x; python3.11 -u train.py 2>&1 | tee log"))],
        "the job counts on 8; unless train.py starts",
    ),
    "no launcher in a TrainJob": ([runtime(), trainjob({"spec.trainer.command": ["python", "a.py"]})], "gets no RANK"),
    "no launcher in an elastic job": (
        [pytorch(runs("python", "a.py") | {"spec.elasticPolicy": {}}, Worker=2)],
        "gets no RANK",
    ),
    "too many processes": ([pytorch(EIGHT | limited("nvidia.com/gpu", 4))], "has 4 GPUs for 8 processes"),
    "too many by a flag": (
        [pytorch(runs("torchrun", "--nproc_per_node", "2", "a.py") | limited("amd.com/gpu"))],
        "has 1 GPU for 2 processes",
    ),
    "too many in a TrainJob": (
        [runtime(with_gpus(2, f"{JOB}.template.spec")), trainjob({"spec.trainer.numProcPerNode": 4})],
        "has 2 GPUs for 4 processes",
    ),
    "too many slots": ([mpi({"spec.slotsPerWorker": 8} | with_gpus(4, MPI_WORKER))], "has 4 GPUs for 8 processes"),
    **{
        f"device {name}": ([pytorch(limited(name))], "did you mean nvidia.com/gpu?")
        for name in ("nvidia.com/gpus", "nvidia.com/GPU", "nvida.com/gpu", "nvidia.io/gpu", "nvidia/gpu")
    },
    "device in a TrainJob": (
        [runtime(), trainjob({"spec.trainer.resourcesPerNode.limits": {"google.com/tpus": 4}})],
        "did you mean google.com/tpu?",
    ),
    "device without a vendor": ([pytorch(limited("gpu"))], "a device has a name like nvidia.com/gpu"),
    "half a GPU": ([pytorch(limited("nvidia.com/gpu", "0.5"))], "in whole numbers"),
    "misspelt resource": ([pytorch(limited("cpus"))], "did you mean cpu?"),
}
SOUND = {
    "others' annotations": [pytorch({"metadata.annotations": {"a.io/restart-scope": "x", "profile": "x"}})],
    "a template copied from a pod": [pytorch({f"{WORKER}.template.metadata.labels": {"shunter.dev/attempt": "0"}})],
    "scope job with a limit": [pytorch(annotated(SCOPE) | {"spec.runPolicy.backoffLimit": 3})],
    "no restarts on purpose": [jax({"metadata.annotations": {SCOPE: "job", "shunter.dev/max-restarts": "0"}})],
    "ExitCode with a plain script": [pytorch(EXIT_CODE | runs("python", "train.py", "torchrun"))],
    "ExitCode with a code of the script's own": [pytorch(EXIT_CODE | script("torchrun a.py || exit 130"))],
    "a rule on torchrun's own end": [exit_code_rule(1, 137), trainjob()],
    "a launcher": [pytorch(EIGHT | runs("python", "-m", "torch.distributed.launch", "train.py"))],
    "a script before the launcher": [pytorch(EIGHT | script("python download.py\ntorchrun train.py"))],
    "a script that we cannot see": [pytorch(EIGHT | script("python download.py && ./run.sh"))],
    "an unfinished quote": [pytorch(EIGHT | script("python a.py 'b"))],
    "arguments to the image's entry point": [pytorch(EIGHT | {f"{CONTAINER}.args": ["python", "train.py"]})],
    "one node without a launcher": [
        runtime(),
        trainjob({"spec.trainer": {"numNodes": 1, "command": ["python", "a.py"]}}),
    ],
    "a flag that overrides the field": [
        pytorch(EIGHT | runs("torchrun", "--nproc-per-node=gpu") | limited("nvidia.com/gpu", 4))
    ],
    "as many GPUs as processes": [pytorch(EIGHT | limited("nvidia.com/gpu", 8))],
    **{
        f"device {name}": [pytorch(limited(name))]
        for name in (
            *("nvidia.com/gpumem", "nvidia.com/vgpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb", "arm.com/gpu"),
            *("amd.com/npu", "vpc.amazonaws.com/efa", "hugepages-2Mi", "gpu.intel.com/xe"),
        )
    },
}


@pytest.mark.parametrize(("bodies", "words"), TRAPS.values(), ids=TRAPS)
def test_trap_gets_one_warning(bodies, words):
    (only,) = said(*bodies)
    assert only.startswith("warning")
    assert words in only


@pytest.mark.parametrize("bodies", SOUND.values(), ids=SOUND)
def test_what_only_looks_like_a_trap_gets_no_finding(bodies):
    assert said(*bodies) == []
