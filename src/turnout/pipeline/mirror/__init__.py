"""Copies topics, with their history and subscriptions, from any cluster that speaks Pulsar's protocol to another.

    job.py           the driver: it plans a step, has executors copy it, and saves the checkpoint
    preparation.py   creates namespaces, topics, schemas and subscriptions at the target
    task.py          copies one topic's entries of one step, and then translates its subscriptions' acks

Each copied entry is stamped with its position at the source. A task that runs again reads the target's last stamp and
goes on from there, so no entry is stored twice. An entry is acked at the target only if its original is acked.
"""
