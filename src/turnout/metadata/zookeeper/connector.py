"""TLS and the SASL login for kazoo's connections, and what the servers made of them."""

import socket
from collections.abc import Callable
from typing import Final

from turnout.config.store_access import ServerAccess
from turnout.net.client_tls import ClientTls
from turnout.net.sasl import BadChallenge, DigestLogin

_SASL_SERVICE: Final = "zookeeper"
_SASL_HOST: Final = "zk-sasl-md5"
"""Whatever the server is called."""
_MAX_ROUNDS: Final = 4


class ZooKeeperRefusedClient(Exception):
    """The server is in reach, but one end does not accept the other. The text follows the ensemble's name."""


class ZooKeeperConnector:
    """Secures every connection of one session in the same way. Its methods run on kazoo's thread.

    kazoo can do both jobs itself, but it reads no PKCS12, reports a connection before the login, and stops for good if
    a connection breaks during one.
    """

    def __init__(self, access: ServerAccess) -> None:
        self._tls = access.tls and ClientTls(access.tls)
        self._has_certificate = bool(access.tls and access.tls.key)
        self._login = access.login

    @property
    def advice_on_hang_ups(self) -> str:
        """A port closes the connection of a client that is wrong about TLS, and does not say why."""
        if self._tls:
            return "Check that this is its secureClientPort, and that it trusts the client certificate"
        return "If this is its secureClientPort, set zookeeper.client.secure=true"

    @property
    def advice_on_login(self) -> str:
        if self._login:
            return f"refused the login of {self._login.user!r}. Check the user and the password in the JAAS file"
        if self._has_certificate:
            return "wants credentials besides the certificate. Give Turnout a JAAS file with a section 'Client'"
        return "wants credentials. Give Turnout a client certificate, or a JAAS file with a section 'Client'"

    def secure(self, plain: socket.socket, host: str) -> socket.socket:
        if not self._tls:
            return plain
        return self._tls.context().wrap_socket(plain, server_hostname=host)

    def log_in(self, exchange_tokens: Callable[[bytes], bytes | None]) -> None:
        if not self._login:
            return
        exchange, token = DigestLogin(self._login, _SASL_SERVICE, _SASL_HOST), b""
        for _ in range(_MAX_ROUNDS):
            if not (challenge := exchange_tokens(token)):
                if token:  # A server may keep a client whose login has failed, as an anonymous one.
                    raise ZooKeeperRefusedClient(self.advice_on_login)
                raise ZooKeeperRefusedClient("takes no SASL login. Set zookeeper.sasl.client=false for it")
            try:
                token = exchange.answer(challenge)
            except BadChallenge:
                break
            if exchange.is_complete:
                return
        raise ZooKeeperRefusedClient("did not complete a DIGEST-MD5 login, the only kind that Turnout supports")
