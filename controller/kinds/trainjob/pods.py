"""Renders a TrainJob's pods: first what a role's pods share, then each pod's identity."""

from hashlib import sha1

from shunter.controller.api.description import PodRevision
from shunter.controller.api.gang import priority_of
from shunter.controller.api.kind import Context
from shunter.controller.api.owned_objects import AGENT_ANNOTATION, KIND_LABEL, POSITION_LABEL
from shunter.controller.api.pod_spec import all_containers, append, container_named, env_vars, field_env, upsert
from shunter.controller.api.settings import JobSettings
from shunter.controller.api.values import JsonObject, deep_copy
from shunter.controller.frameworks.policies.policy import INDEX_KEY, NODE, plain_env
from shunter.controller.kinds.agent_injection import inject_agent
from shunter.controller.kinds.progress_injection import inject_status_server
from shunter.controller.kinds.trainjob.dependents import claim_volumes
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole
from shunter.controller.kinds.trainjob.names import JOBSET
from shunter.controller.kinds.trainjob.pod_group import PodGroup

_INDEX_VARIABLE = "JOB_COMPLETION_INDEX"


class PodRenderer:
    """Does no work until a pod is wanted, and then a role's share of it once."""

    def __init__(self, layout: Layout, pod_group: PodGroup | None, settings: JobSettings, context: Context) -> None:
        self._settings = settings
        self._layout = layout
        self._pod_group = pod_group
        self._context = context
        self._endpoint = context.status_endpoint
        self._templates: dict[str, JsonObject] = {}

    def render(self, role: RuntimeRole, replica: int, index: int, revision: PodRevision) -> JsonObject:
        if role.name not in self._templates:
            self._templates[role.name] = self._template(role)
        pod = deep_copy(self._templates[role.name])
        ref = self._layout.ref
        group = f"{ref.name}-{role.name}-{replica}"
        identity = self._jobset_identity(role, replica, revision)
        labels = {"batch.kubernetes.io/job-name": group, "job-name": group, KIND_LABEL: ref.kind}
        if role.group_spec.completion_mode == "Indexed":
            identity[INDEX_KEY] = str(index)
            pod["spec"]["hostname"] = f"{group}-{index}"
            pod["metadata"]["labels"].pop(POSITION_LABEL, None)
        else:
            labels[POSITION_LABEL] = str(index)
        pod["metadata"]["labels"] |= identity | labels
        pod["metadata"]["annotations"] |= identity
        if self._endpoint and self._settings.needs_agent and role.name == self._layout.runtime.trainer_role:
            inject_agent(pod, NODE, ref, self._settings, self._endpoint, revision)
        return pod

    def _jobset_identity(self, role: RuntimeRole, replica: int, revision: PodRevision) -> dict[str, str]:
        ref = self._layout.ref
        roles = [entry.spec for entry in self._layout.roles.values()]
        earlier = roles[: list(self._layout.roles).index(role.name)]
        family = role.spec.group_name
        key = f"{ref.namespace}/{ref.name}-{role.name}-{replica}"
        values = {
            "jobset-name": ref.name,
            "jobset-uid": ref.uid,
            "replicatedjob-name": role.name,
            "replicatedjob-replicas": role.spec.replicas,
            "job-index": replica,
            "global-replicas": sum(entry.replicas for entry in roles),
            "job-global-index": sum(entry.replicas for entry in earlier) + replica,
            "group-name": family,
            "group-replicas": sum(entry.replicas for entry in roles if entry.group_name == family),
            "job-group-index": sum(entry.replicas for entry in earlier if entry.group_name == family) + replica,
            "job-key": sha1(key.encode(), usedforsecurity=False).hexdigest(),
            "restart-attempt": revision.attempt,
            "coordinator": self._layout.coordinator,
        }
        return {JOBSET + name: str(value) for name, value in values.items() if value is not None}

    def _template(self, role: RuntimeRole) -> JsonObject:
        """The order matters: where two of these steps set the same field, the later one wins."""
        layout = self._layout
        spec = deep_copy(role.template["spec"])
        metadata = {key: dict(role.template["metadata"].get(key, {})) for key in ("labels", "annotations")}
        # A template that was copied from a live pod may claim an agent that this pod does not get.
        metadata["annotations"].pop(AGENT_ANNOTATION, None)

        if layout.policy.follows_user_env():
            self._add_trainer_env(role, spec)
        layout.policy.configure(role.name, spec)
        if self._endpoint and role.name == layout.runtime.trainer_role:
            inject_status_server(spec, layout.ref, self._endpoint)
        self._apply_initializer(role, spec)
        self._apply_trainer(role, spec)
        append(spec, "volumes", claim_volumes(layout, spec))
        if self._pod_group:
            self._pod_group.mark(role, metadata)
        # A priority may be negative, but a label's value cannot begin with a minus sign.
        if (priority := priority_of(self._context, spec)) is not None and priority >= 0:
            metadata["labels"][f"{JOBSET}priority"] = str(priority)

        spec["restartPolicy"] = "Never" if spec.get("restartPolicy") == "Never" else "OnFailure"
        if layout.template.network.enable_dns_hostnames:
            spec["subdomain"] = layout.subdomain
        if role.group_spec.completion_mode == "Indexed":
            for container in all_containers(spec):
                if all(variable["name"] != _INDEX_VARIABLE for variable in container.get("env", ())):
                    append(container, "env", [field_env(_INDEX_VARIABLE, f"metadata.labels['{INDEX_KEY}']")])
        return {"metadata": metadata, "spec": spec}

    def _apply_initializer(self, role: RuntimeRole, spec: JsonObject) -> None:
        step = role.spec.step
        initializer, container = self._layout.spec.initializers().get(step), container_named(spec, step)
        if initializer is None or container is None:
            return
        if initializer.storage_uri:
            upsert(container, "env", env_vars({"STORAGE_URI": initializer.storage_uri}))
        upsert(container, "env", plain_env(initializer.env))
        if initializer.secret_ref:
            append(container, "envFrom", [{"secretRef": {"name": initializer.secret_ref.name}}])

    def _apply_trainer(self, role: RuntimeRole, spec: JsonObject) -> None:
        container = container_named(spec, NODE)
        if container is None:
            return
        policy, trainer = self._layout.policy, self._layout.spec.trainer
        overrides = policy.overrides(role.name)
        if overrides.image and trainer.image:
            container["image"] = trainer.image
        if overrides.command:
            replacements = {"command": policy.command(), "args": trainer.args}
            container |= {key: words for key, words in replacements.items() if words is not None}
        if resources := policy.resources(role.name):
            container["resources"] = resources
        self._add_trainer_env(role, spec)

    def _add_trainer_env(self, role: RuntimeRole, spec: JsonObject) -> None:
        policy, container = self._layout.policy, container_named(spec, NODE)
        if container is not None and policy.overrides(role.name).env:
            allowed = [variable for variable in self._layout.spec.trainer.env if variable.name not in policy.reserved]
            upsert(container, "env", plain_env(allowed))
