"""Errors that reach a user. Each kind knows its HTTP status and its code in the binary protocol.

The errors for things that are missing begin with Apache Pulsar's words, which scripts match.
"""

from typing import ClassVar

from turnout.protocol.pb import wire_pb2 as wire


class TurnoutError(Exception):
    """Its text names the thing, the cause and, where there is one, the cure."""

    status: ClassVar[int] = 500
    code: ClassVar[wire.ErrorCode] = wire.UNKNOWN


class BadRequest(TurnoutError):
    status, code = 400, wire.NOT_ALLOWED


class Unauthenticated(TurnoutError):
    status, code = 401, wire.AUTHENTICATION


class Forbidden(TurnoutError):
    status, code = 403, wire.AUTHORIZATION


class NotFound(TurnoutError):
    status, code = 404, wire.TOPIC_NOT_FOUND


class SubscriptionNotFound(NotFound):
    code = wire.SUBSCRIPTION_NOT_FOUND


class ConsumerNotFound(NotFound):
    code = wire.CONSUMER_NOT_FOUND


class NotAllowed(TurnoutError):
    """The request does not apply to this thing, or asks for a feature that Turnout lacks."""

    status, code = 405, wire.NOT_ALLOWED


class Conflict(TurnoutError):
    status, code = 409, wire.NOT_ALLOWED


class IncompatibleSchema(Conflict):
    code = wire.INCOMPATIBLE_SCHEMA


class PreconditionFailed(TurnoutError):
    status, code = 412, wire.NOT_ALLOWED


class ConsumerBusy(PreconditionFailed):
    code = wire.CONSUMER_BUSY


class ProducerBusy(PreconditionFailed):
    code = wire.PRODUCER_BUSY


class ProducerFenced(PreconditionFailed):
    code = wire.PRODUCER_FENCED


class TopicTerminated(PreconditionFailed):
    code = wire.TOPIC_TERMINATED


class BadHashRanges(PreconditionFailed):
    code = wire.CONSUMER_ASSIGN


class InvalidSchema(TurnoutError):
    status, code = 422, wire.INCOMPATIBLE_SCHEMA


class Unavailable(TurnoutError):
    """Trying again, perhaps at another broker, may work."""

    status, code = 503, wire.SERVICE_NOT_READY


class MetadataError(TurnoutError):
    status, code = 503, wire.METADATA


class StorageError(TurnoutError):
    status, code = 503, wire.PERSISTENCE


class NewerFormat(TurnoutError):
    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} was written by a newer Turnout (format {found}; this one reads up to {known}). Upgrade Turnout."
        )


class BadSettings(TurnoutError):
    """The server cannot start as it was told to."""


def no_cluster(name: str) -> NotFound:
    return NotFound(f"Cluster does not exist: {name!r}. Add it with `clusters create`")


def no_tenant(name: str) -> NotFound:
    return NotFound(f"Tenant does not exist: {name!r}. Add it with `tenants create`")


def no_namespace(name: object) -> NotFound:
    return NotFound(f"Namespace does not exist: {name}. Add it with `namespaces create`")


def no_namespace_to_serve(name: object) -> NotFound:
    """Pulsar has other words where it looks for the cluster that serves a namespace, as for a lookup."""
    return NotFound(f"Namespace not found: namespace {name} does not exist. Add it with `namespaces create`")


def no_topic(name: object, cause: str = "it does not exist. Add it with `topics create`") -> NotFound:
    return NotFound(f"Topic not found {name}: {cause}")
