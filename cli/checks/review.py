"""All the offline checks of a set of manifests, and the jobs that come out of them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import Literal
from unicodedata import normalize

from shunter.cli.checks.admission import lone_runtime_problems, lone_trainjob_problems, metadata_problems
from shunter.cli.checks.annotations import misplaced_settings, misspelt_settings
from shunter.cli.checks.collisions import collision_errors
from shunter.cli.checks.pods import role_pods
from shunter.cli.checks.schema import conform
from shunter.cli.checks.warnings import job_warnings
from shunter.cli.manifests.manifest import Manifest, printable
from shunter.controller.api.description import Job
from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.api.options import Options
from shunter.controller.api.setting_layers import error_in
from shunter.controller.api.settings import annotation_path, settings_in
from shunter.controller.api.values import JsonObject, Problem, deep_copy, shorten
from shunter.controller.crds import all_crds
from shunter.controller.crds.core import core
from shunter.controller.crds.schema import Schema
from shunter.controller.kinds.registry import KINDS
from shunter.controller.kinds.trainjob.runtime import read_runtime
from shunter.informers.resources import NAMESPACES, Resource

MAX_PROBLEMS = 100
"""Reported for one object, of each sort."""
PLACEHOLDER_UID = "00000000-0000-0000-0000-000000000000"
PLACEHOLDER_ENDPOINT = StatusEndpoint(
    base_url="https://kubeflow-trainer-controller-manager.kubeflow-system.svc:10443", ca="(the operator's CA)"
)
_GENERATED_SUFFIX = "xxxxx"

Severity = Literal["error", "warning"]
ReferenceKey = tuple[str, str | None, str]
"""An object's kind, namespace and name."""
References = Mapping[ReferenceKey, JsonObject]


@dataclass(frozen=True, slots=True)
class Finding:
    file: str
    line: int
    severity: Severity
    message: str
    subject: str = ""
    path: str = ""

    def __str__(self) -> str:
        parts = (f"{self.file}:{self.line}" if self.line else self.file, self.severity, self.subject, self.path)
        return printable(": ".join(filter(None, (*parts, self.message))))


@dataclass(slots=True)
class Review:
    """One manifest of one of our kinds, or of another kind if something is wrong with its text."""

    manifest: Manifest
    stored: JsonObject | None = None
    """As the API server would store it; None if its kind or its metadata is unusable."""
    job: Job | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def report(self, severity: Severity, problems: Iterable[Problem]) -> None:
        for problem in islice(problems, MAX_PROBLEMS):
            self._add(severity, self.manifest.line_of(problem.path), problem.message, problem.path)

    def report_new_errors(self, problems: Iterable[Problem]) -> None:
        """The operator repeats much of what the schema checks. A field is reported once."""
        known = [_steps(finding.path) for finding in self.findings if finding.severity == "error"]
        paths = ((problem, _steps(problem.path)) for problem in problems)
        self.report("error", (p for p, path in paths if not any(map(path.startswith, known))))

    def report_remarks(self) -> None:
        for line, message in self.manifest.remarks[:MAX_PROBLEMS]:
            self._add("warning", line, message, "")

    def _add(self, severity: Severity, line: int, message: str, path: str) -> None:
        subject = shorten(f"{self.manifest.kind}/{self.manifest.name}".removesuffix("/"), 100)
        self.findings.append(Finding(self.manifest.file, line, severity, message, subject, shorten(path, 400)))


def review(
    manifests: Iterable[Manifest],
    options: Options | None = None,
    namespace: str = "default",
    status_endpoint: StatusEndpoint | None = None,
    *,
    in_cluster: References | None = None,
    needs_runtime: bool = False,
) -> list[Review]:
    """Check the jobs and runtimes, and pass over other kinds. `namespace` is for manifests that name none.

    `in_cluster` has the runtimes and namespaces that the files lack. With `needs_runtime`, it is an error if a job's
    runtime is not there either.
    """
    manifests, options = list(manifests), options or Options()
    reviews = [found for manifest in manifests if (found := _admit(manifest, namespace))]
    references = dict(in_cluster or {})
    references |= {reference_key(NAMESPACES, "", each.name): each.body for each in manifests if _is_namespace(each)}
    for each in reviews:
        if (body := each.stored) and body["kind"] not in KINDS:
            _check_runtime(each, body)
            if not each.failed:
                references[body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"]] = body

    def lookup(resource: Resource, namespace: str, name: str) -> JsonObject | None:
        return references.get(reference_key(resource, namespace, name))

    context = Context(options=options, lookup=lookup, status_endpoint=status_endpoint)
    for each in reviews:
        if (body := each.stored) and body["kind"] in KINDS:
            _check_job(each, body, context, needs_runtime=needs_runtime)
        if body and not each.failed:
            each.report("warning", misplaced_settings(body))
        each.report_remarks()
        each.findings.sort(key=lambda finding: finding.line)
    return reviews


def reference_key(resource: Resource, namespace: str, name: str) -> ReferenceKey:
    return resource.kind, namespace if resource.namespaced else None, name


def _is_namespace(manifest: Manifest) -> bool:
    """Its annotations are the defaults of the jobs in it. One that the server would refuse is passed over."""
    if (manifest.api_version, manifest.kind) != (NAMESPACES.api_version, NAMESPACES.kind):
        return False
    return not list(conform(deep_copy(manifest.body.get("metadata") or {}), core("ObjectMeta"), "metadata"))


def _check_runtime(found: Review, body: JsonObject) -> None:
    found.report_new_errors(Problem(p.path.removeprefix("runtime."), p.message) for p in read_runtime(body).problems)
    if not found.failed:
        found.report("error", lone_runtime_problems(body))
    for name, text in settings_in(body["metadata"].get("annotations")).items():
        if error := error_in(name, text):
            found.report("warning", [Problem(annotation_path(name), f"jobs will ignore it: {error}")])


def _check_job(found: Review, body: JsonObject, context: Context, *, needs_runtime: bool) -> None:
    job = found.job = KINDS[body["kind"]].describe(body, context)
    found.report_new_errors(_at_runtime_ref(job.problems))
    if found.failed:
        return
    if job.blocked_reason:
        found.report("error", lone_trainjob_problems(body))
        if needs_runtime:
            message = "neither the cluster nor the files given hold such a runtime without errors"
        else:
            message = "the files given hold no such runtime without errors, so the job was checked without it"
        found.report("error" if needs_runtime else "warning", [Problem("spec.runtimeRef", message)])
        return
    if context.options.status_server and not context.status_endpoint:
        # Without an endpoint, the pods would lack the agent and the volumes that the user's own may collide with.
        job = KINDS[body["kind"]].describe(body, replace(context, status_endpoint=PLACEHOLDER_ENDPOINT))
    pods = list(role_pods(body, job, context.options))
    found.report("error", (problem for pod in pods for problem in collision_errors(pod)))
    found.report("warning", job_warnings(body, job, pods, context.options))
    namespace = context.lookup(NAMESPACES, "", job.ref.namespace) or {}
    misspelt = misspelt_settings(namespace.get("metadata") or {})
    found.report("warning", (Problem("", f"in namespace {job.ref.namespace}, {problem}") for problem in misspelt))


def _at_runtime_ref(problems: Sequence[Problem]) -> Iterator[Problem]:
    """A fault of the runtime has no line in the job's manifest but the reference to it."""
    return (Problem("spec.runtimeRef", str(p)) if p.path.startswith("runtime.") else p for p in problems)


def _admit(manifest: Manifest, namespace: str) -> Review | None:
    found = Review(manifest)
    if (manifest.api_version, manifest.kind) not in _definitions():
        found.report("error", _misnamed(manifest))
        # Text that kubectl drops may be a whole job, whatever the kind of the object before it.
        return found if found.findings or manifest.remarks else None
    schema, namespaced = _definitions()[manifest.api_version, manifest.kind]
    # A status in a file, as `kubectl get` writes it, is dropped on creation.
    body = deep_copy({key: value for key, value in manifest.body.items() if key != "status"})
    metadata = body.pop("metadata", None) or {}
    found.report("error", conform(metadata, core("ObjectMeta"), "metadata"))
    if not found.failed:
        if metadata.get("generateName") and not metadata.get("name"):
            metadata["name"] = metadata["generateName"][:58] + _GENERATED_SUFFIX
            found.report("warning", [Problem("metadata.generateName", "works with `kubectl create`, not with apply")])
        metadata |= {"namespace": (metadata.get("namespace") or namespace) if namespaced else None}
        metadata = {key: value for key, value in metadata.items() if value} | {"uid": PLACEHOLDER_UID}
        found.report("error", metadata_problems(metadata))
        found.stored = body if "name" in metadata else None
    found.report("error", conform(body, schema))
    if "spec" not in body:
        found.report("error", [Problem("spec", "is required")])
    body["metadata"] = metadata
    return found


def _misnamed(manifest: Manifest) -> Iterator[Problem]:
    """Kubeflow has many other kinds, so only a near miss of one of ours is a mistake."""
    ours = {kind.lower(): kind for _, kind in _definitions()}
    close = get_close_matches(normalize("NFKC", manifest.kind[:100]).lower(), ours, n=1, cutoff=0.85)
    if not close:
        return
    kind = ours[close[0]]
    versions = [api_version for api_version, each in _definitions() if each == kind]
    written = normalize("NFKC", manifest.api_version[:100]).lower()
    if "/" in written and "kubeflow" not in written and not get_close_matches(written, versions, cutoff=0.85):
        return
    if manifest.kind != kind:
        yield Problem("kind", f"unknown kind; did you mean {kind}?")
    if manifest.api_version not in versions:
        yield Problem("apiVersion", f"Shunter runs {kind} only as {' or '.join(versions)}")


def _steps(path: str) -> str:
    """Return one spelling of a path, which is a prefix of those of the fields within it."""
    return re.sub(r"[.\[\]]+", ".", f"{path}.")


@cache
def _definitions() -> dict[tuple[str, str], tuple[Schema, bool]]:
    """Return each kind's schema and whether it is namespaced, by its API version and name."""
    return {
        (f"{spec['group']}/{version['name']}", spec["names"]["kind"]): (
            version["schema"]["openAPIV3Schema"],
            spec["scope"] == "Namespaced",
        )
        for spec in (crd["spec"] for crd in all_crds())
        for version in spec["versions"]
    }
