"""The HTTP side of the admin API. The routes themselves are in the package above.

A request passes through these files in order:

    server.py               turns aiohttp's request into an `HttpRequest`, and the answer back
    request_limits.py       bounds idle connections and the bodies that are arriving
    request_parser.py       lets a request repeat a header, as Pulsar does, and refuses a malformed one
    request_handler.py      finds the route, runs it, and turns each error into a status or a redirect
    routing.py              `Route`, `Router`, and the `AdminRequest` that a route is given
    authorization.py        finds out who calls, and checks the permission that the route names
    fan_out.py              runs one topic's route for each partition, on its owner
    large_entry_sender.py   streams a large entry within a bound on memory

No body is read before its caller is authorized. Every route names who may call it. `request_handler.py` needs no
socket, so a simulation calls it directly.
"""
