"""Text for a terminal. Names, reasons and payloads come from other people, and must not be able to steer it."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Final

# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PRINTABLE: Final = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


def plain(text: str, keep: str = "") -> str:
    """Spells each unsafe character as JSON does, so that JSON stays JSON."""
    return _UNSAFE.sub(lambda match: match[0] if match[0] in keep else f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return plain(re.sub(r"\s*\n\s*", " ", text.strip()))


def lines_of(answer: object) -> list[str]:
    """As pulsar-admin prints: text as it is, a list of names one to a line, and all else as JSON."""
    if isinstance(answer, str):
        return [answer]
    if isinstance(answer, list) and all(isinstance(item, str) for item in answer):
        return answer
    return json.dumps(answer, indent=2, ensure_ascii=False).split("\n")


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[plain(str(cell)) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def content(data: bytes, as_hex: bool = False) -> str:
    if as_hex:
        return "".join(f"\n{row}" for row in hex_rows(data))
    return plain(data.decode(errors="backslashreplace"), keep="\n\t")


def hex_rows(data: bytes, first_offset: int = 0) -> Iterator[str]:
    for at in range(0, len(data), 16):
        row = data[at : at + 16]
        yield f"{first_offset + at:08X} {row.hex(' ').upper():47} {row.translate(_PRINTABLE).decode()}"


def example(*lines: str) -> str:
    """The end of a command's help. Each line is what follows `turnout`; the mark keeps Click from wrapping them."""
    return "\n".join(["\b", "Example:", *(f"  turnout {line}" for line in lines)])
