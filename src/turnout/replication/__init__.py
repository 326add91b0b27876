"""Geo-replication between clusters, each of which may be Turnout or Apache Pulsar.

Each loaded topic has a `TopicReplication`, in `topic_replication.py`, which joins three parts:

- `outbound/` has a replicator for each remote cluster. It reads the log with a cursor and sends what was published
  here.
- `inbound/` takes another cluster's replicator as a producer, and drops what it sends twice.
- `subscriptions/` keeps replicated subscriptions at the same position in every region.

A replicated entry names the log that first stored it and its position there, as `origin_header.py` describes. That
origin is what deduplication and replicated subscriptions go by. `cursor_start.py` records where replication began in a
log, and `topic_stats.py` has the topic's replication stats.
"""
