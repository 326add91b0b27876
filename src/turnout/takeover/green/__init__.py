"""Makes this cluster the green of a blue-green migration (PIP-188) whose blue is an Apache Pulsar.

Pulsar drives that migration, and tells green nothing of its ledger ids, schemas, partitions or topic policies. So
`takeover expect` reads them from Pulsar's admin API beforehand.

- `pulsar_source.py` reads blue, and `translation.py` turns what it has read into green's terms.
- `preparation.py` checks all of it against what green has, and only then writes.
- `provisioning_calls.py` answers the three calls that Pulsar makes at green before it moves a topic.
- `cluster/green_record.py` stores which scopes are prepared, and which of those calls have just come.

Nothing here changes blue, and nothing deletes a topic, a schema or a subscription on green.
"""
