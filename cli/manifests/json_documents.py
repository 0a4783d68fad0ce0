"""A stream of JSON objects. The standard library checks the syntax; a second pass finds the lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from shunter.cli.manifests.manifest import MAX_DEPTH, Document, ParseError, Place, Remark
from shunter.cli.manifests.scalars import as_json

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:"]+')
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def json_documents(text: str) -> Iterator[Document]:
    decoder = json.JSONDecoder(parse_int=float)
    line, end = 1, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", end, found.start())
        try:
            _, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise ParseError(error.lineno, f"not valid JSON: {error.msg.removesuffix(' at')}") from None
        except RecursionError:
            raise ParseError.too_deep(line) from None
        walk = _Walk(text[found.start() : end], line)
        yield Document(*walk.value(next(walk.tokens), depth=0), walk.remarks)
        line = walk.line


class _Walk:
    """Reads JSON that is known to be well-formed."""

    def __init__(self, text: str, line: int) -> None:
        self.line = line
        self.tokens = self._tokens(text)
        self.remarks: list[Remark] = []

    def _tokens(self, text: str) -> Iterator[str]:
        for match in _TOKEN.finditer(text):
            if match[0] == "\n":
                self.line += 1
            else:
                yield match[0]

    def value(self, token: str, depth: int) -> tuple[Any, Place]:
        if depth > MAX_DEPTH:
            raise ParseError.too_deep(self.line)
        place = Place(self.line)
        if token == "[":
            items: list[Any] = []
            while (token := next(self.tokens)) != "]":
                item, place.within[str(len(items))] = self.value(token, depth + 1)
                items.append(item)
            return items, place
        if token == "{":
            fields: dict[str, Any] = {}
            while (token := next(self.tokens)) != "}":
                name, line = self._scalar(token), self.line
                if name in fields:
                    self.remarks.append(Remark.repeated_key(name, line, place.within[name]))
                fields[name], inner = self.value(next(self.tokens), depth + 1)
                place.within[name] = Place(line, inner.within)
            return fields, place
        return self._scalar(token), place

    def _scalar(self, token: str) -> Any:
        try:
            value = json.loads(token)
            return _LONE_SURROGATE.sub("\ufffd", value) if isinstance(value, str) else as_json(value)
        except ValueError as error:
            raise ParseError(self.line, str(error)) from None
