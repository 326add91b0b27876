"""A broker never starts more open than its settings say, and says when it is open."""

import subprocess
import sys

import pytest

from turnout.auth.authenticator import Authenticator
from turnout.client.credentials import Credentials
from turnout.config.loader import load_settings
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.net.tls import ServerTls
from turnout.server import security_warnings


def load(given):
    return load_settings(Settings(), "".join(f"{key}={value}\n" for key, value in given.items()).encode(), "f", {})[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"authenticationEnabled": False}, "authorizationEnabled needs authenticationEnabled"),
        ({"authenticationProviders": ""}, "needs authenticationProviders"),
        ({"authenticationProviders": "token,org.example.Sasl"}, "only token, tls and basic"),
        ({"authorizationProvider": "org.example.Ranger"}, "only Pulsar's default rules"),
        ({"tlsEnabledWithKeyStore": True}, "PEM"),
        ({"tokenSecretKey": ""}, "either tokenSecretKey or tokenPublicKey"),
        ({"tokenSecretKey": "data:,s3cret"}, "only 6 bytes"),
        ({"tokenSecretKey": "s3cret!"}, "neither base64 nor a file"),
        ({"tokenSecretKey": "file:///no/key"}, "cannot read tokenSecretKey from /no/key"),
        ({"tokenAudience": "east"}, "go together"),
        ({"authenticationProviders": "basic", "basicAuthConf": "data:,ann:s3cret"}, "line 1: expected user:hash"),
        ({"authenticationProviders": "tls", "tlsAllowInsecureConnection": True}, "make up its certificate"),
        ({"tlsKeyFilePath": ""}, "needs tlsCertificateFilePath and tlsKeyFilePath"),
        ({"tlsKeyFilePath": "/no/key"}, "cannot read /no/key"),
        ({"tlsKeyFilePath": __file__}, "not a PEM certificate and key"),
        ({"tlsProtocols": "TLSv1"}, "choose TLSv1.2"),
        ({"tlsCiphers": "TLS_RSA_WITH_NULL_MD5"}, "none of the TLS cipher suites"),
        ({"webServicePortTls": ""}, "only beside their TLS twins"),
        ({"brokerClientAuthenticationParameters": "s3cret s3cret"}, "does not hold a token"),
        ({"brokerClientTrustCertsFilePath": __file__}, "holds no PEM certificate"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_a_setting_that_cannot_be_kept_stops_the_start_and_shows_no_secret(vault, changes, cause):
    def start():
        settings = load(vault.settings | changes)
        ServerTls(settings, is_web=False)
        Authenticator(settings)
        Credentials.of_broker(settings).checked()

    with pytest.raises(BadSettings, match=cause) as refused:
        start()
    assert "s3cret" not in str(refused.value)


def test_pulsars_ways_of_saying_it_are_understood(vault):
    pulsars = {
        "brokerServicePort": "",
        "webServicePort": "",
        "authorizationProvider": "org.apache.pulsar.broker.authorization.PulsarAuthorizationProvider",
        "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        "brokerClientAuthenticationParameters": '{"token":"s3cret"}',
    }
    settings = load(vault.settings | pulsars)
    assert (settings.port, settings.web_port) == (-1, -1)
    assert Credentials.of_broker(settings).headers() == {"Authorization": "Bearer s3cret"}
    assert "s3cret" not in repr(settings)


def test_listening_beyond_loopback_warns_of_what_is_open(vault):
    def warning(given):
        return " ".join(security_warnings.warnings(load({"bindAddress": "0.0.0.0"} | given)))

    assert "without authentication" in warning({})
    assert "anonymousUserRole" in warning(vault.settings | {"anonymousUserRole": "root"})
    assert "in the clear" in warning(vault.tokens)
    assert warning(vault.settings) == warning({"bindAddress": "::1"}) == warning({"bindAddress": "localhost"}) == ""


def test_a_broker_without_authentication_imports_no_cryptography():
    code = "import sys, turnout.cli.serve; print({'jwt', 'cryptography', 'passlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
