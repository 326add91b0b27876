"""A broker's replicators, summed for each namespace and remote cluster."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Final

from turnout.broker.broker import Broker

_SUMMED: Final = ("replicationBacklog", "msgRateIn", "msgRateOut", "msgThroughputIn", "msgThroughputOut")
_COUNTED: Final = ("connected", "disconnected")
_DELAY: Final = "replicationDelayInSeconds"
_TOPICS_PER_TURN: Final = 50


@dataclass
class ReplicationTotals:
    by_remote: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """By namespace and remote, under the names in a topic's stats. `failure` is that of one replicator."""
    replicated_topics: int = 0
    disconnected_topics: int = 0


async def replication_totals(broker: Broker) -> ReplicationTotals:
    summary = ReplicationTotals()
    for count, topic in enumerate(list(broker.topics.values()), 1):
        remotes = await topic.replication.stats()
        for remote, stats in remotes.items():
            stats["disconnected"] = bool(stats["cursor"]) and not stats["connected"]
            empty = dict.fromkeys((*_SUMMED, *_COUNTED, _DELAY), 0) | {"failure": None}
            total = summary.by_remote.setdefault((str(topic.name.namespace), remote), empty)
            total |= {key: total[key] + stats[key] for key in (*_SUMMED, *_COUNTED)}
            total |= {_DELAY: max(total[_DELAY], stats[_DELAY]), "failure": total["failure"] or stats["failure"]}
        summary.replicated_topics += any(stats["cursor"] for stats in remotes.values())
        summary.disconnected_topics += any(stats["disconnected"] for stats in remotes.values())
        if count % _TOPICS_PER_TURN == 0:
            await asyncio.sleep(0)
    return summary
