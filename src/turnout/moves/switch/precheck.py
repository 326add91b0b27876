"""Whether a storage cluster can take over: every broker can write to it, and its ids are high enough."""

from dataclasses import dataclass

from turnout.broker.gate import Broker
from turnout.cluster.membership import BrokerInfo
from turnout.model.errors import TurnoutError
from turnout.model.tasks import for_each
from turnout.moves.owner_calls import OwnerCalls
from turnout.moves.switch.follower import PROBE, Probe


@dataclass(frozen=True)
class Ids:
    next_on_target: int
    above_all_shown: int

    @property
    def problem(self) -> str | None:
        if self.next_on_target >= self.above_all_shown:
            return None
        return (
            f"its next ledger id is {self.next_on_target}, and ids up to {self.above_all_shown - 1} are in use. "
            "Add --advance-ids to lift its generator for good, or --remap-ids to leave it alone"
        )


async def compare_ids(broker: Broker, active: str, target: str) -> Ids:
    router = broker.cluster.storage.router
    shown = max(await broker.cluster.ledgers.visible_ids.peek(), await (await router.get(active)).next_id())
    return Ids(await (await router.get(target)).next_id(), shown)


async def probe_from_every_broker(broker: Broker, calls: OwnerCalls, probe: Probe) -> list[str]:
    async def ask(peer: BrokerInfo) -> list[str]:
        try:
            return await calls.to(peer, PROBE, probe)
        except TurnoutError as error:
            return [str(error)]

    answers = await for_each(await broker.membership.live(), ask)
    return list(dict.fromkeys(problem for problems in answers for problem in problems))
