"""Three regions in memory, in any interleaving: the marks, and the two halves of a replicated subscription."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.kernels.entry_range import EntryRange
from turnout.log.ack_state import AckState
from turnout.log.cache import CachedRange
from turnout.log.cursor import Cursor
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.protocol.entries import build, header_of, payload_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.inbound import deduplication
from turnout.replication.subscriptions.position_sync import PositionApplier, PositionReporter
from turnout.topics.subscription import Subscription

NAMES = "abc"


class Region:
    """Stands in for a topic's log. Reads give two entries at most, so that scans cross runs."""

    def __init__(self, name):
        self.identity, self.entries, self.index = name, [], LedgerIndex()
        self.index.append(Ledger(1, None))
        self.cursors = {deduplication.CURSOR: Cursor(deduplication.CURSOR, AckState(0))}
        self.subscription = Subscription(self, Cursor("sub", AckState(0)))
        self.sent = dict.fromkeys(NAMES, 0)

    async def read(self, offset):
        return CachedRange(offset, 1, offset, EntryRange.of(self.entries[offset : offset + 2]).with_headers())

    read_unless_abandoned = read

    async def load(self):
        self.marks = await deduplication.SourcePositions.load(self)
        self.reporter, self.follower = (
            PositionReporter(self, self.subscription.cursor),
            PositionApplier(self, self.subscription),
        )

    def store(self, header, payload):
        self.entries.append(build(header, payload))
        self.index.ledgers[0].entries += 1

    def publish(self, clusters):
        header = EntryHeader(producer_name="p", sequence_id=0, publish_time_ms=0, replicate_to=clusters)
        self.store(header, f"{self.identity}{len(self.entries)}".encode())

    def replicate(self, to, count, repeats):
        start = max(0, self.sent[to.identity] - repeats)
        for offset, entry in list(enumerate(self.entries))[start : self.sent[to.identity] + count]:
            self.sent[to.identity], header = max(offset + 1, self.sent[to.identity]), header_of(entry)
            if not header.replicated_from and to.identity in (header.replicate_to or NAMES):
                header.replicated_from = header.origin_log = self.identity
                header.origin_ledger, header.origin_entry = 1, offset
                if to.marks.accept("replicator", header):
                    to.store(header, payload_of(entry))
                    to.marks.note_stored("replicator", to.entries[-1:])

    async def report(self, to):
        to.follower.on_report(self.identity, (await self.reporter.report(self.marks.stored)).spans)

    def acked(self):
        return {
            payload_of(entry) for offset, entry in enumerate(self.entries) if offset in self.subscription.cursor.acks
        }

    def holds(self):
        return list(map(payload_of, self.entries))


ACTIONS = [
    "publish",
    "publish",
    "address",
    "replicate",
    "replicate",
    "consume",
    "report",
    "follow",
    "snapshot",
    "crash",
]
STEPS = st.lists(
    st.tuples(st.sampled_from(ACTIONS), st.permutations(range(3)), st.integers(0, 3)), min_size=20, max_size=80
)


async def play(steps):
    regions = [Region(name) for name in NAMES]
    for region in regions:
        await region.load()
    consumer, *standbys = regions
    for action, (first, second, _), count in steps:
        region, other = regions[first], regions[second]
        if action in ("publish", "address"):
            region.publish([other.identity] * (action == "address"))
        elif action == "replicate":
            region.replicate(other, 1 + count, repeats=count)
        elif action == "consume":
            consumer.subscription.skip(count)
        elif action == "report":
            await consumer.report(standbys[count % 2])
        elif action == "follow":
            await region.follower.follow()
        elif action == "snapshot":
            region.marks.snapshot()
        else:
            await region.load()
        assert all(standby.acked() <= consumer.acked() for standby in standbys)

    consumer.subscription.skip(len(consumer.entries))
    for standby in standbys:
        await consumer.report(standby)
    for region in regions:
        for other in set(regions) - {region}:
            region.replicate(other, len(region.entries), repeats=len(region.entries))
    for standby in standbys:
        await standby.follower.follow()
        assert standby.acked() == consumer.acked() & set(standby.holds())
    for region in regions:
        for source in regions:
            own = [entry for entry in source.entries if not header_of(entry).replicated_from]
            due = [e for e in own if source is region or region.identity in (header_of(e).replicate_to or NAMES)]
            assert [text for text in region.holds() if text[0] == ord(source.identity)] == list(map(payload_of, due))


@seeded
@given(STEPS)
def test_each_entry_is_stored_once_and_acked_elsewhere_only_if_it_was_consumed(steps):
    asyncio.run(play(steps))
