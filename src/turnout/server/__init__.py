"""A broker as a process. This is the only package that chooses real backends and binds ports.

    process.py             the event loop, signals, and the line that says that the broker is ready
    supervisor.py          runs several brokers as child processes, restarts them, and stops them together
    supervised.py          one such child. `supervisor_channel.py` has what the two say to each other
    sockets.py             binds the ports, and derives the URLs that the broker advertises
    backends.py            the real stores, sockets and Spark runner, which a simulation replaces
    node.py                builds the broker's parts, starts and stops them, and rejoins after a lost lease
    reload.py              reads the settings file, keys and certificates again, on SIGHUP or when they change
    security_warnings.py   what is logged at the start if strangers can reach the broker
    loop_monitor.py        measures stalls of the event loop
    tuning.py, logs.py     settings of the interpreter, and the log's format and level

A start binds the ports first, so that a busy port changes no store. Then `Node.start` opens the stores and joins the
cluster, and only then are connections accepted. A stop transfers the broker's bundles away, closes its topics, then its
ports, and last its stores.
"""
