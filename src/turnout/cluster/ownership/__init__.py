"""Which broker owns each bundle, after Pulsar's extensible load manager (PIP-192).

`bundles.py` maps a topic to its bundle, and `states.py` has a bundle's states and their transitions. Neither does I/O.
`registry.py` keeps one record for each bundle in the metadata store, where Pulsar keeps a system topic.

A lookup finds the bundle and reads its record. If the bundle is free or its owner is dead, that broker chooses an owner
and writes the record by compare-and-set, with no leader involved. If the bundle is being moved, the lookup waits.
`moves/transfer` makes the transitions of a live owner.
"""
