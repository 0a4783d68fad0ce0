"""A TrainJob's `spec.trainer`, typed."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from shunter.controller.api.values import JsonObject

Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class StrictStruct(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """A part of a manifest, all of whose fields we know."""


class EnvVar(StrictStruct, frozen=True):
    name: str
    value: str | None = None
    value_from: JsonObject | None = None


class Resources(StrictStruct, frozen=True):
    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}
    claims: list[JsonObject] = []


class Trainer(StrictStruct, frozen=True):
    image: str = ""
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[EnvVar] = []
    num_nodes: Positive | None = None
    num_proc_per_node: Positive | None = None
    resources_per_node: Resources | None = None


def plain_env(variables: Sequence[EnvVar]) -> list[JsonObject]:
    entries: list[JsonObject] = msgspec.to_builtins(list(variables))
    return entries
