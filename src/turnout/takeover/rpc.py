"""The calls between brokers that a takeover makes."""

from typing import Final

import msgspec

from turnout.broker.rpc import RpcMethod
from turnout.takeover.status import TakeoverStatus


class StatusRequest(msgspec.Struct, frozen=True):
    scope: str
    fresh: bool
    """Whether the blockers must be found anew."""


STATUS: Final = RpcMethod("takeover-status", StatusRequest, TakeoverStatus, timeout_s=600)
FINISHED: Final = RpcMethod("takeover-finished", type(None), type(None))
TAKE: Final = RpcMethod("take-from-pulsar", str, type(None), timeout_s=120)
GIVE_BACK: Final = RpcMethod("give-to-pulsar", str, type(None), timeout_s=120)
"""The request of each is a bundle's name."""
