"""Turns what a request handler raises into the reply that its client expects."""

import logging
from collections.abc import Callable
from typing import Final

from turnout.errors import TurnoutError
from turnout.protocol.frames import encode
from turnout.protocol.names import InvalidName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.client import Redirect

log = logging.getLogger(__name__)

NO_REQUEST: Final = 2**64 - 1

Refusal = Callable[[int, wire.ErrorCode, str], bytes]


def success(request_id: int) -> bytes:
    return encode(success=wire.Success(request_id=request_id))


def close(handle: int, to: Redirect | None, *, is_consumer: bool) -> bytes:
    """The broker's notice to a producer or consumer. `TopicMigrated` alone moves no one: it only stores a URL."""
    body = wire.Close(id=handle, request_id=NO_REQUEST)
    if to:
        body.MergeFrom(wire.Close(assigned_url=to.url or None, assigned_url_tls=to.url_tls))
    notice = encode(close_consumer=body) if is_consumer else encode(close_producer=body)
    if not (to and to.is_cross_cluster):
        return notice
    migrated = wire.TopicMigrated(
        id=handle, is_consumer=is_consumer, url=to.cluster_url or None, url_tls=to.cluster_url_tls
    )
    return encode(topic_migrated=migrated) + notice


def ack_response(ack: wire.Ack, error: TurnoutError | None) -> bytes:
    response = wire.AckResponse(consumer_id=ack.consumer_id, request_id=ack.request_id)
    if error:
        response.code, response.reason = error.code, str(error)
    return encode(ack_response=response)


def _plain(request_id: int, code: wire.ErrorCode, reason: str) -> bytes:
    return encode(error=wire.Error(request_id=request_id, code=code, reason=reason))


_REFUSALS: Final[dict[str, Refusal]] = {
    "lookup": lambda r, code, why: encode(
        lookup_response=wire.LookupResponse(request_id=r, answer=wire.LookupResponse.FAILED, code=code, reason=why)
    ),
    "partitions": lambda r, code, why: encode(
        partitions_response=wire.PartitionsResponse(request_id=r, failed=True, code=code, reason=why)
    ),
    "get_schema": lambda r, code, why: encode(
        get_schema_response=wire.GetSchemaResponse(request_id=r, code=code, reason=why)
    ),
    "add_schema": lambda r, code, why: encode(
        add_schema_response=wire.AddSchemaResponse(request_id=r, code=code, reason=why)
    ),
    "consumer_stats": lambda r, code, why: encode(
        consumer_stats_response=wire.ConsumerStatsResponse(request_id=r, code=code, reason=why)
    ),
    "new_transaction": lambda r, code, why: encode(
        new_transaction_response=wire.TransactionResponse(request_id=r, code=code, reason=why)
    ),
    "coordinator_connect": lambda r, code, why: encode(
        coordinator_connect_response=wire.Error(request_id=r, code=code, reason=why)
    ),
}


def refusal(command: str, request_id: int, error: Exception) -> bytes:
    if isinstance(error, TurnoutError):
        code, reason = error.code, str(error)
        if code == wire.SERVICE_NOT_READY:
            # Without these words, C++ and Python close the socket under every other producer and consumer on it.
            reason = f"Failed to acquire ownership: {reason}"
    elif isinstance(error, InvalidName):
        # C++ and Python retry INVALID_TOPIC_NAME until they time out.
        code, reason = wire.NOT_ALLOWED, str(error).replace("invalid topic name", "Invalid topic name", 1)
    else:
        log.error("a %s request failed", command, exc_info=error)
        code, reason = wire.UNKNOWN, "the broker failed; its log says why"
    return _REFUSALS.get(command, _plain)(request_id, code, reason)
