"""The figures of every topic and subscription in the cluster, found without loading a topic.

`service.py` asks each broker about its loaded topics, and reads the records of all others. Both give the types of
`figures.py`.

- `loaded.py` takes the figures of a loaded topic, and `history.py` remembers a few of them for plots.
- `stored.py` takes those of any other topic from the metadata store, and keeps them for a while.
- `listing.py` searches, sorts and pages the result.
"""
