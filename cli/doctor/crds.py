"""Whether the cluster's CRDs are those of this release."""

from collections.abc import AsyncIterator

from shunter.cli.doctor.cluster import CRDS, Cluster
from shunter.cli.doctor.findings import Finding, Status, listed, values_without
from shunter.controller.api.values import JsonObject
from shunter.controller.crds import all_crds
from shunter.controller.kinds.registry import KINDS

_UPGRADE = "`helm upgrade`, or `shunter crds | kubectl apply --server-side --force-conflicts -f -`"
_NEVER_DELETE = "Never delete a CRD: that deletes every object of its kind."


async def check_crds(cluster: Cluster) -> AsyncIterator[Finding]:
    kinds = await cluster.kinds()
    running = {kind for install in await cluster.installs() for kind in install.kinds}
    for ours in all_crds():
        name, kind = ours["metadata"]["name"], ours["spec"]["names"]["kind"]
        # The CRDs that are no kind of job are those of the runtimes, which go with TrainJob.
        job_kind = kind if kind in KINDS else "TrainJob"
        if job_kind not in kinds:
            continue
        if live := await cluster.find(CRDS, None, name):
            if finding := _compare(live, ours, job_kind, is_run=job_kind in running):
                yield finding
        elif not running:
            # Before the install a CRD is rightly absent, so it matters whether an install is hidden from the user.
            await cluster.require_all_deployments()
        elif job_kind in running:
            message = f"The CRD {name} is missing, so nobody can create a {kind}"
            yield Finding(Status.PROBLEM, "CRDMissing", message, f"Install it with {_UPGRADE}.")


def _compare(live: JsonObject, ours: JsonObject, job_kind: str, *, is_run: bool) -> Finding | None:
    name = ours["metadata"]["name"]
    served = {version["name"]: version for version in live["spec"]["versions"] if version["served"]}
    stored = next(version for version in ours["spec"]["versions"] if version["storage"])
    leave_it = f"To leave it to its owner, set {values_without([job_kind])}. {_NEVER_DELETE}"
    if live["metadata"].get("deletionTimestamp"):
        remedy = f"Save the objects that are left. Once the CRD has gone, install it again with {_UPGRADE}."
        return Finding(Status.PROBLEM, "CRDTerminating", f"The CRD {name} is being deleted, with its objects", remedy)
    if stored["name"] not in served:
        message = f"The CRD {name} is another project's: it serves {listed(served)}, and not {stored['name']}"
        return Finding(Status.PROBLEM, "CRDForeign", message, f"To take it over, follow docs/migrating.md. {leave_it}")
    if not _is_ours(served[stored["name"]], stored):
        # The operator leaves a kind off while its CRD would drop status.shunter. Runtimes have no status.
        is_off = is_run and ours["spec"]["names"]["kind"] in KINDS
        message = f"The CRD {name} is another project's" + (", so Shunter leaves the kind off" if is_off else "")
        remedy = f"Upgrade it in place: give Helm --take-ownership --force-conflicts. {leave_it}"
        return Finding(Status.PROBLEM if is_off else Status.WARNING, "CRDForeign", message, remedy)
    # A version besides the stored one may be left out on purpose, as MPIJob's v2beta1 is.
    if any(served.get(version["name"], version) != version for version in ours["spec"]["versions"]):
        message = f"The CRD {name} is from another release of Shunter than this command"
        remedy = f"If this command is the operator's release, upgrade the CRD with {_UPGRADE}."
        if len(served) < len(ours["spec"]["versions"]):
            remedy += " To go on serving MPIJob as v1 only, give `shunter crds` the flag --no-mpijob-v2beta1."
        return Finding(Status.WARNING, "CRDStale", message, remedy)
    return None


def _is_ours(live: JsonObject, ours: JsonObject) -> bool:
    """Judge by the schema. Labels prove nothing, since they stay when another project's CRD is applied over ours."""
    schema, our_schema = (version.get("schema", {}).get("openAPIV3Schema", {}) for version in (live, ours))
    if "status" in our_schema["properties"]:
        return "shunter" in schema.get("properties", {}).get("status", {}).get("properties", {})
    return any(rule in our_schema["x-kubernetes-validations"] for rule in schema.get("x-kubernetes-validations", ()))
