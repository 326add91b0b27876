"""A topic's durable state, which Pulsar calls a managed ledger: its list of ledgers, its cursors and its cache.

`topic_log.py` is what a topic holds. Its parts:

- Writing: `publish_rate_limiter.py`, then `appender.py`, which writes to the open ledger and rolls over.
  `ledger_list.py` records each ledger in metadata, and `retention.py` says which may be dropped.
- Reading: `cache.py`, and on a miss `reader.py` or `scattered_reads.py`. `offset_index.py` turns the positions that
  clients see into the offsets that are used in memory.
- Cursors: `ack_state.py` holds the acks, `cursor.py` saves them, and `cursor_format.py` is their stored form.
  `compaction_cursor.py` and `compacted_format.py` keep the compacted ledger.

Other files work on the records of a log that is not loaded. `references.py` lists its ledgers, and `deletion.py`
removes it. `migration/` takes it to another cluster, and `backup.py` into a backup and out of one.

Two rules make a former owner harmless. Loading a log fences its last ledger, so that no more is stored in it. And every
record is written by compare-and-set through `fenced_record.py`, which stops the topic at the first conflict.
"""
