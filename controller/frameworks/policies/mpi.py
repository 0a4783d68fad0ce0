"""Open MPI: a hostfile for the launcher, and one SSH key for it and its workers."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.pod_spec import append, container_named, env_vars, upsert
from shunter.controller.api.quantity import device_count
from shunter.controller.api.settings import NO_AGENT_UNDER_MPI
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks import ssh
from shunter.controller.frameworks.policies.policy import NODE, EnvVar, Overrides, Policy, Positive, StrictStruct
from shunter.informers.resources import CONFIG_MAPS, SECRETS

_LAUNCHER = "launcher"
_WORKERS = "node"
_KEYS = "mpi-ssh-auth"
_HOSTFILE = "mpi-hostfile"
_OPEN_MPI = ssh.Implementation.OPEN_MPI


def forwarding_variables(env: Sequence[EnvVar]) -> dict[str, str]:
    """Have mpirun hand these variables to its ranks. sshd gives a remote rank none of its container's."""
    # A field of the launcher's pod, such as its address, would be wrong for a rank in another pod.
    shared = (each for each in env if not {"fieldRef", "resourceFieldRef"} & (each.value_from or {}).keys())
    # Open MPI 4 stops at the first variable that is missing, as one from an optional Secret may be.
    ordered = sorted(shared, key=lambda each: each.value_from is not None)
    names = [each.name for each in ordered if not (each.name.startswith("OMPI_") or set(each.name) & set(",;*"))]
    if not names:
        return {}
    # Open MPI 4 refuses to run if the better known mca_base_env_list meets the user's own -x, which this list allows.
    # The second variable does the same for Open MPI 5, and its first two patterns are its default.
    return {
        "OMPI_MCA_mca_base_env_list_internal": ";".join(names),
        "PMIX_MCA_pmdl_ompi_include_envars": ",".join(["OMPI_*", "OPAL_*", *names]),
    }


class MpiSettings(StrictStruct, frozen=True):
    num_proc_per_node: Positive = 1
    mpi_implementation: Literal["OpenMPI"] = "OpenMPI"
    ssh_auth_mount_path: Annotated[str, Meta(min_length=1)] = "/root/.ssh"
    run_launcher_as_node: bool = False


class MpiPolicy(Policy):
    settings: MpiSettings
    settings_type = MpiSettings
    reserved = frozenset(ssh.launcher_variables(_OPEN_MPI, 1))
    ranks_by_index = False
    restrictions = (NO_AGENT_UNDER_MPI,)

    def size(self, role: str) -> int:
        training = self.training
        parallelism = training.roles[role].parallelism
        if role != _WORKERS or (parallelism and self._nodes() == 1 and not training.trainer.num_nodes):
            return parallelism or 1
        return self._nodes() - (1 if self._launcher_trains() else 0)

    def main_role(self) -> str | None:
        return _WORKERS if _WORKERS in self.training.roles and self.size(_WORKERS) else super().main_role()

    def overrides(self, role: str) -> Overrides:
        training = self.training
        if role not in (_LAUNCHER, _WORKERS) or role == training.trainer_role:
            return super().overrides(role)
        if role == _LAUNCHER:
            # The ranks get the job's variables from mpirun, so it needs them even if it is not the trainer.
            return Overrides(env=True)
        # mpirun starts the same program on every host, so workers that shared the launcher's image keep sharing it.
        images = (training.node_container(name).get("image") for name in (role, training.trainer_role))
        return Overrides(image=len(set(images)) == 1, env=True, resources=self.settings.run_launcher_as_node)

    def unused_fields(self) -> list[str]:
        used = {"numNodes": _WORKERS in self.training.roles, "numProcPerNode": _LAUNCHER in self.training.roles}
        return [name for name in super().unused_fields() if not used.get(name)]

    def configure(self, role: str, pod_spec: JsonObject) -> None:
        container = container_named(pod_spec, NODE)
        if role not in (_LAUNCHER, _WORKERS) or container is None:
            return
        upsert(pod_spec, "volumes", [self._key_volume()])
        upsert(
            container, "volumeMounts", [{"name": _KEYS, "mountPath": self.settings.ssh_auth_mount_path}], "mountPath"
        )
        if role == _LAUNCHER:
            items = [{"key": ssh.HOSTFILE, "path": ssh.HOSTFILE, "mode": 0o444}]
            hostfile = {"name": _HOSTFILE, "configMap": {"name": self._object_name(_HOSTFILE), "items": items}}
            upsert(pod_spec, "volumes", [hostfile])
            upsert(container, "volumeMounts", [{"name": _HOSTFILE, "mountPath": ssh.CONFIG_FOLDER}], "mountPath")
            upsert(container, "env", env_vars(ssh.launcher_variables(_OPEN_MPI, self._slots())))
            present = {variable["name"] for variable in container["env"]}
            forwarding = forwarding_variables(self.training.trainer.env)
            defaults = ssh.open_mpi_5_variables(container, trains=self._launcher_trains())
            defaults |= {name: value for name, value in forwarding.items() if name not in present}
            append(container, "env", env_vars(defaults))
            if self._launcher_trains() and self.training.named_before_ready:
                upsert(pod_spec, "initContainers", [self._name_waiter(container)])

    def added_init_containers(self, role: str) -> Sequence[str]:
        return [ssh.NAME_WAITER] if role == _LAUNCHER else []

    def _name_waiter(self, launcher: JsonObject) -> JsonObject:
        """The job's image and resources reach the launcher's container only after this."""
        image = self.training.trainer.image if self.overrides(_LAUNCHER).image else ""
        final = launcher | {"image": image or launcher.get("image"), "resources": self.resources(_LAUNCHER)}
        return ssh.name_waiter(final, self.training.address(_LAUNCHER))

    def dependent_objects(self) -> Sequence[DependentObject]:
        return [
            DependentObject(
                resource=resource, name=self._object_name(suffix), render=render, lifetime=Lifetime.WITH_JOB
            )
            for resource, suffix, render in ((SECRETS, _KEYS, ssh.new_key), (CONFIG_MAPS, _HOSTFILE, self._hostfile))
        ]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        training = self.training
        missing = [role for role in (_LAUNCHER, _WORKERS) if not training.node_container(role)]
        if missing and self._nodes() > 1 and (self.settings.run_launcher_as_node or _WORKERS in missing):
            yield Problem(
                "spec.trainer.numNodes",
                f"must be 1: the runtime has no role {missing[0]!r} with a container named {NODE!r}",
            )

    def _nodes(self) -> int:
        return self.training.trainer.num_nodes or self.training.runtime_nodes or 1

    def _launcher_trains(self) -> bool:
        return self.settings.run_launcher_as_node and _LAUNCHER in self.training.roles

    def _slots(self) -> int:
        if asked := self.training.trainer.num_proc_per_node:
            return asked
        if self.settings.num_proc_per_node > 1:
            return self.settings.num_proc_per_node
        return (
            device_count(self.resources(self.main_role()))
            or device_count(self.resources(self.training.trainer_role))
            or 1
        )

    def _object_name(self, suffix: str) -> str:
        return f"{self.training.job}-{suffix}"

    def _hostfile(self) -> JsonObject:
        hosts = (
            self.training.address(name, replica, index)
            for name, role in self.training.roles.items()
            if name == _WORKERS or (name == _LAUNCHER and self._launcher_trains())
            for replica in range(role.replicas)
            for index in range(self.size(name))
        )
        return {"data": {ssh.HOSTFILE: ssh.hostfile(_OPEN_MPI, hosts, self._slots())}}

    def _key_volume(self) -> JsonObject:
        items = ssh.key_files(0o600 if self.settings.ssh_auth_mount_path.startswith("/root/") else 0o640)
        return {"name": _KEYS, "secret": {"secretName": self._object_name(_KEYS), "defaultMode": 0o400, "items": items}}
