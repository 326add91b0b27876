"""Evidence that acks have reached the broker, taken from the cursors in `internalStats`."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Final
from urllib.parse import quote

from turnout.client.admin import AdminClient
from turnout.errors import TurnoutError
from turnout.protocol.names import TopicName
from turnout.testing.history import CursorSeen, History, MessageId

_TIMEOUT_S: Final = 5


class CursorWatch:
    """Polls from a thread between `start` and `stop`, and adds each cursor that it sees to the history."""

    def __init__(
        self, history: History, admin: Callable[[float], AdminClient], partitions: Sequence[str], names: Collection[str]
    ) -> None:
        self._history = history
        self._admin = admin
        self._topics = [TopicName.parse(partition) for partition in partitions] if names else []
        self._names = names
        self._interval_s = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)
        self.latest: dict[tuple[str, int], MessageId] = {}
        self.failure = ""
        """Why the last look failed, if it did."""

    def start(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def look(self, *, saved: bool = False) -> bool:
        """Returns whether every partition answered, as one need not while its broker is away."""
        try:
            admin = self._admin(_TIMEOUT_S)
            for partition, topic in enumerate(self._topics):
                self._look_at(admin, partition, topic, saved)
        except TurnoutError as error:
            self.failure = str(error)
            return False
        self.failure = ""
        return True

    def _look_at(self, admin: AdminClient, partition: int, topic: TopicName, saved: bool) -> None:
        asked_s = time.monotonic()
        cursors = admin.get(f"/persistent/{topic.namespace}/{quote(topic.local, safe='')}/internalStats")["cursors"]
        for name in self._names:
            # A cursor that has vanished has forgotten every ack.
            ledger, entry = cursors.get(name, {}).get("markDeletePosition", "-1:-1").split(":")
            through = self.latest[name, partition] = MessageId(partition, int(ledger), int(entry))
            self._history.add(CursorSeen(name, through, asked_s, time.monotonic(), saved))

    def _keep_looking(self) -> None:
        while self._topics and not self._stopping.wait(self._interval_s):
            self.look()
