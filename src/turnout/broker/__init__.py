"""The topics that this process serves.

`broker.py` loads, seals and deletes them. Every use of a topic, by a client, the admin API or a move, starts with its
`acquire`, which checks that this broker owns the topic's bundle.

- `incoming_topics.py` keeps what a move has prepared for a topic's next load.
- `periodic.py` visits the loaded topics for retention, TTL, quotas and the other policies that fall due with time.
- `rpc.py` is how one broker of a cluster calls another.
- `peer_lookup.py` answers for topics that another cluster serves.
- `ledger_references.py` lists every ledger that the cluster's records name.
- `topic_overview/` gathers the figures of every topic in the cluster, loaded or not.
"""
