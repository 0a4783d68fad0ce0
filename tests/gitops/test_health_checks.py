"""The health checks for Argo CD and Flux, on jobs whose status the real operator wrote.

The Lua runs in Lua 5.1, the version that Argo CD implements. The CEL runs in the API server, with Flux's CEL library.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from shunter.controller.crds import all_crds
from shunter.controller.kinds.registry import KINDS
from shunter.informers.resources import CONFIG_MAPS, Resource
from shunter.sandbox.admin import RefusedError
from tests.support.jobs import LEADING_ROLES, outcome, train_job, training_runtime, v1_job
from tests.support.waiting import wait_for

GITOPS = Path(__file__).parents[2] / "gitops"
ARGO_CD_PATCH, FLUX_PATCH = GITOPS / "argocd-cm.yaml", GITOPS / "flux-health-checks.yaml"
SCRIPTS = yaml.safe_load(ARGO_CD_PATCH.read_text())["data"]
EXPRESSIONS = yaml.safe_load(FLUX_PATCH.read_text())[0]["value"]
POLICIES, BINDINGS = (
    Resource("admissionregistration.k8s.io/v1", kind, plural, namespaced=False)
    for kind, plural in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
)
SERVED = [
    replace(KINDS[kind].resource, api_version=f"{crd['spec']['group']}/{version['name']}")
    for crd in all_crds()
    if (kind := crd["spec"]["names"]["kind"]) in KINDS
    for version in crd["spec"]["versions"]
]


def script_key(resource):
    return f"resource.customizations.health.{resource.group_kind.group}_{resource.kind}"


def argo_cd_health(resource, job):
    """Run the script with the job as `obj`, and without the libraries that Argo CD leaves closed."""
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(job, recursive=True)
    lua.execute("getmetatable('').__index = nil; string, math, io, debug, coroutine, python = nil")
    return dict(lua.execute(SCRIPTS[script_key(resource)]))


@pytest.fixture
def flux_health(cluster):
    """Have an admission policy refuse the dry run of a job's deletion, with Flux's verdict as its message."""

    def verdict(entry):
        # Flux makes each top-level field a variable. In both forms, reading one that is absent is an error.
        order = {"inProgress": "InProgress", "failed": "Failed", "current": "Current"}
        chain = "".join(f"({entry[name]}) ? '{status}' : " for name, status in order.items())
        return re.sub(r"(?<![\w.'])(metadata|status)\b", r"oldObject.\1", chain) + "'InProgress'"

    def health(resource, job):
        try:
            cluster.api.delete(resource, job["metadata"]["namespace"], job["metadata"]["name"], dryRun="All")
        except RefusedError as error:
            return str(error).rpartition("denied request: ")[2]
        return None

    by_kind = "".join(f"oldObject.kind == '{each['kind']}' ? ({verdict(each)}) : " for each in EXPRESSIONS)
    groups = sorted({resource.group_kind.group for resource in SERVED})
    rule = {"apiGroups": groups, "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["*"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "dry-run", "expression": "request.dryRun"}],
        "validations": [{"expression": "false", "messageExpression": f"{by_kind}'no entry'", "message": "an error"}],
    }
    binding = {"policyName": "flux", "validationActions": ["Deny"]}
    cluster.api.create(POLICIES, None, {"metadata": {"name": "flux"}, "spec": policy})
    cluster.api.create(BINDINGS, None, {"metadata": {"name": "flux"}, "spec": binding})
    yield health
    cluster.api.delete(BINDINGS, None, "flux")
    cluster.api.delete(POLICIES, None, "flux")


def manifest(resource, name, namespace, **fields):
    if resource.kind == "TrainJob":
        return train_job(name, nodes=1, runtime="health", namespace=namespace, **fields)
    roles = {LEADING_ROLES[resource.kind] or "Worker": 1} | ({"Worker": 1} if resource.kind == "MPIJob" else {})
    job = v1_job(resource.kind, name, roles, namespace=namespace, restart_policy="Never", backoff_limit=0, **fields)
    return job | {"apiVersion": resource.api_version}


def test_every_kind_shows_each_stage_of_its_life(operated_manual, manual_namespace, flux_health):
    namespace = operated_manual
    namespace.create(training_runtime("health", namespace=namespace, backoff_limit=0))

    def name_of(resource, fate):
        return f"{resource.kind.lower()}-{resource.api_version.rpartition('/')[2]}-{fate}"

    def expect(fate, is_there, argo_cd, flux, where=namespace):
        for resource in SERVED:
            name = name_of(resource, fate)
            job = wait_for(lambda: is_there(job := where.get(resource, name)) and job, f"{name}: {argo_cd}")  # noqa: B023
            health = argo_cd_health(resource, job)
            assert (name, health["status"], flux_health(resource, job)) == (name, argo_cd, flux)
            assert health["message"]

    def in_phase(phase):
        return lambda job: job.get("status", {}).get("shunter", {}).get("phase") == phase

    def play_pods(fate, exit_code, is_there):
        """A launcher may come only after its workers have started, so pods are played as they appear."""
        played = set()

        def all_there():
            for name in {name for name in namespace.pods() if f"-{fate}-" in name} - played:
                namespace.set_pod_status(name, None if name.startswith("mpijob") and "worker" in name else exit_code)
                played.add(name)
            return all(is_there(namespace.get(resource, name_of(resource, fate))) for resource in SERVED)

        wait_for(all_there, f"the jobs that {fate}")

    for resource in SERVED:
        unseen = manual_namespace.create(manifest(resource, name_of(resource, "new"), manual_namespace), resource)
        namespace.create(manifest(resource, name_of(resource, "win"), namespace, suspend=True), resource)
        namespace.create(manifest(resource, name_of(resource, "lose"), namespace), resource)
    wait_for(lambda: flux_health(resource, unseen), "the policy to take effect")

    expect("new", lambda job: "status" not in job, "Progressing", "InProgress", manual_namespace)
    expect("win", in_phase("Suspended"), "Suspended", "InProgress")
    expect("lose", in_phase("Waiting"), "Progressing", "InProgress")

    for resource in SERVED:
        resume = KINDS[resource.kind].suspension_patch(suspend=False)
        namespace.patch(resource, name_of(resource, "win"), {"spec": resume})
    play_pods("win", None, in_phase("Running"))
    expect("win", in_phase("Running"), "Progressing", "InProgress")

    play_pods("win", 0, outcome)
    expect("win", outcome, "Healthy", "Current")
    play_pods("lose", 1, outcome)
    expect("lose", outcome, "Degraded", "Failed")


def test_each_kind_has_one_check():
    resources = [kind.resource for kind in KINDS.values()]

    assert sorted(SCRIPTS) == sorted(map(script_key, resources))
    assert sorted((each["apiVersion"], each["kind"]) for each in EXPRESSIONS) == sorted(
        (resource.api_version, resource.kind) for resource in resources
    )


def test_kubectl_adds_the_scripts_and_keeps_the_other_settings(manual_namespace):
    manual_namespace.create({"metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}}, CONFIG_MAPS)

    manual_namespace.kubectl("patch", "configmap", "argocd-cm", "--patch-file", ARGO_CD_PATCH)

    assert manual_namespace.get(CONFIG_MAPS, "argocd-cm")["data"] == SCRIPTS | {"url": "kept"}


def test_both_files_work_as_patches_for_kustomize(cluster, tmp_path):
    flux = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "jobs"}}
    argo_cd = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}}
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all([flux | {"spec": {"wait": True}}, argo_cd]))
    for patch in (ARGO_CD_PATCH, FLUX_PATCH):
        (tmp_path / patch.name).write_text(patch.read_text())
    patches = [{"path": ARGO_CD_PATCH.name}, {"path": FLUX_PATCH.name, "target": {"name": "jobs"}}]
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": ["objects.yaml"], "patches": patches}))

    built = {each["kind"]: each for each in yaml.safe_load_all(cluster.kubectl("kustomize", tmp_path))}

    assert built["ConfigMap"]["data"] == SCRIPTS | {"url": "kept"}
    assert built["Kustomization"]["spec"] == {"wait": True, "healthCheckExprs": EXPRESSIONS}
