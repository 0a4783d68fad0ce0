"""Whether a supporting object still says what we want it to, despite the defaults that the server adds."""

from hashlib import blake2b

import msgspec

from shunter.controller.api.owned_objects import DIGEST_ANNOTATION, OwnedObject
from shunter.controller.api.quantity import parse_quantity
from shunter.controller.api.values import JsonObject

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


def digest(body: JsonObject) -> str:
    return blake2b(msgspec.json.encode(_content(body), order="sorted"), digest_size=8).hexdigest()


def patch_for(child: OwnedObject, wanted: JsonObject) -> JsonObject | None:
    """Return a merge patch if we want something else than last time, or someone has changed what we wrote."""
    content, wanted_digest = _content(wanted), wanted["metadata"]["annotations"][DIGEST_ANNOTATION]
    if child.digest == wanted_digest and (not child.content or _contains(child.content, content)):
        return None
    patch = {key: _replacing(child.content.get(key), value) for key, value in content.items()}
    return patch | {"metadata": {"uid": child.uid, "annotations": {DIGEST_ANNOTATION: wanted_digest}}}


def _content(body: JsonObject) -> JsonObject:
    return {key: value for key, value in body.items() if key not in _NOT_CONTENT}


def _contains(actual: object, wanted: object) -> bool:
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(_contains(actual.get(key), value) for key, value in wanted.items())
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(_contains, actual, wanted))
    return actual == wanted or (actual is None and not wanted) or _same_quantity(actual, wanted)


def _same_quantity(actual: object, wanted: object) -> bool:
    try:
        return parse_quantity(str(actual)) == parse_quantity(str(wanted))
    except ValueError:
        return False


def _replacing(actual: object, wanted: object) -> object:
    """A merge patch removes a key only when it is given null."""
    if not (isinstance(actual, dict) and isinstance(wanted, dict)):
        return wanted
    return dict.fromkeys(actual) | {key: _replacing(actual.get(key), value) for key, value in wanted.items()}
