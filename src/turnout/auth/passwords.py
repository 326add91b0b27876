"""Basic authentication against an htpasswd file. Imported only where it is in use."""

import asyncio
import hashlib
import hmac
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from passlib.context import CryptContext

from turnout.auth.principals import Principal
from turnout.auth.secret_sources import read_secret
from turnout.errors import BadSettings, Unauthenticated, Unavailable

_SCHEMES: Final = CryptContext(["apr_md5_crypt", "sha256_crypt", "sha512_crypt", "des_crypt"])
_MAX_PASSWORD_BYTES: Final = 256
_MAX_WAITING: Final = 256


class Passwords:
    """Checks logins against an htpasswd file as it was when it was read: Pulsar's `AuthenticationProviderBasic`.

    No password is kept. For each user it keeps a keyed digest of the last login that passed, so that the slow hash runs
    once. Hashes run on one thread, and at most `_MAX_WAITING` wait for it.
    """

    def __init__(self, place: str) -> None:
        self._hashes: dict[bytes, bytes] = {}
        for number, line in enumerate(read_secret(place, "basicAuthConf").splitlines(), 1):
            user, _, hashed = line.strip().partition(b":")
            if user and not user.startswith(b"#"):
                try:
                    _SCHEMES.identify(hashed, resolve=True, required=True).from_string(hashed)
                except ValueError:
                    raise BadSettings(
                        f"basicAuthConf, line {number}: expected user:hash, as 'htpasswd -5', -2, -m or -d writes it"
                    ) from None
                self._hashes[user] = hashed
        if not self._hashes:
            raise BadSettings("basicAuthConf lists no user")
        self.ids = frozenset(map(self._id_of, self._hashes))
        """One for each user, which changes with the password."""
        # A hash is slow on purpose. Wrong guesses get one thread, and a login that has passed is not hashed again.
        self._thread = ThreadPoolExecutor(1, "passwords")
        self._waiting = 0
        self._salt = secrets.token_bytes(32)
        self._verified: dict[bytes, bytes] = {}

    async def identify(self, login: bytes) -> Principal:
        user, _, password = login.partition(b":")
        digest = hmac.digest(self._salt, login, "sha256")
        if not hmac.compare_digest(self._verified.get(user, b""), digest):
            # An unknown user takes as long as a known one.
            hashed = self._hashes.get(user) or next(iter(self._hashes.values()))
            if not (await self._matches(password, hashed) and user in self._hashes):
                raise Unauthenticated("the user is unknown or the password is wrong")
            self._verified[user] = digest
        return Principal(user.decode(errors="replace"), "basic", checked_with=self._id_of(user))

    def _id_of(self, user: bytes) -> str:
        return hashlib.sha256(user + b":" + self._hashes[user]).hexdigest()

    async def _matches(self, password: bytes, hashed: bytes) -> bool:
        if len(password) > _MAX_PASSWORD_BYTES:
            return False
        if self._waiting >= _MAX_WAITING:
            raise Unavailable("too many passwords are waiting to be checked")
        self._waiting += 1
        try:
            return bool(await asyncio.wrap_future(self._thread.submit(_SCHEMES.verify, password, hashed)))
        except ValueError:
            return False
        finally:
            self._waiting -= 1
