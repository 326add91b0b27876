"""A ZooKeeper server."""

import itertools
import logging
import socket
import struct
from contextlib import contextmanager

from kazoo.client import KazooClient

from tests.support.jvm.process import HOST, PATIENCE_S, Jvm, free_port, write_properties

_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.ERROR)


class ZooKeeper(Jvm):
    own_login = None
    """For `client`, as kazoo takes it."""

    def __init__(self, folder, port=None, max_request_bytes=2**20 - 1, settings=(), **jvm):
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        super().__init__(folder, "bookkeeper", f"-Djute.maxbuffer={max_request_bytes}", main, "zoo.cfg", **jvm)
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._chroots = itertools.count()
        settings = {
            "dataDir": self.folder / "data",
            "clientPort": self.port,
            "clientPortAddress": HOST,
            "tickTime": 100,
            "maxSessionTimeout": 120_000,
            "maxClientCnxns": 0,
            "preAllocSize": 4096,
            "admin.enableServer": False,
            "4lw.commands.whitelist": "srvr",
            **dict(settings),
        }
        write_properties(self.folder / "zoo.cfg", settings)

    def is_ready(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                return b"Mode: standalone" in connection.makefile("rb").read()
        except OSError:
            return False

    def fresh_url(self):
        """A `metadataStoreUrl` under a chroot that nothing else uses."""
        chroot = f"/cluster-{next(self._chroots)}"
        with self.client() as client:
            client.create(chroot)
        return f"zk:{self.address}{chroot}"

    @contextmanager
    def client(self):
        """A kazoo client, to look and to meddle with."""
        client = KazooClient(f"{HOST}:{self.port}", timeout=60, logger=_quiet, sasl_options=self.own_login)
        client.start(PATIENCE_S)
        try:
            yield client
        finally:
            client.stop()
            client.close()

    def expire(self, session_id, password):
        """Ends a session as its timeout would: takes it over, and closes it."""
        hello = struct.pack(">iqiqi", 0, 0, 60_000, session_id, len(password)) + password + b"\0"
        goodbye = struct.pack(">ii", 1, -11)
        while True:
            # The session's owner may take it back before the goodbye; then there is no answer to that.
            with socket.create_connection((HOST, self.port), PATIENCE_S) as connection:
                try:
                    replies = connection.makefile("rb")
                    connection.sendall(struct.pack(">i", len(hello)) + hello)
                    _, timeout_ms = struct.unpack_from(">ii", replies.read(*struct.unpack(">i", replies.read(4))))
                    if timeout_ms <= 0:
                        return
                    connection.sendall(struct.pack(">i", len(goodbye)) + goodbye)
                    replies.read()
                except (ConnectionError, struct.error):
                    continue
