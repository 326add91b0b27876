"""What the clusters have stored, read straight from their records by the formats in docs/reference/formats.md."""

import base64
import json
import struct
from typing import NamedTuple
from urllib.parse import quote, unquote

import cramjam

from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList

_STORAGE = "/admin/bookie-clusters/clusters"
_BLOCK_HEADER = struct.Struct("<8sQIIII")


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


class BackedUpLedger(NamedTuple):
    id: int
    stored_id: int
    entries: int
    is_data: bool


class BackedUpLog(NamedTuple):
    ledgers: list[BackedUpLedger]
    cursors: dict[str, CursorRecord]
    end: tuple
    """The position of its last entry, even if that has been trimmed."""


def base_of(log_name):
    return log_name.partition("-partition-")[0]


def namespace_of(topic):
    return topic.rpartition("/")[0]


def document(tree, path):
    return json.loads(value) if (value := tree.get(path).value) else None


def logs_in(tree, namespace):
    folder = f"/managed-ledgers/{namespace}/persistent"
    return [_log(tree, f"{folder}/{name}", f"{namespace}/{unquote(name)}") for name in tree.children(folder)]


def log_at(tree, path):
    return _log(tree, path, log_name(path))


def logs_of(tree, topic):
    return [log for log in logs_in(tree, namespace_of(topic)) if base_of(log.name) == topic]


def partitions(tree, topic):
    namespace, _, local = topic.rpartition("/")
    return (document(tree, f"/admin/partitioned-topics/{namespace}/persistent/{local}") or {}).get("partitions", 0)


def topic_locations(tree):
    """By topic, the record of where it has gone or come from."""
    return _by_topic(tree, "/turnout/whereabouts/topics")


def _documents(tree, folder):
    return {name: document(tree, f"{folder}/{name}") for name in tree.children(folder)}


def _by_topic(tree, root):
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


def storage(tree, name):
    """Its URI, and the first word of its identity, which is `archive` or `backups` on an object store."""
    record = document(tree, f"{_STORAGE}/{name}") or {"metadataServiceUri": "", "identity": ""}
    return record["metadataServiceUri"], record["identity"].partition("-")[0]


def is_deprecated(tree, name):
    return document(tree, f"{_STORAGE}/{name}").get("deprecated", False)


def disks(tree):
    """The names that the world has for those which are not on an object store."""
    return [uri.removeprefix("memory://") for uri in storages(tree).values() if uri.startswith("memory://")]


def archives(tree):
    """The URL of each, by name."""
    return {name: uri for name, uri in storages(tree).items() if storage(tree, name)[1] == "archive"}


def switch_phase(tree):
    return (document(tree, "/admin/bookie-clusters/switch") or {}).get("phase", "IDLE")


def log_name(path):
    _, _, tenant, namespace, _, name = path.split("/")
    return f"{tenant}/{namespace}/{unquote(name)}"


def ledger_ids(value):
    return [item.id for item in LedgerList.FromString(value).ledgers]


def restored_from(value):
    return _properties(LedgerList.FromString(value)).get("turnout.restoredFrom") if value else None


def restoring_topics(tree):
    """By topic, the backup from which it is partly restored."""
    return {topic: mark["backup"] for topic, mark in _by_topic(tree, "/turnout/restoring-topics").items()}


def restores(tree):
    return _documents(tree, "/turnout/restores").values()


def running_offloads(tree):
    requests = _documents(tree, "/admin/bookie-clusters/offload-requests")
    return [unquote(name) for name, each in requests.items() if each.get("state", "RUNNING") == "RUNNING"]


def is_restoring(tree, path):
    return base_of(log_name(path)) in restoring_topics(tree)


def cursor(tree, path, name):
    return CursorRecord.FromString(value) if (value := tree.get(f"{path}/{quote(name, safe='')}").value) else None


def acks_in(record):
    """The mark-delete position, the acked runs above it, and the numbers in which deduplication keeps its state."""
    if not record:
        return None
    runs = [((it.after.ledger, it.after.entry), (it.through.ledger, it.through.entry)) for it in record.ranges]
    return (record.mark_ledger, record.mark_entry), runs, {it.key: it.value for it in record.numbers}


def has_acked(record, position):
    mark, runs, _ = acks_in(record)
    return position <= mark or any(after < position <= through for after, through in runs)


def last_acked(record):
    mark, runs, _ = acks_in(record)
    return max([mark, *(through for _, through in runs)])


def archived_ledger(objects, index_key):
    """Its labels, its entries, and the keys of its index and segments. None if a segment is missing."""
    index, folder = _object(objects[index_key]), index_key.rpartition("/")[0]
    count = -(-index["extent"]["fileBytes"] // index["segmentBytes"])
    keys = [f"{folder}/{index['token']}-{number}" for number in range(count)]
    if not all(key in objects for key in keys):
        return None
    data, at, entries = b"".join(objects[key] for key in keys), 0, []
    while at < len(data):
        sizes = struct.unpack_from(f"<{_BLOCK_HEADER.unpack_from(data, at)[2]}I", data, at + _BLOCK_HEADER.size)
        at += _BLOCK_HEADER.size + 4 * len(sizes)
        for size in sizes:
            entries.append(data[at : (at := at + size)])
    labels = {key: base64.b64decode(value) for key, value in index["labels"]["metadata"].items()}
    return labels, entries, [index_key, *keys]


def backup(objects, backup_id):
    """Its manifest, its namespaces, and its logs by name."""
    contents = _object(bytes(cramjam.zstd.decompress(objects[f"backups/contents/{backup_id}"])))
    logs = {log["name"].partition("://")[2]: _backed_up(log) for topic in contents["topics"] for log in topic["logs"]}
    return _object(objects[f"backups/manifests/{backup_id}"]), list(contents["namespaces"]), logs


def address(text):
    name, _, stored_id = text.rpartition(":")
    return name, int(stored_id)


def _object(data):
    return json.loads(data.partition(b"\n")[2])


def _backed_up(log):
    ledgers = [
        BackedUpLedger(each["ledgerId"], each["storedId"], each["entries"], each["kind"] == "data")
        for each in log["ledgers"]
    ]
    cursors = {name: CursorRecord.FromString(base64.b64decode(it["record"])) for name, it in log["cursors"].items()}
    trimmed = LedgerList.FromString(base64.b64decode(log["record"])).trimmed_through
    ends = [(each.id, each.entries - 1) for each in ledgers if each.is_data and each.entries]
    return BackedUpLog(ledgers, cursors, max([(trimmed.ledger, trimmed.entry), *ends]))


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
