"""Entries that are small as stored and large when unpacked, and callers that read them."""

import http.client
import struct
from urllib.parse import urlsplit

import psutil

from tests.support.peer import send_frame
from turnout.protocol import compression, entries
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader


def send_packed(peer, plain, codec=compression.ZSTD, **fields):
    """Returns the id in the receipt."""
    fields = {"producer_name": "p", "sequence_id": 0, "publish_time_ms": 0, "uncompressed_size": len(plain)} | fields
    peer.write(send_frame(entries.build(EntryHeader(compression=codec, **fields), compression.compress(codec, plain))))
    return peer.expect("send_receipt").id


def batch_of(pairs):
    """The payload of a batch with these keys and values."""
    items = ((BatchItem(key=key, value_size=len(value)).SerializeToString(), value) for key, value in pairs)
    return b"".join(struct.pack(">I", len(item)) + item + value for item, value in items)


def begin_get(admin_url, path, headers=()):
    """Returns the connection, with the request sent and nothing read."""
    connection = http.client.HTTPConnection(urlsplit(admin_url).netloc, timeout=120)
    connection.request("GET", f"/admin/v2{path}", headers=dict(headers))
    return connection


def count_zeros(admin_url, path):
    """The status, and how many bytes of the body are zero. The body is not kept."""
    connection, zeros = begin_get(admin_url, path), 0
    try:
        answer = connection.getresponse()
        while part := answer.read(2**20):
            zeros += part.count(0)
        return answer.status, zeros
    finally:
        connection.close()


def peak_bytes(pid):
    """The most memory that the process has had resident. Only Linux keeps that; elsewhere it is what it has now."""
    if not psutil.LINUX:
        return psutil.Process(pid).memory_info().rss
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
