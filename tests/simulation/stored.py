"""What the clusters have stored, read straight from their records by the formats in docs/formats.md."""

import json
from typing import NamedTuple
from urllib.parse import unquote

from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList

_STORAGE = "/admin/bookie-clusters/clusters"


class Listed(NamedTuple):
    id: int
    copies: list
    """Each as a storage cluster's name and the id there. The live one is first."""


class Log(NamedTuple):
    name: str
    stage: str | None
    ledgers: list[Listed]
    compacted: Listed | None

    @property
    def is_served(self):
        return self.stage not in ("frozen", "arriving")

    @property
    def is_writable(self):
        return self.is_served and self.stage != "draining"


def base_of(log_name):
    return log_name.partition("-partition-")[0]


def namespace_of(topic):
    return topic.rpartition("/")[0]


def document(tree, path):
    return json.loads(value) if (value := tree.get(path).value) else None


def logs_in(tree, namespace):
    folder = f"/managed-ledgers/{namespace}/persistent"
    return [_log(tree, f"{folder}/{name}", f"{namespace}/{unquote(name)}") for name in tree.children(folder)]


def logs_of(tree, topic):
    return [log for log in logs_in(tree, namespace_of(topic)) if base_of(log.name) == topic]


def partitions(tree, topic):
    namespace, _, local = topic.rpartition("/")
    return (document(tree, f"/admin/partitioned-topics/{namespace}/persistent/{local}") or {}).get("partitions", 0)


def topic_locations(tree):
    """By topic, the record of where it has gone or come from."""
    root = "/turnout/whereabouts/topics"
    names = (
        f"{t}/{n}/{name}"
        for t in tree.children(root)
        for n in tree.children(f"{root}/{t}")
        for name in tree.children(f"{root}/{t}/{n}")
    )
    return {name: document(tree, f"{root}/{name}") for name in names}


def has_left(tree, topic):
    return topic_locations(tree).get(topic, {"stay": "here"})["stay"] != "here"


def storages(tree):
    """The URI of each registered storage cluster, by name."""
    return {name: document(tree, f"{_STORAGE}/{name}")["metadataServiceUri"] for name in tree.children(_STORAGE)}


def address(text):
    name, _, stored_id = text.rpartition(":")
    return name, int(stored_id)


def _log(tree, path, name):
    record = LedgerList.FromString(tree.get(path).value)
    marker = json.loads(_properties(record).get("turnout.passage", "{}"))
    compacted = None
    if value := tree.get(f"{path}/__compaction").value:
        stamp = _properties(CursorRecord.FromString(value))
        if ledger_id := stamp.get("_pulsar.compacted.ledgerId"):
            compacted = _listed(int(ledger_id), stamp, "_pulsar.compacted.")
    ledgers = [_listed(item.id, _properties(item), "_pulsar.") for item in record.ledgers]
    return Log(name, marker.get("stage"), ledgers, compacted)


def _listed(ledger_id, stamp, prefix):
    live = stamp[f"{prefix}bookieClusterName"], int(stamp.get(f"{prefix}storedLedgerId", ledger_id))
    return Listed(ledger_id, [live, *map(address, stamp.get(f"{prefix}retiredCopies", "").split())])


def _properties(message):
    return {item.key: item.value for item in message.properties}
