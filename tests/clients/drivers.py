"""The official Java and Go clients as processes, against any cluster with a service URL, Apache Pulsar's too.

A driver runs one producer of numbered messages, and one consumer or reader for each subscription. It prints:

    ready
    sent NUMBER LEDGER:ENTRY:INDEX
    got SUBSCRIPTION NUMBER LEDGER:ENTRY:INDEX
    acked SUBSCRIPTION NUMBER                      once the broker has confirmed the ack
    error TEXT
    stopped                                        after a first line of input, once every send has its outcome
    closed                                         after a second

The Go driver is also a load generator: see `go_load`.
"""

import contextlib
import functools
import hashlib
import json
import shutil
import signal
import subprocess
import threading
from pathlib import Path

from tests.support.jvm.jars import cache_folder
from tests.support.jvm.process import Jvm
from turnout.client.credentials import NO_CREDENTIALS
from turnout.testing import wait_until

HERE = Path(__file__).parent
PATIENCE_S = 120


class GoMissing(Exception):
    pass


@functools.cache
def go_program(folder=HERE / "go"):
    """Builds it on first use, into the user's cache folder."""
    sources = sorted(folder.iterdir())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    if not (program := cache_folder().with_name("go") / f"driver-{digest}").exists():
        if not shutil.which("go"):
            raise GoMissing(
                "Pulsar's Go client and the load generator are built with Go. Install it, and put go on PATH"
            )
        subprocess.run(["go", "build", "-buildvcs=false", "-o", program, "."], cwd=folder, check=True)
    return program


def flags(credentials=NO_CREDENTIALS, **options):
    login = {"token_file": credentials.parameters.removeprefix("file:"), "trust": credentials.trust_path}
    given = options | {name: value for name, value in login.items() if value}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def _listed(subscriptions):
    return ",".join(f"{name}:{kind}" for name, kind in subscriptions.items())


def go_load(url, topic, seconds, subscriptions=(), rate=0, size=100, batch=0, credentials=NO_CREDENTIALS):
    """Sends to an empty topic at `rate` messages a second, or for 0 as fast as the broker takes them.

    Returns `failures`, `sendSeconds`, `receiveSeconds`, and for `receipts` and `deliveries` the `count`, `p50Ms`,
    `p99Ms`, `p999Ms` and `maxMs` from when each message was due.
    """
    shape = {"subscriptions": _listed(dict(subscriptions)), "rate": rate, "size": size, "batch": batch}
    command = [go_program(), *flags(credentials, url=url, topic=topic, load=f"{seconds}s", **shape)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + PATIENCE_S, check=False)
    if done.returncode:
        raise RuntimeError(f"the load generator failed: {done.stderr[-3000:]}")
    return json.loads(done.stdout)


def go_bytes_schema(url, topic):
    """Sends one message with Go's `BytesSchema`, and returns what its consumer made of it."""
    command = [go_program(), *flags(url=url, topic=topic, bytes_schema="true")]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S, check=True).stdout.strip()


@contextlib.contextmanager
def _launched(language, folder, arguments):
    """Yields the process, and the path of its log."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    if language == "java":
        jvm = Jvm(folder, "pulsar", HERE / "Driver.java", *arguments)
        jvm.launch(**pipes)
        try:
            yield jvm.process, jvm.log
        finally:
            jvm.kill()
    else:
        log = Path(folder, "output.log")
        with log.open("wb") as stderr, subprocess.Popen([go_program(), *arguments], stderr=stderr, **pipes) as process:
            try:
                yield process, log
            finally:
                process.kill()


@contextlib.contextmanager
def driven(language, folder, url, topic, subscriptions, rate=50, size=100, batch=0, credentials=NO_CREDENTIALS):
    """Yields a `Run` whose messages are flowing, and ends it once all have arrived. A type may be `Reader`.

    In Java it may also be `Cumulative`, for an Exclusive subscription that is acked that way.
    """
    shape = {"subscriptions": _listed(subscriptions), "rate": rate, "size": size, "batch": batch}
    with _launched(language, folder, flags(credentials, url=url, topic=topic, **shape)) as (process, log):
        run = Run(process, log, subscriptions)
        run.wait_for_progress()
        yield run
        run.finish()


class Run:
    def __init__(self, process, log, subscriptions):
        self.log = log
        self.sent = {}
        """Each receipt's id, by the message's number."""
        self.got = {name: [] for name in subscriptions}
        """Numbers and ids, as they arrived."""
        self.faults = []
        self._process = process
        self._kinds = subscriptions
        self._seen = {name: set() for name in subscriptions}
        self._acked = {name: set() for name in subscriptions}
        self._settled = {name: set() for name in subscriptions}
        """Acked as of the last progress. Until then, a second copy may have been on its way before the ack."""
        self._stages = set()
        threading.Thread(target=self._listen, daemon=True).start()

    def wait_for_progress(self, count=5):
        """Until that many more messages have receipts and have reached every subscription."""
        wanted = len(self.sent) + count
        self._wait(lambda: wanted in self.sent and all(wanted in seen for seen in self._seen.values()))
        self._settled = {name: acked.copy() for name, acked in self._acked.items()}

    @contextlib.contextmanager
    def paused(self):
        """Freezes the client's process, and leaves its connections open."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def finish(self):
        self._order("stopped")
        self._wait(lambda: all(seen >= self.sent.keys() for seen in self._seen.values()))
        self._order("closed")

    def anomalies(self):
        """What a planned move must never cause. A message whose ack was not confirmed may come again."""
        found, ids = list(self.faults), [self.sent.get(number) for number in range(len(self.sent))]
        if None in ids or ids != sorted(set(ids)):
            found.append("a message has no receipt, or the receipts' ids do not rise")
        for name, got in self.got.items():
            found += [f"{name} got {number} as {id_}" for number, id_ in got if self.sent.get(number) != id_]
            firsts = list(dict.fromkeys(number for number, _ in got))
            if (sorted(firsts) if self._kinds[name] == "Shared" else firsts) != sorted(self.sent):
                found.append(f"{name} missed messages or got them out of order")
        return found

    def anomalies_despite_resends(self, deduplication):
        """For a move after which the client sends again what was already stored, as after Pulsar's own unload.

        With deduplication the receipt of such a resend has no id. Without it, the message is stored under two.
        """
        receipts = {number: id_ for number, id_ in self.sent.items() if id_[0] >= 0}
        found, ids = list(self.faults), [receipts[number] for number in sorted(receipts)]
        if sorted(self.sent) != list(range(len(self.sent))) or ids != sorted(set(ids)):
            found.append("a message has no receipt, or the receipts' ids do not rise")
        for name, got in self.got.items():
            found += [f"{name} never got {number} as {id_}" for number, id_ in receipts.items() - set(got)]
            if list(dict.fromkeys(number for number, _ in got)) != sorted(self.sent):
                found.append(f"{name} missed messages or got them out of order")
            if deduplication and len(set(got)) != len(self.sent):
                found.append(f"{name} got a message under two ids")
        return found

    def _listen(self):
        for line in self._process.stdout:
            match line.decode().split():
                case ["sent", number, id_]:
                    self.sent[int(number)] = _position(id_)
                case ["got", name, number, id_]:
                    if int(number) in self._settled[name]:
                        self.faults.append(f"{name} got {number} again after its ack was confirmed")
                    self.got[name].append((int(number), _position(id_)))
                    self._seen[name].add(int(number))
                case ["acked", name, number]:
                    self._acked[name].add(int(number))
                case [stage]:
                    self._stages.add(stage)
                case words:
                    self.faults.append(" ".join(words))
        self._stages.add("gone")

    def _order(self, stage):
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        self._wait(lambda: stage in self._stages)

    def _wait(self, condition):
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: condition() or self.faults or "gone" in self._stages, PATIENCE_S)
        if not condition():
            arrived = {name: len(seen) for name, seen in self._seen.items()}
            raise RuntimeError(
                f"the client stopped at {len(self.sent)} receipts, arrivals {arrived} and faults {self.faults[:5]}. "
                f"Its log ends:\n{self.log.read_text(errors='replace')[-4000:]}"
            )


def _position(text):
    return tuple(map(int, text.split(":")))
