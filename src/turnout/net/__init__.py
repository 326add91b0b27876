"""What both protocols need of the network, below any knowledge of topics.

    urls.py       service URLs and admin URLs with several hosts, and the URLs of local files
    tls.py        TLS versions, cipher suites and PEM files for both ends, and the context of a listening port
    acceptor.py   the accept loop, TLS handshakes, and a bound on connections that are idle or have not logged in

`server/sockets.py` binds each port, with a `ServerTls` if it is one for TLS. The binary server and the admin server
each have an `Acceptor`, which accepts a connection, completes its handshake, and hands it to the server's protocol.
"""
