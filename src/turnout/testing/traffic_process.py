"""Runs the official client for `traffic`, and appends what happens to a file, one JSON line an event.

It is a process of its own because the client library has one logger for a whole process, and because a test that
holds the interpreter's lock would look like a pause.

Its input is a line with the workload, then a line for each command, which names a public method of `_Clients`. It
answers a command, once carried out, with a line.
"""

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

import msgspec
import pulsar
from pulsar import schema as schemas

from turnout.testing.history import Ack, ClientError, Event, Message, MessageId, Outcome, Receive, Scan, Send
from turnout.testing.traffic_workload import Workload

_LABEL: Final = "turnout-check"
_MAX_PENDING: Final = 1000
_POLL_MS: Final = 100
_SCAN_TIMEOUT_MS: Final = 30_000
_FLUSH_S: Final = 0.02
_NEVER_SENT: Final = (pulsar.Result.ProducerQueueIsFull, pulsar.Result.MessageTooBig)


class Checked(schemas.Record):  # type: ignore[misc]
    text = schemas.String()


_SCHEMAS: Final[dict[str | None, Callable[[], Any]]] = {
    None: schemas.BytesSchema,
    "string": schemas.StringSchema,
    "json": lambda: schemas.JsonSchema(Checked),
    "avro": lambda: schemas.AvroSchema(Checked),
}


class _Recorder:
    """Takes events from any thread, and appends them to the file in that order, as whole lines."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._events: collections.deque[Event] = collections.deque()
        self._writing = threading.Lock()
        self.add = self._events.append
        threading.Thread(target=self._keep_flushing, daemon=True).start()

    def flush(self) -> None:
        with self._writing:
            events = [self._events.popleft() for _ in range(len(self._events))]
            data = msgspec.json.Encoder().encode_lines(events)
            while data:
                data = data[os.write(self._descriptor, data) :]

    @contextlib.contextmanager
    def noting_errors(self, who: str) -> Iterator[None]:
        try:
            yield
        except pulsar.PulsarException as error:
            self.add(ClientError(f"{who}: {error}"))

    def _keep_flushing(self) -> None:
        while True:
            time.sleep(_FLUSH_S)
            self.flush()


class _Clients:
    """The workload's producers, consumers and readers, each with a thread, on one official client."""

    def __init__(self, workload: Workload, recorder: _Recorder) -> None:
        self._workload = workload
        self._recorder = recorder
        self._schema = _SCHEMAS[workload.schema]()
        logger = pulsar.FileLogger(pulsar.LoggerLevel.Info, workload.log_path)
        login = workload.credentials.for_official_client()
        self._client = pulsar.Client(workload.service_url, logger=logger, stats_interval_in_seconds=0, **login)
        self._partitions: list[str] = self._client.get_topic_partitions(workload.topic)
        self._stop_sending, self._stop_receiving = threading.Event(), threading.Event()
        self._senders: list[threading.Thread] = []
        self._receivers: list[threading.Thread] = []

    def start(self) -> list[str]:
        work = self._workload
        if work.holder:
            # Shared, because several runs may start on one topic at once.
            self._subscribe(work.holder, "Shared", receiver_queue_size=1).close()
        for name, kind in work.subscriptions.items():
            if kind == "Reader":
                receivers = [self._reader(partition) for partition in self._partitions]
            else:
                receivers = [self._subscribe(name, kind) for _ in range(1 if kind == "Exclusive" else 2)]
            self._receivers += [
                _thread(self._receive, name, number, receiver) for number, receiver in enumerate(receivers)
            ]
        producers = [self._producer(number) for number in range(work.producers)]
        self._senders = [_thread(self._send, number, producer) for number, producer in enumerate(producers)]
        return self._partitions

    def stop_sending(self) -> None:
        self._stop_sending.set()
        for thread in self._senders:
            thread.join()

    def close(self) -> None:
        self._stop_receiving.set()
        for thread in self._receivers:
            thread.join()
        with self._recorder.noting_errors("closing the client"):
            self._client.close()

    def scan(self) -> None:
        started_s, stored = time.monotonic(), []
        for partition in self._partitions:
            reader = self._reader(partition)
            while reader.has_message_available():
                if found := self._identify(reader.read_next(_SCAN_TIMEOUT_MS)):
                    stored.append(found)
            reader.close()
        self._recorder.add(Scan(started_s, stored))

    def _subscribe(self, name: str, kind: str, **options: int) -> Any:
        return self._client.subscribe(
            self._workload.topic,
            name,
            getattr(pulsar.ConsumerType, kind.replace("_", "")),
            schema=self._schema,
            initial_position=pulsar.InitialPosition.Earliest,
            **options,
        )

    def _reader(self, partition: str) -> Any:
        return self._client.create_reader(partition, pulsar.MessageId.earliest, schema=self._schema)

    def _producer(self, number: int) -> Any:
        # Only full batches leave, so that each holds one key, as Key_Shared needs, without giving up the order.
        return self._client.create_producer(
            self._workload.topic,
            producer_name=f"check-{self._workload.run}-{number}",
            schema=self._schema,
            send_timeout_millis=int(self._workload.send_timeout_s * 1000),
            max_pending_messages=0,
            max_pending_messages_across_partitions=0,
            batching_enabled=self._workload.batch_size > 0,
            batching_max_messages=max(2, self._workload.batch_size),
            batching_max_allowed_size_in_bytes=2**30,
            batching_max_publish_delay_ms=3_600_000,
        )

    def _send(self, index: int, producer: Any) -> None:
        work, burst = self._workload, max(1, self._workload.batch_size)
        limit = max(_MAX_PENDING, burst)
        room = threading.Semaphore(limit)
        interval_s = burst * work.producers / work.rate if work.rate else 0
        due_s, number = time.monotonic() + interval_s * index / work.producers, 0
        while not self._stop_sending.wait(max(0, due_s - time.monotonic())):
            # After a stall it goes on at its rate, and does not make up for more than a moment.
            due_s = max(due_s + interval_s, time.monotonic() - 0.05)
            key = f"key-{number // burst % work.keys}"
            for _ in range(burst):
                room.acquire()
            for _ in range(burst):
                self._send_one(producer, Message(index, number), key, room)
                number += 1
        for _ in range(limit):
            room.acquire()
        with self._recorder.noting_errors(f"closing producer {index}"):
            producer.close()

    def _send_one(self, producer: Any, message: Message, key: str, room: threading.Semaphore) -> None:
        def ended(result: Any, id: Any) -> None:
            ok = result == pulsar.Result.Ok
            outcome: Outcome = "ok" if ok else "failed" if result in _NEVER_SENT else "unknown"
            stored_as = self._id(id) if ok and id.entry_id() >= 0 else None
            self._recorder.add(Send(message, key, started_s, time.monotonic(), outcome, stored_as))
            if not ok:
                self._recorder.add(ClientError(f"sending {message}: {result.name}"))
            room.release()

        text, schema = self._text(message), self._workload.schema
        value = text.encode() if schema is None else text if schema == "string" else Checked(text=text)
        label = f"{self._workload.run} {message.producer} {message.number}"
        started_s = time.monotonic()
        producer.send_async(value, ended, properties={_LABEL: label}, partition_key=key)

    def _receive(self, name: str, number: int, receiver: Any) -> None:
        is_reader = self._workload.subscriptions[name] == "Reader"
        while not self._stop_receiving.is_set():
            try:
                delivery = receiver.read_next(_POLL_MS) if is_reader else receiver.receive(_POLL_MS)
            except pulsar.Timeout:
                continue
            except pulsar.PulsarException as error:
                self._recorder.add(ClientError(f"receiving on {name!r}: {error}"))
                break
            if found := self._identify(delivery):
                message, id, intact = found
                self._recorder.add(Receive(name, number, message, id, time.monotonic(), intact))
            if not is_reader:
                with self._recorder.noting_errors(f"acking on {name!r}"):
                    (receiver.acknowledge_cumulative if name in self._workload.cumulative else receiver.acknowledge)(
                        delivery
                    )
                    if found:
                        self._recorder.add(Ack(name, id, time.monotonic()))
        with self._recorder.noting_errors(f"closing {name!r}"):
            receiver.close()

    def _identify(self, delivery: Any) -> tuple[Message, MessageId, bool] | None:
        run, _, rest = delivery.properties().get(_LABEL, "").partition(" ")
        if run != self._workload.run:
            return None
        message = Message(*map(int, rest.split()))
        return message, self._id(delivery.message_id()), self._text_of(delivery) == self._text(message)

    def _text_of(self, delivery: Any) -> object:
        try:
            value = delivery.value()
        except Exception:  # Each decoder has errors of its own for damaged bytes.
            return None
        return value.decode(errors="replace") if isinstance(value, bytes) else getattr(value, "text", value)

    def _text(self, message: Message) -> str:
        unit = f"{message.producer}.{message.number} "
        return (unit * (self._workload.size_bytes // len(unit) + 1))[: self._workload.size_bytes]

    def _id(self, id: Any) -> MessageId:
        partition = id.partition() if len(self._partitions) > 1 else 0
        return MessageId(partition, id.ledger_id(), id.entry_id(), max(0, id.batch_index()))


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _die(failure: threading.ExceptHookArgs) -> None:
    """A history that lacks a thread's events would be judged wrongly."""
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    threading.excepthook = _die
    workload = msgspec.json.decode(sys.stdin.readline(), type=Workload)
    recorder = _Recorder(workload.events_path)
    clients = _Clients(workload, recorder)
    for line in sys.stdin:
        answer = getattr(clients, line.strip())()
        recorder.flush()
        print(msgspec.json.encode(answer).decode(), flush=True)


if __name__ == "__main__":
    main()
