"""Where BookKeeper's hierarchical layout keeps things, below a cluster's root in ZooKeeper."""

from typing import Final

from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.model.errors import BadRequest, StorageError

EXAMPLE_URI: Final = "zk+hierarchical://host:port/ledgers"
_SCHEMES: Final = ("zk+hierarchical", "zk+null", "zk")
_PULSARS_DRIVER: Final = "metadata-store:zk:"

LAYOUT: Final = "/LAYOUT"
IDENTITY: Final = "/INSTANCEID"
WRITABLE: Final = "/available"
READ_ONLY: Final = "/available/readonly"
SHORT_IDS: Final = "/idgen"
LONG_IDS: Final = "/idgen-long"

SHORT_ID_LIMIT: Final = 2**31 - 1
"""Ids from here on have the long form of path. No counter issues a number this high."""

_KNOWN_MANAGERS: Final = ("HierarchicalLedgerManagerFactory", "PulsarLedgerManagerFactory")


def parse_uri(uri: str) -> ZooKeeperAddress:
    if uri.startswith(_PULSARS_DRIVER):
        address = ZooKeeperAddress.parse(uri.removeprefix(_PULSARS_DRIVER).removeprefix("//"), EXAMPLE_URI)
        return address._replace(root=f"{address.root}/ledgers")
    scheme, _, rest = uri.partition("://")
    if scheme not in _SCHEMES:
        raise BadRequest(f"cannot use a URI that starts with {uri.partition(':')[0][:40]!r}: expected {EXAMPLE_URI}")
    address = ZooKeeperAddress.parse(rest, EXAMPLE_URI)
    if not address.root:
        raise BadRequest(f"the URI does not say where in ZooKeeper the ledgers are: expected {EXAMPLE_URI}")
    return address


def check_layout(record: bytes, cluster: str) -> None:
    """A cluster that was set up by Pulsar's own driver may have no such record."""
    manager = record.decode(errors="replace").partition("\n")[2].partition(":")[0].rpartition(".")[2]
    if record and manager not in _KNOWN_MANAGERS:
        raise StorageError(f"{cluster} has the ledger layout {manager[:80]!r}. Turnout knows only the hierarchical one")


def ledger_path(ledger_id: int) -> str:
    if not 0 <= ledger_id < 2**63:
        raise StorageError(f"{ledger_id} is not a ledger id: BookKeeper's go from 0 to 2**63 - 1")
    if ledger_id < SHORT_ID_LIMIT:
        digits = f"{ledger_id:010}"
        return f"/{digits[:2]}/{digits[2:6]}/L{digits[6:]}"
    digits = f"{ledger_id:019}"
    return f"/{digits[:3]}/{digits[3:7]}/{digits[7:11]}/{digits[11:15]}/L{digits[15:]}"
