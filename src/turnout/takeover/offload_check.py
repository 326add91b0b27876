"""Whether a namespace's or a topic's offload policies, such as those from Apache Pulsar, can take effect here."""

from turnout.cluster.resources import Json
from turnout.cluster.services import ClusterServices
from turnout.config.settings import Settings
from turnout.errors import Conflict
from turnout.model import offload_policies
from turnout.model.policy_table import resolve
from turnout.moves.offload import selection


def asks_for_offload(settings: Settings, policies: Json) -> bool:
    """The threshold may be the broker's, if the policies say at least something about offload."""
    return bool(offload_policies.set_by(policies)) and offload_policies.resolve(settings, policies).is_automatic


async def why_no_archive(cluster: ClusterServices, policies: Json) -> str | None:
    """None if an archive is registered that would take the ledgers."""
    only_offload = {offload_policies.KEY: offload_policies.set_by(policies)}
    try:
        selection.archive_for(resolve(cluster.settings, only_offload), await cluster.storage.clusters())
    except Conflict as error:
        return str(error)
    return None
