"""BookKeeper's own Java client, as a second opinion on what Turnout writes and reads."""

import subprocess
from pathlib import Path

from tests.support.jvm.process import Jvm


class JavaError(Exception):
    """Its text is the name of BookKeeper's exception."""


class JavaClient(Jvm):
    def __init__(self, folder, uri, **jvm):
        super().__init__(folder, "bookkeeper", Path(__file__).with_name("Ledgers.java"), uri, **jvm)
        self._greeted = False

    def launch(self):
        super().launch(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._greeted = False

    def is_ready(self):
        self._greeted = self._greeted or self.process.stdout.readline() == b"ok\n"
        return self._greeted

    def call(self, *words):
        """See `Ledgers.java` for the commands."""
        line = " ".join(f"x{word.hex()}" if isinstance(word, bytes) else str(word) for word in words)
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        status, *answer = self.process.stdout.readline().decode().split() or [""]
        if status != "ok":
            raise JavaError(answer[0] if answer else self.last_words())
        return answer

    def create(self, quorum, digest="CRC32C", password=b""):
        return int(self.call("create", quorum.ensemble, quorum.write, quorum.ack, digest, password)[0])

    def add(self, ledger_id, entries):
        for entry in entries:
            self.call("add", ledger_id, entry)

    def close(self, ledger_id):
        self.call("close", ledger_id)

    def read(self, ledger_id, digest="CRC32C", password=b""):
        """Recovers the ledger if it is open. Returns its size and its entries."""
        size, *entries = self.call("read", ledger_id, digest, password)
        return int(size), [bytes.fromhex(entry[1:]) for entry in entries]

    def labels(self, ledger_id, digest="CRC32C", password=b""):
        pairs = (word.split("=") for word in self.call("labels", ledger_id, digest, password))
        return {key: bytes.fromhex(value) for key, value in pairs}
