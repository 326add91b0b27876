"""Replaces the storage cluster under live traffic (PIP-477).

One commit makes the target the active cluster and starts a run. From then on new ledgers go to the target, and each old
one is still read where its address says. The phases of a run are in `state.py`:

- SWITCH_TRIGGERED and LIVE_DUAL_READ: every topic goes on to a new ledger. `participant.py` is each broker's part.
- BUILD (`build_copies.py`): Spark copies sealed ledgers. `pending_copies.py` lists the copies, and `copy_runner.py`
  runs the job. This phase and the next follow a `copy_plan.py`, so an offload uses them too.
- PROMOTE (`promote_copies.py`): each verified copy becomes the live one, and the former is kept as a retired copy.
- ROLLBACK_WINDOW, then CLEANUP (`cleanup.py`): the retired copies are queued for deletion.

`service.py` takes an operator's requests, after the checks in `precheck.py`, and `status.py` has what the operator is
shown. On the leader, `coordinator.py` runs the steps, which share `step_context.py`. Beside them,
`abandoned_storage_recovery.py` watches storage that a forced switch has abandoned, and `repair.py` starts a run for
ledgers that have failed a read.

A ledger keeps the id that clients see, wherever it is stored. Only a topic's owner changes the records of its log.
Cleanup gives up a retired copy only after it has read from the live one.
"""
