"""Answers an operator's questions: is anything wrong, what is a move waiting for, and what may be turned off?

Nothing here changes the cluster or loads a topic, and nothing runs until someone asks. `service.py` takes the
questions, and works in two steps.

First it gathers facts. Each has a deadline, and one that misses it is itself a fact. `sampler.py` sees to that.

- `records.py` reads the few records that describe the cluster as a whole.
- Each broker makes a `broker_report.py` of itself in `inspector.py`, with `topic_findings.py` for its loaded topics.
- `storage_checks.py` tries the storage clusters, and `census.py` counts what they hold.
- `survey.py` puts these together.

Then pure functions judge the facts. `broker_findings.py` and `storage_findings.py` say what needs attention, in the
terms of `findings.py`. `moves/` describes each move, and `verdicts.py` says what can be turned off.
"""
