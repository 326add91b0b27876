"""The race's moves, by Pulsar's own routes, under one producer of the official Python client."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Final

import pulsar

from benchmarks.racers import CLUSTER, Server
from turnout.testing import wait_until

RATE: Final = 300
WARM_UP_TRANSFERS: Final = 6
TRANSFERS: Final = 20
DRAINS: Final = 7
_PATIENCE_S: Final = 30
_WHOLE_RANGE: Final = "0x00000000_0xffffffff"


class Sender:
    """Waits for each receipt before the next send, since Pulsar's drain can strand a producer with sends in flight."""

    def __init__(self, producer: pulsar.Producer) -> None:
        self.waits_s: list[float] = []
        self.is_stopped = False
        self.thread = threading.Thread(target=self._send, args=[producer], daemon=True)
        self.thread.start()

    def longest_pause_ms(self, move: Callable[[], None]) -> float:
        self._wait_for(RATE // 3)
        first = len(self.waits_s)
        move()
        self._wait_for(RATE // 3)
        return 1000 * max(self.waits_s[first:])

    def _wait_for(self, receipts: int) -> None:
        wanted = len(self.waits_s) + receipts
        wait_until(lambda: len(self.waits_s) >= wanted, _PATIENCE_S)

    def _send(self, producer: pulsar.Producer) -> None:
        while not self.is_stopped:
            began_s = time.perf_counter()
            producer.send(bytes(100))
            self.waits_s.append(wait_s := time.perf_counter() - began_s)
            time.sleep(max(0.0, 1 / RATE - wait_s))


@contextlib.contextmanager
def sending(server: Server, topic: str) -> Iterator[Sender]:
    client = pulsar.Client(server.service_url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    sender = Sender(client.create_producer(topic, batching_enabled=False))
    yield sender
    sender.is_stopped = True
    sender.thread.join()
    client.close()


def _new_namespace(server: Server, name: str) -> str:
    server.admin.put(f"/namespaces/public/{name}", {"bundles": {"numBundles": 1}})
    return f"public/{name}"


def transfer_pauses_ms(brokers: list[Server]) -> list[float]:
    namespace, admin = _new_namespace(brokers[0], "transfers"), brokers[0].admin

    def owner() -> str:
        return admin.get(f"/lookup/v2/topic/persistent/{namespace}/orders")["brokerUrl"]

    def transfer() -> None:
        (to,) = (broker for broker in brokers if broker.service_url != owner())
        admin.put(f"/namespaces/{namespace}/{_WHOLE_RANGE}/unload", destinationBroker=to.admin_url.partition("://")[2])
        wait_until(lambda: owner() == to.service_url, _PATIENCE_S)

    with sending(brokers[0], f"{namespace}/orders") as sender:
        pauses = [sender.longest_pause_ms(transfer) for _ in range(WARM_UP_TRANSFERS + TRANSFERS)]
    return pauses[WARM_UP_TRANSFERS:]


def drain_pauses_ms(blue: Server, green: Server) -> list[float]:
    """A namespace at a time. The first warms up, and one that strands its producer is left out."""
    urls = {"serviceUrl": green.admin_url, "brokerServiceUrl": green.service_url}
    blue.admin.post(f"/clusters/{CLUSTER}/migrate", urls, migrated=False)

    def pause_ms(namespace: str) -> float | None:
        def has_arrived() -> bool:
            path = f"/persistent/{namespace}"
            is_there = namespace in green.admin.get("/namespaces/public") and green.admin.get(path)
            return bool(is_there and green.admin.get(f"{path}/orders/stats")["publishers"])

        def drain() -> None:
            blue.admin.post(f"/namespaces/{namespace}/migration", True)
            time.sleep(2)  # Asking green sooner would take CPU from the move.
            wait_until(has_arrived, _PATIENCE_S)

        try:
            with sending(blue, f"{namespace}/orders") as sender:
                return sender.longest_pause_ms(drain)
        except TimeoutError:
            print(f"  the producer of {namespace} never reached green")
            return None

    pauses = [pause_ms(_new_namespace(blue, f"drain-{number}")) for number in range(1 + DRAINS)]
    return [each for each in pauses[1:] if each is not None]
