"""A loaded topic, with its producers, subscriptions and consumers. It knows no socket and no other broker.

`topic.py` holds it all together, and `state.py` says how it opens and closes. `admission.py` lets a client in. A client
is known only through the small interface in `client.py`.

- Publishing: `producer.py` gathers sends, asks `deduplication.py`, and appends them to the log. `producer_access.py`
  has the exclusive access modes, and `backlog_quota.py` refuses producers or drops a backlog.
- Consuming: `subscription.py` joins a cursor to a dispatcher from `dispatch/`, which sends entries to each
  `consumer.py`. `seek.py` turns a message id or a time into an offset.
- Upkeep: `compaction.py`, `subscription_expiry.py` and `stats.py`.
- Moving: `quiesce.py` stops clients between two messages, and `handover_state.py` is what the next owner is told.
  Migration and geo-replication lie in higher layers, and a topic calls them only through `hooks.py`.

Sends, acks and dispatch are plain callbacks on groups of entries, with no task and no lock for each message. An entry
is never copied or rebuilt on the way: a consumer gets the bytes that the producer sent.
"""
