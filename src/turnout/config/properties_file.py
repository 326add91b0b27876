"""Reads text in the form of a Java properties file, however an editor has saved it."""

import codecs
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

_LINE: Final = re.compile(r"((?:\\.|[^\s=:\\])*)\s*([=:]?)\s*(.*)", re.DOTALL)
_ESCAPE: Final = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROLS: Final = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


class Property(NamedTuple):
    line: int
    key: str
    value: str
    """With its escapes as they were written."""
    has_separator: bool
    """Java also takes a key that is followed by a space, or by nothing."""


def parse(data: bytes) -> Iterator[Property]:
    continued = ""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(data) + "\n"), 1):
        line, continued = continued + line.strip(), ""
        if not line or line[0] in "#!":
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            continued = line[:-1]
        elif match := _LINE.fullmatch(line):
            yield Property(number, unescaped(match[1]), match[3], bool(match[2]))


def unescaped(text: str) -> str:
    plain = _ESCAPE.sub(lambda it: chr(int(it[1][1:], 16)) if len(it[1]) > 1 else _CONTROLS.get(it[1], it[1]), text)
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins the halves of a pair.


def _text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # What Java assumes of a properties file.
