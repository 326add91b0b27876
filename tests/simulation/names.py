"""How the simulator names regions, holders and messages."""

import re

HOME, WEST = "home", "west"
HISTORY, COMPACTED = "<history>", "<compacted>"
SPARE = "spare"
"""It begins the name of a cluster in which a restore is rehearsed. Each of those is a region of its own."""
_TOKEN = re.compile(rb"<m(\d+)\.(\d+)>")


def is_rehearsal(cluster):
    return cluster.startswith(SPARE)


def region_of(cluster):
    return cluster if cluster == WEST or is_rehearsal(cluster) else HOME


def token(number, part=0):
    """Stands in a message's payload, so that the message can be recognised wherever it is stored."""
    return b"<m%d.%d>" % (number, part)


def tokens_in(data):
    return [(int(number), int(part)) for number, part in _TOKEN.findall(data)]
