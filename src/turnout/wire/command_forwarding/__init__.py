"""Passes a client's commands on to the broker that owns their topic, so that a move refuses nothing.

Pulsar drops the acks that come during an unload, and refuses other requests. Here `sender.py` queues them while the
topic is sealed, and then sends them on. `receiver.py` runs them at the owner, through the ordinary handlers, and
returns the replies as bytes. If the topic has migrated, the receiver passes them on to the other cluster.

Sends are never forwarded, since a client keeps them and sends them again.
"""
