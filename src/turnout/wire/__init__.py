"""Pulsar's binary protocol, on the broker's side. It decodes a command, calls a topic or the broker, and encodes the
reply.

`server.py` accepts sockets, within `connection_limits.py`. Each becomes a `server_connection.py`, which picks the
handler for each command. Its base class, `frame_transport.py`, cuts bytes into frames and applies back-pressure.

- Sends, acks and permits are handled at once, in the order in which they came, by `producers.py` and `consumers.py`.
- Every other request may wait. It goes through `request_queue.py`, is checked by `authentication.py`, and runs as a
  task in those two files or in `lookup.py`, `schemas.py` or `topic_watchers.py`. `replies.py` turns what it raises into
  the error that the client expects.
- A command for a topic that is moving, or has just moved, goes through `command_forwarding/` to the new owner.

The rules for admitting a client are not here, but in `topics.admission`.
"""
