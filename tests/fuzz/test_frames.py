"""Frames made from the protocol's own description, so that a new command or field is tried without being named here."""

import random as randomness
import re
import socket
from contextlib import ExitStack, closing, suppress

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field

from tests.fuzz.mutations import ODD_TEXTS, damaged, number
from tests.support.peer import CONNECT, Peer
from turnout.protocol import entries
from turnout.protocol.frames import FrameParser, encode
from turnout.protocol.pb import wire_pb2 as wire

COMMANDS = {field.name: getattr(wire, field.message_type.name) for field in wire.Command.DESCRIPTOR.fields[1:]}
OF_CLIENTS = [name for name in COMMANDS if not re.search("response|success|receipt|error|connect|delivery", name)]
OFTEN = ["send"] * 20 + ["ack"] * 8 + ["flow"] * 5 + ["subscribe", "producer", "redeliver", "seek"] * 3
SCHEMAS = [b"", b'"string"', b'{"type": "record", "name": "r", "fields": [{"name": "a", "type": "int"}]}', b"[" * 5000]
RANGES = {
    **dict.fromkeys((Field.TYPE_INT32, Field.TYPE_SINT32), (-(2**31), 2**31 - 1)),
    **dict.fromkeys((Field.TYPE_INT64, Field.TYPE_SINT64), (-(2**63), 2**63 - 1)),
    Field.TYPE_UINT32: (0, 2**32 - 1),
    Field.TYPE_UINT64: (0, 2**64 - 1),
}
PING = encode(ping=wire.Empty())


class Maker:
    def __init__(self, seed):
        self.random = randomness.Random(seed)
        self.topic = f"persistent://public/default/t{seed // 20}"
        self.wildness = self.random.choice([0.03, 0.1, 0.3])
        self.ids = [wire.MessageId(ledger=-1, entry=-1)]
        """Real ones are added as the broker hands them out."""

    def rarely(self):
        return self.random.random() < self.wildness

    def fill(self, message):
        if isinstance(message, wire.MessageId) and not self.rarely():
            message.CopyFrom(self.random.choice(self.ids))
        for field in message.DESCRIPTOR.fields:
            if field.is_repeated:
                for _ in range(self.random.randrange(4) if field.name == "ids" or self.rarely() else 0):
                    items = getattr(message, field.name)
                    self.fill(items.add()) if field.message_type else items.append(self.value(field))
            elif (field.is_required and not message.HasField(field.name)) or self.rarely():
                if field.message_type:
                    self.fill(getattr(message, field.name))
                else:
                    setattr(message, field.name, self.value(field))
        return message

    def value(self, field):
        random = self.random
        if field.type == Field.TYPE_STRING:
            usual = {"topic": self.topic, "namespace": "public/default"}.get(field.name) or random.choice("abc")
            odd = random.choice(["", usual]) + random.choice(ODD_TEXTS)
            return odd.encode(errors="replace").decode() if self.rarely() else usual
        if field.type == Field.TYPE_BYTES:
            return random.choice([*SCHEMAS, bytes(8), random.randbytes(random.randrange(12))])
        if field.enum_type:
            return random.choice(field.enum_type.values).number
        if field.type not in RANGES:
            return random.random() < 0.5
        if field.name in ("producer_id", "consumer_id", "id") and not self.rarely():
            return 0
        low, high = RANGES[field.type]
        return max(low, min(high, number(random) if field.name != "type" or self.rarely() else random.randrange(4)))

    def frame(self, name=None):
        name = name or self.random.choice(list(COMMANDS) if self.random.random() < 0.01 else OF_CLIENTS + OFTEN)
        body, entry = self.fill(COMMANDS[name]()), b""
        if name == "send":
            header = self.fill(wire.EntryHeader())
            header.batch_size = max(1, header.batch_size)
            body.ClearField("transaction_low"), body.ClearField("transaction_high")
            entry = entries.build(header, self.random.randbytes(self.random.choice([0, 10, 1000])))
        return encode(entry, **{name: body})


def converse(maker, peer, frames):
    """Returns whether the connection is still open. No answer to the ping is a hang, and times out."""
    try:
        peer.write(b"".join(frames) + PING * 2)
        pongs = 0
        while pongs < 2 + frames.count(PING):
            name, body, _ = peer.frame()
            if name is None:
                return False
            pongs += name == "pong"
            if name in ("delivery", "send_receipt"):
                maker.ids.append(body.id)
            assert "the broker failed" not in str(getattr(body, "reason", ""))
    except ConnectionError:
        return False
    return True


def one_round(service_url, maker):
    with ExitStack() as stack:
        peers = [stack.enter_context(closing(Peer(service_url))) for _ in range(2)]
        for peer in peers:
            peer.write(maker.frame("producer") + maker.frame("subscribe"))
            peer.reply(), peer.reply()
        for _ in range(12):
            peer = maker.random.choice(peers)
            if not converse(maker, peer, [maker.frame() for _ in range(maker.random.randrange(1, 8))]):
                peers.remove(peer)
            if not peers:
                return
        with suppress(ConnectionError):
            peers[0].write(b"".join(damaged(maker.random, maker.frame()) for _ in range(3)))
        stranger = stack.enter_context(closing(Peer(service_url, greet=False)))
        for peer in (stranger, peers[0]):
            with suppress(OSError):
                peer.write(damaged(maker.random, CONNECT))
                peer.socket.shutdown(socket.SHUT_WR)
            while peer.frame()[0]:  # The broker must hang up too.
                pass


def parse_in_pieces(data, cuts):
    parser, frames = FrameParser(4096), []
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        frames += parser.feed(data[start:end])
        if parser.error:
            return frames, str(parser.error)
        assert parser.buffered_bytes < 4096 + 4
    return frames, None


def check_parser(maker):
    """However a damaged stream is cut into reads, the same frames and the same error come out."""
    data = b"".join(maker.frame() for _ in range(6))
    for _ in range(20):
        stream = damaged(maker.random, data)
        cuts = sorted(maker.random.randrange(len(stream) + 1) for _ in range(maker.random.randrange(1, 9)))
        frames, error = parse_in_pieces(stream, cuts)
        assert (frames, error) == parse_in_pieces(stream, [])


@pytest.mark.slow
def test_no_frames_crash_hang_or_swell_the_broker(subject, seeds):
    for seed in seeds(80):
        try:
            check_parser(Maker(seed))
            one_round(subject.cluster.service_url, Maker(seed))
            subject.check()
            assert subject.growth_mb < 400
        except BaseException as error:
            error.add_note(f"In the round with seed {seed}.")
            subject.check_log()
            raise
    stats = [subject.cluster.admin.get(f"/persistent/public/default/t{seed // 20 - back}/stats") for back in (1, 2, 3)]
    assert all(sum(each[key] for each in stats) > 10 for key in ("msgInCounter", "msgOutCounter")), "it got nowhere"
