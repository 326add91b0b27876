"""Blue's side of a migration.

On the leader, `coordinator.py` has a step for each phase. In MOVE it uses `topic_mover.py`, which takes one topic
across by asking each partition's owner to hand it off. `owner.py` is that owner's part. In carry mode it seals the
topic, freezes the log and has green adopt it. In drain mode it stops the producers and starts a drain.

`drain.py` then sends each client to green as soon as it safely can. Three files handle backlogs that would otherwise
never end: `recall_for_due_messages.py` for delayed messages, and `stuck_entry_acker.py` with `lost_ack_probe.py` for
orphan chunks and lost cumulative acks.

No client is sent to green before blue has committed. All that a crash must not lose is in the records, so the next
leader or owner goes on from them.
"""
