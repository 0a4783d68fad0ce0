"""One pod of each of a job's roles, as the user wrote it and as the operator would create it."""

from collections.abc import Iterator
from dataclasses import dataclass

from shunter.controller.api.description import Group, Job, ReplicaId
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import AGENT_ANNOTATION
from shunter.controller.api.pod_spec import container_named
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.frameworks.registry import FRAMEWORKS
from shunter.controller.kinds.trainjob.kind import TrainJob
from shunter.controller.kinds.trainjob.layout import replace_node_resources
from shunter.controller.planning.rendering import CreatePod, Renderer


@dataclass(frozen=True, slots=True)
class RolePod:
    group: Group
    written: JsonObject
    """The template, before the operator has added anything."""
    rendered: JsonObject
    role_path: str | None = None
    """None for a TrainJob, whose pod is merged from the runtime and the job, so that a field has no one path."""

    @property
    def main_container(self) -> JsonObject:
        return container_named(self.rendered["spec"], self.group.main_container) or {}

    @property
    def has_agent(self) -> bool:
        return AGENT_ANNOTATION in self.rendered["metadata"].get("annotations", {})

    def locate(self, problem: Problem) -> Problem:
        """Turn a path within the pod into one within the job."""
        if self.role_path:
            return Problem(f"{self.role_path}.template.{problem.path}", problem.message)
        return Problem("", f"in the pods of {self.group.name}, {problem}")

    def at_main_container(self, field: str, message: str) -> Problem:
        index = self.rendered["spec"]["containers"].index(self.main_container)
        return self.locate(Problem(f"spec.containers[{index}].{field}", message))


def role_pods(body: JsonObject, job: Job, options: Options) -> Iterator[RolePod]:
    """`body` conforms to its schema, and `job` has no problems. A role's last pod has its longest names."""
    renderer, roles = Renderer(job, options), written_roles(body)

    def render(group: Group) -> JsonObject:
        return renderer.render(CreatePod(ReplicaId(group.name, group.size - 1)))[1]

    groups = {group.name: group for group in job.groups if group.size}
    if isinstance(job, TrainJob):
        for role in (role for role in job.roles.values() if role.pod_count):
            group = groups[role.group_names()[-1]]
            pod = render(group)
            # The resources of the trainer's container are the user's too, though they come from the job.
            resources = (container_named(pod["spec"], NODE) or {}).get("resources", {})
            yield RolePod(
                group, role.template | {"spec": replace_node_resources(role.template["spec"], resources)}, pod
            )
        return
    for name, group in groups.items():
        replica_map, key = roles[name]
        template = body["spec"][replica_map][key]["template"]
        yield RolePod(group, template, render(group), f"spec.{replica_map}[{key}]")


def written_roles(body: JsonObject) -> dict[str, tuple[str, str]]:
    """Return the replica map of each of a v1 job's roles and its key there, by the role's proper name."""
    roles = {}
    for framework in FRAMEWORKS:
        proper = {name.lower(): name for name in framework.role_names}
        for key in body["spec"].get(framework.replica_map, ()):
            roles[proper.get(key.lower(), key)] = (framework.replica_map, key)
    return roles


def containers_by_path(spec: JsonObject) -> dict[str, JsonObject]:
    return {
        f"spec.{section}[{index}]": container
        for section in ("containers", "initContainers")
        for index, container in enumerate(spec.get(section, ()))
    }
