"""An operator's steps, for the benchmarks of the storage switch."""

import time
from typing import Final

from turnout.net.urls import local_url
from turnout.testing import wait_until
from turnout.testing.cluster import Cluster

ROOT: Final = "/bookie-clusters"


def register(cluster: Cluster, name: str) -> None:
    cluster.admin.post(f"{ROOT}/{name}", {"metadataServiceUri": local_url(cluster.data_dir / name, "file")})


def run(cluster: Cluster, verb: str, **body: object) -> dict[str, float]:
    """Runs a switch or an evacuation to its end. Returns when each phase was first seen, by `time.monotonic`."""
    seen = {"asked": time.monotonic()}
    cluster.admin.post(f"{ROOT}/{verb}", body)

    def has_ended() -> bool:
        status = cluster.admin.get(f"{ROOT}/status")
        if status["failedLedgers"]:
            raise RuntimeError(f"the {verb} left ledgers behind: {status}")
        seen.setdefault(status["phase"], time.monotonic())
        return "ROLLBACK_WINDOW" in seen

    wait_until(has_ended, 900)
    return seen
