"""What an unquoted YAML value means to kubectl: YAML 1.1, with Go's numbers, passed through JSON."""

import base64
import math
import re
from decimal import Decimal
from types import NoneType

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (
        (("y", "yes", "true", "on"), True),
        (("n", "no", "false", "off"), False),
        (("", "~", "null"), None),
        ((".inf", "+.inf"), math.inf),
        (("-.inf",), -math.inf),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS |= dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPES_OF_TAG = {"!!null": (NoneType,), "!!bool": (bool,), "!!int": (int,), "!!float": (int, float)}


def resolve(text: str, tag: str | None, plain: bool) -> Scalar:
    """Return a scalar's value. Raises ValueError if its tag does not fit it."""
    if tag is None:
        return _resolve_plain(text) if plain else text
    tag = tag.replace("tag:yaml.org,2002:", "!!")
    if tag == "!!binary":
        return base64.b64decode(text.replace("\n", ""), validate=True).decode()
    if tag not in _TYPES_OF_TAG:
        return text
    if type(value := _resolve_plain(text)) not in _TYPES_OF_TAG[tag]:
        raise ValueError(f"{text[:40]!r} is not a {tag}")
    return value


def _resolve_plain(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -(1 << 63) <= number < 1 << 64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


def as_json(value: Scalar) -> Scalar:
    """Return a value as it is after a trip through Go's JSON, where 1.0 is 1 and a huge integer is inexact."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity and no NaN; put the value in quotes if it is text")
        if value.is_integer() and abs(value) < 1 << 63:
            return int(Decimal(repr(value)))
    elif isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        return as_json(float(Decimal(value)))
    return value


def as_key(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return f"{value:.7g}" if isinstance(value, float) else str(value).lower()
    raise ValueError("a key must be text; if this is a template such as {{ name }}, fill it in first")
