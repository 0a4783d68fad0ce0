"""How groups and pods are named and labelled, and how a pod is traced back to its place."""

from collections.abc import Mapping
from hashlib import sha256

from shunter.controller.api.description import JobRef, PodRevision, ReplicaId
from shunter.controller.api.owned_objects import POSITION_LABEL
from shunter.controller.api.values import parse_count
from shunter.controller.frameworks.policies.policy import INDEX_KEY

JOBSET = "jobset.sigs.k8s.io/"
"""The prefix of the labels that SDKs, Kueue and runtimes already select by."""
NAME_LABEL = f"{JOBSET}jobset-name"

SUFFIX_LENGTH = 5
# Kubernetes' own alphabet for generated names, in which no word can be spelt.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def group_name(role: str, replica: int | str) -> str:
    return f"{role}-{replica}"


def role_of(group: str) -> str:
    return group.rpartition("-")[0]


def pod_name(ref: JobRef, group: str, index: int, revision: PodRevision) -> str:
    """Name a pod so that creating it twice is harmless, and no earlier pod or job has had the name."""
    digest = sha256(f"{ref.uid}/{revision.generation}".encode()).digest()
    suffix = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:SUFFIX_LENGTH])
    return f"{ref.name}-{group}-{index}-{suffix}"


def locate(labels: Mapping[str, str]) -> ReplicaId | None:
    role, replica = labels.get(f"{JOBSET}replicatedjob-name"), labels.get(f"{JOBSET}job-index")
    index = parse_count(labels.get(POSITION_LABEL) or labels.get(INDEX_KEY))
    return ReplicaId(group_name(role, replica), index) if role and replica and index is not None else None
