"""The one listing of every ledger that metadata refers to. Copying, cleanup and unregistering all go by it."""

from turnout.broker.broker import Broker
from turnout.cluster import paths
from turnout.cluster.topic_catalog import all_topics
from turnout.log.references import log_references
from turnout.model.ledger_address import LedgerReference
from turnout.runtime.tasks import for_each


async def all_references(broker: Broker, *, frozen: bool = False) -> list[LedgerReference]:
    """Not a snapshot. But nothing adds a reference to a storage cluster that is not active, so none is missed.

    With `frozen`, it includes the ledgers of topics that were carried away and are not yet released.
    """
    store = broker.cluster.store
    logs = await all_topics(store, paths.LOGS, "/persistent")
    found = await for_each(logs, lambda topic: log_references(broker.cluster, topic))
    found += await for_each(await all_topics(store, paths.SCHEMAS), broker.schemas.references)
    return [reference for references in found for reference in references if frozen or not reference.is_frozen]
