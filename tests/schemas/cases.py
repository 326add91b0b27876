"""Sequences of schemas, and the verdicts that a broker gives on them. The same code asks Pulsar and Turnout."""

import base64
import contextlib
import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NamedTuple, get_args

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.schemas.avro_generator import AvroGenerator
from tests.support.peer import Peer
from tests.support.refusals import refusal
from turnout.client.admin import AdminClient, AdminError
from turnout.config.settings import Strategy
from turnout.protocol.pb import wire_pb2 as wire

HERE = Path(__file__).parent
STRATEGIES = sorted(set(get_args(Strategy)) - {"UNDEFINED"})
RECORDED = HERE / "pulsar_verdicts.tsv"
"""For each case of `quick_cases`, Pulsar's verdicts under each of `STRATEGIES`."""
WIRE_TYPES = {"NONE": 0, "STRING": 1, "JSON": 2, "PROTOBUF": 3, "AVRO": 4, "BOOLEAN": 5, "INT32": 8, "INT64": 9}
WIRE_TYPES |= {"KEY_VALUE": 15, "INSTANT": 16, "PROTOBUF_NATIVE": 20, "EXTERNAL": 22}
OPENING_WORDS = {
    "another type": "Incompatible schema: exists schema type AVRO, new schema type STRING",
    "a missing field": "Error during schema compatibility check with strategy FULL: ",
    "no JSON": "Invalid schema definition data for AVRO schema",
    "a union": "Avro schema typed [UNION] is not supported",
    "a defined INT32": "Invalid schema definition data for primitive schemas",
    "a defined STRING": "Invalid schema definition data for string schema",
    "another half": "Key schemas or Value schemas are different schema type",
    "another root": "Protobuf root message change is not allowed under the 'FULL' strategy",
    "no descriptors": "deserialize ProtobufNative Schema failed",
    "no schema": "Schema not found",
}
"""Of Pulsar's reasons, for each mistake of `refusals`."""


class Given(NamedTuple):
    """A schema as a client gives it."""

    type: str
    text: str = ""
    halves: tuple = ()

    @property
    def properties(self):
        properties = {}
        for side, half in zip(("key", "value"), self.halves, strict=False):
            properties |= {f"{side}.schema.type": half.type, f"{side}.schema.properties": json.dumps(half.properties)}
        return properties

    @property
    def data(self):
        return self.text.encode() + b"".join(len(half.data).to_bytes(4) + half.data for half in self.halves)

    def on_the_wire(self):
        properties = [wire.Pair(key=key, value=value) for key, value in self.properties.items()]
        return wire.Schema(name="schema", type=WIRE_TYPES[self.type], data=self.data, properties=properties)

    def as_upload(self):
        text = (
            '{{"key":{},"value":{}}}'.format(*(half.text or '""' for half in self.halves)) if self.halves else self.text
        )
        return {"type": self.type, "schema": text, "properties": self.properties}


class Case(NamedTuple):
    name: str
    schemas: list
    adder: str = "produce"
    """The method of `Asker` that brings each schema. With auto-update off, all but the last are uploaded."""
    auto_update: bool = True


def described(definition, kind="AVRO"):
    return Given(kind, json.dumps(definition, separators=(",", ":")))


def record(*fields, name="R", **attributes):
    """Each field is a name, a type, and perhaps a default."""
    listed = [dict(zip(("name", "type", "default"), field, strict=False)) for field in fields]
    return {"type": "record", "name": name, "fields": listed} | attributes


def pair(key, value):
    return Given("KEY_VALUE", halves=(key, value))


def native(root, field_type="TYPE_INT32", file="shop.proto"):
    message = {"field": [{"name": "a", "number": 1, "type": field_type, "label": "LABEL_OPTIONAL"}]}
    messages = [message | {"name": "Order", "nested_type": [message | {"name": "Item"}]}, message | {"name": "Refund"}]
    files = FileDescriptorSet(file=[{"name": "shop.proto", "package": "shop", "message_type": messages}])
    given = {"rootMessageTypeName": root, "rootFileDescriptorName": file}
    return described(
        given | {"fileDescriptorSet": base64.b64encode(files.SerializeToString()).decode()}, "PROTOBUF_NATIVE"
    )


def listed_pairs():
    """By name, two Avro schemas."""
    rows = (line.split("\t") for line in (HERE / "avro_pairs.tsv").read_text().splitlines()[1:])
    return {name: [Given("AVRO", first), Given("AVRO", second)] for name, first, second in rows}


def written_sequences():
    """By name, schemas of every type, and definitions at the edge of what is valid."""
    a, ab, b = record(("a", "int")), record(("a", "int"), ("b", "int", 0)), record(("b", "string"))
    text, enum = Given("STRING"), {"type": "enum", "name": "E", "symbols": ["A"]}
    sequences = {
        "a consumer reads some fields": [described(record(("a", "int"), ("b", "int"))), described(a)],
        "a field comes back with another type": list(
            map(described, [ab, a, record(("a", "int"), ("b", "string", ""))])
        ),
        "a default goes": list(map(described, [a, ab, record(("a", "int"), ("b", "int"))])),
        "JSON": [described(each, "JSON") for each in (a, ab, b)],
        "AVRO to JSON": [described(a), described(a, "JSON")],
        "PROTOBUF": [described(each, "PROTOBUF") for each in (a, b)],
        "invalid PROTOBUF": [described(a, "PROTOBUF"), Given("PROTOBUF", "{}")],
        "a native field changes": [native("shop.Order"), native("shop.Order", "TYPE_STRING")],
        "the native root changes": [native("shop.Order"), native("shop.Refund"), native("shop.Order.Item")],
        "no native root": [native("shop.Missing"), native("shop.Order"), native("shop.Order", file="other.proto")],
        "the STRING of Python and of Java": [Given("STRING", "null"), text],
        "primitives with data": [Given("INT32", "x"), Given("STRING", "x"), text, Given("STRING", "y")],
        "primitives change": [Given("INT32"), Given("INT64"), Given("INSTANT"), Given("BOOLEAN")],
        "raw bytes first": [Given("NONE"), text],
        "raw bytes last": [text, Given("NONE")],
        "EXTERNAL last": [text, Given("EXTERNAL")],
        "a value evolves": [pair(text, described(each)) for each in (a, ab, b)],
        "a key evolves": [pair(described(each), text) for each in (a, ab, b)],
        "a value gains a doc": [pair(text, described(each)) for each in (a, a | {"doc": "text"})],
        "a key changes its type": [pair(text, described(a)), pair(Given("INT32"), described(ab))],
        "a value changes its type": [pair(text, described(a)), pair(text, described(ab, "JSON"))],
        "a value is invalid": [pair(text, described(a)), pair(text, Given("AVRO", "{}"))],
        "no record": list(map(described, ["int", {"type": "int"}, "long", ["null", "long"]])),
        "a JSON union": [described(["null", "int"], "JSON"), described(["null", "long"], "JSON")],
    }
    odd = {
        "a dash in a name": record(("a", "int"), ("b-c", "int", 0)),
        "a dash in a namespace": a | {"namespace": "my-shop"},
        "a dollar in a namespace": a | {"namespace": "shop.Outer$"},
        "letters beyond ASCII": record(("a", "int"), ("größe", "int", 0)),
        "a digit first in a symbol": record(("a", "int"), ("e", enum | {"symbols": ["1"]}, "1")),
        "a type used before it is defined": record(("a", "int"), ("b", ["null", "E"], None), ("c", enum, "A")),
        "a type defined twice": record(("a", "int"), ("b", enum, "A"), ("c", enum, "A")),
        "an undefined type": record(("a", "int"), ("b", ["null", "Missing"], None)),
        "a default of the second branch": record(("a", "int"), ("b", ["null", "string"], "x")),
        "a null default after a record": record(("a", "int"), ("b", [record(("c", "int"), name="S"), "null"], None)),
        "a default that is no symbol": record(("a", "int"), ("e", enum, "B")),
        "a number in quotes": record(("a", "int"), ("b", "double", "NaN")),
        "a JSON Schema": {"type": "object", "properties": {"a": {"type": "integer"}}},
    }
    sequences |= {name: [described(a), described(definition)] for name, definition in odd.items()}
    plain = described(a).text
    sequences["comments"] = [described(a), Given("AVRO", f"/* one */ {plain[:-1]} // two\n}}")]
    sequences["text after the end"] = [described(a), Given("AVRO", f"{plain} x")]
    return sequences


def generated_case(seed):
    random = Random(seed)
    definitions = [(generator := AvroGenerator(random)).record()]
    length = random.choice([2, 2, 3, 4])
    while len(definitions) < length:
        if (changed := generator.changed(definitions[-1])) not in definitions:
            definitions.append(changed)
    kind = random.choice(["AVRO"] * 6 + ["JSON", "JSON", "PROTOBUF", "KEY_VALUE"])
    schemas = [
        pair(Given("STRING"), described(each)) if kind == "KEY_VALUE" else described(each, kind) for each in definitions
    ]
    return Case(f"seed {seed}", schemas, random.choice(["produce", "upload", "add"]), random.random() < 0.8)


def quick_cases():
    cases = [Case(name, schemas) for name, schemas in (listed_pairs() | written_sequences()).items()]
    named = ("doc added", "field doc added", "full name vs namespace", "int to long", "named type as object")
    cases += [Case(f"{name}, with auto-update off", listed_pairs()[name], auto_update=False) for name in named]
    cases.append(Case("EXTERNAL", [Given("EXTERNAL", "one"), Given("EXTERNAL", "two")], "upload"))
    text = Given("STRING")
    cases.append(Case("a pair in a pair", [pair(text, pair(text, each)) for each in listed_pairs()["int to long"]]))
    return cases + list(map(generated_case, range(12)))


class Asker:
    """Asks one broker about one topic. A verdict is a version's number, + for another yes, or - for any refusal."""

    def __init__(self, peer, admin, topic):
        self._peer, self._admin, self._topic = peer, admin, topic
        self.reason = None
        """Of the latest refusal."""

    def produce(self, schema):
        opened = self._ask("producer", producer_id=0, name="p", schema=schema.on_the_wire())
        if opened is None:
            return "-"
        self._peer.ask("close_producer", "success", id=0)
        return _version(opened.schema_version)

    def add(self, schema):
        """As a producer does that has messages of several schemas."""
        self._peer.produce(f"persistent://{self._topic}")
        added = self._ask("add_schema", schema=schema.on_the_wire())
        self._peer.ask("close_producer", "success", id=0)
        return "-" if added is None else _version(added.version)

    def consume(self, schema):
        reader = {"consumer_id": 0, "subscription": "sub", "type": 0, "durable": False}
        if self._ask("subscribe", schema=schema.on_the_wire(), **reader) is None:
            return "-"
        self._peer.leave()
        return "+"

    def upload(self, schema):
        answer = self._post("schema", schema)
        return str(answer["version"]["version"]) if answer else "-"

    def test(self, schema):
        return "+" if (answer := self._post("compatibility", schema)) and answer["compatibility"] else "-"

    def _ask(self, command, **fields):
        self._peer.write(self._peer.request(command, topic=f"persistent://{self._topic}", **fields))
        name, body = self._peer.reply()
        assert name, "the broker closed the connection"
        if name == "error" or (name == "add_schema_response" and body.HasField("code")):
            assert body.code in (wire.INCOMPATIBLE_SCHEMA, wire.UNKNOWN), body
            self.reason = body.reason
            return None
        return body

    def _post(self, route, schema):
        try:
            return self._admin.post(f"/schemas/{self._topic}/{route}", schema.as_upload())
        except AdminError as error:
            if error.http_status not in (409, 422, 500):
                raise
            # Pulsar's web server wraps the reason in something like JSON, and escapes it as HTML.
            self.reason = html.unescape(error.details.get("message") or re.split(r'"message": ?"', error.reason)[-1])
            return None


def _version(data):
    return str(int.from_bytes(data)) if data else "+"


def namespace_of(strategy, auto_update=True):
    return f"public/{strategy}{'' if auto_update else '-fixed'}"


def create_namespaces(broker):
    admin = AdminClient(broker.admin_url)
    for strategy in STRATEGIES:
        for auto_update in (True, False):
            admin.put(path := f"/namespaces/{namespace_of(strategy, auto_update)}", {"bundles": {"numBundles": 1}})
            admin.put(f"{path}/schemaCompatibilityStrategy", strategy)
            admin.post(f"{path}/isAllowAutoUpdateSchema", auto_update)


@contextlib.contextmanager
def asking(broker, topic):
    with contextlib.closing(Peer(broker.service_url)) as peer:
        peer.ask("lookup", "lookup_response", topic=f"persistent://{topic}")  # It makes Pulsar take the bundle.
        yield Asker(peer, AdminClient(broker.admin_url), topic)


def verdicts(broker, case, strategy):
    """On adding each schema but the last; on the last as a consumer's, in a test, and when it is added; and then on
    the first as a consumer's.
    """
    *earlier, last = case.schemas
    topic = f"{namespace_of(strategy, case.auto_update)}/{''.join(c if c.isalnum() else '_' for c in case.name)}"
    with asking(broker, topic) as ask:
        add = getattr(ask, case.adder)

        def consume(schema, is_known):
            """It leaves out two cases that the manual lists as differences."""
            all_were_invalid = set("".join(found)) == {"-"}
            return "" if all_were_invalid or (is_known and strategy == "ALWAYS_INCOMPATIBLE") else ask.consume(schema)

        found = list(map(add if case.auto_update else ask.upload, earlier))
        # Pulsar shows no pair inside a pair over HTTP.
        is_nested = any(half.halves for half in last.halves)
        found += [consume(last, last in earlier), "" if is_nested else ask.test(last), add(last)]
        return "".join(found) + consume(case.schemas[0], True)


def verdict_table(broker, cases):
    """By each case's name, its verdicts under each of `STRATEGIES`."""
    with ThreadPoolExecutor(4) as threads:
        rows = {case.name: [threads.submit(verdicts, broker, case, each) for each in STRATEGIES] for case in cases}
        return {name: [each.result() for each in row] for name, row in rows.items()}


def refusals(broker):
    """By mistake, the reason that the broker gives."""
    a, b = described(record(("a", "int"))), described(record(("b", "int")))
    mistakes = {
        "another type": (a, Given("STRING")),
        "a missing field": (a, b),
        "no JSON": (a, Given("AVRO", "nonsense")),
        "a union": (a, described(["null", "int"])),
        "a defined INT32": (a, Given("INT32", "x")),
        "a defined STRING": (a, Given("STRING", "x")),
        "another half": (pair(a, a), pair(Given("STRING"), a)),
        "another root": (native("shop.Order"), native("shop.Refund")),
        "no descriptors": (a, Given("PROTOBUF_NATIVE", "{}")),
    }
    reasons = {}
    for number, (name, (first, second)) in enumerate(mistakes.items()):
        with asking(broker, f"{namespace_of('FULL')}/mistake-{number}") as ask:
            assert (ask.upload(first), ask.upload(second)) == ("0", "-")
            reasons[name] = ask.reason
    reasons["no schema"] = refusal(AdminClient(broker.admin_url).get, "/schemas/public/FULL/bare/schema").reason
    return reasons


def openings(reasons):
    return {name: reason[: len(OPENING_WORDS[name])] for name, reason in reasons.items()}


def recorded_table():
    return {name: row for name, *row in (line.split("\t") for line in RECORDED.read_text().splitlines()[1:])}


def as_recorded(table):
    return "".join("\t".join([name, *row]) + "\n" for name, row in ({"case": STRATEGIES} | table).items())


def differences(pulsar, turnout):
    assert pulsar.keys() == turnout.keys()
    return [
        f"{name}, {strategy}: Pulsar {theirs}, Turnout {ours}"
        for name in pulsar
        for strategy, theirs, ours in zip(STRATEGIES, pulsar[name], turnout[name], strict=True)
        if theirs != ours
    ]
