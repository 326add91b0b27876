"""A client that says exactly what a test tells it to, for what the official one hides or would never send."""

import itertools
import socket
import time
from collections import deque
from urllib.parse import urlsplit

import pytest

from turnout.protocol import entries
from turnout.protocol.frames import FrameParser, encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.consumer import SubscriptionType

CONNECT = encode(connect=wire.Connect(client_version="test", protocol_version=21))
_FIELDS = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields}


@pytest.fixture
def connect(cluster):
    peers = []

    def opened(greet=True):
        peers.append(Peer(cluster.service_url, greet))
        return peers[-1]

    yield opened
    for peer in peers:
        peer.close()


def entry(text, sequence_id=0, **header):
    header = {"producer_name": "p", "publish_time_ms": int(time.time() * 1000), **header}
    return entries.build(wire.EntryHeader(sequence_id=sequence_id, **header), text.encode())


def send_frame(data, sequence_id=0, producer_id=0, **fields):
    return encode(data, send=wire.Send(producer_id=producer_id, sequence_id=sequence_id, **fields))


class Delivered:
    def __init__(self, delivery, data):
        self.id = delivery.id
        self.redeliveries = delivery.redelivery_count
        self.unacked_bits = list(delivery.unacked_bits)
        self.epoch = delivery.consumer_epoch
        self.header = entries.header_of(data)
        self.text = data[10 + int.from_bytes(data[6:10]) :].decode()


class Peer:
    """Has at most one producer and one consumer, each with id 0."""

    def __init__(self, service_url, greet=True):
        url = urlsplit(service_url)
        self.socket = socket.create_connection((url.hostname, url.port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = "/{}:{}".format(*self.socket.getsockname())
        self.active = None
        self._parser = FrameParser(2**28)
        self._frames = deque()
        self._delivered = []
        self._request_ids = itertools.count(1)
        self._sequence_ids = itertools.count()
        if greet:
            self.write(CONNECT)
            self.connected = self.expect("connected")

    def greet(self, client_version):
        self.write(encode(connect=wire.Connect(client_version=client_version, protocol_version=21)))
        self.connected = self.expect("connected")

    def close(self):
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def frame(self):
        """The next frame's name, body and entry. The name is None at the end of the stream."""
        while not self._frames:
            try:
                data = self.socket.recv(2**20)
            except ConnectionResetError:
                data = b""
            if not data:
                return None, None, b""
            self._frames += self._parser.feed(data)
        command, data = self._frames.popleft()
        return _FIELDS[command.type], getattr(command, _FIELDS[command.type]), data

    def reply(self):
        """The next frame's name and body, putting aside those that a consumer is sent unasked."""
        while True:
            name, body, data = self.frame()
            if name == "delivery":
                self._delivered.append(Delivered(body, data))
            elif name == "active_change":
                self.active = body.active
            else:
                return name, body

    def expect(self, wanted):
        name, body = self.reply()
        assert name == wanted, body
        return body

    def answer_ping(self):
        self.expect("ping")
        self.write(encode(pong=wire.Empty()))

    def request(self, command, **fields):
        """Returns the frame, unsent."""
        kind = getattr(wire, wire.Command.DESCRIPTOR.fields_by_name[command].message_type.name)
        return encode(**{command: kind(request_id=next(self._request_ids), **fields)})

    def ask(self, command, answer, **fields):
        self.write(self.request(command, **fields))
        return self.expect(answer)

    def produce(self, topic, name="p", **fields):
        return self.ask("producer", "producer_success", topic=topic, producer_id=0, name=name, **fields)

    def send(self, text, sequence_id=None, **header):
        """Returns the id in the receipt."""
        sequence_id = next(self._sequence_ids) if sequence_id is None else sequence_id
        self.write(send_frame(entry(text, sequence_id, **header), sequence_id))
        return self.expect("send_receipt").id

    def subscription_request(self, topic, kind="Exclusive", **fields):
        fields = {"subscription": "sub", "from_earliest": True, **fields}
        return self.request("subscribe", topic=topic, type=SubscriptionType[kind], consumer_id=0, **fields)

    def subscribe(self, topic, kind="Exclusive", permits=1000, **fields):
        self.write(self.subscription_request(topic, kind, **fields))
        self.expect("success")
        self.flow(permits)
        return self

    def leave(self):
        self.ask("close_consumer", "success", id=0)

    def flow(self, permits):
        self.write(encode(flow=wire.Flow(consumer_id=0, permits=permits)))

    def ack(self, ids, cumulative=False):
        """Returns once the broker has confirmed it."""
        response = self.ask("ack", "ack_response", consumer_id=0, cumulative=cumulative, ids=ids)
        assert not response.HasField("code"), response

    def give_back(self, ids=(), **fields):
        self.write(encode(redeliver=wire.Redeliver(consumer_id=0, ids=ids, **fields)))

    def take(self, count):
        while len(self._delivered) < count:
            name, body, data = self.frame()
            assert name in ("delivery", "active_change"), body
            if name == "delivery":
                self._delivered.append(Delivered(body, data))
            else:
                self.active = body.active
        taken, self._delivered = self._delivered[:count], self._delivered[count:]
        return taken

    def take_all(self):
        """All that the broker will send from its cache: two round trips outlast the turn in which it dispatches."""
        for _ in range(2):
            self.write(encode(ping=wire.Empty()))
            self.expect("pong")
        return self.take(len(self._delivered))


def said(delivered):
    return [each.text for each in delivered]


def ids(delivered):
    return [each.id for each in delivered]
