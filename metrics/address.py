"""The addresses that the operator's servers listen on."""

import re

BACKLOG = 4096
"""Connections that may wait to be accepted. One beyond these is tried again by its client only after a second."""
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\s\[\]]+)\]|(?P<host>[^\s:\[\]/]*)):(?P<port>[0-9]{1,5})")


class BindError(Exception):
    """An address cannot be listened on. The message is one line, for the user."""


def parse_bind_address(text: str) -> tuple[str | None, int] | None:
    """Return the host, which is None for every interface, and the port. Return None for `0`, which means off."""
    if text == "0":
        return None
    match = _ADDRESS.fullmatch(text)
    if not match or int(match["port"]) > 65535:
        raise ValueError(f"{text!r} is not a bind address: write :8080, 127.0.0.1:8080, [::1]:8080, or 0 for none")
    return match["ipv6"] or match["host"] or None, int(match["port"])
