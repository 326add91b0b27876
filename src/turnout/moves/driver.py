"""What drives a long move: a durable record, a table of transitions, and a step for each phase.

The leader runs the step of the present phase, and then moves the record on by CAS. An operator's request
competes on the same record, and the step that it overtakes is cancelled. A step may be cut off anywhere and run
again from its start, by this leader or the next, so it finds out from the stores what is left to do.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence, Set
from typing import Any, Final, Generic, Protocol, TypeVar

from turnout.errors import Conflict, TurnoutError
from turnout.metadata.store import ABSENT, Check, MetadataStore, Operation, VersionConflict, Versioned
from turnout.model import json_records
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import wait_for_event

log = logging.getLogger(__name__)

_POLL_S: Final = 5.0


class Phased(Protocol):
    @property
    def phase(self) -> str: ...


R = TypeVar("R", bound=Phased)


Step = Callable[[Versioned[R]], Coroutine[Any, Any, R]]


class Driver(Generic[R]):
    """One move's record at one path, and the loop that takes it through its phases.

    Every change is a compare-and-set that the table of transitions allows. `run` has at most one step under way, and
    cancels it as soon as the record changes. A missing record reads as `initial`.
    """

    def __init__(self, store: MetadataStore, path: str, initial: R, transitions: Mapping[Any, Set[Any]]) -> None:
        self._store = store
        self._path = path
        self._initial = initial
        self._transitions = transitions

    async def read(self) -> Versioned[R]:
        found = await self._store.get(self._path)
        absent = found.version == ABSENT
        record = self._initial if absent else json_records.decode(found.value, type(self._initial), self._path)
        return Versioned(record, Check(self._path, found.version))

    def allows(self, current: Versioned[R], phase: str) -> bool:
        return phase in self._transitions[current.value.phase]

    async def advance(self, current: Versioned[R], to: R, also: Sequence[Operation] = ()) -> None:
        if not self.allows(current, to.phase):
            raise Conflict(f"{to.phase} cannot follow {current.value.phase}")
        await self._store.put(self._path, json_records.encode(to), current.version, also)

    async def wait_until_changed(self, current: Versioned[R]) -> None:
        with self._store.watching(self._path) as changed:
            while (await self._store.get(self._path)).version == current.version:
                await wait_for_event(changed, _POLL_S)

    async def run(self, steps: Mapping[Any, Step[R]], on_failure: Callable[[str], None]) -> None:
        """A duty of the leader. `on_failure` is told why a step failed, which is then tried again."""
        retry = Retry(0.05, 5)
        while True:
            try:
                current = await self.read()
                if step := steps.get(current.value.phase):
                    await self._run_step(step, current)
                else:
                    await self.wait_until_changed(current)
                retry.reset()
            except Exception as error:
                if not (isinstance(error, VersionConflict) and error.path == self._path):
                    log.warning(
                        "a step of a storage switch or a migration failed, and will be tried again: %s",
                        error,
                        exc_info=not isinstance(error, TurnoutError),
                    )
                    on_failure(str(error))
                await retry.wait()

    async def _run_step(self, step: Step[R], current: Versioned[R]) -> None:
        work, overtaken = asyncio.create_task(step(current)), asyncio.create_task(self.wait_until_changed(current))
        try:
            done, _ = await asyncio.wait((work, overtaken), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            overtaken.cancel()
            await asyncio.gather(work, overtaken, return_exceptions=True)
        if overtaken in done:
            overtaken.result()
        else:
            await self.advance(current, work.result())
