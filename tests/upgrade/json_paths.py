"""Walking JSON data."""


def leaves(value, path=()):
    """Yield the path and value of each scalar and each empty container. A path holds keys and list indexes."""
    if value and isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, step))
    else:
        yield path, value
