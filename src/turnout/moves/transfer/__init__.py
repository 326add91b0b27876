"""Moves a bundle to another broker (PIP-307), and decides when to.

`service.py` takes the requests: unload, split, drain and shutdown. The bundle's owner then drives the transfer in
`source.py`, and the new owner answers in `destination.py`:

1. The destination prepares a ledger for each loaded topic, while the source still serves them.
2. The source writes Releasing and seals the topics. Their clients stay connected.
3. The source writes Assigning, and sends the destination the topics' state in memory.
4. The destination writes Owned. That compare-and-set commits the transfer.
5. The source closes each producer and consumer with the new owner's address, so that they need no lookup.

If step 3 or 4 fails, the source tries to write Owned itself, and the clients go to whichever write won. The states are
in `cluster/ownership/states.py`.

`load_reporter.py` measures each broker. On the leader, `balancer.py` collects those loads and acts on the decisions of
`shedding.py` and `splitting.py`, which do no I/O.
"""
