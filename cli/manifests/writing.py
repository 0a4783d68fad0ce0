"""YAML that kubectl reads back as the same values."""

from collections.abc import Iterable
from typing import Any

import yaml

from shunter.cli.manifests.scalars import resolve


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = None
        # PyYAML would leave `y` and `1e3` bare, which are a boolean and a number to kubectl.
        if resolve(text, None, plain=True) != text or not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text:
            style = "|"
        return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_text(str(text)))
_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(objects: Iterable[Any], *, sort_keys: bool = False) -> str:
    """Return one document for each object. The text is ASCII, so it holds nothing that a terminal would obey."""
    text: str = yaml.dump_all(objects, Dumper=_Dumper, sort_keys=sort_keys, explicit_start=True, width=120)
    return text
