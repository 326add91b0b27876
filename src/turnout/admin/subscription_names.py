"""Which subscription the path of a topic's route names.

Pulsar decodes that name twice, and Java's admin client encodes it twice. Turnout's command line and its brokers
encode it once, as do scripts that were written for Turnout's first release. The two readings differ only for a name
that has `+` or `%` in it.
"""

import dataclasses
import re
from typing import Final
from urllib.parse import unquote, unquote_plus

from turnout.admin.http.routing import AdminRequest
from turnout.client.admin import ACCEPT, ENCODED_ONCE
from turnout.cluster import paths
from turnout.protocol.names import decode_segment, encode_segment

_STRAY_PERCENT: Final = re.compile(r"%(?![0-9A-Fa-f]{2})")


async def with_name_encoded_once(call: AdminRequest) -> AdminRequest:
    """Returns the call with the name as `AdminRequest` reads it, and as other brokers do."""
    if not {"topic", "subscription"} <= call.segments.keys() or _says_once(call):
        return call
    once, twice = call["subscription"], _decoded_twice(call.segments["subscription"])
    if twice is None or twice == once or await _names_only_existing(call, once, twice):
        return call
    return dataclasses.replace(call, segments={**call.segments, "subscription": encode_segment(twice)})


def _says_once(call: AdminRequest) -> bool:
    """The first release's command line does not say so, but is known by its headers."""
    is_released = call.headers.get("Accept") == ACCEPT and _agent(call).startswith("Python-urllib/")
    return is_released or call.flag(ENCODED_ONCE)


def _decoded_twice(segment: str) -> str | None:
    """None where Pulsar would fail."""
    try:
        return None if _STRAY_PERCENT.search(once := unquote(segment)) else unquote_plus(once, errors="strict")
    except UnicodeError:
        return None


async def _names_only_existing(call: AdminRequest, once: str, twice: str) -> bool:
    """Whether Pulsar's reading finds no subscription, and the other does. Java's client always means Pulsar's."""
    is_creation = call.route.method == "PUT" and call.route.path.endswith("{subscription}")
    if is_creation or _agent(call).startswith("Pulsar-Java"):
        return False
    topic = call.topic.partition(0) if await call.cluster.catalog.partitions(call.topic) else call.topic
    names = set(map(decode_segment, await call.cluster.store.children(paths.log(topic))))
    if loaded := call.broker.topics.get(topic) or call.broker.non_persistent_topics.get(topic):
        names.update(loaded.subscriptions)  # Those of readers and of non-persistent topics are not stored.
    return once in names and twice not in names


def _agent(call: AdminRequest) -> str:
    return call.headers.get("User-Agent", "")
