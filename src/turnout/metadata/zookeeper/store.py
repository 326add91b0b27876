"""Records as znodes. The lease is the ZooKeeper session, and a leased record is an ephemeral node."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Final, Self

from kazoo.exceptions import NoNodeError, NotEmptyError

from turnout.config.store_access import PLAIN, ServerAccess
from turnout.errors import MetadataError
from turnout.metadata.store import (
    ABSENT,
    NOTHING,
    Delete,
    MetadataStore,
    NotEmpty,
    Operation,
    Put,
    Record,
    VersionConflict,
)
from turnout.metadata.zookeeper.address import ZooKeeperAddress, is_path, lineage, parent_of
from turnout.metadata.zookeeper.async_session import ZooKeeperRefusal, ZooKeeperSession
from turnout.metadata.zookeeper.transactions import Op, OpType, plan
from turnout.metadata.zookeeper.watches import Watches
from turnout.runtime.tasks import for_each

_CREATES: Final = (OpType.CREATE, OpType.CREATE_LEASED)
_MAX_PLANS: Final = 100


class ZooKeeperMetadataStore(MetadataStore):
    """A session's records below one root node: Pulsar's `ZKMetadataStore`.

    Paths that it takes and returns are relative to that root. `session` takes whole ones.
    """

    def __init__(self, session: ZooKeeperSession, root: str) -> None:
        self.session = session
        self.lease_lost = session.lease_lost
        self._root = root
        self._watches = Watches(session)

    @classmethod
    async def open(
        cls,
        address: ZooKeeperAddress,
        lease_s: float | None = None,
        access: ServerAccess = PLAIN,
        *,
        is_creator_only: bool = False,
    ) -> Self:
        """With no `lease_s`, writes go on after the session has expired. The root appears with the first write."""
        return cls(await ZooKeeperSession.open(address, lease_s, access, is_creator_only), address.root)

    async def get(self, path: str) -> Record:
        with self._timed():
            found = await self.session.get(self._node_path(path))
        return Record(found[0], found[1].version) if found else NOTHING

    async def children(self, path: str) -> list[str]:
        node = self._folder(path)
        with self._timed():
            names = await self.session.children(node)
        return sorted(name for name in names if node or name != "zookeeper")

    async def created_ms(self, path: str) -> int:
        stat = await self.session.stat(self._node_path(path))
        return stat.ctime if stat else 0

    async def is_leaf(self, path: str) -> bool:
        """Whether a record exists and has no children, without the cost of listing them."""
        stat = await self.session.stat(self._node_path(path))
        return stat is not None and not stat.numChildren

    async def child_changes(self, path: str) -> int:
        """How often a record has been created or deleted directly below this one."""
        stat = await self.session.stat(self._node_path(path))
        return stat.cversion if stat else 0

    async def commit(self, *operations: Operation) -> list[int]:
        self.session.check_lease()
        if not operations:
            return []
        with self._timed(operations):
            return await self._commit(operations)

    async def _commit(self, operations: Sequence[Operation]) -> list[int]:
        rooted = [dataclasses.replace(operation, path=self._node_path(operation.path)) for operation in operations]
        missing = {each.path for each in rooted if isinstance(each, Put) and each.is_likely_new}
        for _ in range(_MAX_PLANS):
            steps, last_steps = plan(rooted, missing)
            results = await self.session.transact(steps)
            if not isinstance(results, ZooKeeperRefusal):
                self._announce(steps)
                return [_version_after(steps[index], results[index]) for index in last_steps]
            step, error = results
            if isinstance(error, NotEmptyError):
                raise NotEmpty(step.path.removeprefix(self._root))
            lacks_parent = step.verb in _CREATES and isinstance(error, NoNodeError)
            if step.tests is not None and not lacks_parent:
                raise VersionConflict(operations[step.tests].path)
            if list(operations) == [Delete(operations[0].path)]:
                return [ABSENT]
            missing = await self._find_missing(rooted)
        raise MetadataError(f"cannot write {operations[0].path}: others keep creating and deleting it or its parents")

    def watch(self, path: str, changed: Callable[[], None]) -> Callable[[], None]:
        return self._watches.add(self._folder(path), changed)

    def limit_requests(self, max_bytes: int) -> None:
        self.session.buffer_bytes = max_bytes

    async def renew_lease(self) -> None:
        await self.session.renew()

    async def close(self) -> None:
        await self._watches.close()
        await self.session.close()

    def _node_path(self, path: str) -> str:
        if not is_path(path):
            raise ValueError(f"{path!r} is not a path of a record")
        return self._root + path

    def _folder(self, path: str) -> str:
        return self._node_path(path.rstrip("/")) if path.rstrip("/") else self._root

    async def _find_missing(self, operations: Sequence[Operation]) -> set[str]:
        paths = list({path for operation in operations for path in lineage(operation.path)})
        stats = await for_each(paths, self.session.stat)
        return {path for path, stat in zip(paths, stats, strict=True) if not stat}

    def _announce(self, steps: Sequence[Op]) -> None:
        changed = {step.path for step in steps if step.verb is not OpType.CHECK}
        changed |= {parent_of(step.path) for step in steps if step.verb not in (OpType.CHECK, OpType.SET)}
        for path in changed:
            self._watches.announce(path)


def _version_after(step: Op, result: object) -> int:
    match step.verb:
        case OpType.SET:
            return int(result.version)  # type: ignore[attr-defined]
        case OpType.CHECK:
            return step.version
        case OpType.DELETE:
            return ABSENT
        case _:
            return 0
