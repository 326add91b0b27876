"""Requests made from the table of routes, with the words that the handlers' own source uses as keys.

The broker is never given an address or a path to act on: no value here has a scheme, and none that has is learned.
"""

import json
import random as randomness
import re
import socket
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.fuzz.mutations import ODD_TEXTS, damaged, number
from tests.support.messaging import publish
from turnout import admin, model
from turnout.admin.routes import ROUTES
from turnout.client.admin import AdminError

SOURCE = "".join(
    path.read_text() for each in (admin, model) for path in sorted(Path(each.__file__).parent.rglob("*.py"))
)
WORDS = sorted({*re.findall(r'"([A-Za-z][A-Za-z_-]{2,40})"', SOURCE)} - {"bystander"})
QUERY_KEYS = sorted({*re.findall(r'(?:flag|number|query\.get)\("(\w+)"', SOURCE), "messageTTL"})
SHAPES = [
    *({"allowedClusters": ["standalone"], "adminRoles": []}, ["standalone"], {"partitions": 2}, 2, 3, True, False),
    *({"ledgerId": 0, "entryId": 0, "batchIndex": 0}, {"bundles": {"numBundles": 2}}, {"a": "b"}, ["produce"], "FULL"),
    {"retentionTimeInMinutes": 1, "retentionSizeInMB": 1},
    {"type": "AVRO", "schema": '{"type": "record", "name": "r", "fields": []}', "properties": {}},
    {"type": "KEY_VALUE", "schema": '{"key": "", "value": ""}', "properties": {"key.schema.type": "STRING"}},
    {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2},
    {"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1},
    {"limitSize": 1, "limitTime": 1, "policy": "producer_exception"},
]
HEADERS = [
    "Content-Type",
    "Content-Encoding",
    "Accept",
    "Authorization",
    "Origin",
    "Referer",
    "Host",
    "Range",
    "Expect",
]
BY_DESIGN = re.compile(r"/(drain|shutdown|migrate)$")
"""These do what they are asked to, after which the broker serves no one."""


class Maker:
    def __init__(self, seed, broker_id):
        self.random = random = randomness.Random(seed)
        self.names = {
            "tenant": ["public"] * 9 + ["spare"],
            "namespace": [f"n{seed // 10}"] * 9 + ["spare"],
            "topic": ["plain", "plain", "wide", "wide-partition-0", "spare"],
            "subscription": ["sub", "sub", "spare"],
            "cluster": ["standalone", "spare", "spare"],
            "broker": [broker_id],
            "bundle": ["0x00000000_0x40000000", "0xc0000000_0xffffffff"],
            "name": ["default", "spare"],
        }
        self.wildness = random.choice([0.03, 0.1, 0.3])

    def rarely(self):
        return self.random.random() < self.wildness

    def text(self):
        return self.random.choice(self.random.choice([ODD_TEXTS, WORDS]))

    def segment(self, name):
        if self.rarely():
            return quote(self.text(), safe="%" if self.rarely() else "", errors="surrogatepass")
        return self.random.choice(self.names.get(name) or [str(number(self.random))])

    def value(self, depth=0):
        random = self.random
        makers = [self.text, lambda: number(random), lambda: random.choice([None, True, False, 0.5, -1e308, [], {}])]
        if depth < 3:
            makers.append(lambda: [self.value(depth + 1) for _ in range(random.randrange(3))])
            makers.append(lambda: {self.text(): self.value(depth + 1) for _ in range(random.randrange(4))})
        return random.choice(makers)()

    def varied(self, shape):
        if isinstance(shape, dict):
            more = {self.random.choice(WORDS): self.varied(self.random.choice(SHAPES))} if self.rarely() else {}
            return {key: self.varied(value) for key, value in shape.items()} | more
        if self.random.random() < 2 * self.wildness:
            return number(self.random) if type(shape) is int and not self.rarely() else self.value()
        return shape

    def body(self, learned):
        """What a route has once answered or accepted is the best guess at what it takes."""
        random = self.random
        shape = random.choice(learned if learned and random.random() < 0.7 else SHAPES)
        data = json.dumps(self.varied(shape)).encode()
        return random.choice([b"", b"[" * 50_000, damaged(random, data)]) if self.rarely() else data

    def request(self, route, learned):
        random = self.random
        path = re.sub(r"{(\w+)}", lambda found: self.segment(found[1]), route.path)
        values = ["true", "true", "false", str(number(random)), quote(self.text(), errors="surrogatepass")]
        query = "&".join(f"{key}={random.choice(values)}" for key in QUERY_KEYS if random.random() < self.wildness)
        headers = {random.choice(HEADERS): quote(self.text(), errors="surrogatepass")} if random.random() < 0.05 else {}
        return f"{path}?{query}"[:7000], None if route.method == "GET" else self.body(learned), headers


def furnish(cluster, client, namespace):
    """Earlier rounds may have changed `public` in any way, and then this does only part of its work."""
    topic = f"/persistent/{namespace}"
    for method, path, body in [
        ("POST", "/tenants/public", {"allowedClusters": cluster.admin.get("/clusters")}),
        ("PUT", f"/namespaces/{namespace}", None),
        ("PUT", f"{topic}/wide/partitions", 2),
        *(("PUT", f"{topic}/{name}/subscription/sub", None) for name in ("plain", "wide")),
    ]:
        with suppress(AdminError):
            cluster.admin.request(method, path, body)
    with suppress(Exception):
        publish(client, f"{namespace}/plain", list("abcdef"), batch=2)


def garble(address, maker, route):
    """Bytes that are nearly HTTP. The broker must answer or hang up."""
    path, body, _ = maker.request(route, [])
    framing = maker.random.choice([f"Content-Length: {len(body or b'')}", "Transfer-Encoding: chunked"])
    head = f"{route.method} {path} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode()
    with socket.create_connection(address, 60) as raw, suppress(ConnectionError):
        raw.sendall(damaged(maker.random, head + (body or b"")))
        with suppress(OSError):
            raw.shutdown(socket.SHUT_WR)
        assert not re.match(rb"HTTP/1\.. 500", b"".join(iter(lambda: raw.recv(2**16), b"")))


@pytest.mark.slow
def test_no_request_crashes_hangs_or_gets_a_500(subject, seeds):
    routes = [route for route in ROUTES if not BY_DESIGN.search(route.path)]
    host, _, port = subject.broker.id.rpartition(":")
    client, learned, statuses = subject.cluster.client(operation_timeout_seconds=2), {}, Counter()
    for count, seed in enumerate(seeds(12)):
        maker, sent = Maker(seed, subject.broker.id), None
        try:
            if seed % 10 == 0 or not count:
                furnish(subject.cluster, client, f"public/n{seed // 10}")
            with closing(HTTPConnection(host, int(port), timeout=120)) as connection:
                for route in maker.random.choices(routes, k=100):
                    shapes = learned.setdefault(route.path, [])
                    connection.request(route.method, *(sent := maker.request(route, shapes)))
                    answer = connection.getresponse()
                    data = answer.read()
                    statuses[answer.status] += 1
                    assert answer.status != 500, data
                    if answer.status < 300 and len(data := sent[1] or data) < 2000 and b":/" not in data:
                        with suppress(ValueError):
                            shapes[:] = [*shapes[-9:], json.loads(data)]
                    if sent[2]:  # It may have closed the connection.
                        connection.close()
            for route in maker.random.choices(routes, k=5):
                garble((host, int(port)), maker, route)
            subject.check()
            assert subject.growth_mb < 400
        except BaseException as error:
            error.add_note(f"In the round with seed {seed}, at or after {route.method} {str(sent)[:1000]}.")
            subject.check_log()
            raise
    print(dict(sorted(statuses.items())))
    assert statuses[200] + statuses[204] > statuses.total() / 5, "it got nowhere"
