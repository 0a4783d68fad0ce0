"""From what the user typed to jobs, in a cluster where some kinds may be missing or forbidden."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
import click

from shunter.cli.jobs.session import Session, run
from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import CommandError
from shunter.controller.api.kind import Kind
from shunter.controller.api.values import shorten, suggestion
from shunter.controller.concurrency import concurrently
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.job import FoundJob, JobView
from shunter.controller.view.reader import ViewReader
from shunter.informers.errors import ApiError, ForbiddenError, NotFoundError
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.watching import identify

T = TypeVar("T")

_COMPLETION_SECONDS = 3


@dataclass(slots=True)
class KindResults(Generic[T]):
    """One question, asked of several kinds. A kind that is not installed is in neither part."""

    answers: dict[Kind, T] = field(default_factory=dict)
    forbidden: list[Kind] = field(default_factory=list)


def kind_named(word: str) -> Kind:
    """Take what kubectl takes, and the framework's name alone."""
    spellings: dict[str, Kind] = {}
    for kind in KINDS.values():
        singular, group = kind.resource.kind.lower(), kind.resource.api_version.partition("/")[0]
        names = (singular, kind.resource.plural)
        spellings |= dict.fromkeys((*names, singular.removesuffix("job"), *(f"{n}.{group}" for n in names)), kind)
    if word.lower() not in spellings:
        known = [name.lower() for name in KINDS]
        hint = suggestion(word.lower(), known) or f"; use one of {', '.join(known)}"
        raise CommandError(f"{shorten(word, 60)!r} is not a kind of job{hint}")
    return spellings[word.lower()]


def kind_names(kinds: Iterable[Kind]) -> str:
    return ", ".join(kind.resource.plural for kind in kinds)


async def ask_each_kind(
    kinds: Sequence[Kind], namespace: str | None, ask: Callable[[Kind], Awaitable[T]]
) -> KindResults[T]:
    """Raises CommandError unless at least one kind answers."""
    found: KindResults[T] = KindResults()

    async def ask_one(kind: Kind) -> T | ApiError:
        try:
            return await ask(kind)
        except (ForbiddenError, NotFoundError) as error:
            return error

    for kind, answer in zip(kinds, await concurrently(kinds, ask_one), strict=True):
        if isinstance(answer, ForbiddenError):
            found.forbidden.append(kind)
        elif not isinstance(answer, ApiError):
            found.answers[kind] = answer
    if found.answers:
        return found
    what = "training jobs" if len(kinds) == len(KINDS) else kind_names(kinds)
    if found.forbidden:
        raise CommandError(f"no permission to read {what} {where(namespace)}")
    raise CommandError(f"this cluster has no definitions of {what}; install Shunter's chart")


def where(namespace: str | None) -> str:
    return f"in namespace {namespace}" if namespace else "across all namespaces"


async def find_job(session: Session, reference: str) -> FoundJob:
    """Find `kind/name`, or the only job with a bare name."""
    word, slash, name = reference.rpartition("/")
    kinds = [kind_named(word)] if slash else list(KINDS.values())
    if name in ("", ".", "..") or "%" in name or not name.isprintable() or len(name) > 253:
        raise CommandError(f"{shorten(reference, 60)!r} is not a job; give NAME or KIND/NAME")

    async def get(kind: Kind) -> FoundJob | None:
        try:
            return FoundJob(kind, await session.client.get(kind.resource, session.namespace, name))
        except NotFoundError as error:
            # The server names the object only if it knows the kind.
            if error.details.get("name"):
                return None
            raise

    asked = await ask_each_kind(kinds, session.namespace, get)
    matches = [found for found in asked.answers.values() if found]
    if len(matches) > 1:
        raise CommandError(f"{name} is ambiguous; say {' or '.join(found.reference for found in matches)}")
    if not matches:
        others = await _names(session, list(asked.answers))
        unseen = f" (you may not read {kind_names(asked.forbidden)})" if asked.forbidden else ""
        hint = suggestion(name, (other for _, other in others))
        raise CommandError(f"no job {reference} {where(session.namespace)}{unseen}{hint}")
    return matches[0]


async def view_of(session: Session, reference: str) -> JobView:
    (view,) = await ViewReader(session.client, session.namespace).views([await find_job(session, reference)])
    return view


async def find_jobs(session: Session, references: Iterable[str]) -> list[FoundJob]:
    """Find them all before anything is done to one."""
    jobs = [await find_job(session, reference) for reference in references]
    return list({job.uid: job for job in jobs}.values())


async def _names(session: Session, kinds: Sequence[Kind]) -> list[tuple[Kind, str]]:
    async def names_of(kind: Kind) -> list[str]:
        query = ListQuery(kind.resource, session.namespace, metadata_only=True)
        return [each.name for each in (await read_list(session.client.send, query, identify))[0]]

    with suppress(CommandError, ApiError):
        listed = await ask_each_kind(kinds, session.namespace, names_of)
        return [(kind, name) for kind, names in listed.answers.items() for name in names]
    return []


def complete_reference(target: Target, incomplete: str) -> list[str]:
    """Completion must neither hang a shell nor print into it."""
    word, slash, _ = incomplete.rpartition("/")

    async def references(session: Session) -> list[str]:
        with anyio.move_on_after(_COMPLETION_SECONDS):
            jobs = await _names(session, [kind_named(word)] if slash else list(KINDS.values()))
            return sorted({f"{word}{slash}{name}" for _, name in jobs})
        return []

    with suppress(click.ClickException):
        return [reference for reference in run(target, references) if reference.startswith(incomplete)]
    return []
