"""The watch protocol: one JSON event a line."""

import msgspec


class WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class Identity(msgspec.Struct, rename="camel", gc=False):
    """The part of any object's metadata that can be read even when the rest of it cannot."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(msgspec.Struct, gc=False):
    metadata: Identity


decode_event = msgspec.json.Decoder(WatchEvent).decode
_decode_identified = msgspec.json.Decoder(_Identified).decode


def identify(raw: msgspec.Raw) -> Identity:
    return _decode_identified(raw).metadata


class LineSplitter:
    """Turns chunks into whole lines, of any length. An unfinished last line is never given out."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return [line for line in lines if line]
