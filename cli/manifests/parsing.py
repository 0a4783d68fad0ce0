"""PyYAML and `json` parse a file into nodes. This module adds the limits, and the rules in which kubectl differs."""

import json
import json.scanner
import re
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer

from shunter.cli.manifests.manifest import ParseError, Place, Remark
from shunter.cli.manifests.scalars import as_json, as_key, resolve

MAX_DEPTH = 100
MAX_LINES = 500_000
MAX_VALUES = 200_000
"""In one file, counting every key, scalar, list and mapping. Each costs far more time and memory than its few bytes."""
MAX_ALIASED_SIZE = 8 << 20
"""How much all the aliases of a file may stand for, counting each character as 1 and each value as 32 more."""

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_SEPARATOR = re.compile(r"^---(.*)\n", re.MULTILINE)
_COMMON_SLIPS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"^ *//": "a comment begins with '#', and JSON has none",
    r"(^ *|:|^ *-)\xa0": "a no-break space, as copied from a web page; replace it with a space",
}


class ParsedDocument(NamedTuple):
    value: Any
    place: Place
    remarks: list[Remark]


class _TooManyValuesError(ParseError):
    pass


@dataclass(slots=True)
class _Totals:
    """What all the documents of one file have come to so far."""

    values: int = 0
    aliased_size: int = 0

    def count_value(self, line: int) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            raise _TooManyValuesError(line, f"the file has more than {MAX_VALUES:,} keys and values; split it")


class _Reader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """Leave this check to the parsers, because a JSON string may hold characters that YAML forbids."""


def decode(data: bytes) -> str:
    """Return the text that PyYAML reads from the bytes, which are UTF-8, or UTF-16 with a byte-order mark."""
    try:
        return str(_Reader(data).buffer).removeprefix("\ufeff").removesuffix("\0")
    except yaml.reader.ReaderError as error:
        line = data[: error.position].decode(error.encoding).count("\n") + 1
        cause = f"byte {error.character:#04x} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise ParseError(line, cause) from None


def parse_documents(text: str) -> list[ParsedDocument]:
    """As in kubectl, text that begins with a brace is tried as JSON first, and two objects settle that it is JSON."""
    if text.count("\n") > MAX_LINES:
        raise ParseError(MAX_LINES + 1, f"the file has more than {MAX_LINES:,} lines; split it")
    if not text.lstrip().startswith("{"):
        return list(_yaml_documents(text))
    documents: list[ParsedDocument] = []
    try:
        documents.extend(_json_documents(text))
    except ParseError as error:
        if len(documents) < 2 and not isinstance(error, _TooManyValuesError):
            with suppress(ParseError):
                return list(_yaml_documents(text))
        raise
    return documents


def _json_documents(text: str) -> Iterator[ParsedDocument]:
    """The standard library's Python scanner lets us see where each value starts, which its C scanner does not."""
    line_ends = [match.start() for match in re.finditer("\n", text)]
    totals = _Totals()

    def node_at(index: int, value: Any) -> yaml.Node:
        if isinstance(value, str):
            # Go reads the escape of half a surrogate pair as the replacement character.
            value = re.sub("[\ud800-\udfff]", "\ufffd", value)
        mark = yaml.Mark("", index, bisect(line_ends, index), 0, None, 0)
        totals.count_value(mark.line + 1)
        if isinstance(value, list):
            return yaml.SequenceNode("", value, mark)
        if not isinstance(value, tuple):
            return yaml.ScalarNode("", value, mark, style='"')
        # The last quote before a value is the end of its key.
        pairs = [(node_at(text.rindex('"', 0, node.start_mark.index), key), node) for key, node in value]
        return yaml.MappingNode("", pairs, mark)

    def scan_node(_: str, index: int) -> tuple[yaml.Node, int]:
        value, end = scan_value(text, index)
        return node_at(index, value), end

    plain: Any = json.JSONDecoder()
    decoder: Any = json.JSONDecoder(object_pairs_hook=tuple)
    decoder.parse_object = lambda start, strict, _, *hooks: plain.parse_object(start, strict, scan_node, *hooks)
    decoder.parse_array = lambda start, _, *hooks: plain.parse_array(start, scan_node, *hooks)
    decoder.scan_once, scan_value = scan_node, json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]

    end = 0
    while found := _NOT_SPACE.search(text, end):
        try:
            node, end = decoder.raw_decode(text, found.start())
            # The Python scanner would accept digits of other scripts. The C scanner has no limit, so it comes second.
            plain.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise ParseError(error.lineno, f"not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError) as error:
            cause = _TOO_DEEP if isinstance(error, RecursionError) else "a number has too many digits"
            raise ParseError(bisect(line_ends, found.start()) + 1, cause) from None
        yield _construct(node, first_line=1)


class _Loader(Composer, yaml.CSafeLoader):
    """Runs PyYAML's Python composer over libyaml's parser, because the C composer has no place to check limits."""

    def __init__(self, text: str, first_line: int, totals: _Totals) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self.first_line, self.totals, self.depth, self.size = first_line, totals, 0, 0

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event, size_before = self.peek_event(), self.size
        line = self.first_line + event.start_mark.line
        self.totals.count_value(line)
        if self.depth > MAX_DEPTH:
            raise ParseError(line, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            node: Any = Composer.compose_node(self, parent, index)
            if not node.end_mark:
                raise ParseError(line, f"*{event.anchor!s:.100} is inside its own anchor")
            self.size += node.size
            self.totals.aliased_size += node.size
            if self.totals.aliased_size > MAX_ALIASED_SIZE:
                raise ParseError(line, f"the aliases expand to more than {MAX_ALIASED_SIZE >> 20} MiB")
            return node
        # Unlike PyYAML, kubectl lets an anchor be defined again, and has its own rules for a scalar without a tag.
        self.anchors.pop(event.anchor, None)
        self.depth += 1
        node = Composer.compose_node(self, parent, index)
        self.depth -= 1
        self.size += 32 + len(getattr(event, "value", ""))
        node.tag, node.size = event.tag, self.size - size_before
        return node


def _yaml_documents(text: str) -> Iterator[ParsedDocument]:
    """kubectl cuts the text at each line that begins with `---`, and reads only the first document of each part."""
    parts = ["", *_SEPARATOR.split(text.replace("\r\n", "\n").removesuffix("\n") + "\n")]
    next_line, totals = 1, _Totals()
    for after_separator, chunk in zip(parts[::2], parts[1::2], strict=True):
        first_line, next_line = next_line, next_line + chunk.count("\n") + 1
        if after_separator.strip()[:1] not in ("", "#"):
            raise ParseError(first_line - 1, "only a comment may follow '---' on its line")
        if not chunk:
            continue
        loader: Any = _Loader(chunk, first_line, totals)
        try:
            if not loader.check_node():
                continue
            _, root, end = loader.get_event(), loader.compose_node(None, None), loader.get_event()
        except yaml.MarkedYAMLError as error:
            raise _explain(error, chunk, first_line) from None
        except yaml.reader.ReaderError as error:
            line = first_line + chunk.encode().count(b"\n", 0, error.position)
            raise ParseError(line, "a control character; if this file is text, save it as UTF-8") from None
        document, has_more = _construct(root, first_line), True
        with suppress(yaml.YAMLError):
            has_more = loader.check_node()
        if has_more:
            message = "the document ends here, and kubectl ignores what follows up to the next line of '---'"
            document.remarks.append(Remark(first_line + end.start_mark.line, message))
        yield document


def _explain(error: yaml.MarkedYAMLError, chunk: str, first_line: int) -> ParseError:
    lines = chunk.splitlines() or [""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if "nesting depth" in str(error.problem):
        return ParseError(first_line + index, _TOO_DEEP)
    cause = f"not valid YAML: {error.problem!s:.200}"
    if error.context and error.context_mark:
        cause += f" ({error.context} that begins at line {first_line + error.context_mark.line})"
    # The scanner often notices a slip only a line or two after it.
    for near in range(index, max(index - 3, -1), -1):
        for pattern, slip in _COMMON_SLIPS.items():
            if re.search(pattern, lines[near]):
                return ParseError(first_line + near, f"not valid YAML: {slip}")
    return ParseError(first_line + index, cause)


def _construct(root: yaml.Node, first_line: int) -> ParsedDocument:
    """Turn nodes into what kubectl would send. Each alias becomes a copy."""
    remarks: list[Remark] = []

    def scalar(node: yaml.Node, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(resolve(node.value, node.tag, not node.style) if isinstance(node, yaml.ScalarNode) else node)
        except ValueError as error:
            raise ParseError(first_line + node.start_mark.line, str(error)) from None

    def construct(node: yaml.Node, depth: int) -> tuple[Any, Place]:
        place = Place(first_line + node.start_mark.line)
        if depth > MAX_DEPTH:
            raise ParseError(place.line, _TOO_DEEP)
        if isinstance(node, yaml.ScalarNode):
            return scalar(node, as_json), place
        if isinstance(node, yaml.SequenceNode):
            items = [construct(item, depth + 1) for item in node.value]
            place.within = {str(index): item_place for index, (_, item_place) in enumerate(items)}
            return [item for item, _ in items], place
        fields: dict[str, Any] = {}
        written: dict[str, int] = {}
        for key, child in node.value:
            name, line = scalar(key, as_key), first_line + key.start_mark.line
            value, inner = construct(child, depth + 1)
            if name != "<<" or key.style:
                if name in written:
                    message = f"{name[:100]!r} is given twice, so the value at line {written[name]} is lost"
                    remarks.append(Remark(line, message))
                fields[name], place.within[name], written[name] = value, Place(line, inner.within), line
                continue
            # Unlike YAML's own rule, kubectl lets a merge override the keys that stand above it.
            sources = zip(value, inner.within.values(), strict=True) if isinstance(value, list) else [(value, inner)]
            for source, source_place in reversed(list(sources)):
                if not isinstance(source, dict):
                    raise ParseError(line, "'<<' merges a mapping, or a list of mappings")
                for name in sorted(written.keys() & source.keys()):
                    message = f"'<<' overrides {name[:100]!r} of line {written.pop(name)}; put '<<' first"
                    remarks.append(Remark(line, message))
                fields |= source
                place.within |= source_place.within
        return fields, place

    return ParsedDocument(*construct(root, depth=0), list(dict.fromkeys(remarks)))
