"""Replicated subscriptions (PIP-33): a consumer that fails over to another region goes on near where it was.

`controller.py` has a topic's replicated subscriptions. The region where one is consumed sends its position through the
replicators, as a marker, and the others ack up to it. With Turnout the marker is a report of origins, which
`position_sync.py` makes and applies. With Apache Pulsar it is Pulsar's snapshot protocol, in `pulsar_snapshots.py`.

Unlike Pulsar, Turnout keeps markers out of the log. A position that is late or lost only makes messages come again
after a failover.
"""
