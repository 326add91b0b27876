"""What a broker takes from the process that it runs in, and small tools for its event loop. None of it knows Pulsar.

- `clock`, `randomness` and `threads` are where broker code gets those from. The simulator replaces all three in
  `simulation_seam`, and so can repeat a run exactly.
- `tasks` runs work in the background or several at a time, and has locks by name.
- `retry` has the delays between the tries of failed work.
- `rates` limits and measures rates of messages and bytes.
- `latencies` counts latencies in buckets, and gives their quantiles.
- `state_machine` allows only those changes of state that a table lists.
- `batching_thread` and `disk` serve the embedded stores, with group commit and with writes and syncs of files.
- `hangup` keeps SIGHUP from ending a broker, and passes it on.
- `java` finds out whether Spark can start.
- `native_threads` lets the threads of a native library leave Python before the process exits.
"""
