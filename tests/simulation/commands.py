"""Every command that changes state, as a generated operator gives it: mostly where it makes sense, and often not.

Each is a function of the stage and of a random generator that is the step's own. So a step chooses the same way when
shrinking has removed others. Before a command goes out, the model is told what it is entitled to discard.
"""

from tests.simulation import stored
from tests.simulation.model import Discard
from tests.simulation.names import COMPACTED, WEST, region_of
from tests.simulation.stored import base_of, namespace_of
from tests.simulation.world import STORAGES_PER_CLUSTER
from turnout.model.policy_table import POLICIES

COMMANDS = {}
_SENSIBLE = 0.8
_STORAGE = "/bookie-clusters"


def command(give):
    COMMANDS[give.__name__] = give
    return give


def _topic(stage, rng):
    """Consecutive commands tend to concern one topic."""
    if rng.random() > 0.6:
        stage.focus = rng.choice(stage.topics)
    return stage.focus


def a_cluster(stage, rng, topic=None):
    """For a topic: mostly the cluster that takes its writes, or one that still has a part of it."""
    world = stage.world
    logs = {name: stored.logs_of(world.trees[name], topic or stage.focus) for name in world.family}
    writable = [name for name in logs if any(log.is_writable for log in logs[name])]
    luck = rng.random()
    if luck < 0.6 and writable:
        return rng.choice(writable)
    if luck < 0.85 and (holding := [name for name in logs if logs[name]]):
        return rng.choice(holding)
    return rng.choice(world.family)


def a_place(stage, rng, *, in_west=0.08):
    topic = _topic(stage, rng)
    is_west = rng.random() < in_west and WEST in stage.world.topology.brokers
    return WEST if is_west else a_cluster(stage, rng, topic), topic


def a_log(stage, rng, cluster, topic):
    return rng.choice([log.name for log in stored.logs_of(stage.world.trees[cluster], topic)] or [topic])


def _a_subscription(stage, rng, cluster, topic):
    names = [
        each.name
        for app in stage.applications
        if app.workload.topic == topic and region_of(app.workload.cluster) == region_of(cluster)
        for each in app.workload.subscriptions
    ]
    return rng.choice([*names, *names, "spare"])


async def discarding(stage, discard, method, path, body=None, **query):
    """A refusal must change nothing, unless the command was spread over several logs."""
    world = stage.world
    is_spread = discard.scope in stage.namespaces or stored.partitions(
        world.configuration_of(discard.cluster), discard.scope
    )
    world.model.begin(discard)
    async with stage.admin.until_quiet():
        answer = await stage.admin.call(discard.cluster, method, path, body, **query)
    world.model.end(discard, may_have_acted=bool(is_spread) or not answer.is_refused)
    return answer


# Transfers.


@command
async def transfer(stage, rng):
    cluster, topic = a_place(stage, rng)
    if bundles := await stage.admin.get(cluster, f"/namespaces/{namespace_of(topic)}/bundles"):
        at = rng.randrange(bundles["numBundles"])
        path = f"/namespaces/{namespace_of(topic)}/{'_'.join(bundles['boundaries'][at : at + 2])}"
        if rng.random() < 0.2:
            await stage.admin.call(cluster, "PUT", f"{path}/split", unload=rng.random() < 0.5)
        else:
            destination = rng.choice(stage.world.brokers_of(cluster)).id
            await stage.admin.call(cluster, "PUT", f"{path}/unload", destinationBroker=destination)


@command
async def unload(stage, rng):
    cluster, topic = a_place(stage, rng)
    path = rng.choice([f"/persistent/{topic}", f"/namespaces/{namespace_of(topic)}"])
    await stage.admin.call(cluster, "PUT", f"{path}/unload")


@command
async def drain_broker(stage, rng):
    broker = rng.choice(stage.world.brokers_of(cluster := a_cluster(stage, rng)))
    await stage.admin.call(cluster, "POST", f"/brokers/{broker.id}/{rng.choice(['drain', 'undrain'])}")
    if rng.random() < 0.3:
        await stage.admin.call(cluster, "POST", f"/brokers/{broker.id}/forget")


# Storage.


def _storage_cluster(stage, rng, at=None):
    """Mostly the one of the last such command. `at` may be `target`, for that of the last migration."""
    if at and (last := stage.migrations()[-1:]):
        return last[0][at]["name"]
    if rng.random() < 0.3 or not stage.storage_focus:
        stage.storage_focus = a_place(stage, rng)[0]
    return stage.storage_focus


def _a_storage(stage, rng, cluster):
    tree = stage.world.trees[cluster]
    active = stored.document(tree, "/admin/bookie-clusters/active")["active"]
    names = list(stored.storages(tree))
    return rng.choice((rng.random() < 0.9 and [name for name in names if name != active]) or names)


@command
async def switch(stage, rng, force=False):
    cluster = _storage_cluster(stage, rng)
    uri = f"memory://{cluster}-{rng.randrange(STORAGES_PER_CLUSTER)}"
    registered = {uri: name for name, uri in stored.storages(stage.world.trees[cluster]).items()}
    if not (target := registered.get(uri)):
        target = f"disks-{uri[-1]}"
        await stage.admin.call(cluster, "POST", f"{_STORAGE}/{target}", {"metadataServiceUri": uri})
    elif rng.random() < _SENSIBLE and len(registered) > 1:
        target = _a_storage(stage, rng, cluster)
    body = {"target": target, rng.choice(["advanceIds", "remapIds"]): rng.random() < 0.95}
    if force:
        stage.world.model.waive("", "acks", "marks")
    await stage.admin.call(cluster, "POST", f"{_STORAGE}/switch", body | {"force": force})


@command
async def force_switch(stage, rng):
    await switch(stage, rng, force=True)


@command
async def evacuate(stage, rng):
    cluster = _storage_cluster(stage, rng)
    await stage.admin.call(cluster, "POST", f"{_STORAGE}/evacuate", {"source": _a_storage(stage, rng, cluster)})


@command
async def undo_switch(stage, rng):
    verb = rng.choice(["rollback", "rollback", "cancel", "retry"])
    await stage.admin.call(_storage_cluster(stage, rng), "POST", f"{_STORAGE}/{verb}")


@command
async def cleanup(stage, rng, at=None):
    await stage.admin.call(
        _storage_cluster(stage, rng, at), "POST", f"{_STORAGE}/cleanup", {"force": rng.random() < 0.9}
    )


@command
async def unregister(stage, rng, at=None):
    """A storage cluster that no cluster knows any more is then wiped."""
    world, cluster = stage.world, _storage_cluster(stage, rng, at)
    uri = stored.storages(world.trees[cluster])[name := _a_storage(stage, rng, cluster)]
    answer = await stage.admin.call(cluster, "DELETE", f"{_STORAGE}/{name}")
    is_known = any(uri in stored.storages(tree).values() for tree in world.trees.values())
    if answer.is_done and not is_known and uri not in world.buckets:
        disks = world.storages[uri.removeprefix("memory://")]
        for ledger_id in list(disks.ledgers):
            disks.delete(ledger_id)


@command
async def hand_over(stage, rng):
    """No simulated cluster is a copy of another, so this must change nothing."""
    cluster = _storage_cluster(stage, rng)
    await stage.admin.call(cluster, "POST", f"{_STORAGE}/{_a_storage(stage, rng, cluster)}/hand-over")


@command
async def skip_ledger(stage, rng):
    cluster, topic = a_place(stage, rng)
    if logs := [log for log in stored.logs_of(stage.world.trees[cluster], topic) if log.ledgers]:
        ledger_id = rng.choice((log := rng.choice(logs)).ledgers).id
        stage.world.model.waive(topic, "schemas")  # A schema's ledger may show the same id.
        body = {"topic": f"persistent://{log.name}", "ledgerId": ledger_id}
        await discarding(stage, Discard(cluster, topic, ledger_id=ledger_id), "POST", f"{_STORAGE}/skip", body)


# Migrations.


def _a_migration(stage, rng, which=None):
    """Mostly a recent one. `which` counts from the last."""
    known = stage.migrations()
    return known[-min(len(known), which or 1 + int(rng.expovariate(1.2)))] if known else None


@command
async def migrate(stage, rng, mode=None, to=None, scope=None, topic=None):
    """`to` may be `same` or `back`, after the last migration. `topic` is an index into the first topics."""
    if topic is not None:
        stage.focus = [each for each in stage.topics if not each.endswith("/fresh")][topic]
    topic = stage.focus if to or topic is not None else _topic(stage, rng)
    cluster, last = a_cluster(stage, rng, topic), stage.migrations()[-1:]
    target = rng.choice([name for name in stage.world.family if name != cluster or rng.random() < 0.02])
    if to and last:
        source, target = (last[0][side]["name"] for side in ("source", "target"))
        cluster, target = (source, target) if to == "same" else (target, source)
    scopes = {"namespace": namespace_of(topic), "topic": f"persistent://{topic}", "tenant": "acme", "cluster": None}
    scope = scopes[scope or rng.choice(["namespace"] * 4 + ["topic"] * 3 + ["tenant", "cluster"])]
    stage.storage_focus = rng.choice([cluster, target, target])
    body = {"targetAdminUrl": stage.world.urls(target)["serviceUrl"], "scope": scope}
    await stage.admin.call(cluster, "POST", "/migrations", body | {"mode": mode or rng.choice(["carry", "drain"])})


@command
async def migrate_as_pulsar(stage, rng):
    topic = _topic(stage, rng)
    cluster = a_cluster(stage, rng, topic)
    urls = stage.world.urls(rng.choice([name for name in stage.world.family if name != cluster]))
    await stage.admin.call(cluster, "POST", f"/clusters/{cluster}/migrate", urls, migrated=rng.random() < 0.3)
    await stage.admin.call(cluster, "POST", f"/namespaces/{namespace_of(topic)}/migration", rng.random() < 0.7)


@command
async def roll_back(stage, rng, which=None):
    if found := _a_migration(stage, rng, which):
        await stage.admin.call(found["source"]["name"], "POST", f"/migrations/{found['id']}/rollback")


@command
async def cancel(stage, rng):
    if found := _a_migration(stage, rng):
        await stage.admin.call(found["source"]["name"], "POST", f"/migrations/{found['id']}/cancel")


@command
async def force(stage, rng):
    if found := _a_migration(stage, rng):
        cluster, luck = found["source"]["name"], rng.random()
        if luck < 0.6:
            await stage.force(cluster, found["id"], subscription=_a_subscription(stage, rng, cluster, stage.focus))
        else:
            await stage.force(cluster, found["id"], cluster=WEST if luck < 0.9 else found["target"]["name"])


# Takeovers. No simulated cluster has an Apache Pulsar beside it.


@command
async def take_over(stage, rng):
    """Each of these must be refused, and leave no record."""
    cluster, topic = a_place(stage, rng)
    scope = {"scope": rng.choice([None, "acme", namespace_of(topic)])}
    source = rng.choice([stage.world.urls(rng.choice(stage.world.family))["serviceUrl"], "http://nowhere:8080"])
    path, body = rng.choice(
        [
            ("", scope | {"dryRun": rng.random() < 0.3}),
            ("/give-back", scope),
            ("/finish", {"force": rng.random() < 0.5}),
            ("/force", {"topic": f"persistent://{topic}"}),
            ("/expect", scope | {"sourceAdminUrl": source}),
        ]
    )
    await stage.admin.call(cluster, "POST", f"/takeover{path}", body)
    if written := {"takeover", "green"}.intersection(stage.world.trees[cluster].children("/turnout")):
        stage.world.fail("P6", f"{cluster} has written /turnout/{min(written)}, although there is no Apache Pulsar")


@command
async def delete_bundle(stage, rng):
    """It is refused, or unloads a bundle that has no topics. Either way it may discard nothing."""
    cluster, topic = a_place(stage, rng)
    bundles = await stage.admin.get(cluster, f"/namespaces/{namespace_of(topic)}/bundles")
    boundaries = bundles["boundaries"] if isinstance(bundles, dict) else ["0x00000000", "0xffffffff"]
    at = rng.randrange(len(boundaries) - 1)
    await stage.admin.call(cluster, "DELETE", f"/namespaces/{namespace_of(topic)}/{'_'.join(boundaries[at : at + 2])}")


# Topics.


@command
async def delete_topic(stage, rng, at=None):
    """`at` may be `target`, for the topic of the last command, on the target of the last migration."""
    world, (cluster, topic) = (
        stage.world,
        (_storage_cluster(stage, rng, at), stage.focus) if at else a_place(stage, rng),
    )
    is_partitioned = stored.partitions(world.configuration_of(cluster), topic) > 0
    path = f"/persistent/{topic}" + ("/partitions" if is_partitioned == (rng.random() < 0.95) else "")
    if rng.random() < 0.1:
        path = f"/persistent/{a_log(stage, rng, cluster, topic)}"
    await delete(stage, cluster, topic, path, force=rng.random() < 0.9)


async def delete(stage, cluster, topic, path, *, force):
    world = stage.world
    is_partitioned = stored.partitions(world.configuration_of(cluster), topic) > 0
    discard, has_left = Discard(cluster, topic, deletes=True), stored.has_left(world.trees[cluster], topic)
    if world.topology.shares_configuration and is_partitioned and not has_left:
        # As in Pulsar, regions on one configuration store share the record of a partitioned topic.
        world.model.waive(topic, "service", "ids", "replication", *([WEST] if cluster != WEST else _EVERYTHING))
    answer = await discarding(stage, discard, "DELETE", path, force=force)
    if is_partitioned and not answer.is_done and discard.served:
        world.model.waive(topic, "service")  # It is half deleted, until the command is given again.
    _check_nothing_vanished(stage, cluster, [topic], was_partitioned=is_partitioned and has_left)


_EVERYTHING = ("backlog", "history", "compaction", "schemas")


def _check_nothing_vanished(stage, asked, topics, *, was_partitioned=False):
    """A deletion on one cluster leaves the shared records of what another has taken over."""
    world = stage.world
    for message in world.model.messages if world.topology.shares_configuration and asked != WEST else ():
        topic, tree = base_of(message.log), world.trees["configuration"]
        if topic in topics and any(region != WEST for region, _ in world.model.owed(message)):
            is_gone = not tree.get(f"/admin/policies/{namespace_of(topic)}").value or (
                was_partitioned and not stored.partitions(tree, topic)
            )
            others = (log for name in world.family if name != asked for log in stored.logs_of(world.trees[name], topic))
            if is_gone and any(log.is_writable for log in others):
                world.fail("P7", f"a deletion on {asked} has made {message} vanish from another cluster")


@command
async def create_topic(stage, rng):
    cluster, topic = a_place(stage, rng)
    stage.world.model.waive(topic, "replication")  # It may have another shape in the other region.
    if stage.world.topology.shares_configuration and not stored.logs_of(stage.world.trees[cluster], topic):
        topic = f"{namespace_of(topic)}/other"  # Its shared record would hide another cluster's topic, as in Pulsar.
    if rng.random() < 0.5:
        await stage.admin.call(cluster, "PUT", f"/persistent/{topic}")
    else:
        stage.partitions_asked[topic] = max(stage.partitions_asked[topic], count := rng.randint(1, 2))
        await stage.admin.call(cluster, "PUT", f"/persistent/{topic}/partitions", count)
        await stage.admin.call(cluster, "POST", f"/persistent/{topic}/createMissedPartitions")


@command
async def grow(stage, rng):
    topic = stage.focus = rng.choice([each for each in stage.topics if stage.partitions_asked[each]] or stage.topics)
    world, cluster = stage.world, a_cluster(stage, rng, topic)
    count = (before := stage.partitions_asked[topic]) + 1
    if count <= 4:
        stage.partitions_asked[topic] = count
        world.model.growing(region_of(cluster), topic, before, count)
        answer = await stage.admin.call(cluster, "POST", f"/persistent/{topic}/partitions", count)
        counts = [stored.partitions(world.configuration_of(name), topic) for name in world.family]
        is_in_doubt = (
            stage.partitions_asked[topic] != count or world.model.is_waived(topic, "ids") or world.model.discards
        )
        if answer.is_refused and count in counts and not is_in_doubt:
            world.fail("P6", f"{topic} has grown to {count} partitions, although that was refused: {answer.body}")


@command
async def compact(stage, rng):
    cluster, topic = a_place(stage, rng)
    await stage.admin.call(cluster, "PUT", f"/persistent/{topic}/compaction")
    await stage.admin.call(cluster, "POST", f"/persistent/{topic}/trim")


@command
async def truncate(stage, rng):
    cluster, topic = a_place(stage, rng)
    if rng.random() < 0.8:
        await discarding(stage, Discard(cluster, topic), "DELETE", f"/persistent/{topic}/truncate")
    else:
        stage.world.model.waive(topic, "compaction")
        path = f"/persistent/{topic}/subscription/__compaction"
        await discarding(stage, Discard(cluster, topic, COMPACTED), "DELETE", path)


@command
async def terminate(stage, rng):
    cluster, topic = a_place(stage, rng)
    stage.world.model.waive(topic, "service", "replication")
    suffix = "/partitions" if stored.partitions(stage.world.configuration_of(cluster), topic) else ""
    await stage.admin.call(cluster, "POST", f"/persistent/{topic}/terminate{suffix}")


@command
async def change_schema(stage, rng):
    cluster, topic = a_place(stage, rng)
    body = {"type": "JSON", "schema": f'{{"type": "record", "name": "Order{rng.randrange(3)}", "fields": []}}'}
    await stage.admin.call(cluster, "POST", f"/schemas/{topic}/{rng.choice(['version', 'compatibility'])}", body)
    if rng.random() < 0.7:
        await stage.admin.call(cluster, "POST", f"/schemas/{topic}/schema", body)
    else:
        if is_forced := rng.random() < 0.5:
            stage.world.model.waive(topic, "schemas", "replication")
        await stage.admin.call(cluster, "DELETE", f"/schemas/{topic}/schema", force=is_forced)


# Subscriptions.


@command
async def subscribe(stage, rng):
    cluster, topic = a_place(stage, rng)
    world, name = stage.world, _a_subscription(stage, rng, cluster, topic)
    log, asked_at = a_log(stage, rng, cluster, topic), world.loop.now
    body = rng.choice([{"ledgerId": -1, "entryId": -1}, {}])
    answer = await stage.admin.call(cluster, "PUT", f"/persistent/{log}/subscription/{name}", body)
    if answer.is_done and cluster in (world.family[0], WEST) and stored.logs_of(world.trees[cluster], topic):
        world.model.subscribed(region_of(cluster), log, name, asked_at)


async def _namespace_or_bundle(stage, rng, cluster, namespace):
    """The path of the namespace, or of its first bundle."""
    path = f"/namespaces/{namespace}"
    if rng.random() < 0.5:
        return path
    bundles = await stage.admin.get(cluster, f"{path}/bundles")
    boundaries = bundles["boundaries"] if isinstance(bundles, dict) else ["0x00000000", "0xffffffff"]
    return f"{path}/{boundaries[0]}_{boundaries[1]}"


@command
async def unsubscribe(stage, rng):
    cluster, topic = a_place(stage, rng)
    name = _a_subscription(stage, rng, cluster, topic)
    if rng.random() < 0.8:
        path = f"/persistent/{topic}/subscription/{name}"
        await discarding(stage, Discard(cluster, topic, name, deletes=True), "DELETE", path, force=rng.random() < 0.8)
    else:
        path = f"{await _namespace_or_bundle(stage, rng, cluster, namespace := namespace_of(topic))}/unsubscribe/{name}"
        await discarding(stage, Discard(cluster, namespace, name, deletes=True), "POST", path)


@command
async def drop_backlog(stage, rng):
    cluster, topic = a_place(stage, rng)
    name, log, namespace = (
        _a_subscription(stage, rng, cluster, topic),
        a_log(stage, rng, cluster, topic),
        namespace_of(topic),
    )
    one = f"/persistent/{log}/subscription/{name}"
    scope, holder, path, body = rng.choice(
        [
            (topic, name, f"/persistent/{topic}/subscription/{name}/skip_all", None),
            (topic, name, f"{one}/skip/2", None),
            (topic, name, f"{one}/expireMessages/3", None),
            (topic, name, f"{one}/expireMessages", {"ledgerId": rng.randrange(30), "entryId": 1}),
            (topic, None, f"/persistent/{topic}/all_subscription/expireMessages/3", None),
            (namespace, name, f"/clearBacklog/{name}", None),
            (namespace, None, "/clearBacklog", None),
        ]
    )
    if scope == namespace:
        path = await _namespace_or_bundle(stage, rng, cluster, namespace) + path
    await discarding(stage, Discard(cluster, scope, holder), "POST", path, body)


@command
async def reset_cursor(stage, rng):
    cluster, topic = a_place(stage, rng)
    name, model = _a_subscription(stage, rng, cluster, topic), stage.world.model
    path = f"/persistent/{topic}/subscription/{name}/resetcursor"
    model.begin_rewind(topic)
    if rng.random() < 0.6:
        async with stage.admin.until_quiet():
            await stage.admin.call(cluster, "POST", path, {"ledgerId": -1, "entryId": -1})
    else:
        time_ms = int((stage.world.loop.wall_time() - rng.uniform(0, 10)) * 1000)
        await discarding(stage, Discard(cluster, topic, name), "POST", f"{path}/{time_ms}")
    model.end_rewind(topic)


# Policies, namespaces, tenants and clusters.

_RATE = {"dispatchThrottlingRateInMsg": 50, "dispatchThrottlingRateInByte": -1, "ratePeriodInSecond": 1}
_VALUES = {
    "retention": ({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}, "history"),
    "persistence": ({"bookkeeperEnsemble": 3, "bookkeeperWriteQuorum": 2, "bookkeeperAckQuorum": 2},),
    "ttl_s": (4, "backlog", "replication"),
    "deduplication": (False, "deduplication"),
    "auto_creation": ({"allowAutoTopicCreation": True, "topicType": "non-partitioned"},),
    "schema_strategy": ("ALWAYS_COMPATIBLE",),
    "auto_update_schema": (True,),
    "schema_required": (False,),
    "publish_rate": ({"publishThrottlingRateInMsg": 20, "publishThrottlingRateInByte": -1},),
    "dispatch_rate": (_RATE,),
    "subscription_rate": (_RATE,),
    "replicator_rate": (_RATE,),
    "subscribe_rate": ({"subscribeThrottlingRatePerConsumer": 1000, "ratePeriodInSecond": 1},),
    "deduplication_snapshot_s": (1,),
    "encryption_required": (False,),
    "auto_update_strategy": ("AlwaysCompatible",),
    "size_quota": ({"limitSize": 300, "policy": "consumer_backlog_eviction"}, "backlog", "replication"),
    "inactivity": (
        {
            "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
            "maxInactiveDurationSeconds": 10**7,
            "deleteWhileInactive": True,
        },
    ),
    "delays": ({"active": False, "tickTime": 1000}, "delays"),
    "compaction_bytes": (200, "compaction"),
    "auto_subscription": ({"allowAutoSubscriptionCreation": True},),
    "subscription_types": (["Exclusive", "Shared", "Failover", "Key_Shared"],),
}
"""For each policy, a value and the promises that setting or removing it gives up. Any other is a generous limit."""


@command
async def change_policy(stage, rng):
    cluster, topic = a_place(stage, rng)
    policy = rng.choice([each for each in POLICIES if each.field != "age_quota"])
    value, *waivers = _VALUES.get(policy.field, (10_000,))
    if policy.topic_route and rng.random() < 0.5:
        scope, path, method = topic, f"/persistent/{topic}/{policy.topic_route}", policy.topic_set_method
    else:
        scope, path, method = namespace_of(topic), f"/namespaces/{namespace_of(topic)}/{policy.route}", None
    stage.world.model.waive(scope, *waivers)
    if rng.random() < 0.7:
        await stage.admin.call(cluster, method or policy.set_method, path, value)
    else:
        await stage.admin.call(cluster, "DELETE", path)


_SETTINGS = {
    "dispatchThrottlingRatePerTopicInMsg": (200, 10_000, "many"),
    "dispatchThrottlingRatePerSubscriptionInMsg": (200, 10_000),
    "dispatchThrottlingRatePerReplicatorInMsg": (200, 10_000),
    "maxPublishRatePerTopicInMessages": (200, 10_000, -7),
    "managedLedgerCacheSizeMB": (0, 1),
    "maxMessagePublishBufferSizeInMB": (1, 128),
    "brokerDeleteInactiveTopicsFrequencySeconds": (5, 600),
    "loadBalancerSheddingIntervalMinutes": (0.1, 0),
    "loadBalancerReportUpdateMinIntervalMillis": (1000, 60_000),
    "defaultNumberOfNamespaceBundles": (1, 3),
    "brokerClientTlsEnabled": ("true",),
    "clusterName": ("other",),
}
"""None entitles a broker to lose anything. Some values, and the last two settings, are to be refused."""


@command
async def change_setting(stage, rng):
    cluster, key = a_place(stage, rng)[0], rng.choice(list(_SETTINGS))
    if rng.random() < 0.7:
        await stage.admin.call(cluster, "POST", f"/brokers/configuration/{key}/{rng.choice(_SETTINGS[key])}")
    else:
        await stage.admin.call(cluster, "DELETE", f"/brokers/configuration/{key}")


@command
async def change_replication(stage, rng):
    cluster, topic = a_place(stage, rng, in_west=0)
    namespace = f"/namespaces/{namespace_of(topic)}"
    stage.world.model.waive(namespace_of(topic), "replication", WEST)
    if listed := await stage.admin.get(cluster, f"{namespace}/replication"):
        toggled = sorted(set(listed) ^ {WEST})
        method, path, body = rng.choice(
            [
                ("POST", f"{namespace}/replication", toggled),
                ("POST", f"/persistent/{topic}/replication", toggled),
                ("DELETE", f"/persistent/{topic}/replication", None),
                ("POST", f"{namespace}/allowedClusters", sorted({*listed, WEST})),
                ("DELETE", f"{namespace}/allowedClusters", None),
            ]
        )
        await stage.admin.call(cluster, method, path, body)


@command
async def delete_namespace(stage, rng):
    cluster, topic = a_place(stage, rng, in_west=0)
    namespace, model = namespace_of(topic), stage.world.model
    model.waive(namespace, "history", "compaction", "replication", "schemas", "refusals")
    if stage.world.topology.shares_configuration:
        model.waive(namespace, WEST)
    discard = Discard(cluster, namespace, deletes=True)
    answer = await discarding(stage, discard, "DELETE", f"/namespaces/{namespace}", force=rng.random() < 0.8)
    for half_deleted in sorted(discard.served) if not answer.is_done else ():
        model.waive(half_deleted, "service")
    _check_nothing_vanished(stage, cluster, [each for each in stage.topics if namespace_of(each) == namespace])


@command
async def create_namespace(stage, rng):
    cluster, namespace = rng.choice(stage.world.family), namespace_of(_topic(stage, rng))
    if not stage.world.configuration_of(cluster).get(f"/admin/policies/{namespace}").value:
        stage.world.model.waive(namespace, "history", "compaction", "replication")
        if stage.world.topology.shares_configuration and cluster != stage.world.family[0]:
            stage.world.model.waive(namespace, "service")  # It is then that cluster's alone.
    await stage.admin.call(cluster, "PUT", f"/tenants/{namespace.partition('/')[0]}", {"allowedClusters": [cluster]})
    await stage.admin.call(cluster, "PUT", f"/namespaces/{namespace}")


@command
async def change_records(stage, rng):
    """What moves no message: labels, grants, racks, other tenants and clusters, and non-persistent topics."""
    cluster, topic = a_place(stage, rng)
    namespace, log = f"/namespaces/{namespace_of(topic)}", f"/persistent/{a_log(stage, rng, cluster, topic)}"
    subscription = f"{log}/subscription/{_a_subscription(stage, rng, cluster, topic)}"
    fleeting = f"/non-persistent/{namespace_of(topic)}/fleeting"
    groups = [
        [("PUT", f"{namespace}/properties", {"a": "b"}), ("DELETE", f"{namespace}/properties")],
        [("PUT", f"{namespace}/property/a/b"), ("DELETE", f"{namespace}/property/a")],
        [("PUT", f"{log}/properties", {"a": "b"}), ("DELETE", f"{log}/properties?key=a")],
        [("PUT", f"{subscription}/properties", {"a": "b"}), ("POST", f"{subscription}/analyzeBacklog")],
        [("POST", f"{subscription}/replicatedSubscriptionStatus", False)],
        [("PUT", f"{log}/backlogSize", {"ledgerId": -1, "entryId": -1})],
        [("POST", f"{namespace}/permissions/eve", ["consume"]), ("DELETE", f"{namespace}/permissions/eve")],
        [("POST", f"{log}/permissions/eve", ["consume"]), ("DELETE", f"{log}/permissions/eve")],
        [("POST", f"{namespace}/permissions/subscription/s", ["eve"]), ("DELETE", f"{namespace}/permissions/s/eve")],
        [("POST", f"{namespace}/subscriptionAuthMode", "None")],
        [("POST", "/bookies/racks-info/bookie", {"rack": "r"}), ("DELETE", "/bookies/racks-info/bookie")],
        [
            ("PUT", "/tenants/other", {"allowedClusters": [cluster]}),
            ("POST", "/tenants/other", {"allowedClusters": [cluster], "adminRoles": ["eve"]}),
            ("DELETE", "/tenants/other?force=true"),
        ],
        [
            ("PUT", "/clusters/other", {}),
            ("POST", "/clusters/other/peers", []),
            ("POST", "/clusters/other", {}),
            ("POST", "/clusters/other/failureDomains/left", {"brokers": ["a:8080"]}),
            ("POST", "/clusters/other/failureDomains/right", {"brokers": ["b:8080"]}),
            ("DELETE", "/clusters/other/failureDomains/left"),
            ("DELETE", "/clusters/other"),
        ],
        [("POST", f"/clusters/{cluster}", stage.world.urls(cluster)), ("DELETE", f"/clusters/{cluster}")],
        [
            ("PUT", fleeting),
            ("PUT", f"{fleeting}/unload"),
            ("DELETE", f"{fleeting}/subscription/s"),
            ("DELETE", fleeting),
        ],
        [
            ("PUT", f"{fleeting}/partitions", 1),
            ("POST", f"{fleeting}/partitions", 2),
            ("DELETE", f"{fleeting}/partitions"),
        ],
    ]
    for call in rng.choice(groups):
        await stage.admin.call(cluster, *call)


# Applications.


@command
async def move_consumer(stage, rng):
    application = rng.choice(stage.applications)
    name = rng.choice(application.workload.subscriptions).name
    stage.world.note(f"{name!r} on {application.workload.topic} {'returns' if name in application.away else 'leaves'}")
    application.set_away(name, name not in application.away)


@command
async def restart_application(stage, rng):
    application = rng.choice(stage.applications)
    stage.world.note(f"the application of {application.workload.topic} in {application.workload.cluster} starts")
    stage.world.model.has_had_faults = True  # Its connections break, with sends on their way.
    application.start()
    application.restart()


@command
async def stop_applications(stage, rng):
    """Until the end. Running ones would create their topic again as soon as it was deleted."""
    stage.world.note(f"the applications of {stage.focus} stop")
    for application in (each for each in stage.applications if each.workload.topic == stage.focus):
        application.stop()
        stage.stopped.append(application)


@command
async def start_late_applications(stage, rng):
    stage.world.note("the applications of new topics start")
    for application in stage.applications:
        application.start()


@command
async def seek(stage, rng):
    if consumers := [each for app in stage.applications for some in app.consumers.values() for each in some]:
        consumer = rng.choice(consumers)
        stage.world.note(f"{consumer.name!r} on {consumer.log} seeks to the start")
        consumer.seek_to_start()
