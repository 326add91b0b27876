"""The `-D` options that Pulsar's start script and the JVM take from environment variables."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

_VARIABLES: Final = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "OPTS", "PULSAR_MEM", "PULSAR_GC", "PULSAR_EXTRA_OPTS")
"""Each outranks the one before."""


class JavaOption(NamedTuple):
    variable: str
    name: str
    value: str


def system_properties(environment: Mapping[str, str]) -> Iterator[JavaOption]:
    for variable in _VARIABLES:
        for word in _words(environment.get(variable, "")):
            if word.startswith("-D"):
                name, _, value = word.removeprefix("-D").partition("=")
                yield JavaOption(variable, name, value)


def _words(text: str) -> Iterator[str]:
    """Quotes round a value or round all the options are dropped, as a shell or a chart would have done."""
    try:
        words = shlex.split(text.replace("\\", "\\\\"))
    except ValueError:
        words = text.split()
    is_quoted_whole = len(words) == 1 and text.strip().startswith(("'", '"'))
    yield from words[0].split() if is_quoted_whole else words
