"""What is ZooKeeper's own: lost replies, outages and restarts."""

import asyncio
import struct

import pytest

from tests.metadata.zookeeper_backend import ZooKeeperBackend
from tests.support.frame_relay import HangUp, Relay
from turnout.errors import MetadataError
from turnout.metadata.store import ABSENT, LeaseLost, Put, Record

pytestmark = pytest.mark.jvm
TRANSACTION = 14


@pytest.fixture
async def site(zookeeper):
    """A backend, a relay to its server, and a URL through that relay."""
    backend = ZooKeeperBackend(zookeeper)
    async with Relay(zookeeper.port) as relay:
        yield backend, relay, backend.url.replace(zookeeper.address, relay.address)
        relay.mend()
        await backend.close()


@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_a_cas_cut_off_on_the_wire_is_applied_once(site, lost):
    backend, relay, url = site
    store = await backend.open(url=url)
    await store.put("/record", b"old", ABSENT)
    cuts = []

    def hang_up(frame):
        cuts.append(frame)
        relay.mend()
        raise HangUp

    def on_request(request):
        if struct.unpack_from(">i", request, 4) == (TRANSACTION,):
            if lost == "request":
                hang_up(request)
            relay.on_reply = hang_up
        return request

    relay.on_request = on_request
    assert await store.put("/record", b"new", 0) == 1
    assert await store.get("/record") == Record(b"new", 1)
    assert len(cuts) == 1


async def test_a_watcher_hears_what_changed_while_it_was_cut_off(site):
    backend, relay, url = site
    store, other, changed = await backend.open(url=url), await backend.open(), asyncio.Event()
    await store.put("/record", b"old")
    store.watch("/record", changed.set)
    await store.get("/record")
    relay.cut()
    await other.put("/record", b"new")
    changed.clear()
    relay.mend()
    await changed.wait()
    assert not store.lease_lost.is_set()


async def test_a_lease_is_given_up_when_no_server_is_in_reach_to_say_that_it_expired(site):
    backend, relay, url = site
    store = await backend.open(lease_s=2, url=url)
    await store.commit(Put("/mine", b"", leased=True))
    relay.cut()
    await store.lease_lost.wait()
    relay.mend()
    with pytest.raises(LeaseLost):
        await store.put("/record", b"")
    await store.renew_lease()
    assert (await store.get("/mine")).version == ABSENT


async def test_a_restart_of_the_server_keeps_the_lease(site, zookeeper):
    store = await site[0].open(lease_s=100)
    await store.commit(Put("/mine", b"held", leased=True))
    zookeeper.kill()
    reading = asyncio.create_task(store.get("/mine"))
    await asyncio.to_thread(zookeeper.start)
    assert await reading == Record(b"held", 0)
    assert not store.lease_lost.is_set()


async def test_a_record_too_large_for_zookeeper_is_refused_and_the_session_goes_on(site):
    store = await site[0].open()
    with pytest.raises(MetadataError, match=r"cannot write .*/large: .* \(1 MB\)"):
        await store.put("/large", bytes(2**20))
    await store.put("/large", bytes(10**6))
    assert len((await store.get("/large")).value) == 10**6


@pytest.fixture
async def two_servers(zookeeper):
    """One server behind two relays, and a URL that names both."""
    backend = ZooKeeperBackend(zookeeper)
    async with Relay(zookeeper.port) as one, Relay(zookeeper.port) as other:
        yield backend, (one, other), backend.url.replace(zookeeper.address, f"{one.address},{other.address}")
        one.mend()
        other.mend()
        await backend.close()


def silence(relay):
    """It keeps its connections, takes new ones, and passes nothing on."""
    relay.on_request = relay.on_reply = lambda frame: None


@pytest.mark.parametrize(
    ("lease_s", "load"),
    [
        (4, "steady"),
        pytest.param(4, "none", marks=pytest.mark.soak),
        pytest.param(30, "steady", marks=pytest.mark.soak),
    ],
)
@pytest.mark.timeout(200)
async def test_a_session_moves_away_from_a_silent_server_before_it_expires(two_servers, lease_s, load):
    backend, relays, url = two_servers
    store, witness, heard = await backend.open(lease_s=lease_s, url=url), await backend.open(), asyncio.Queue()
    await store.commit(Put("/mine", b"held", leased=True))
    session, reads = store.session.credentials, []

    async def keep_sending():
        while load == "steady":
            reads.append(asyncio.create_task(store.get("/mine")))
            await asyncio.sleep(lease_s / 16)

    sending = asyncio.create_task(keep_sending())
    for _ in range(2):  # There and back, whichever of the two kazoo has put first.
        for relay in relays:
            relay.mend()
            relay.on_reply = lambda reply, relay=relay: heard.put_nowait(relay) or reply
        await store.get("/mine")
        while not heard.empty():
            in_use = heard.get_nowait()
        silence(in_use)
        async with asyncio.timeout(3 * lease_s):
            assert await heard.get() is not in_use
        assert await store.get("/mine") == await witness.get("/mine") == Record(b"held", 0)
    sending.cancel()
    assert set(await asyncio.gather(*reads)) <= {Record(b"held", 0)}
    assert store.session.credentials == session
    assert not store.lease_lost.is_set()


async def test_a_start_does_not_wait_for_the_silent_one_of_two_servers(two_servers):
    backend, relays, url = two_servers
    silence(relays[0])
    stores = await asyncio.gather(*(backend.open(lease_s=30, url=url) for _ in range(8)))
    assert all(store.session.connected for store in stores)
