"""Moves topics while clients use them. There are three kinds of move, each with a package:

- `transfer` moves a bundle to another broker (PIP-307), and decides when to (PIP-192).
- `switch` replaces the storage cluster under a cluster's topics (PIP-477).
- `migration` moves topics to another cluster (PIP-188).

`service.py` makes one broker's part in all three. `driver.py` runs a switch or a migration on the leader, phase by
phase. A transfer is short, and the bundle's owner runs it. `handoff.py` has the sequence by which loaded topics leave a
broker, which a transfer and a migration in carry mode share. `inherited_policies.py` decides which policies a topic
takes along in a migration or a restore.

All three keep the same rules. A topic is a list of ledgers with their addresses, so a move changes records and need not
wait for data to be copied. One compare-and-set commits it for each bundle, log or storage cluster. Every step can be
repeated, so that another broker can take over after a crash. Brokers ask each other through `broker/rpc.py`, and a call
may be lost, repeated or late.
"""
