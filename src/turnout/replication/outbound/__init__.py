"""Sends a topic's entries to other clusters.

    replicator.py        one cursor and one loop for each topic and remote cluster
    remote_clusters.py   what a broker's replicators share: the clusters' addresses, and the connection pool
    remote_topic.py      checks, creates or grows the topic at the other end, and registers its schemas there
    remote_producer.py   finds the topic's owner there, and is the producer on it
    frames.py            turns entries of the log into SEND frames

A replicator reads entries from its cursor on. `FrameBuilder` stamps each with its origin, and `RemoteProducer` writes
many frames at once. Receipts then move the cursor.

The cursor passes an entry that is meant for the remote only once that entry and all before it are confirmed, unless an
operator or the TTL drops the backlog. After any failure the replicator starts again from the cursor, so the remote may
be sent an entry twice. A Turnout remote drops the repeat by its origin. An entry that came by replication is never sent
on.
"""
