"""When to split a bundle, and where. No I/O."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Final

from turnout.cluster.ownership.bundles import Bundle
from turnout.config.settings import Settings
from turnout.errors import PreconditionFailed
from turnout.moves.transfer.shedding import BundleLoad

BY_RANGE: Final = "range_equally_divide"
BY_TOPICS: Final = "topic_count_equally_divide"
BY_TRAFFIC: Final = "flow_or_qps_equally_divide"
AT_POSITIONS: Final = "specified_positions_divide"


def why_split(load: BundleLoad, settings: Settings) -> str | None:
    limits = (
        (load.topics, settings.split_topics, "topics"),
        (load.clients, settings.split_clients, "producers and consumers"),
        (load.messages_per_s, settings.split_messages_per_s, "messages a second"),
        (load.bytes_per_s / 2**20, settings.split_mb_per_s, "MB a second"),
    )
    reasons = (f"it has {amount:.0f} {what}, above {limit}" for amount, limit, what in limits if 0 < limit < amount)
    return next(reasons, None) if load.topics > 1 else None


def cuts(bundle: Bundle, algorithm: str, traffic: Mapping[int, float], positions: Sequence[int] = ()) -> list[int]:
    """`traffic` has an item for the hash of each topic in the bundle."""
    if algorithm == AT_POSITIONS:
        found = sorted(set(positions))
    elif algorithm in (BY_TOPICS, BY_TRAFFIC) and len(traffic) > 1:
        by_traffic = algorithm == BY_TRAFFIC and any(traffic.values())
        found = [_middle(traffic if by_traffic else dict.fromkeys(traffic, 1.0))]
    elif algorithm in (BY_RANGE, BY_TOPICS, BY_TRAFFIC):
        found = [(bundle.low + bundle.high) // 2]
    else:
        known = ", ".join((BY_RANGE, BY_TOPICS, BY_TRAFFIC, AT_POSITIONS))
        raise PreconditionFailed(
            f"Unsupported namespace bundle split algorithm: there is no split algorithm {algorithm[:60]!r}. "
            f"Use one of {known}"
        )
    if not found or not all(bundle.low < cut < bundle.high for cut in found):
        raise PreconditionFailed(f"cannot split {bundle}: it needs one or more positions that lie inside it")
    return found


def _middle(weights: Mapping[int, float]) -> int:
    hashes, half = sorted(weights), sum(weights.values()) / 2
    gaps = zip(accumulate(weights[each] for each in hashes), pairwise(hashes), strict=False)
    _, (below, above) = min(gaps, key=lambda gap: abs(gap[0] - half))
    return (below + above + 1) // 2
