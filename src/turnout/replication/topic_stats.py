"""The `replication` part of a topic's stats, with Pulsar's field names."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnout.errors import PreconditionFailed
from turnout.model.effective_clusters import REPLICATOR_PREFIX, listed
from turnout.replication.inbound.producer import InboundReplicaProducer
from turnout.replication.outbound.replicator import Replicator
from turnout.runtime.rates import Meter

Json = dict[str, Any]


async def replication_stats(
    replicators: Sequence[Replicator], replica_producers: Sequence[InboundReplicaProducer]
) -> dict[str, Json]:
    """A cluster that only sends to this one is listed too. It has no `cursor`."""
    outgoing = {replicator.remote: replicator for replicator in replicators}
    incoming = {each.name.removeprefix(REPLICATOR_PREFIX).partition("-->")[0]: each for each in replica_producers}
    return {
        remote: _inbound(incoming.get(remote)) | await _outbound(outgoing.get(remote))
        for remote in sorted({*outgoing, *incoming})
    }


def check_not_replicated(topic: object, stats: Mapping[str, Json]) -> None:
    if stats:
        raise PreconditionFailed(
            f"cannot delete {topic}: it is replicated with {listed(set(stats))}, which may create it again. First run "
            "`topics set-replication-clusters` on each cluster with that cluster alone, or add --force"
        )


def _inbound(replica_producer: InboundReplicaProducer | None) -> Json:
    return _flow("In", replica_producer.meter if replica_producer else Meter()) | {
        "inboundConnection": replica_producer and replica_producer.client.address,
        "inboundConnectedSince": replica_producer and replica_producer.connected_since,
    }


async def _outbound(replicator: Replicator | None) -> Json:
    producer = replicator.producer if replicator and not replicator.failure else None
    return _flow("Out", replicator.meter if replicator else Meter()) | {
        "connected": producer is not None,
        "outboundConnection": producer and producer.connection.address,
        "outboundConnectedSince": producer and producer.since,
        "replicationBacklog": replicator.backlog if replicator else 0,
        "replicationDelayInSeconds": await replicator.delay_s() if replicator else 0,
        "totalMsgExpired": replicator.position.expiries.messages if replicator else 0,
        "cursor": replicator and replicator.position.name,
        "failure": replicator and replicator.failure,
    }


def _flow(direction: str, meter: Meter) -> Json:
    messages, size_bytes = meter.rates()
    return {
        f"msgRate{direction}": messages,
        f"msgThroughput{direction}": size_bytes,
        f"msg{direction}Count": meter.messages,
        f"bytes{direction}Count": meter.bytes,
    }
