"""Changes the arguments of a kernel a little, either blindly or so that the sizes and checksums in them still hold."""

import struct
from array import array

from tests.kernels.samples import EDGES, Samples, content, frame
from turnout.kernels.rows import ROW
from turnout.kernels.twins.blocks import BLOCK_FIELDS, BLOCK_HEADER
from turnout.protocol.entries import crc32c
from turnout.protocol.frames import split_frames


class Mutator:
    """`change_bytes` makes one small change to bytes. That of libFuzzer knows what the kernels compared them with."""

    def __init__(self, rng, change_bytes=None):
        self.rng, self.samples = rng, Samples(rng, rng.choice([0, 0.1, 0.3]))
        self.bytes = change_bytes or Samples(rng, 1).damaged

    def one_of(self, items, change):
        """The items, with one of them changed."""
        items = list(items)
        if items:
            at = self.rng.randrange(len(items))
            items[at] = change(items[at])
        return items

    def some_of(self, items, change, new):
        """As `one_of`, but at times an item is dropped, repeated or added."""
        items, at = list(items), self.rng.randint(0, len(items))
        if self.rng.random() < 0.8:
            return self.one_of(items, change)
        items[at : at + 1] = self.rng.choice([[], items[at : at + 1] * 2, [new(), *items[at : at + 1]]])
        return items

    def value(self, value):
        """Any argument, with no regard for what it means."""
        match value:
            case int():
                return self.integer(value)
            case bytes():
                return self.rng.choice([self.bytes, self._word])(value)
            case tuple() | list():
                return type(value)(self.one_of(value, self.value))
            case range():
                start, stop, step = self.value((value.start, value.stop, value.step))
                return range(start, stop, step or 1)
            case array():
                code = self.rng.choice([value.typecode] * 9 + ["B"])
                numbers = self.some_of(value, self.integer, self.samples.edge)
                return array(code, (each % 256 ** array(code).itemsize for each in numbers))
        return self.samples.edge()

    def integer(self, value):
        return self.rng.choice([value, value, self.rng.choice(EDGES), -self.rng.choice(EDGES)]) + self.rng.randint(
            -2, 2
        )

    def _word(self, data):
        """Such as a column of a row."""
        at = 4 * self.rng.randint(0, len(data) // 4)
        word = self.integer(int.from_bytes(data[at : at + 4], "little")) % 2**32
        return data[:at] + word.to_bytes(4, "little") + data[at + 4 :]

    def message(self, data):
        """Protobuf, with one field changed at any depth, and the sizes around it repaired."""

        def change(field):
            encoded, number, inner = field
            if inner is None or self.rng.random() < 0.2:
                return (self.bytes(encoded),)
            return (content(number, self.rng.choice([self.bytes, self.message])(inner)),)

        fields = self.some_of(_fields(data), change, lambda: (self.samples.odd_field(),))
        return b"".join(field[0] for field in fields)

    def entry(self, entry):
        """With its header's size and its checksum repaired."""
        has_checksum = entry.startswith(b"\x0e\x01")
        checked = entry[6:] if has_checksum else entry
        if (stop := 4 + int.from_bytes(checked[:4])) > len(checked) or self.rng.random() < 0.2:
            checked = self.bytes(checked)
        else:
            header = self.rng.choice([self.bytes, self.message, self.message])(checked[4:stop])
            # With no payload, a read beyond the header can be one beyond the buffer, which the sanitizer sees.
            checked = struct.pack(">I", len(header)) + header + self.rng.choice([checked[stop:], b""])
        return struct.pack(">HI", 0x0E01, crc32c(checked)) + checked if has_checksum else checked

    def entries(self, data, rows):
        """A buffer and its rows, with one entry changed and the rows repaired."""
        table = ROW.iter_unpack(rows[: len(rows) - len(rows) % ROW.size])
        entries = self.some_of(
            [(data[start : start + size], columns) for start, size, *columns in table],
            lambda each: (self.entry(each[0]), each[1]),
            lambda: (self.samples.stored_entry(), (1, 0, 0)),
        )
        data = rows = b""
        for entry, columns in entries:
            data, rows = data + entry, rows + ROW.pack(len(data), len(entry), *columns)
        return data, rows

    def frames(self, data):
        """What a client sends, with one command or entry changed and its frame repaired."""

        def change(parts):
            command, entry = parts
            if entry and self.rng.random() < 0.6:
                return command, self.entry(entry)
            return self.message(command), entry

        frames, used_bytes = split_frames(data, len(data))
        frames = self.some_of(frames, change, lambda: (split_frames(self.samples.send(), 2**20)[0] or [(b"", b"")])[0])
        return b"".join(frame(*each) for each in frames) + self.rng.choice([data[used_bytes:], b""])

    def blocks(self, data):
        """A ledger's blocks, with any change and then all checksums repaired."""
        data, at = bytearray(self.value(data)), 0
        while (body := at + BLOCK_HEADER.size) <= len(data):
            token, first, count, size, _ = BLOCK_FIELDS.unpack_from(data, at)
            fields = BLOCK_FIELDS.pack(token, first, count, size, crc32c(bytes(data[body : body + size])))
            data[at:body], at = fields + struct.pack("<I", crc32c(fields)), body + size
        return bytes(data)

    def batch(self, data):
        """A bookie's entries, with one changed and its size and digest repaired."""

        def change(entry):
            entry = self.value(entry)
            header, payload = entry[:32], entry[36:]
            return header + crc32c(header + payload).to_bytes(4) + payload

        entries, at = [], 0
        while (start := at + 4) <= len(data):
            at = start + int.from_bytes(data[at:start])
            entries.append(data[start:at])
        return b"".join(len(entry).to_bytes(4) + entry for entry in self.some_of(entries, change, bytes))


def _fields(data):
    """Each field's encoding, its number, and its content if it is delimited. It takes any bytes."""
    fields, at = [], 0
    while (start := at) < len(data):
        (tag, at), inner = _varint(data, at), None
        if tag & 7 in (0, 2):
            value, at = _varint(data, at)
        if tag & 7 == 2:
            inner, at = data[at : at + value], at + value
        at += {1: 8, 5: 4}.get(tag & 7, 0)
        fields.append((data[start:at], tag >> 3, inner))
    return fields


def _varint(data, at):
    value = size = 0
    for size, byte in enumerate(data[at : at + 10], 1):
        value |= (byte & 127) << 7 * (size - 1)
        if byte < 128:
            break
    return value, at + size
