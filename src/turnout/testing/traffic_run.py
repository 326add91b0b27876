"""Checked traffic on a topic, in the background of a test, and the pipe to the process that makes it."""

import contextlib
import itertools
import json
import math
import secrets
import select
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Final, cast, get_args

import msgspec

from turnout.client.admin import AdminClient
from turnout.client.credentials import NO_CREDENTIALS, Credentials
from turnout.errors import TurnoutError
from turnout.testing import client_pauses
from turnout.testing.ack_evidence import CursorWatch
from turnout.testing.client_log import ClientLog
from turnout.testing.fault_proxy import ClusterUrls
from turnout.testing.history import Event, History, Message, MessageId, Receive, Send, SubscriptionType
from turnout.testing.history_checker import Anomaly, find_anomalies
from turnout.testing.process_group import ProcessGroup
from turnout.testing.traffic_workload import SchemaName, Workload
from turnout.testing.waiting import wait_until

HOLDER: Final = "turnout-hold"
_DEFAULT_BATCH: Final = 10
_COMMAND_TIMEOUT_S: Final = 120


class TrafficFailed(TurnoutError):
    """The clients could not do their part, so there is no whole history to judge."""


class TrafficPipe:
    """The traffic process as the test sees it: commands go down a pipe, and events come back in a file.

    One command runs at a time. When it is answered, the events that it caused are in the file. Closing ends the
    process.
    """

    def __init__(self, workload: Workload) -> None:
        self._stderr_path = Path(workload.events_path).with_suffix(".stderr")
        self._decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
        self._unfinished = b""
        with contextlib.ExitStack() as stack:
            self._events = stack.enter_context(Path(workload.events_path).open("w+b", buffering=0))
            group = stack.enter_context(contextlib.closing(ProcessGroup()))
            with self._stderr_path.open("wb") as stderr:
                command = [sys.executable, "-m", "turnout.testing.traffic_process"]
                self._process = group.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
            self._commands = stack.enter_context(cast(IO[bytes], self._process.stdin))
            self._answers = stack.enter_context(cast(IO[bytes], self._process.stdout))
            self._commands.write(msgspec.json.encode(workload) + b"\n")
            self._resources = stack.pop_all()

    def command(self, name: str, timeout_s: float) -> Any:
        with contextlib.suppress(BrokenPipeError):
            self._commands.write(f"{name}\n".encode())
            self._commands.flush()
        poller = select.poll()
        poller.register(self._answers, select.POLLIN)
        if not poller.poll(timeout_s * 1000):
            raise TrafficFailed(f"the clients did not finish {name!r} in {timeout_s:g} s")
        if not (answer := self._answers.readline()):
            self._process.wait()
            self.check_alive()
        return json.loads(answer)

    def new_events(self) -> list[Event]:
        lines, _, self._unfinished = (self._unfinished + self._events.read()).rpartition(b"\n")
        return self._decoder.decode_lines(lines)

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            tail = self._stderr_path.read_text("utf-8", errors="replace").splitlines()[-12:]
            raise TrafficFailed("\n".join([f"the clients' process ended with status {status}:", *tail]))

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()


class Traffic:
    """A run and its history. Times are those of `time.monotonic`."""

    def __init__(
        self, cluster: ClusterUrls, workload: Workload, history: History, pipe: TrafficPipe, watch_s: float | None
    ) -> None:
        self.cluster = cluster
        """Where cursors are looked at and the topic is read again. Set it when the topic has migrated."""
        self._workload = workload
        self._history = history
        self._pipe: TrafficPipe | None = pipe
        self.client_log = ClientLog(Path(workload.log_path))
        self._receipts: Counter[int] = Counter()
        self._received: dict[str, set[tuple[Message, MessageId | None]]] = {n: set() for n in history.subscriptions}
        self._arrivals: Counter[str] = Counter()
        self._watched = [name for name, kind in history.subscriptions.items() if kind != "Reader" and watch_s]
        partitions = pipe.command("start", _COMMAND_TIMEOUT_S)
        self._cursors = CursorWatch(history, self._admin, partitions, self._watched)
        self._cursors.start(watch_s or 0)

    @property
    def events(self) -> History:
        """All that has been recorded so far."""
        self._catch_up()
        return self._history

    @property
    def receipts(self) -> int:
        return sum(send.outcome == "ok" for send in self.events.sends)

    @property
    def client_errors(self) -> list[str]:
        """Calls that failed, and the errors that the client only logged."""
        return self.events.errors + self.client_log.errors

    @property
    def reconnects(self) -> int:
        return self.client_log.reconnects

    @property
    def longest_pause_s(self) -> float:
        """The longest that a producer waited for any receipt, or a subscription for any message that it was due."""
        return client_pauses.longest_s(
            itertools.chain(client_pauses.send_pauses(self.events), client_pauses.receive_pauses(self.events))
        )

    def longest_send_pause_s(self, since_s: float = -math.inf, until_s: float = math.inf) -> float:
        """Of the pauses that touch the window. One is known when it is over, so wait for progress first."""
        return client_pauses.longest_s(client_pauses.send_pauses(self.events), since_s, until_s)

    def anomalies(self) -> list[Anomaly]:
        """Loss can be judged only after the run has ended."""
        return find_anomalies(self.events)

    def wait_for_progress(self, count: int = 10, timeout_s: float = 60) -> None:
        """Waits for `count` messages sent from now on to have receipts at each producer and reach each subscription."""
        history, since_s = self.events, time.monotonic()
        fresh: dict[int, list[Message]] = {producer: [] for producer in range(self._workload.producers)}
        seen = len(history.sends)

        def has_progressed() -> bool:
            nonlocal seen
            self._check_alive()
            for send in self.events.sends[seen:]:
                if send.outcome == "ok" and send.started_s >= since_s and len(fresh[send.message.producer]) < count:
                    fresh[send.message.producer].append(send.message)
            seen = len(history.sends)
            return all(len(messages) == count for messages in fresh.values()) and all(
                (message, None) in received
                for received in self._received.values()
                for message in itertools.chain(*fresh.values())
            )

        try:
            wait_until(has_progressed, timeout_s)
        except TimeoutError:
            raise TimeoutError(
                f"no progress in {timeout_s:g} s. Receipts by producer: {dict(self._receipts)}; messages by "
                f"subscription: {dict(self._arrivals)}; last errors: {self.client_errors[-3:]}"
            ) from None

    def reread(self) -> int:
        """Reads the topic from the earliest with a new client, and looks at the cursors, for `anomalies` to judge.

        Returns how many of this run's messages the topic holds. It works during the run and after it.
        """
        history = self.events
        with _workspace() as paths:
            workload = msgspec.structs.replace(self._workload, service_url=self.cluster.service_url, **paths)
            with contextlib.closing(TrafficPipe(workload)) as pipe:
                pipe.command("scan", _COMMAND_TIMEOUT_S + len(history.sends) / 1000)
                history.add(*pipe.new_events())
        if not self._pipe:
            self.look_at_cursors()
        return len(history.scans[-1].stored)

    def finish(self, timeout_s: float) -> None:
        pipe = cast(TrafficPipe, self._pipe)
        pipe.command("stop_sending", _COMMAND_TIMEOUT_S + self._workload.send_timeout_s)
        self._drain(timeout_s)
        self._cursors.stop()
        errors = len(self.events.errors)
        pipe.command("close", _COMMAND_TIMEOUT_S)
        # The broker answers a consumer's close when its cursor is saved.
        self.look_at_cursors(saved=len(self.events.errors) == errors)
        self._history.drained = True

    def detach(self) -> None:
        self._cursors.stop()
        self.client_log.freeze()
        self._catch_up()
        self._pipe = None

    def _catch_up(self) -> None:
        for event in self._pipe.new_events() if self._pipe else ():
            self._history.add(event)
            if isinstance(event, Send) and event.outcome == "ok":
                self._receipts[event.message.producer] += 1
            elif isinstance(event, Receive):
                received = self._received[event.subscription]
                self._arrivals[event.subscription] += (event.message, None) not in received
                received |= {(event.message, event.id), (event.message, None)}

    def _drain(self, timeout_s: float) -> None:
        """Ends when all that has a receipt is received and acked, or when nothing has moved for a while."""
        due = {(send.message, send.id) for send in self.events.sends if send.outcome == "ok"}
        last = {id.partition: id for id in sorted(id for _, id in due if id is not None)}
        unreceived = {name: set(due) for name in self._received}

        def remaining() -> tuple[int, list[tuple[str, MessageId | None]]]:
            self._check_alive()
            self._catch_up()
            for name, received in self._received.items():
                unreceived[name] = unreceived[name] - received
            cursors = (
                (name, id, self._cursors.latest.get((name, p))) for name in self._watched for p, id in last.items()
            )
            behind = [(name, acked) for name, id, acked in cursors if acked is None or acked[:3] < id[:3]]
            return sum(map(len, unreceived.values())), behind

        with contextlib.suppress(TimeoutError):
            while any(state := remaining()):
                wait_until(lambda: remaining() != state, timeout_s)

    def look_at_cursors(self, saved: bool = False) -> None:
        try:
            if self._watched:
                wait_until(lambda: self._cursors.look(saved=saved))
        except TimeoutError:
            raise TrafficFailed(f"cannot see the cursors: {self._cursors.failure}") from None

    def _admin(self, timeout_s: float) -> AdminClient:
        return AdminClient(self.cluster.admin_url, credentials=self._workload.credentials, timeout_s=timeout_s)

    def _check_alive(self) -> None:
        if not self._pipe:
            raise TrafficFailed("the traffic has ended")
        self._pipe.check_alive()


@contextlib.contextmanager
def traffic(
    cluster: ClusterUrls,
    topic: str,
    *,
    producers: int = 2,
    subscriptions: Mapping[str, object] | None = None,
    cumulative: Sequence[str] = (),
    readers: int = 0,
    batching: bool | int = False,
    schema: SchemaName | bool | None = None,
    rate: float | None = 200,
    size_bytes: int = 100,
    keys: int = 16,
    credentials: Credentials | None = None,
    crashes: bool = False,
    deduplication: bool = False,
    hold: bool = True,
    watch_cursors: bool = True,
    cursor_interval_s: float = 0.2,
    send_timeout_s: float = 30,
    patience_s: float = 30,
) -> Iterator[Traffic]:
    """Runs producers and consumers of the official client, from their first messages until all are consumed and acked.

    `subscriptions` maps names to `Exclusive`, `Failover`, `Shared` or `Key_Shared`; all but the first get two
    consumers. The default is one, `Exclusive`. Those named in `cumulative` ack that way.
    `batching` may be a batch size. `schema=True` means Avro. `rate` is in
    messages a second over all producers; None is as fast as they can.

    `crashes` says that processes or connections will die, and `deduplication` that the caller has turned it on for the
    topic. Duplicates are allowed only with the first and without the second. `hold` adds the subscription
    `turnout-hold`, which never acks, so that readers and `reread` find everything. At the end, what is still missing
    after `patience_s` without progress is lost.

    The Python client cannot ask for ack receipts. So an ack counts as confirmed when `internalStats`, polled unless
    `watch_cursors` is off, has shown the cursor past it. With `crashes`, only a cursor known to be saved counts:
    the one seen after the consumers have closed, which `reread` checks later.
    """
    kinds = {
        name: _type(kind) for name, kind in ({"sub": "Exclusive"} if subscriptions is None else subscriptions).items()
    }
    kinds |= {f"reader-{number}": "Reader" for number in range(readers)}
    with _workspace() as paths:
        workload = Workload(
            run=secrets.token_hex(4),
            service_url=cluster.service_url,
            credentials=credentials or getattr(cluster, "credentials", NO_CREDENTIALS),
            topic=topic,
            producers=producers,
            subscriptions=kinds,
            cumulative=list(cumulative),
            batch_size=_DEFAULT_BATCH if batching is True else batching if batching > 1 else 0,
            schema="avro" if schema is True else schema or None,
            rate=rate,
            size_bytes=size_bytes,
            keys=keys,
            send_timeout_s=send_timeout_s,
            holder=HOLDER if hold else None,
            **paths,
        )
        with contextlib.closing(TrafficPipe(workload)) as pipe:
            history = History(kinds, crashes, deduplication)
            run = Traffic(cluster, workload, history, pipe, cursor_interval_s if watch_cursors else None)
            try:
                run.wait_for_progress(1)
                yield run
                run.finish(patience_s)
            finally:
                run.detach()


def _type(kind: object) -> SubscriptionType:
    """Takes a name, or a `pulsar.ConsumerType`."""
    types: tuple[SubscriptionType, ...] = get_args(SubscriptionType)
    for each in types:
        if each.replace("_", "").lower() == str(getattr(kind, "name", kind)).replace("_", "").lower():
            return each
    raise ValueError(f"there is no subscription type {kind!r}")


@contextlib.contextmanager
def _workspace() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="turnout-traffic-") as folder:
        Path(folder, "client.log").touch()
        yield {"events_path": f"{folder}/events.jsonl", "log_path": f"{folder}/client.log"}
