"""JSON Web Tokens. Keys are as Pulsar's tools write them: raw bytes, or DER. Imported only where tokens are in use."""

import hmac
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, Self

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from turnout.auth.principals import Principal
from turnout.auth.secret_sources import key_places, read_secret
from turnout.config.security import SecuritySettings
from turnout.errors import BadSettings, Unauthenticated

SECRET_BYTES: Final = {"HS256": 32, "HS384": 48, "HS512": 64}
_RSA_BITS: Final = {f"{kind}{size}": size * 8 for kind in ("RS", "PS") for size in (256, 384, 512)}
_CURVES: Final[dict[str, ec.EllipticCurve]] = {
    "ES256": ec.SECP256R1(),
    "ES384": ec.SECP384R1(),
    "ES512": ec.SECP521R1(),
}
PAIR_ALGORITHMS: Final = (*_RSA_BITS, *_CURVES)
MAX_KEYS: Final = 16
"""A wrong token is tried against every key."""


class SignedWithOtherKey(Unauthenticated):
    def __init__(self) -> None:
        super().__init__("the token was not signed with this cluster's key")


@dataclass(frozen=True)
class TokenKey:
    """A secret key or one half of a key pair, with the algorithms that it may be used with."""

    material: Any = field(repr=False)
    algorithms: tuple[str, ...]
    """Only those that fit the key, so that a token cannot choose how it is checked. The first signs by default."""

    @classmethod
    def secret(cls, place: str, what: str) -> Self:
        data = read_secret(place, what)
        if not (algorithms := tuple(name for name, size in SECRET_BYTES.items() if len(data) >= size)):
            raise BadSettings(f"{what} has only {len(data)} bytes. Make one with 'turnout tokens create-secret-key'")
        try:
            jwt.get_algorithm_by_name(algorithms[0]).prepare_key(data)
        except jwt.InvalidKeyError:
            raise BadSettings(f"{what} holds half of a key pair, not a secret key") from None
        return cls(data, algorithms)

    @classmethod
    def of_pair(cls, place: str, what: str, *, private: bool) -> Self:
        data, key = read_secret(place, what), object()
        is_pem = b"-----BEGIN" in data
        try:
            if private:
                key = (serialization.load_pem_private_key if is_pem else serialization.load_der_private_key)(data, None)
            else:
                key = (serialization.load_pem_public_key if is_pem else serialization.load_der_public_key)(data)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            pass
        if isinstance(key, rsa.RSAPublicKey | rsa.RSAPrivateKey) and key.key_size >= 2048:
            return cls(key, tuple(_RSA_BITS))
        if isinstance(key, ec.EllipticCurvePublicKey | ec.EllipticCurvePrivateKey) and (
            fitting := tuple(name for name, curve in _CURVES.items() if curve.name == key.curve.name)
        ):
            return cls(key, fitting)
        half = "private" if private else "public"
        raise BadSettings(f"{what} is not the {half} half of an EC key or of an RSA key of 2048 bits or more")

    def fingerprint(self, rules: str) -> str:
        """Equal for equal keys and rules. It does not reveal the key."""
        key = self.material
        if not isinstance(key, bytes):
            key = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        # Whatever a secret key signs that has no dot in it is no token.
        return hmac.digest(key, rules.encode().hex().encode(), "sha256").hex()[:32]

    def sign(self, claims: Mapping[str, object], algorithm: str | None, headers: Mapping[str, str]) -> str:
        if algorithm not in (None, *self.algorithms):
            raise BadSettings(f"this key cannot sign with {algorithm}, only with {', '.join(self.algorithms)}")
        return jwt.encode(dict(claims), self.material, algorithm or self.algorithms[0], dict(headers))

    def verify(self, token: bytes, leeway_s: float = 0) -> dict[str, Any]:
        """Returns the claims. A refusal's words are ours, as the library's may quote the token."""
        try:
            return jwt.decode(
                token, self.material, self.algorithms, {"verify_aud": False, "verify_iat": False}, leeway=leeway_s
            )
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("the token has expired") from None
        except jwt.ImmatureSignatureError:
            raise Unauthenticated("the token is not valid yet") from None
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
            raise SignedWithOtherKey from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise Unauthenticated("the token is malformed") from None


class Tokens:
    """Checks tokens against the cluster's keys, and finds their roles: Pulsar's `AuthenticationProviderToken`.

    A token is valid if any of the keys has signed it. They are read once, so new keys make a new `Tokens`.
    """

    def __init__(self, settings: SecuritySettings) -> None:
        self._settings = settings
        self.sources: list[str] = []
        """Where each key came from, in words that are no secret."""
        secret = self._read("tokenSecretKey", settings.token_secret_key, TokenKey.secret)
        public = self._read("tokenPublicKey", settings.token_public_key, partial(TokenKey.of_pair, private=False))
        wants_curve = settings.token_public_algorithm in _CURVES
        if public and not any((key.algorithms[0] in _CURVES) == wants_curve for key in public):
            raise BadSettings(f"tokenPublicKey needs tokenPublicAlg={public[0].algorithms[0]}")
        rules = repr((settings.token_role_claim, settings.token_audience_claim, settings.token_audience))
        self._keys = {key.fingerprint(rules): key for key in (*secret, *public)}
        self.ids = frozenset(self._keys)
        """One for each key. All change with the rules for claims, since a token that passed may then fail."""

    def fingerprints(self) -> list[str]:
        """One for each key. Where two clusters have one in common, that key's tokens give the same roles in both."""
        return [key.fingerprint(self._settings.token_role_claim) for key in self._keys.values()]

    def _read(self, setting: str, text: str, load: Callable[[str, str], TokenKey]) -> list[TokenKey]:
        if len(places := key_places(text, setting)) > MAX_KEYS:
            raise BadSettings(f"{setting} names {len(places)} keys, and may name {MAX_KEYS}. Remove those not in use")
        keys = []
        for number, place in enumerate(places, 1):
            source = place if place.startswith(("file:", "env:")) else f"key {number} of {setting}"
            keys.append(load(place, setting if place == text else f"{setting} ({source})"))
            self.sources.append(source)
        return keys

    def identify(self, token: bytes) -> Principal:
        settings = self._settings
        key_id, claims = self._verify(token)
        if settings.token_audience and settings.token_audience not in _as_list(
            claims.get(settings.token_audience_claim)
        ):
            raise Unauthenticated(f"the token is not meant for the audience {settings.token_audience!r}")
        role, *_ = _as_list(claims.get(settings.token_role_claim)) or [None]
        if not (role and isinstance(role, str)):
            raise Unauthenticated(f"the token names no role in its claim {settings.token_role_claim!r}")
        expires_at_s = min(int(claims["exp"]), 2**40) + settings.token_skew_s if "exp" in claims else None
        return Principal(role, "token", expires_at_s, checked_with=key_id)

    def _verify(self, token: bytes) -> tuple[str, dict[str, Any]]:
        for key_id, key in self._keys.items():
            with suppress(SignedWithOtherKey):
                return key_id, key.verify(token, self._settings.token_skew_s)
        raise SignedWithOtherKey


def _as_list(claim: object) -> list[object]:
    return claim if isinstance(claim, list) else [claim]


def new_secret(algorithm: str) -> bytes:
    return secrets.token_bytes(SECRET_BYTES[algorithm])


def new_pair(algorithm: str) -> tuple[bytes, bytes]:
    """The private half, then the public one."""
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
    if algorithm in _CURVES:
        key = ec.generate_private_key(_CURVES[algorithm])
    else:
        key = rsa.generate_private_key(65537, _RSA_BITS[algorithm])
    der = serialization.Encoding.DER
    return (
        key.private_bytes(der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(der, serialization.PublicFormat.SubjectPublicKeyInfo),
    )


def unverified(token: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the claims, whoever signed them."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise Unauthenticated("the token is malformed") from None
    return parts["header"], parts["payload"]
