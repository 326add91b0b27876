"""Asks for a move's status again and again. A broker may restart while its move goes on."""

import time
from collections.abc import Iterator
from typing import Any, Final

from turnout.client.admin import AdminClient, AdminError

AWAY_LIMIT_S: Final = 120.0
POLL_S: Final = 0.2

Status = dict[str, Any]


def statuses(admin: AdminClient, path: str, move: str, status: Status) -> Iterator[Status]:
    """While no broker answers, gives the last status, at first `status`, with that as what it waits for."""
    answered_s = time.monotonic()
    while True:
        try:
            status, answered_s = dict(admin.get(path)), time.monotonic()
        except AdminError as error:
            if (error.http_status or 500) < 500:
                raise
            if time.monotonic() - answered_s > AWAY_LIMIT_S:
                raise AdminError(f"stopped waiting, which does not stop the {move}: {error}") from None
            yield status | {"waitingFor": f"the broker ({error})"}
        else:
            yield status
        time.sleep(POLL_S)
