"""Label and field selectors."""

import re

from tests.support.fake.errors import bad_request

_TERMS = re.compile(r"(?:[^,(]|\([^)]*\))+")
_TERM = re.compile(r"(!?)([\w./-]+)(?:\s*(!=|==|=)\s*([\w./:-]*)|\s+(in|notin)\s*\(([^)]*)\))?")


def _requirements(selector):
    for term in _TERMS.findall(selector):
        match = _TERM.fullmatch(term.strip())
        if not match:
            raise bad_request(f"unable to parse requirement: {term!r}")
        absent, key, comparison, value, membership, values = match.groups()
        if comparison:
            yield key, {value}, comparison != "!="
        elif membership:
            yield key, {value.strip() for value in values.split(",")}, membership == "in"
        else:
            yield key, {None}, bool(absent)


def _field(body, path):
    for key in path.split("."):
        body = (body or {}).get(key)
    return body or ""


def matcher(namespace=None, labels="", fields=""):
    """Return a predicate on objects."""
    by_label, by_field = list(_requirements(labels)), list(_requirements(fields))

    def matches(body):
        metadata = body["metadata"]
        present = metadata.get("labels") or {}
        return (
            (not namespace or metadata.get("namespace") == namespace)
            and all((present.get(key) in values) == wanted for key, values, wanted in by_label)
            and all((_field(body, path) in values) == wanted for path, values, wanted in by_field)
        )

    return matches
