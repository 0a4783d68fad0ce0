"""Run the framework on standard input with released names alone, and print the pods that it configures."""

import json
import sys
from types import SimpleNamespace

from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.controller.frameworks.registry import FRAMEWORKS


def configured_pods(example):
    roles = {
        name: Role(
            name=name,
            replicas=2,
            restart_policy=example.default_restart_policy,
            template={},
            main_container=example.main_container,
            port=example.port.number,
        )
        for name in example.role_names
    }
    # The types of the other fields have no released name, so the example gets a job's name and nothing more.
    ref = SimpleNamespace(name="train", namespace="default")
    framework = example(Workload(ref=ref, spec=None, roles=roles, settings=None, context=None, selector_of=str))
    for role in roles.values():
        for index in range(role.replicas):
            spec = {"containers": [{"name": role.main_container}]}
            framework.configure_pod(role, index, spec)
            yield {"name": framework.pod_name(role, index), "master": framework.is_master(role, index), "spec": spec}


if __name__ == "__main__":
    exec(sys.stdin.read(), {"__name__": "example"})
    [example] = [each for each in Framework.__subclasses__() if each.__module__ == "example"]
    resources = [each.resource().plural for each in (*FRAMEWORKS, example)]
    print(json.dumps({"resources": resources, "pods": list(configured_pods(example))}))
