"""The tables of the embedded metadata store, and the statements that keep them. Everything here blocks."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from turnout.metadata.store import (
    ABSENT,
    NOTHING,
    Check,
    Delete,
    LeaseLost,
    NotEmpty,
    Operation,
    Put,
    Record,
    VersionConflict,
)
from turnout.model.errors import MetadataError, NewerFormat

FORMAT: Final = 1
BUSY_TIMEOUT_S: Final = 60.0
_KEPT_CHANGES: Final = 20_000

_SCHEMA: Final = (
    "CREATE TABLE records (parent TEXT, name TEXT, value BLOB NOT NULL, version INTEGER NOT NULL, lease TEXT,"
    " PRIMARY KEY (parent, name))",
    "CREATE INDEX leased ON records (lease) WHERE lease IS NOT NULL",
    "CREATE TABLE leases (id TEXT PRIMARY KEY)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, path TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)
_AT: Final = "WHERE parent = ? AND name = ?"


def _key(path: str) -> tuple[str, str]:
    parent, _, name = path.rpartition("/")
    if not name or not path.startswith("/"):
        raise ValueError(f"{path!r} is not a path of a record")
    return parent, name


class Tables:
    """One connection, to be used by one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        try:
            if (found := self._format()) > FORMAT:
                raise NewerFormat(str(path), found, FORMAT)
            self._use_wal()
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")
            if found == 0:
                with self.transaction():
                    for statement in _SCHEMA if self._format() == 0 else ():
                        self._db.execute(statement)
        except BaseException:
            self._db.close()
            raise

    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _use_wal(self) -> None:
        # This one statement does not wait its turn when two processes create the file at once.
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
            else:
                return

    def close(self) -> None:
        self._db.close()

    def get(self, path: str) -> Record:
        row = self._db.execute(f"SELECT value, version FROM records {_AT}", _key(path)).fetchone()
        return Record(*row) if row else NOTHING

    def children(self, path: str) -> list[str]:
        rows = self._db.execute("SELECT name FROM records WHERE parent = ? ORDER BY name", (path.rstrip("/"),))
        return [name for (name,) in rows]

    def leases(self) -> list[str]:
        return [lease for (lease,) in self._db.execute("SELECT id FROM leases")]

    def last_change(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(number), 0) FROM changes").fetchone()[0])

    def changes_after(self, number: int) -> list[tuple[int, str]]:
        """Numbers have no gaps, so a reader can tell when it has missed some."""
        return self._db.execute("SELECT number, path FROM changes WHERE number > ? ORDER BY 1", (number,)).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def add_lease(self, lease: str) -> None:
        with self.transaction():
            self._db.execute("INSERT INTO leases VALUES (?)", (lease,))

    def end_lease(self, lease: str) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM leases WHERE id = ?", (lease,))
            for parent, name in self._db.execute(
                "SELECT parent, name FROM records WHERE lease = ?", (lease,)
            ).fetchall():
                self._delete(f"{parent}/{name}")

    def commit(
        self, commits: Sequence[tuple[str | None, Sequence[Operation]]]
    ) -> list[list[int] | MetadataError | ValueError]:
        """Does many commits, each under the lease that it names, with one sync. Each succeeds or fails alone."""
        results: list[list[int] | MetadataError | ValueError] = []
        with self.transaction():
            live = {None, *self.leases()}
            for lease, operations in commits:
                self._db.execute("SAVEPOINT one")
                try:
                    if lease not in live:
                        raise LeaseLost
                    results.append([self._apply(operation, lease) for operation in operations])
                except (MetadataError, ValueError) as error:
                    self._db.execute("ROLLBACK TO one")
                    results.append(error)
                self._db.execute("RELEASE one")
            self._db.execute("DELETE FROM changes WHERE number <= ?", (self.last_change() - _KEPT_CHANGES,))
        return results

    def _version(self, path: str) -> int:
        row = self._db.execute(f"SELECT version FROM records {_AT}", _key(path)).fetchone()
        return int(row[0]) if row else ABSENT

    def _apply(self, operation: Operation, lease: str | None) -> int:
        path, version = operation.path, self._version(operation.path)
        if operation.expect is not None and operation.expect != version:
            raise VersionConflict(path)
        match operation:
            case Check():
                return version
            case Delete():
                if self._db.execute("SELECT 1 FROM records WHERE parent = ? LIMIT 1", (path,)).fetchone():
                    raise NotEmpty(path)
                if version != ABSENT:
                    self._delete(path)
                return ABSENT
            case Put(value=value, leased=leased):
                if version == ABSENT:
                    self._create(path, value, lease if leased else None)
                else:
                    self._db.execute(f"UPDATE records SET value = ?, version = version + 1 {_AT}", (value, *_key(path)))
                    self._note(path)
                return version + 1

    def _create(self, path: str, value: bytes, lease: str | None) -> None:
        parent, name = _key(path)
        if parent and self._version(parent) == ABSENT:
            self._create(parent, b"", None)
        self._db.execute("INSERT INTO records VALUES (?, ?, ?, 0, ?)", (parent, name, value, lease))
        self._note(path, parent)

    def _delete(self, path: str) -> None:
        parent, name = _key(path)
        self._db.execute(f"DELETE FROM records {_AT}", (parent, name))
        self._note(path, parent)

    def _note(self, *paths: str) -> None:
        self._db.executemany("INSERT INTO changes (path) VALUES (?)", [(path or "/",) for path in paths])
