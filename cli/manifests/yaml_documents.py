"""YAML as kubectl reads it. libyaml scans the text; the values are built here, because PyYAML's differ from Go's."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from shunter.cli.manifests.manifest import MAX_DEPTH, Document, ParseError, Place, Remark
from shunter.cli.manifests.scalars import as_json, as_key, resolve

MAX_ALIASED_SIZE = 8 << 20
"""How much all the aliases of a file may stand for: its characters, and `_SIZE_OF_A_VALUE` for each value."""
_SIZE_OF_A_VALUE = 32
_SEPARATOR = re.compile(r"^---(.*)\n", re.MULTILINE)
_COMMON_SLIPS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"^ *//": "a comment begins with '#', and JSON has none",
    r"(^ *|:|^ *-)\xa0": "a no-break space, as copied from a web page; replace it with a space",
}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Node(NamedTuple):
    value: Any
    place: Place
    size: int = _SIZE_OF_A_VALUE
    height: int = 0


def yaml_documents(text: str) -> Iterator[Document]:
    """Yield each document. Values that come from one anchor are shared."""
    builder = _Builder()
    for first_line, chunk in _split(text):
        try:
            if document := builder.document(chunk, first_line):
                yield document
        except yaml.MarkedYAMLError as error:
            raise _explain(error, chunk, first_line) from None
        except yaml.reader.ReaderError:
            found = yaml.reader.Reader.NON_PRINTABLE.search(chunk)
            line = first_line + chunk.count("\n", 0, found.start() if found else 0)
            raise ParseError(line, "a control character; if this file is text, save it as UTF-8") from None


def _split(text: str) -> Iterator[tuple[int, str]]:
    """kubectl cuts the text at each line that begins with `---` before it parses anything."""
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    line, start = 1, 0
    for separator in _SEPARATOR.finditer(text):
        chunk = text[start : separator.start()]
        yield line, chunk
        line += chunk.count("\n")
        if separator[1].strip()[:1] not in ("", "#"):
            raise ParseError(line, "only a comment may follow '---' on its line")
        line, start = line + 1, separator.end()
    yield line, text[start:]


def _explain(error: yaml.MarkedYAMLError, chunk: str, first_line: int) -> ParseError:
    lines = chunk.splitlines() or [""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if "nesting depth" in str(error.problem):
        return ParseError.too_deep(first_line + index)
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} that begins at line {first_line + error.context_mark.line})"
    # The scanner often stumbles only a line or two after the slip.
    for near in range(index, max(index - 3, -1), -1):
        for pattern, slip in _COMMON_SLIPS.items():
            if re.search(pattern, lines[near]):
                return ParseError(first_line + near, f"not valid YAML: {slip}")
    return ParseError(first_line + index, cause)


class _Builder:
    def __init__(self) -> None:
        self._aliased = 0

    def document(self, chunk: str, first_line: int) -> Document | None:
        self._events: Iterator[yaml.Event] = yaml.parse(chunk, _LOADER)
        self._first_line = first_line
        self._anchors: dict[str, _Node | None] = {}
        self._remarks: list[Remark] = []
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return None
        node = self._node(next(self._events), depth=0)
        end = next(self._events)
        try:
            more = not isinstance(next(self._events), yaml.StreamEndEvent)
        except yaml.YAMLError:
            more = True
        if more:
            message = "the document ends here, and kubectl ignores what follows up to the next line of '---'"
            self._remarks.append(Remark(self._line(end), message))
        return Document(node.value, node.place, self._remarks)

    def _line(self, event: yaml.Event) -> int:
        return self._first_line + (event.start_mark.line if event.start_mark else 0)

    def _node(self, event: yaml.Event, depth: int, is_key: bool = False) -> _Node:
        line = self._line(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        if depth > MAX_DEPTH:
            raise ParseError.too_deep(line)
        anchor = getattr(event, "anchor", None)
        if anchor:
            self._anchors[anchor] = None
        try:
            if isinstance(event, yaml.ScalarEvent):
                value = resolve(event.value, event.tag, plain=not event.style)
                node = _Node(value if is_key else as_json(value), Place(line), _SIZE_OF_A_VALUE + len(event.value))
            elif isinstance(event, yaml.SequenceStartEvent):
                node = self._sequence(line, depth)
            else:
                node = self._mapping(line, depth)
        except ValueError as error:
            raise ParseError(line, str(error)) from None
        if anchor:
            self._anchors[anchor] = node
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> _Node:
        node = self._anchors.get(anchor)
        if node is None:
            cause = "is inside its own anchor" if anchor in self._anchors else "has no anchor above it in this document"
            raise ParseError(line, f"*{anchor[:100]} {cause}")
        if depth + node.height > MAX_DEPTH:
            raise ParseError.too_deep(line)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED_SIZE:
            raise ParseError(line, f"the aliases expand to more than {MAX_ALIASED_SIZE >> 20} MiB")
        return node

    def _until_end(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, line: int, depth: int) -> _Node:
        items = [self._node(event, depth + 1) for event in self._until_end()]
        place = Place(line, {str(index): item.place for index, item in enumerate(items)})
        return _parent([item.value for item in items], place, items)

    def _mapping(self, line: int, depth: int) -> _Node:
        values: dict[str, Any] = {}
        place, children = Place(line), []
        written: dict[str, Place] = {}
        for event in self._until_end():
            key, key_line = self._node(event, depth + 1, is_key=True), self._line(event)
            child = self._node(next(self._events), depth + 1)
            children += [key, child]
            if key.value == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                # Unlike YAML's own rule, kubectl lets a merge override the keys that stand above it.
                for source, source_place in _merge_sources(child, key_line):
                    for name in sorted(written.keys() & source.keys()):
                        message = f"'<<' overrides {name[:100]!r} of line {written.pop(name).line}; put '<<' first"
                        self._remarks.append(Remark(key_line, message))
                    values |= source
                    place.within |= source_place.within
                continue
            try:
                name = as_key(key.value)
            except ValueError as error:
                raise ParseError(key_line, str(error)) from None
            if name in written:
                self._remarks.append(Remark.repeated_key(name, key_line, written[name]))
            values[name] = child.value
            written[name] = place.within[name] = Place(key_line, child.place.within)
        return _parent(values, place, children)


def _parent(value: object, place: Place, children: list[_Node]) -> _Node:
    size = _SIZE_OF_A_VALUE + sum(child.size for child in children)
    return _Node(value, place, size, 1 + max((child.height for child in children), default=-1))


def _merge_sources(node: _Node, line: int) -> list[tuple[dict[str, Any], Place]]:
    """Return the mappings to merge, with the one that wins last."""
    several = isinstance(node.value, list)
    sources = list(zip(node.value, node.place.within.values(), strict=True)) if several else [(node.value, node.place)]
    if not all(isinstance(source, dict) for source, _ in sources):
        raise ParseError(line, "'<<' merges a mapping, or a list of mappings")
    return sources[::-1]
