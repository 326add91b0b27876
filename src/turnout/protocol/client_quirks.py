"""Where the official clients differ from each other in ways that the broker must allow for."""

import re
from typing import Final, NamedTuple


class ClientQuirks(NamedTuple):
    """How one family of clients behaves. An unknown client is taken to have none of these traits."""

    renumbers_sends: bool = False
    """A producer that reconnects before its first receipt restarts its sequence ids. See `SequenceResetDetector`."""
    fails_sends_only_for_checksums: bool = False
    """At any other error it sends the message again, without end."""
    fails_refused_sends: bool = False
    """It fails just the message that is refused. The others drop their connection and send it again."""
    deadlocks_if_migrated_while_sending: bool = False
    """`TopicMigrated` and a send take the producer's locks in opposite order."""
    reconnects_while_queued: bool = False
    """A producer that waits for exclusive access follows a Close, although its request is still open."""
    knows_end_of_topic: bool = False
    """The others close their connection at that command."""


_BY_NAME: Final = {
    "Pulsar-Java": ClientQuirks(fails_refused_sends=True, reconnects_while_queued=True, knows_end_of_topic=True),
    # Python and Node.js name themselves so too.
    "Pulsar-CPP": ClientQuirks(
        renumbers_sends=True, fails_sends_only_for_checksums=True, deadlocks_if_migrated_while_sending=True
    ),
}

_PROBED_RELEASES: Final = re.compile(r"Pulsar-CPP-v(3\.[5-9]|4\.[0-9]+)\.")


def answers_ack_probes(client_version: str) -> bool:
    """Only releases that are known to drop a probe. Any other client would show it to the application."""
    return bool(_PROBED_RELEASES.match(client_version))


def quirks_of(client_version: str) -> ClientQuirks:
    return next((quirks for name, quirks in _BY_NAME.items() if client_version.startswith(name)), ClientQuirks())
