"""What needs attention in one broker's topics. It reads only what the broker has in memory."""

from collections.abc import Iterator, Sequence
from typing import Final

from turnout.health.findings import ConsoleLink, FindingKind, HealthFinding, Severity, admin_command, as_sentence
from turnout.model.effective_clusters import REPLICATOR_PREFIX, ReplicationClusters
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.replication.outbound.replicator import Replicator
from turnout.runtime import clock
from turnout.topics import backlog_quota
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

PATIENCE_S: Final = 5.0
"""A busy consumer touches its limit of unacked messages, and a replicator reconnects, for less than this."""
_HIGHEST_LIMIT: Final = 2**31 - 1
_MEND_STORAGE: Final = (
    "Mend the storage that the cause names. A superuser sees it as a finding of its own if the whole of it has failed."
)


def of_topic(topic: Topic) -> Iterator[HealthFinding]:
    if failure := topic.log.appender.failure:
        cause = f"Its messages cannot be stored, so its producers wait: {as_sentence(failure)}"
        cure = f"{_MEND_STORAGE} The broker keeps trying, and loses no message that has a receipt."
        yield _about(topic.name, Severity.CRITICAL, FindingKind.WRITES_FAILING, cause, cure)
    if finding := _over_quota(topic):
        yield finding
    for each in topic.subscriptions.values():
        # A ledger that cannot be read is a finding of the whole cluster, which names the cure.
        if each.dispatcher and (reason := each.dispatcher.read_failure) and not topic.log.reader.failures():
            cause = f"Subscription {each.name!r} waits for a message that cannot be read: {as_sentence(reason)}"
            cure = f"{_MEND_STORAGE} The broker keeps trying, and skips nothing."
            yield _about(topic.name, Severity.CRITICAL, FindingKind.READS_FAILING, cause, cure)
        if each.consumers and (finding := _at_unacked_limit(topic, each)):
            yield finding


def not_loading(name: TopicName, reason: str) -> HealthFinding:
    command = admin_command("topics", "stats", name)
    cause = f"It cannot be loaded, so its clients wait: {as_sentence(reason)}"
    cure = f"{_MEND_STORAGE} Its next client then loads it, and so does `{command}`."
    return _about(name, Severity.CRITICAL, FindingKind.TOPIC_NOT_LOADING, cause, cure, command)


def unreadable_schema(name: TopicName, ledger_id: int, reason: str) -> HealthFinding:
    command = admin_command("bookie-clusters", "skip", "--topic", name, "--ledger", ledger_id)
    cause = f"A version of its schema, in ledger {ledger_id}, cannot be read: {as_sentence(reason)}"
    cure = f"Bring that ledger's storage back. If it is lost for good, give up that version with `{command}`."
    return _about(name, Severity.CRITICAL, FindingKind.LEDGER_UNREADABLE, cause, cure, command, loses_data=True)


def is_down(replicator: Replicator) -> bool:
    return bool(replicator.failure) and clock.monotonic() - replicator.failing_since_s >= PATIENCE_S


def replication_down(down: Sequence[tuple[TopicName, ReplicationClusters, Replicator]]) -> HealthFinding:
    """For the replicators from one namespace to one cluster."""
    name, _, replicator = down[0]
    remote, backlog = replicator.remote, sum(each.backlog for _, _, each in down)
    cause = (
        f"Replication to cluster {remote!r} is down for {counted(len(down), 'topic')}, with a backlog of "
        f"{counted(backlog, 'entry')}. For {name}: {as_sentence(replicator.failure)}"
    )
    cure, command = f"Mend that on {remote!r}, or correct its URLs here. Replication then catches up.", None
    if all(not it.is_limited and it.by_default == it.serving for _, it, _ in down):
        others = ",".join(sorted(down[0][1].serving - {remote}))
        names = ["--"] * name.namespace.tenant.startswith("-") + [str(name.namespace)]
        command = admin_command("namespaces", "set-clusters", "--clusters", others, *names)
        cure += f" If that cluster is gone for good, run `{command}`, and it never gets that backlog."
    else:
        cure += " If it is gone for good, take it off the allowed and replication clusters of the namespace and topics."
    subject, link = f"namespace {name.namespace}", ConsoleLink("topic", str(name))
    kind = FindingKind.REPLICATION_DOWN
    return HealthFinding(
        Severity.WARNING, kind, subject, cause, cure, command, bool(command), link, name.namespace.tenant
    )


def _over_quota(topic: Topic) -> HealthFinding | None:
    takes_no_messages = topic.migration or topic.log.is_terminated
    if takes_no_messages or not (exceeded := backlog_quota.blocking(topic)):
        return None
    quota, holder = exceeded
    raising = ["topicPolicies", "set-backlog-quota", topic.name.base, "--policy", quota.action]
    if quota is topic.policies.size_quota:
        size_bytes = topic.log.index.bytes_from(holder.cursor.acks.floor)
        excess = f"a backlog of {counted(size_bytes, 'byte')}, and the quota is {counted(quota.size_bytes, 'byte')}"
        command = admin_command(*raising, "--limit", f"{(2 * size_bytes >> 20) + 1}M")
    else:
        age_s = int(clock.time() - topic.oldest_backlog[1] / 1000)
        excess = f"a backlog that is {age_s:,} s old, and the quota is {quota.limit_s:,} s"
        command = admin_command(*raising, "--type", "message_age", "--limitTime", f"{2 * age_s // 3600 + 1}h")
    if holder.name.startswith(REPLICATOR_PREFIX):
        who, first = f"Replication to {holder.name.removeprefix(REPLICATOR_PREFIX)!r}", "Let replication catch up"
    else:
        who, first = f"Subscription {holder.name!r}", "Have that subscription's consumers catch up"
    cause = f"A backlog quota blocks its producers. {who} has {excess}."
    cure = f"{first}, or raise the quota with `{command}`."
    return _about(topic.name, Severity.CRITICAL, FindingKind.BACKLOG_QUOTA, cause, cure, command)


def _at_unacked_limit(topic: Topic, subscription: Subscription) -> HealthFinding | None:
    if subscription.is_blocked:
        per, held = "subscription", subscription.unacked_messages
    elif all(each.is_blocked for each in subscription.consumers):
        per, held = "consumer", max(each.unacked_messages for each in subscription.consumers)
    else:
        return None
    if clock.time_ms() - subscription.acks.last_ms < PATIENCE_S * 1000:
        return None
    if clock.time_ms() - subscription.meter.last_ms < PATIENCE_S * 1000:
        return None
    limit = min(2 * max(held, subscription.backlog), _HIGHEST_LIMIT)
    command = admin_command("topicPolicies", f"set-max-unacked-messages-per-{per}", topic.name.base, "--maxNum", limit)
    cause = (
        f"Subscription {subscription.name!r} is sent no more messages. Its consumers hold "
        f"{counted(subscription.unacked_messages, 'unacked message')}, and have reached the limit for each {per}."
    )
    cure = f"Have the application ack what it has received, or raise the limit with `{command}`."
    return _about(topic.name, Severity.WARNING, FindingKind.UNACKED_LIMIT, cause, cure, command)


def _about(
    name: TopicName,
    severity: Severity,
    kind: FindingKind,
    cause: str,
    cure: str,
    command: str | None = None,
    *,
    loses_data: bool = False,
) -> HealthFinding:
    link = ConsoleLink("topic", str(name))
    return HealthFinding(severity, kind, f"topic {name}", cause, cure, command, loses_data, link, name.namespace.tenant)
