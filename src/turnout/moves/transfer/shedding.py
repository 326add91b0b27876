"""Which bundles to move so that load evens out, by the rules of Pulsar's TransferShedder. No I/O."""

from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Final

import msgspec

from turnout.config.settings import Settings

_IN_EXCHANGE: Final = "in exchange for a larger one"
_LEAST_GAP: Final = 0.05
"""Two loads this close differ by noise."""
_OVERSHOOT: Final = 1.5
"""A step of up to this many times what is wanted at least halves the gap, so it is never moved back."""


class BundleLoad(msgspec.Struct, frozen=True):
    bundle: str
    bytes_per_s: float
    messages_per_s: float = 0
    topics: int = 1
    clients: int = 0
    recently_moved: bool = False


class BrokerLoad(msgspec.Struct, frozen=True):
    broker: str
    load: float | None
    """None until it has been measured."""
    bundles: list[BundleLoad]
    cooling_down: bool = False

    @property
    def bytes_per_s(self) -> float:
        return sum(bundle.bytes_per_s for bundle in self.bundles)


class PlannedTransfer(msgspec.Struct, frozen=True):
    bundle: str
    source: str
    destination: str
    reason: str


class SheddingPlan(msgspec.Struct, frozen=True):
    transfers: list[PlannedTransfer]
    reason: str


def plan_transfers(brokers: Sequence[BrokerLoad], settings: Settings) -> SheddingPlan:
    if len(brokers) < 2:
        return SheddingPlan([], "fewer than two brokers take bundles")
    for broker in brokers:
        if broker.cooling_down or broker.load is None:
            why = "is cooling down after a transfer" if broker.cooling_down else "has not reported its load yet"
            return SheddingPlan([], f"broker {broker.broker} {why}")
    loads = {broker.broker: broker.load or 0.0 for broker in brokers}
    waiting = sorted(brokers, key=lambda broker: (loads[broker.broker], broker.broker))
    if not (trigger := _trigger(loads, waiting[0], waiting[-1], settings)):
        return SheddingPlan([], f"the load is even: its standard deviation is {pstdev(loads.values()):.2f}")
    transfers: list[PlannedTransfer] = []
    shedders = 0
    while len(waiting) > 1 and shedders < settings.max_shedding_brokers:
        light, heavy = waiting[0], waiting.pop()
        gap = loads[heavy.broker] - loads[light.broker]
        if gap < _LEAST_GAP or not (reason := _trigger(loads, light, heavy, settings)):
            break
        wanted = heavy.bytes_per_s * gap / 2 / loads[heavy.broker]
        going, coming = _pick(heavy, light, wanted, settings.bundles_considered)
        if not going:
            continue
        moved = sum(each.bytes_per_s for each in going) - sum(each.bytes_per_s for each in coming)
        shift = loads[heavy.broker] * moved / heavy.bytes_per_s
        loads |= {heavy.broker: loads[heavy.broker] - shift, light.broker: loads[light.broker] + shift}
        transfers += [PlannedTransfer(each.bundle, heavy.broker, light.broker, reason) for each in going]
        transfers += [PlannedTransfer(each.bundle, light.broker, heavy.broker, _IN_EXCHANGE) for each in coming]
        waiting.pop(0)
        shedders += 1
    reason = trigger if transfers else f"{trigger}, but no bundle that may move would narrow the gap"
    return SheddingPlan(transfers, reason)


def _trigger(loads: dict[str, float], light: BrokerLoad, heavy: BrokerLoad, settings: Settings) -> str | None:
    mean, spread, target = fmean(loads.values()), pstdev(loads.values()), settings.target_std
    low, high, share = loads[light.broker], loads[heavy.broker], min(0.5, target / 2)
    if spread > target:
        return f"the standard deviation of load is {spread:.2f}, above the target of {target:g}"
    if low < share * mean or light.bytes_per_s < share * heavy.bytes_per_s:
        return f"broker {light.broker} is nearly idle, with a load of {low:.2f} against a mean of {mean:.2f}"
    if high > max(settings.overload_percent / 100, mean + target):
        return f"broker {heavy.broker} is overloaded, with a load of {high:.2f}"
    return None


def _movable(broker: BrokerLoad, most: int) -> list[BundleLoad]:
    free = (bundle for bundle in broker.bundles if bundle.bytes_per_s > 0 and not bundle.recently_moved)
    return sorted(free, key=lambda bundle: (-bundle.bytes_per_s, bundle.bundle))[:most]


def _pick(heavy: BrokerLoad, light: BrokerLoad, wanted: float, most: int) -> tuple[list[BundleLoad], list[BundleLoad]]:
    """What the heavy broker gives, and what it takes in exchange."""
    going: list[BundleLoad] = []
    left, busy = wanted, sum(bundle.bytes_per_s > 0 for bundle in heavy.bundles)
    for bundle in _movable(heavy, most):
        if left > wanted / 10 and bundle.bytes_per_s <= left * _OVERSHOOT and len(going) + 1 < busy:
            going.append(bundle)
            left -= bundle.bytes_per_s
    if going or busy < 2:
        return going, []
    for bundle in reversed(_movable(heavy, most)):
        coming, net = [], bundle.bytes_per_s
        for other in _movable(light, most):
            if net > wanted * _OVERSHOOT and net - other.bytes_per_s >= wanted / 2:
                coming.append(other)
                net -= other.bytes_per_s
        if net <= wanted * _OVERSHOOT:
            return [bundle], coming
    return [], []
