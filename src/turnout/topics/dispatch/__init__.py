"""Sends a subscription's entries to its consumers. There is one dispatcher for each kind of subscription.

`base.py` has what they share. A dispatcher is woken when the log grows, permits come or acks make room. It then takes
one bounded turn on the event loop, reading from the cache. On a miss it starts a read and ends the turn. Ordinary
entries go out in ranges, which a kernel frames, and the others one by one.

- `single_active.py` serves Exclusive and Failover subscriptions and readers. `compacted_replay.py` is its place in the
  compacted ledger.
- `shared.py` serves Shared subscriptions. It takes turns by `ready_consumers.py`, and holds entries back in
  `delayed_delivery.py`.
- `key_shared.py` adds to that the rule that a key is with one consumer at a time, by `hash_ranges.py`. When a
  consumer joins, `held_slots.py` says which of its keys the others still hold.
- `rate_limiter.py` says how much a turn may send.

A dispatcher holds nothing that must survive it. The cursor alone says what is acked, so a new one starts from there.
"""
