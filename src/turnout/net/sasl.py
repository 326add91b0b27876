"""The client's half of SASL's DIGEST-MD5, as ZooKeeper and BookKeeper use it. No I/O."""

from contextlib import suppress

from puresasl import SASLError, SASLProtocolException
from puresasl.client import SASLClient

from turnout.config.store_access import Login


class BadChallenge(Exception):
    """The server's part of the exchange is malformed, or does not prove that it knows the password."""


class DigestLogin:
    """One exchange. The client sends an empty token, and then answers each of the server's until `is_complete`."""

    def __init__(self, login: Login, service: str, host: str) -> None:
        user, password = _encoded(login.user), _encoded(login.password)
        self._client = SASLClient(host, service, "DIGEST-MD5", qops=[b"auth"], username=user, password=password)

    @property
    def is_complete(self) -> bool:
        return bool(self._client.complete)

    def answer(self, challenge: bytes) -> bytes:
        try:
            return self._client.process(challenge) or b""
        except (SASLError, SASLProtocolException, AttributeError, ValueError):
            raise BadChallenge from None


def _encoded(text: str) -> bytes:
    """The mechanism hashes a text as Latin-1 wherever that can hold it."""
    with suppress(UnicodeEncodeError):
        return text.encode("latin-1")
    return text.encode()
