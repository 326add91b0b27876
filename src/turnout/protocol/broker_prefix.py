"""Apache Pulsar may store a time and an index before an entry: `u16 0x0e02, u32 size`, then that many bytes.

Clients get it only if they are told to expect it, and Turnout neither writes nor sends it.
"""

from typing import Final

_MAGIC: Final = b"\x0e\x02"


def without_prefix(entry: bytes) -> bytes:
    return entry[6 + int.from_bytes(entry[2:6]) :] if entry.startswith(_MAGIC) else entry


def without_prefixes(entries: list[bytes]) -> list[bytes]:
    return [without_prefix(entry) if entry.startswith(_MAGIC) else entry for entry in entries]
