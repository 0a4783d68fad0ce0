"""Jobs whose command does not start the processes that the job counts on, or hides how they ended."""

from collections.abc import Iterator, Sequence

from shunter.cli.checks.commands import commands_of, lone_script, processes_asked_by, runs_torchrun
from shunter.cli.checks.pods import RolePod, written_roles
from shunter.controller.api.description import Job
from shunter.controller.api.quantity import device_count
from shunter.controller.api.values import JsonObject, Problem, counted, parse_count, shorten
from shunter.controller.kinds.trainjob.kind import TrainJob
from shunter.controller.kinds.trainjob.names import role_of

_HIDES_EXIT_CODES = "torchrun exits with 1 however a worker ended"
_OWN_EXIT_CODES = range(2, 126)
"""A shell and the signals have the codes above these."""


def process_warnings(body: JsonObject, job: Job, pods: Sequence[RolePod]) -> Iterator[Problem]:
    for pod in pods:
        commands = _training_commands(pod)
        yield from _torch_warnings(pod, commands)
        # A command after torchrun may give the container another exit code.
        if commands and runs_torchrun(commands[-1]):
            yield from _exit_code_warnings(body, job, pod)
    yield from _slot_warnings(body, pods)


def _training_commands(pod: RolePod) -> list[list[str]]:
    """The agent puts its own words and `--` before the user's."""
    container = pod.main_container
    if pod.has_agent:
        container = container | {"command": container["command"][container["command"].index("--") + 1 :]}
    return commands_of(container)


def _variables(pod: RolePod) -> dict[str, str]:
    return {each["name"]: each.get("value", "") for each in pod.main_container.get("env", ())}


def _gpus(pod: RolePod) -> int:
    return device_count(pod.main_container.get("resources"))


def _torch_warnings(pod: RolePod, commands: list[list[str]]) -> Iterator[Problem]:
    variables = _variables(pod)
    asked = next(filter(None, map(processes_asked_by, filter(runs_torchrun, commands))), None)
    processes = parse_count(asked or variables.get("PET_NPROC_PER_NODE")) or 1
    if "PET_NNODES" in variables and (script := lone_script(commands)):
        advice = f"unless {shorten(script, 100)} starts its ranks itself, run it with torchrun"
        meets_by_torchrun = "RANK" not in variables and variables.keys() & {"PET_MASTER_ADDR", "PET_RDZV_ENDPOINT"}
        if processes > 1:
            message = f"starts one process in each pod, and the job counts on {processes}; {advice}"
            yield pod.at_main_container("command", message)
        elif meets_by_torchrun and variables["PET_NNODES"] not in ("1", "1:1"):
            yield pod.at_main_container("command", f"gets no RANK, so each pod would train alone; {advice}")
    if processes > (gpus := _gpus(pod)) > 0:
        yield pod.at_main_container("resources", _too_few_gpus(gpus, processes))


def _slot_warnings(body: JsonObject, pods: Sequence[RolePod]) -> Iterator[Problem]:
    """mpirun starts a rank for each slot. A TrainJob's number is settled by its policy, which tells the launcher."""
    told = (parse_count(_variables(pod).get("OMPI_MCA_orte_set_default_slots")) for pod in pods)
    slots = body["spec"].get("slotsPerWorker") or next(filter(None, told), 1)
    for pod in pods:
        is_worker = pod.group.name == "Worker" or role_of(pod.group.name) == "node"
        if is_worker and slots > (gpus := _gpus(pod)) > 0:
            yield pod.at_main_container("resources", _too_few_gpus(gpus, slots))


def _too_few_gpus(gpus: int, processes: int) -> str:
    return (
        f"has {counted(gpus, 'GPU')} for {processes} processes, and NCCL lets no two ranks share one; make them equal"
    )


def _exit_code_warnings(body: JsonObject, job: Job, pod: RolePod) -> Iterator[Problem]:
    if not isinstance(job, TrainJob):
        replica_map, key = written_roles(body)[pod.group.name]
        if body["spec"][replica_map][key].get("restartPolicy") == "ExitCode":
            message = f"{_HIDES_EXIT_CODES}, and under ExitCode that is final, so no crash is retried; use OnFailure"
            yield Problem(f"{pod.role_path}.restartPolicy", message)
        return
    watched = (None, pod.group.main_container)
    for rule in job.roles[role_of(pod.group.name)].group_spec.pod_failure_policy.rules:
        codes = rule.on_exit_codes
        hidden = codes.values.intersection(_OWN_EXIT_CODES) if codes and codes.container_name in watched else None
        if hidden:
            message = f"{_HIDES_EXIT_CODES}, so the runtime's podFailurePolicy never sees exit code {min(hidden)}"
            yield pod.at_main_container("command", message)
