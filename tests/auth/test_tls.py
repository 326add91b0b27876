"""Trust, versions, and certificates that are replaced under a running broker."""

import shutil
import socket
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from tests.support.credentials import ROOT, SampleCredentials, assert_quiet
from tests.support.refusals import status_of
from turnout.cli import main
from turnout.client.admin import AdminClient, AdminError
from turnout.client.credentials import Credentials
from turnout.testing import standalone, wait_until


def handshake(url, credentials):
    """The version and the cipher suite, or None."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), 30) as plain:
        try:
            with credentials.context().wrap_socket(plain, server_hostname=address.hostname) as secure:
                return secure.version(), secure.cipher()[0]
        except (ssl.SSLError, ConnectionError):
            return None


def turnout(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_commands_log_in_over_tls_and_say_what_is_wrong_otherwise(cluster, vault, topic):
    admin, client = ("admin", "--admin-url", cluster.admin_url), ("client", "--url", cluster.service_url)
    turnout(*admin, *vault.flags("reader"), "topics", "create-subscription", topic, "-s", "sub")
    turnout(*client, *vault.flags("writer"), "produce", topic, "-m", "hello")
    assert "content:hello" in turnout(*client, *vault.flags("reader"), "consume", topic, "-s", "sub")

    assert "uthoriz" in turnout(*client, *vault.flags("reader"), "produce", topic, "-m", "x", status=1)
    for command in ((*admin, "{}", "tenants", "list"), (*client, "{}", "produce", topic, "-m", "x")):
        for flag, cause in (("--tls-enable-hostname-verification", "not trusted"), ("--tls-allow-insecure", "a token")):
            assert cause in turnout(*(word.format(flag) for word in command), status=1)


def test_credentials_work_on_a_machine_that_lacks_their_files(cluster, vault, tmp_path):
    certified, token = vault.certified(ROOT), vault.login(ROOT)
    paths = [certified.certificate_path, certified.key_path, vault.trust_path, token.parameters.removeprefix("file:")]
    certificate, key, trust, token_path = (shutil.copy(path, tmp_path) for path in paths)
    credentials = Credentials(certificate_path=certificate, key_path=key, trust_path=trust)
    carried = credentials.logging_in("token", f"file:{token_path}").portable()
    shutil.rmtree(tmp_path)
    assert status_of(AdminClient(cluster.admin_url, credentials=carried).get, "/tenants") == 200
    assert "eyJ" not in repr(carried)
    assert "BEGIN" not in repr(carried)


@pytest.mark.slow
def test_limits_hold_and_new_certificates_are_served_without_a_restart(tmp_path):
    old, new = SampleCredentials(tmp_path / "old"), SampleCredentials(tmp_path / "new")
    old_client, new_client = (
        replace(each.certified("ann"), trust_path=each.write(each.authority.cert_pem.bytes())) for each in (old, new)
    )
    settings = old.tls | {
        "tlsRequireTrustedClientCertOnConnect": True,
        "tlsCertRefreshCheckDurationSec": 0.05,
        "tlsCiphers": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_NULL_MD5",
        "webServiceTlsProtocols": "TLSv1.3",
        "webServiceTlsCiphers": "TLS_AES_256_GCM_SHA384",
    }
    with standalone(settings=settings) as cluster:
        broker = cluster.brokers[0]
        wire_url, web_url = broker.urls["pulsar+ssl"], broker.urls["https"]
        assert handshake(wire_url, old_client) == ("TLSv1.2", "ECDHE-ECDSA-AES128-GCM-SHA256")
        assert handshake(wire_url, old.login()) is None
        assert handshake(web_url, replace(old_client, protocols="TLSv1.2")) is None
        assert status_of(AdminClient(web_url, credentials=old_client).get, "/tenants") == 200
        with pytest.raises(AdminError, match="does not speak TLS"):
            AdminClient(broker.urls["http"].replace("http", "https"), credentials=old_client).get("/tenants")

        shutil.copy(new.tls["tlsCertificateFilePath"], old.tls["tlsCertificateFilePath"])
        wait_until(lambda: "do not belong together" in broker.log())
        assert handshake(wire_url, old_client)

        for key in ("tlsTrustCertsFilePath", "tlsKeyFilePath"):
            shutil.copy(new.tls[key], old.tls[key])
        wait_until(lambda: handshake(wire_url, new_client))
        assert handshake(wire_url, replace(old_client, trust_path=new.trust_path)) is None

        for key, path in zip(("tlsCertificateFilePath", "tlsKeyFilePath"), new.identity("other.test"), strict=True):
            shutil.copy(path, old.tls[key])
        wait_until(lambda: handshake(wire_url, new_client) is None)
        assert handshake(wire_url, replace(new_client, verifies_hostnames=False))
        assert_quiet(cluster)
