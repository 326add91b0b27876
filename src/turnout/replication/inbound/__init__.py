"""Takes the entries that another cluster's replicator sends.

`producer.py` is that replicator's producer on a topic here. It stores entries as any producer does, and passes markers
to the replicated subscriptions instead of storing them. `deduplication.py` keeps the last position that was stored of
each source log, so that a resend after a lost receipt is stored once.
"""
