"""How an outbound connection proves itself and whom it trusts: for brokers, commands and Spark tasks alike.

    credentials.context() if the URL is pulsar+ssl:// or https://
    wire.Connect(auth_method=credentials.method, auth_data=credentials.proof()), and again to each challenge
    credentials.headers() on each HTTP request

Files are read at each use, so a token or certificate that is replaced on disk needs no restart.
"""

import base64
import functools
import json
import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Self

from turnout.config.security import SecuritySettings
from turnout.errors import BadSettings
from turnout.net import tls

_METHODS: Final = {
    spelling.lower(): method
    for method in ("token", "tls", "basic")
    for spelling in (method, f"Authentication{method}", f"org.apache.pulsar.client.impl.auth.Authentication{method}")
}
_DISABLED: Final = ("", "org.apache.pulsar.client.impl.auth.AuthenticationDisabled")
_MAX_FILE_BYTES: Final = 2**24
CLUSTER_KEYS: Final = (
    *("authenticationPlugin", "authenticationParameters", "brokerClientTlsEnabled", "tlsAllowInsecureConnection"),
    *("brokerClientTrustCertsFilePath", "brokerClientCertificateFilePath", "brokerClientKeyFilePath"),
    "listenerName",
)
"""What a cluster's record may say about how to call it."""


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """A login and a set of TLS settings, where Pulsar's clients have an `Authentication` and their TLS options.

    It is immutable and can be pickled. Its `repr` shows no secret.
    """

    method: str = "none"
    """`token`, `basic`, `tls` or `none`, as CONNECT names them."""
    parameters: str = field(default="", repr=False)
    """The token or the password, or `file:PATH` of either."""
    certificate_path: str = ""
    key_path: str = ""
    trust_path: str = ""
    """Empty for the system's authorities."""
    insecure: bool = False
    verifies_hostnames: bool = True
    protocols: str = ""
    ciphers: str = ""
    prefers_tls: bool = False
    """Which to take, where a peer offers both kinds of port."""
    listener: str = ""
    """The advertised listener that lookups ask for. Empty for the broker's usual URLs."""
    carried: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The files' contents by path, for a machine that lacks the files."""

    @classmethod
    def of_broker(cls, settings: SecuritySettings) -> Self:
        return cls(
            certificate_path=settings.client_certificate_path,
            key_path=settings.client_key_path,
            trust_path=settings.client_trust_path or settings.tls_trust_path,
            insecure=settings.tls_insecure,
            verifies_hostnames=settings.verifies_hostnames,
            protocols=settings.client_tls_protocols,
            ciphers=settings.client_tls_ciphers,
            prefers_tls=settings.client_tls,
        ).logging_in(settings.client_plugin, settings.client_parameters)

    def toward(self, cluster: Mapping[str, Any]) -> Self:
        """A broker's credentials for one other cluster, whose record outranks the broker's settings."""

        def text(key: str) -> str:
            return value if isinstance(value := cluster.get(key), str) else ""

        return replace(
            self,
            certificate_path=text("brokerClientCertificateFilePath") or self.certificate_path,
            key_path=text("brokerClientKeyFilePath") or self.key_path,
            trust_path=text("brokerClientTrustCertsFilePath") or self.trust_path,
            insecure=cluster.get("tlsAllowInsecureConnection") is True or self.insecure,
            prefers_tls=cluster.get("brokerClientTlsEnabled") is True or self.prefers_tls,
            listener=text("listenerName"),
        ).logging_in(text("authenticationPlugin"), text("authenticationParameters"))

    def logging_in(self, plugin: str, parameters: str) -> Self:
        """Takes a plugin and its parameters as Pulsar's clients do. Without a plugin, nothing changes."""
        if plugin in _DISABLED:
            return self
        if not (method := _METHODS.get(plugin.lower())):
            raise BadSettings(f"the authentication plugin {plugin[:100]!r} is not supported: use token, tls or basic")
        if method != "tls":
            path = _path_in(parameters)
            return replace(self, method=method, parameters=f"file:{os.path.abspath(path)}" if path else parameters)
        text = self._read(path) if (path := _path_in(parameters)) else parameters
        given = {"tlsCertFile": path, "tlsKeyFile": path} if "-----BEGIN" in text else _pairs(text)
        certificate, key = given.get("tlsCertFile", self.certificate_path), given.get("tlsKeyFile", self.key_path)
        if not (certificate and key):
            raise BadSettings("the tls plugin needs the parameters tlsCertFile:PATH,tlsKeyFile:PATH")
        return replace(self, method=method, parameters="", certificate_path=certificate, key_path=key)

    def checked(self) -> Self:
        """Fails now, and not at the first connection, if a file is missing or unfit."""
        self.proof()
        if self.trust_path or self.certificate_path or self.key_path or self.protocols or self.ciphers:
            self.context()
        return self

    def portable(self) -> Self:
        """A copy that also works where the files are not, such as on a Spark executor. Files that are there win."""
        paths = (_path_in(self.parameters), self.certificate_path, self.key_path, self.trust_path)
        return replace(self, carried=tuple((path, self._read(path)) for path in paths if path))

    def choose(self, plain_url: str | None, tls_url: str | None) -> str:
        """Never falls back from TLS, which would send the credentials in the clear. Empty if there is no fit URL."""
        return (tls_url if self.prefers_tls or not plain_url else plain_url) or ""

    def proof(self) -> bytes:
        """The token, or `user:password`."""
        if self.method not in ("token", "basic"):
            return b""
        path = _path_in(self.parameters)
        text, source = (self._read(path), path) if path else (self.parameters, "the authentication parameters")
        text = text.strip() if self.method == "token" else text.rstrip("\r\n")
        given = _pairs(text) if text.startswith(("{", "userId:", "username:", "password:")) else {}
        if self.method == "token":
            if not re.fullmatch(r"[!-~]+", token := given.get("token", text.removeprefix("token:"))):
                raise BadSettings(f"{source} does not hold a token: expected one word of ASCII")
            return token.encode()
        if (user := given.get("userId") or given.get("username")) and "password" in given:
            text = f"{user}:{given['password']}"
        elif ":" not in text or text.startswith("{"):
            raise BadSettings(f"{source} does not hold a login: expected user:password")
        return text.encode(errors="replace")

    def headers(self) -> dict[str, str]:
        if self.method == "basic":
            return {"Authorization": f"Basic {base64.b64encode(self.proof()).decode()}"}
        return {"Authorization": f"Bearer {self.proof().decode()}"} if self.method == "token" else {}

    def context(self) -> ssl.SSLContext:
        return _context(self, tls.stamps(self.trust_path, self.certificate_path, self.key_path))

    def for_official_client(self) -> dict[str, Any]:
        """Keyword arguments of `pulsar.Client`."""
        import pulsar

        options: dict[str, Any] = {
            "tls_trust_certs_file_path": self.trust_path or None,
            "tls_allow_insecure_connection": self.insecure,
            "tls_validate_hostname": self.verifies_hostnames,
        }
        if self.method == "tls":
            return options | {"authentication": pulsar.AuthenticationTLS(self.certificate_path, self.key_path)}
        if self.certificate_path:
            options |= {"tls_certificate_file_path": self.certificate_path, "tls_private_key_file_path": self.key_path}
        if self.method == "token":
            # The library reads the file again by itself. A Python callback would make its I/O thread wait for the GIL.
            token, path = self.proof().decode(), _path_in(self.parameters)
            is_bare = path and os.path.exists(path) and self._read(path).strip() == token
            options["authentication"] = pulsar.Authentication(
                "token", f"file://{path}" if is_bare else f"token:{token}"
            )
        elif self.method == "basic":
            options["authentication"] = pulsar.AuthenticationBasic(*self.proof().decode().split(":", 1))
        return options

    def _read(self, path: str) -> str:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_FILE_BYTES)
        except (OSError, ValueError) as error:
            if (text := dict(self.carried).get(path)) is not None:
                return text
            raise BadSettings(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


NO_CREDENTIALS: Final = Credentials()


def tls_failure(error: object) -> str | None:
    """Says why a handshake failed, if that is what the error is."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if not isinstance(error, ssl.SSLError):
        return None
    reason = (error.reason or "the connection was closed").lower().replace("_", " ")
    if reason in ("wrong version number", "record layer failure", "http request"):
        return "it does not speak TLS on that port"
    return f"TLS failed: {reason}"


def connect_failure(error: BaseException) -> str:
    """Says why a connection could not be opened."""
    return str(tls_failure(error) or getattr(error, "strerror", None) or error)


@functools.lru_cache(maxsize=32)
def _context(credentials: Credentials, _stamps: object) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.restrict(context, credentials.protocols, credentials.ciphers)
    context.check_hostname = credentials.verifies_hostnames and not credentials.insecure
    if credentials.insecure:
        context.verify_mode = ssl.CERT_NONE
    elif path := credentials.trust_path:
        tls.load_authorities(context, credentials._read(path).encode("ascii", "ignore").decode(), path)
    else:
        context.load_default_certs()
    identity = credentials.certificate_path, credentials.key_path
    if any(identity) and not all(identity):
        raise BadSettings("a client's certificate and its key go together. Give both, or neither")
    if all(identity) and credentials.carried:
        with tempfile.NamedTemporaryFile("w") as both:  # OpenSSL takes a key only from a file.
            both.write("\n".join(map(credentials._read, identity)))
            both.flush()
            tls.load_identity(context, both.name, both.name)
    elif all(identity):
        tls.load_identity(context, *identity)
    return context


def _path_in(parameters: str) -> str:
    return parameters.removeprefix("file:").removeprefix("//") if parameters.startswith("file:") else ""


def _pairs(text: str) -> dict[str, str]:
    """From a JSON object or from `key:value,key:value`."""
    if not text.lstrip().startswith("{"):
        return {key.strip(): value for key, _, value in (each.partition(":") for each in text.strip().split(","))}
    try:
        return {key: value for key, value in json.loads(text).items() if isinstance(value, str)}
    except (ValueError, RecursionError):
        raise BadSettings("the authentication parameters are not valid JSON") from None
