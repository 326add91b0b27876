"""Prometheus's text format, for families that have a line for each topic or subscription.

The client library makes several objects of each sample, which for thousands of topics takes seconds, and makes the
garbage collector stop the event loop.
"""

from typing import Final

_LINES_PER_PIECE: Final = 1000


def label_text(**labels: str) -> str:
    escaped = {key: text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") for key, text in labels.items()}
    return ",".join(f'{key}="{value}"' for key, value in sorted(escaped.items()))


class TextFamily:
    """A family's lines so far. It is a counter if its name ends in `_total`, and else a gauge."""

    def __init__(self, name: str, about: str) -> None:
        self._name = name
        self._pieces: list[bytes] = []
        self._lines = [f"# HELP {name} {about}\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"]

    def add(self, labels: str, value: float) -> None:
        """`labels` is from `label_text`."""
        self._lines.append(f"{self._name}{{{labels}}} {float(value)!r}\n")
        if len(self._lines) >= _LINES_PER_PIECE:
            self._pieces.append("".join(self._lines).encode())
            self._lines.clear()

    def pieces(self) -> list[bytes]:
        return [*self._pieces, "".join(self._lines).encode()]
