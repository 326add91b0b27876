"""What the benchmarks of large loads and shapes share."""

import contextlib
import resource

from tests.support.peer import Peer
from turnout.testing.cluster import Cluster


def require(is_so: object, otherwise: str) -> None:
    if not is_so:
        raise RuntimeError(f"the run is void: {otherwise}")


def connected(cluster: Cluster) -> contextlib.closing[Peer]:
    return contextlib.closing(Peer(cluster.service_url))


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(16_384, most), most))
