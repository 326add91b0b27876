"""Reads the sections of a JAAS login configuration, the file in which Java keeps SASL logins."""

import re
from typing import Final, NamedTuple

from turnout.config.properties_file import unescaped
from turnout.errors import BadSettings

_QUOTED: Final = r'"(?:\\.|[^"\\])*"'
_WORD: Final = rf'(?:{_QUOTED}|[^\s"{{}};=]++)'
_COMMENT_OR_QUOTED: Final = re.compile(rf"({_QUOTED})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_OPTION: Final = re.compile(rf"({_WORD})\s*=\s*({_WORD})")
_MODULE: Final = re.compile(rf"\s*({_WORD})\s+[A-Za-z]++((?:\s*{_WORD}\s*=\s*{_WORD})*)\s*;")
_SECTION: Final = re.compile(rf"\s*(?P<name>{_WORD})\s*\{{(?P<modules>(?:{_MODULE.pattern})*)\s*\}}\s*;")


class LoginModule(NamedTuple):
    class_name: str
    options: dict[str, str]


def parse(text: str, source: str) -> dict[str, list[LoginModule]]:
    """An error gives a line's number and none of its text, which may be a password."""
    text = _COMMENT_OR_QUOTED.sub(lambda it: it[1] or " " + "\n" * it[0].count("\n"), text).rstrip()
    sections, start = {}, 0
    while start < len(text):
        if not (section := _SECTION.match(text, start)):
            line = text.count("\n", 0, len(text) - len(text[start:].lstrip())) + 1
            expected = 'Name { LoginModule required username="..." password="..."; };'
            raise BadSettings(f"{source}, line {line}: this is not a JAAS section. Expected {expected}")
        sections[_plain(section["name"])] = [
            LoginModule(_plain(name), {_plain(key): _plain(value) for key, value in _OPTION.findall(options)})
            for name, options in _MODULE.findall(section["modules"])
        ]
        start = section.end()
    return sections


def _plain(word: str) -> str:
    return unescaped(word[1:-1]) if word.startswith('"') else word
