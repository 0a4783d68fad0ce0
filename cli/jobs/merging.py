"""The patch that `kubectl apply` sends: from the live object to the file, removing only what the last file had."""

from shunter.controller.api.values import JsonObject


def three_way_patch(applied: object, wanted: JsonObject, live: JsonObject) -> JsonObject:
    """Return a JSON merge patch. Fields that others have set, and that no file ever named, stay."""
    before = applied if isinstance(applied, dict) else {}
    patch: JsonObject = {key: None for key in before if key not in wanted and key in live}
    for key, value in wanted.items():
        current = live.get(key)
        if isinstance(value, dict) and isinstance(current, dict):
            if within := three_way_patch(before.get(key), value, current):
                patch[key] = within
        # A list is replaced whole, which would undo the server's defaults in one that has not changed.
        elif value != current and not (value == before.get(key) and _is_within(value, current)):
            patch[key] = value
    return patch


def _is_within(wanted: object, live: object) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_is_within(value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(_is_within, wanted, live))
    return wanted == live
