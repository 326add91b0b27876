"""An operator's steps in a migration."""

from typing import Any

from turnout.client.admin import AdminError
from turnout.testing.cluster import Cluster
from turnout.testing.waiting import wait_until


def start(blue: Cluster, green: Cluster, scope: str | None = None, mode: str = "carry") -> str:
    """Returns the migration's id."""
    return str(blue.admin.post("/migrations", {"targetAdminUrl": green.admin_url, "mode": mode, "scope": scope})["id"])


def reach(blue: Cluster, migration: str, *phases: str, timeout_s: float = 170) -> dict[str, Any]:
    """Waits for one of the phases, by default `DONE`, and returns the status. A broker may be down meanwhile."""
    seen: list[Any] = [None]

    def has_reached() -> bool:
        try:
            seen[0] = blue.admin.get(f"/migrations/{migration}")
        except AdminError as error:
            seen[0] = error
            return False
        return seen[0]["phase"] in (phases or ("DONE",))

    try:
        wait_until(has_reached, timeout_s)
    except TimeoutError:
        raise TimeoutError(f"migration {migration} never reached {phases or 'DONE'}: {seen[0]}") from None
    return dict(seen[0])


def migrate(blue: Cluster, green: Cluster, scope: str | None = None, mode: str = "carry") -> str:
    reach(blue, migration := start(blue, green, scope, mode))
    return migration


def roll_back(blue: Cluster, migration: str) -> None:
    blue.admin.post(f"/migrations/{migration}/rollback")
    reach(blue, migration, "ROLLED_BACK")
