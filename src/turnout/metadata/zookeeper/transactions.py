"""Turns a commit into one ZooKeeper transaction. No I/O.

ZooKeeper has no "create or replace", no "delete if there" and no "check absent", and creates no parents. So a plan
rests on a guess of which nodes exist. Every guess is tested by a step of the same transaction: when that step fails,
nothing has happened, and the caller looks and plans again.
"""

from collections.abc import Iterable, Sequence, Set
from enum import Enum, auto
from typing import Final, NamedTuple

from turnout.metadata.store import ABSENT, Check, Delete, Operation, Put
from turnout.metadata.zookeeper.address import lineage

ANY_VERSION: Final = -1
DEFAULT_BUFFER_BYTES: Final = 2**20 - 1
"""ZooKeeper's default for `jute.maxbuffer`. It drops the connection of a client that sends more."""
HEADROOM_BYTES: Final = 2**10 - 1
"""Left unused, so that a Java client with the same limit can read a value back."""

_STEP_OVERHEAD_BYTES: Final = 52


class OpType(Enum):
    CREATE = auto()
    CREATE_LEASED = auto()
    CREATE_NUMBERED = auto()
    SET = auto()
    DELETE = auto()
    CHECK = auto()


class Op(NamedTuple):
    """One step of a ZooKeeper transaction. An `Operation` of a commit becomes one or more of these."""

    verb: OpType
    path: str
    value: bytes = b""
    version: int = ANY_VERSION
    tests: int | None = None
    """The operation whose expectation is wrong if this step finds its node there, missing or changed."""


class Transaction(NamedTuple):
    steps: list[Op]
    last_steps: list[int]
    """For each operation, the step that says which version it left."""


def plan(operations: Sequence[Operation], missing: Set[str]) -> Transaction:
    """Guesses that every node exists, except those in `missing` and those that an operation expects to be absent."""
    steps: list[Op] = []
    last_steps = []
    exists = dict.fromkeys(missing, False)
    for index, operation in enumerate(operations):
        path, expect = operation.path, operation.expect
        tests = None if expect is None else index
        if expect == ABSENT or (expect is None and not exists.get(path, True)):
            parents = [parent for parent in lineage(path)[:-1] if not exists.get(parent, True)]
            if isinstance(operation, Put):
                steps += [Op(OpType.CREATE, parent) for parent in parents]
                verb = OpType.CREATE_LEASED if operation.leased else OpType.CREATE
                steps.append(Op(verb, path, operation.value, tests=tests))
                exists.update(dict.fromkeys((*parents, path), True))
            else:
                # Only an absent node can be created. Below an absent parent, everything is absent.
                probe = parents[0] if parents else path
                steps += [Op(OpType.CREATE, probe, tests=None if parents else tests), Op(OpType.DELETE, probe)]
                exists[path] = False
        else:
            version = ANY_VERSION if expect is None else expect
            match operation:
                case Put(value=value):
                    steps.append(Op(OpType.SET, path, value, version, tests))
                case Delete():
                    steps.append(Op(OpType.DELETE, path, b"", version, tests))
                case Check():
                    steps.append(Op(OpType.CHECK, path, b"", version, tests))
            exists[path] = not isinstance(operation, Delete)
        last_steps.append(len(steps) - 1)
    return Transaction(steps, last_steps)


def request_bytes(steps: Iterable[Op]) -> int:
    return sum(len(step.path.encode()) + len(step.value) + _STEP_OVERHEAD_BYTES for step in steps)
