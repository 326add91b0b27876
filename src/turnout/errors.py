"""The errors that reach a user. Each kind knows its HTTP status and its code in the binary protocol.

Code in any layer raises one of these, and the admin API or the connection turns it into a reply. An error that belongs
to one package, such as `Fenced` or `VersionConflict`, is defined there as a subclass.

The functions at the end make the errors for things that are missing. Their texts begin with Apache Pulsar's words,
which scripts match.
"""

from typing import ClassVar

from turnout.protocol.pb import wire_pb2 as wire


class TurnoutError(Exception):
    """An expected failure, as opposed to a bug. Its text names the thing, the cause and, where there is one, the cure.

    `status` is the HTTP status of the reply, and `code` is its `ServerError` in the binary protocol.
    """

    status: ClassVar[int] = 500
    code: ClassVar[wire.ErrorCode] = wire.UNKNOWN


class BadRequest(TurnoutError):
    status, code = 400, wire.NOT_ALLOWED


class Unauthenticated(TurnoutError):
    """The caller has not proved who it is."""

    status, code = 401, wire.AUTHENTICATION


class Forbidden(TurnoutError):
    """The caller may not do this."""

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
    """The request contradicts what exists, as when it creates something for the second time."""

    status, code = 409, wire.NOT_ALLOWED


class IncompatibleSchema(Conflict):
    """The schema does not fit the topic's versions, or the topic's policies do not admit it."""

    code = wire.INCOMPATIBLE_SCHEMA


class PreconditionFailed(TurnoutError):
    """The request is well formed, but one of its values or the present state rules it out."""

    status, code = 412, wire.NOT_ALLOWED


class ConsumerBusy(PreconditionFailed):
    code = wire.CONSUMER_BUSY


class ProducerBusy(PreconditionFailed):
    code = wire.PRODUCER_BUSY


class ProducerFenced(PreconditionFailed):
    """A producer is refused or closed because it, or another one, asks for exclusive access to the topic."""

    code = wire.PRODUCER_FENCED


class TopicTerminated(PreconditionFailed):
    code = wire.TOPIC_TERMINATED


class BadHashRanges(PreconditionFailed):
    """A Key_Shared consumer's sticky hash ranges cannot be assigned to it."""

    code = wire.CONSUMER_ASSIGN


class InvalidSchema(TurnoutError):
    """The schema's definition is not valid in itself, whatever the topic has."""

    status, code = 422, wire.INCOMPATIBLE_SCHEMA


class Unavailable(TurnoutError):
    """Trying again, perhaps at another broker, may work."""

    status, code = 503, wire.SERVICE_NOT_READY


class MetadataError(TurnoutError):
    """The metadata store has failed or refused a request, or one of its records is damaged."""

    status, code = 503, wire.METADATA


class StorageError(TurnoutError):
    """A storage cluster has failed or refused a request."""

    status, code = 503, wire.PERSISTENCE


class NewerFormat(TurnoutError):
    """Stored data has a later format than this release knows, so it is neither read nor changed."""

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
