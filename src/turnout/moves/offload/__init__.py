"""Moves old ledgers to an archive, by Pulsar's offload policies and on request.

An offload is the storage switch's BUILD and PROMOTE with an archive as the target, followed by a CLEANUP of its own
once the deletion lag has passed. The leader does it whenever the switch's record is at rest. It does not write that
record, but every commit checks it, so a switch or an evacuation takes over at any moment.

- `selection.py` decides which ledgers are due, with no I/O.
- `offloader.py` is the leader's part, and `records.py` has the requests and the failures that it reports.
- `service.py` takes an operator's requests, and registers archives.
"""
