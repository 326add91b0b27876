"""Random input for the kernels: mostly what clients send, with every way of departing from that mixed in."""

import base64
import struct

from turnout.protocol.entries import crc32c
from turnout.protocol.frames import varint

EDGES = [0, 1, 2, 127, 128, 2**14, 2**20, 2**20 + 1, 2**31, 2**32, 2**32 + 1, 2**63 - 1, 2**63, 2**64 - 1]


def number(field, value):
    return varint(field << 3) + varint(value)


def content(field, value):
    return varint(field << 3 | 2) + varint(len(value)) + value


def frame(command, entry=b""):
    return struct.pack(">II", 4 + len(command) + len(entry), len(command)) + command + entry


class Samples:
    """`oddness` is the chance of each departure."""

    def __init__(self, rng, oddness):
        self.rng, self._oddness, self._sequence_id = rng, oddness, rng.choice([0, 100, 2**40])

    def is_odd(self):
        return self.rng.random() < self._oddness

    def edge(self, usual=None):
        return self.rng.choice(EDGES) if usual is None or self.is_odd() else usual

    def signed_edge(self):
        return (self.edge() + 2**63) % 2**64 - 2**63

    def damaged(self, data):
        if not (data and self.is_odd()):
            return data
        at = self.rng.randrange(len(data))
        middle = self.rng.choice(
            [b"", self.rng.randbytes(1), bytes([data[at] ^ 1 << self.rng.randrange(8)]), b"\x80\0"]
        )
        return data[:at] + self.rng.choice([middle + data[at + 1 :], b""])

    def message(self, fields):
        """Joins encoded fields. Some may be missing, repeated, out of order, unknown or damaged."""
        rng = self.rng
        fields = [each for each in fields if not (self.is_odd() and rng.random() < 0.3)]
        while self.is_odd():
            fields.insert(rng.randint(0, len(fields)), self.odd_field())
        return self.damaged(b"".join(fields))

    def odd_field(self):
        rng = self.rng
        field, depth = rng.choice([*range(1, 33), 1001, 1002, 1003, 7101, 2**29 - 1]), rng.choice([1, 99, 100, 101])
        odd = [
            number(field, self.edge()),
            content(field, rng.choice([b"", b"x", b"\xff", b"\x80", rng.randbytes(5)])),
            varint(field << 3 | 1) + bytes(8),
            varint(field << 3 | 5) + bytes(4),
            varint(field << 3 | 3) * depth + number(1, 1) + varint(field << 3 | 4) * depth,
        ]
        return rng.choice(odd)

    def key(self):
        return self.rng.randbytes(self.rng.choice([*range(10), 191, 192, 193, 300]))

    def entry(self, *more_fields):
        rng = self.rng
        self._sequence_id += 1 - self.is_odd()
        name = rng.choice([b"", "é".encode(), b"\xff", b"n" * 256, b"n" * 257]) if self.is_odd() else b"producer"
        fields = [content(1, name), number(2, self.edge(self._sequence_id)), number(3, self.edge(rng.randrange(2**41)))]
        usual = [
            content(4, self.message([content(1, b"k"), content(2, b"v")])),
            content(6, self.key()),
            content(6, self.damaged(base64.b64encode(self.key()))) + number(17, 1),
            content(18, self.key()),
            number(11, self.edge(rng.randint(1, 9))),
            content(31, self.damaged(varint(1) + varint(300))),
            content(7101, self.message([content(1, b"p"), number(2, 5)])),
        ]
        rare = [content(5, b"east"), content(7, b"west"), content(16, b"1"), content(1001, b"log")]
        rare += [number(field, self.edge()) for field in (19, 20, 22, 24, 27)]
        fields += [each for each in usual if rng.random() < 0.25] + [each for each in rare if self.is_odd()]
        header = self.message([*fields, *more_fields])
        checked = self.damaged(struct.pack(">I", len(header)) + header) + rng.randbytes(rng.choice([0, 7, 100, 2500]))
        return checked if self.is_odd() else self.damaged(struct.pack(">HI", 0x0E01, crc32c(checked)) + checked)

    def stored_entry(self, *more_fields):
        prefix = self.damaged(b"\x0e\x02\0\0\0\3abc") if self.is_odd() else b""
        return prefix + (self.entry(*more_fields) if not self.is_odd() else b"")

    def command(self, kind, fields):
        return self.damaged(number(1, kind) + content(kind, self.message(fields)))

    def send(self):
        fields = [number(1, self.edge(self.rng.randrange(3))), number(2, self.edge(self._sequence_id))]
        return frame(self.command(6, [*fields, number(6, self.edge())][: self.rng.randint(2, 3)]), self.entry())

    def ack(self):
        rng, ledger = self.rng, self.edge(5)
        ids = [
            [number(1, self.edge(ledger)), number(2, self.edge(rng.randrange(999)))] for _ in range(rng.randint(1, 4))
        ]
        fields = [number(1, self.edge(rng.randrange(2))), number(2, self.edge(0))]
        fields += [content(3, self.message(each)) for each in ids] + [number(8, self.edge())] * (rng.random() < 0.2)
        return frame(self.command(10, fields))

    def read(self):
        """What one read of a socket gives."""
        flow, ping = frame(self.command(11, [number(1, 0), number(2, 9)])), frame(self.command(18, []))
        kinds = self.rng.choices(
            [self.send, self.ack, lambda: flow, lambda: ping], [8, 4, 1, 1], k=self.rng.randrange(12)
        )
        return self.damaged(b"".join(kind() for kind in kinds))
