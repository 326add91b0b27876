"""Describes every kind of move in the same terms, which are in `status.py`: its steps, its state and what it waits for.

`of_storage.py` has the storage switch, offloads and restores, `of_migrations.py` both ends of a migration, and
`of_takeover.py` the ways of taking over from Apache Pulsar. Those are pure functions. `board.py` fetches what they
need, from the other cluster of a migration too.
"""
