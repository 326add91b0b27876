"""Sizes, durations and times, in words."""

from datetime import UTC, datetime
from typing import Final

_SIZE_UNITS: Final = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_TIME_UNITS: Final = ((86_400, "days"), (3600, "hours"), (60, "minutes"))


def size(count: int) -> str:
    power = min(max(0, count.bit_length() - 1) // 10, len(_SIZE_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_SIZE_UNITS[power]}" if power else f"{count} B"


def duration(ms: int) -> str:
    length_s, unit = next((each for each in _TIME_UNITS if ms >= 2000 * each[0]), (1, "s"))
    return f"{ms // 1000 // length_s} {unit}"


def moment(ms: int) -> str:
    return datetime.fromtimestamp(ms // 1000, UTC).strftime("%Y-%m-%d %H:%M UTC")
