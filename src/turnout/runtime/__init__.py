"""What a broker takes from the process that it runs in, and small tools for its event loop. None of it knows Pulsar.

- `environment` has the clocks, the randomness and the threads for blocking work. Broker code takes them from there, so
  that the simulator can replace them and repeat a run exactly.
- `tasks` runs work in the background or several at a time, and has locks by name.
- `retry` has the delays between the tries of failed work.
- `rates` limits and measures rates of messages and bytes.
- `state_machine` holds a state, and allows only the transitions in its table.
- `batching_thread` and `disk` serve the embedded stores, with group commit and with writes and syncs of files.
- `java` finds out whether Spark can start.
"""
