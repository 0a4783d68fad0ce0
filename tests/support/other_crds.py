"""Small CRDs under the names of other projects' CRDs, for tests of what the cluster serves."""

from shunter.sandbox.admin import CRDS, RefusedError
from tests.support.waiting import wait_for

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def crd(group, version, kind, spec=ANYTHING):
    """Without a `spec`, it is a stub: the API server drops the spec of each object."""
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "properties": {"spec": spec} if spec else {}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


KUEUE = crd("kueue.x-k8s.io", "v1beta2", "Workload")
JOBSET = crd("jobset.x-k8s.io", "v1alpha2", "JobSet", {"type": "object", "properties": {"replicatedJobs": ANYTHING}})


def remove_crd(api, name):
    """Delete a CRD, and wait until discovery no longer lists it."""
    plural, _, group = name.partition(".")
    paths = [f"/apis/{group}/{version['name']}" for version in api.get(CRDS, None, name)["spec"]["versions"]]

    def is_listed(path):
        try:
            return any(each["name"] == plural for each in api.request("GET", path)["resources"])
        except RefusedError as error:
            return error.status != 404

    api.delete(CRDS, None, name)
    wait_for(lambda: not api.find(CRDS, None, name) and not any(map(is_listed, paths)), f"the CRD {name} to go")
