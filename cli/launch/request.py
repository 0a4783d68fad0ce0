"""What the user asks of `launch`. Every `--help` loads this, so it imports nothing heavy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    claim: str
    path: str
    read_only: bool


class SecretKey(NamedTuple):
    secret: str
    key: str


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchRequest:
    """Its fields are the flags of `launch`. What is None or empty is left to the runtime."""

    command: Sequence[str]
    name: str | None
    runtime: str
    image: str | None
    nodes: int | None
    gpus: int | None
    gpu_resource: str
    cpus: str | None
    memory: str | None
    nproc_per_node: int | None
    env: Mapping[str, str]
    secrets: Mapping[str, SecretKey]
    mounts: Sequence[Mount]
    queue: str | None
    settings: Mapping[str, str]
    time_limit: float | None
    run_as_user: int | None
    folder: Path
    exclude: Sequence[str]
    include: Sequence[str]
