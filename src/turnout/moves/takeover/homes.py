"""Whether ledgers are where their records say. An id means nothing alone: every storage cluster issues the same."""

from turnout.model.addresses import Address, Copies
from turnout.model.tasks import for_each
from turnout.moves.switch.copies import MARKER
from turnout.moves.takeover.inventory import DamagedRecord, Mention, read_topic
from turnout.moves.takeover.site import Site
from turnout.protocol.names import TopicName
from turnout.storage.ledgers import NoSuchLedger


async def is_at(site: Site, mention: Mention, address: Address) -> bool:
    try:
        found = await (await site.storage(address.cluster)).describe(address.stored_id)
    except NoSuchLedger:
        return False
    key, value = mention.label
    # Pulsar before 2.2 gave no labels. An unsealed copy is not whole.
    return found.metadata.get(key, None if found.metadata else value) == value and (
        found.sealed or MARKER not in found.metadata
    )


async def home_of(site: Site, mention: Mention) -> Address:
    """Pulsar stamps nothing, and drops some stamps. After a switch, what it wrote is not on the first cluster."""
    on_active = Address(site.active, mention.ledger_id)
    moved = not mention.is_stamped and site.active != site.first and await is_at(site, mention, on_active)
    return on_active if moved else mention.address


async def wrong_storage(site: Site, sample: list[TopicName]) -> str | None:
    """On another cluster's bookies, a broker would fence and then delete that cluster's ledgers."""

    async def has_last_ledger(name: TopicName) -> bool | None:
        data = [mention for mention in await _mentions(site, name) if mention.role == "data"]
        return await is_at(site, data[-1], await home_of(site, data[-1])) if data else None

    found = [answer for answer in await for_each(sample, has_last_ledger) if answer is not None]
    if any(found) or not found:
        return None
    return (
        f"storage cluster {site.active!r} holds none of the last ledgers of {len(found)} topics. "
        "Set bookkeeperMetadataServiceUri to the bookies that Pulsar used"
    )


async def stamp_those_on_active(site: Site, name: TopicName) -> None:
    changed = {}
    for mention in await _mentions(site, name):
        if (home := await home_of(site, mention)) != mention.address:
            for properties in mention.stamps:
                Copies(home).stamp(mention.ledger_id, properties)
            changed[mention.record.path] = mention.record
    for record in changed.values():
        await site.store.put(record.path, record.content.SerializeToString(), record.version)


async def _mentions(site: Site, name: TopicName) -> list[Mention]:
    try:
        return (await read_topic(site, name)).mentions
    except DamagedRecord:
        return []  # The survey reports it.
