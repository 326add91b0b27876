"""The states of a loaded topic and of a producer, and every transition between them. No I/O.

A topic serves clients while it is OPEN, TERMINATING or DRAINING. It closes in one of three ways:

- It is sealed, for an unload or a move. Every accepted send gets its receipt, and every ack is saved.
- It is fenced, when this broker may no longer own it. It stops at once, and the next owner recovers as after a crash.
- It is deleted.

Its clients stay connected until it is RELEASED, because only then is it known where they should go. A topic never
opens again: the next load makes a new `Topic`.
"""

from enum import StrEnum
from typing import Final


class TopicState(StrEnum):
    LOADING = "LOADING"
    """Its log is open, and its policies are being applied. No client can reach it yet."""
    OPEN = "OPEN"
    """It admits consumers. It also admits producers, unless its log has been terminated."""
    TERMINATING = "TERMINATING"
    """Its producers are being stopped, so that the log can record its last entry."""
    DRAINING = "DRAINING"
    """It has migrated in drain mode. Producers are sent to the other cluster, and consumers finish the backlog."""
    SEALING = "SEALING"
    """It admits no one, and is storing the sends and acks that it has accepted."""
    SEALED = "SEALED"
    """All is stored, and the log is ready for its next owner."""
    DELETING = "DELETING"
    FENCED = "FENCED"
    """It was stopped with no further write. Pulsar's `isFenced` covers this and the three states before it."""
    RELEASED = "RELEASED"
    """Its clients have been told to reconnect."""


_CLOSE: Final = {TopicState.SEALING, TopicState.DELETING, TopicState.FENCED}
TOPIC_TRANSITIONS: Final[dict[TopicState, set[TopicState]]] = {
    TopicState.LOADING: {TopicState.OPEN, TopicState.FENCED},
    TopicState.OPEN: {TopicState.TERMINATING, TopicState.DRAINING, *_CLOSE},
    TopicState.TERMINATING: {TopicState.OPEN, TopicState.DRAINING, *_CLOSE},
    TopicState.DRAINING: _CLOSE,
    TopicState.SEALING: {TopicState.SEALED, TopicState.FENCED},
    TopicState.SEALED: {TopicState.RELEASED},
    TopicState.DELETING: {TopicState.FENCED},
    TopicState.FENCED: {TopicState.RELEASED},
    TopicState.RELEASED: set(),
}
CLOSING: Final = {*_CLOSE, TopicState.SEALED, TopicState.RELEASED}


class ProducerState(StrEnum):
    OPEN = "OPEN"
    FINISHING = "FINISHING"
    """It is to stop, but may first send the remaining chunks of a message that it has begun."""
    STOPPED = "STOPPED"
    """Its later sends are ignored, and the client sends them again after it reconnects. Receipts still go out."""
    CLOSED = "CLOSED"
    """The client knows it as closed. No receipt goes out, since one could be taken for its successor's."""


PRODUCER_TRANSITIONS: Final[dict[ProducerState, set[ProducerState]]] = {
    ProducerState.OPEN: {ProducerState.FINISHING, ProducerState.STOPPED, ProducerState.CLOSED},
    ProducerState.FINISHING: {ProducerState.STOPPED, ProducerState.CLOSED},
    ProducerState.STOPPED: {ProducerState.CLOSED},
    ProducerState.CLOSED: set(),
}
