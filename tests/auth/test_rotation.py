"""Token keys, passwords, certificates, superusers and the brokers' own token change while clients are connected."""

import base64
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import load_der_private_key
from passlib.hash import sha512_crypt

from tests.auth.test_expiry import RENEWS, answer
from tests.support.credentials import ROOT, SampleCredentials, assert_quiet
from tests.support.messaging import receive, texts
from tests.support.refusals import refusal, status_of
from tests.support.regions import held, send, settle, wait_for_failure
from tests.support.reloading import CONFIG, NOT_RELOADED, RELOADED, reload, set_dynamic
from tests.support.secure_peer import code_of, last_words, log_in, turned_away
from turnout.auth.tokens import Tokens, new_pair, new_secret
from turnout.client.admin import AdminClient
from turnout.client.credentials import Credentials
from turnout.config.security import SecuritySettings
from turnout.errors import BadSettings, Unauthenticated
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import clusters, standalone, wait_until


def inline(key):
    return f"data:;base64,{base64.b64encode(key).decode()}"


def with_token(token):
    return Credentials().logging_in("token", token)


def with_password(user, password):
    return Credentials().logging_in("basic", f"{user}:{password}")


def write_users(path, **passwords):
    hashes = (f"{user}:{sha512_crypt.using(rounds=1000, salt='salt').hash(text)}\n" for user, text in passwords.items())
    path.with_suffix(".new").write_text("".join(hashes))
    path.with_suffix(".new").replace(path)


def test_a_token_passes_if_any_secret_or_public_key_has_signed_it(tmp_path):
    first, second, stray = (new_secret("HS256") for _ in range(3))
    (rsa, rsa_public), (ec, ec_public) = new_pair("RS256"), new_pair("ES256")
    (folder := tmp_path / "a,b").mkdir()
    (folder / "..data").mkdir()
    (folder / "2027.key").symlink_to("..data/2027.key")  # As Kubernetes mounts a Secret.
    for name, key in (("..data/2027.key", second), ("old.key.bak", stray), (".hidden.key", stray), ("README", stray)):
        (folder / name).write_bytes(key)
    tokens = Tokens(
        SecuritySettings(
            token_secret_key=f"{inline(first)}, file:{folder}",
            token_public_key=f"{inline(ec_public)},{inline(rsa_public)}",
        )
    )
    signers = [
        (first, "HS256"),
        (second, "HS256"),
        (load_der_private_key(rsa, None), "RS256"),
        (load_der_private_key(ec, None), "ES256"),
    ]
    callers = [tokens.identify(jwt.encode({"sub": "ann"}, *signer).encode()) for signer in signers]
    assert {each.role for each in callers} == {"ann"}
    assert {each.checked_with for each in callers} == tokens.ids
    assert tokens.sources[:2] == ["key 1 of tokenSecretKey", f"file:{folder}/2027.key"]
    with pytest.raises(Unauthenticated, match="not signed"):
        tokens.identify(jwt.encode({"sub": "ann"}, stray).encode())
    with pytest.raises(Unauthenticated, match="expired"):
        tokens.identify(jwt.encode({"sub": "ann", "exp": 1}, second).encode())


def test_a_list_of_keys_that_is_unfit_is_refused_and_shows_no_key(tmp_path):
    good = inline(new_secret("HS256"))
    for text, cause in (
        (f"file:{tmp_path}", "no file whose name ends in .key"),
        (f"{good},data:,s3cret", r"\(key 2 of tokenSecretKey\) has only 6 bytes"),
        (",".join([good] * 17), "names 17 keys, and may name 16"),
        (f"{good},{inline(new_pair('ES256')[1])}", "half of a key pair"),
    ):
        with pytest.raises(BadSettings, match=cause) as refused:
            Tokens(SecuritySettings(token_secret_key=text))
        assert "s3cret" not in str(refused.value)


@pytest.fixture
def vault(tmp_path):
    return SampleCredentials(tmp_path / "vault")


@pytest.mark.slow
def test_a_key_in_a_folder_is_rotated_with_no_signal_and_no_client_reconnects(vault, tmp_path):
    def connections():
        stats = cluster.admin.get("/persistent/public/default/orders/stats")
        return [each["address"] for each in (*stats["publishers"], *stats["subscriptions"]["sub"]["consumers"])]

    (keys := tmp_path / "keys").mkdir()
    (keys / "old.key").write_bytes(vault.key)
    settings = {
        "tokenSecretKey": f"file:{keys}",
        "tlsCertRefreshCheckDurationSec": 0.05,
        "authenticationRefreshCheckSeconds": 2,
        "proxyRoles": "proxy",
    }
    with standalone(settings=vault.tokens | settings) as cluster:
        (broker,), url, old = cluster.brokers, cluster.service_url, vault.token(ROOT)
        client = cluster.client()
        consumer, producer = client.subscribe("orders", "sub"), client.create_producer("orders")
        before = connections()
        with (
            log_in(url, with_token(old), **RENEWS) as renewing,
            log_in(url, with_token(old), **RENEWS) as repeating,
            log_in(url, with_token(old), **RENEWS) as silent,
            log_in(url, with_token(old)) as unable,
            log_in(url, with_token(vault.token("proxy")), original_principal="ann", **RENEWS) as proxy,
        ):
            (keys / "new.key").write_bytes(b"short")
            wait_until(lambda: "keeping the former token keys" in broker.log())
            vault.key = new_secret("HS256")
            (keys / "new.key").write_bytes(vault.key)
            wait_until(lambda: f"now valid: file:{keys}/new.key, file:{keys}/old.key" in broker.log())
            vault.renew(cluster.credentials, ROOT)
            with log_in(url, with_token(old)), log_in(url, cluster.credentials, **RENEWS) as modern:
                assert renewing.take_all() == []  # It has not been asked for anything yet.
                (keys / "old.key").unlink()
                assert "has been withdrawn" in last_words(unable)
                assert "proxy's own credentials have been withdrawn" in last_words(proxy)
                for peer in (renewing, repeating, silent):
                    peer.expect("auth_challenge")
                answer(renewing, vault.token(ROOT))
                answer(repeating, old)
                assert "not signed" in last_words(repeating)
                assert "has been withdrawn" in last_words(silent)
                assert [code_of(it, it.request("partitions", topic="orders")) for it in (renewing, modern)] == [
                    None
                ] * 2
        assert "not signed" in turned_away(url, with_token(old))
        assert status_of(AdminClient(cluster.admin_url, credentials=with_token(old)).get, "/tenants") == 401
        producer.send(b"later")
        assert texts(receive(consumer, 1)) == ["later"]
        assert connections() == before
        assert_quiet(cluster)


@pytest.mark.slow
def test_sighup_replaces_keys_passwords_and_certificates_all_together_or_not_at_all(vault, tmp_path):
    def served():
        address = urlsplit(broker.urls["https"])
        return ssl.get_server_certificate((address.hostname, address.port))

    write_users(users := tmp_path / "users", ann="one", bob="two")
    settings = {"authenticationProviders": "token,basic", "basicAuthConf": users, "tlsCertRefreshCheckDurationSec": 0}
    with standalone(settings=vault.tokens | vault.tls | settings) as cluster:
        (broker,), url = cluster.brokers, cluster.service_url
        first = served()
        certificate, key = vault.identity("127.0.0.1")
        second_key = new_secret("HS256")
        newcomer = with_token(jwt.encode({"sub": ROOT}, second_key))
        changes = {
            "tokenSecretKey": f"file:{vault.key_path},{inline(second_key)}",
            "tlsCertificateFilePath": certificate,
        }
        with log_in(url, with_password("ann", "one")) as ann, log_in(url, with_password("bob", "two")) as bob:
            write_users(users, ann="one", bob="three", eve="four")
            assert NOT_RELOADED in (logged := reload(broker, **changes))
            assert "do not belong together" in logged
            assert served() == first
            assert "not signed" in turned_away(url, newcomer)
            assert "user is unknown" in turned_away(url, with_password("eve", "four"))

            assert RELOADED in reload(broker, **changes, tlsKeyFilePath=key)
            assert served() == Path(certificate).read_text()
            assert "has been withdrawn" in last_words(bob)
            assert ann.take_all() == []
            with log_in(url, newcomer), log_in(url, with_password("eve", "four")):
                pass
        assert inline(second_key)[13:] not in broker.log()
        assert_quiet(cluster)


@pytest.mark.slow
def test_a_superuser_who_is_taken_off_the_list_loses_its_producer_and_none_can_shut_itself_out(vault):
    with standalone(settings=vault.tokens) as cluster:
        set_dynamic(cluster.admin, "superUserRoles", f"{ROOT}, ann")
        with log_in(cluster.service_url, vault.login("ann")) as ann:
            ann.produce("orders")
            assert "your own role, 'root'" in refusal(set_dynamic, cluster.admin, "superUserRoles", "ann").reason
            assert (
                "your own role, 'ann'" in refusal(vault.admin(cluster, "ann").delete, f"{CONFIG}/superUserRoles").reason
            )
            cluster.admin.delete(f"{CONFIG}/superUserRoles")
            ann.expect("close_producer")
            assert code_of(ann, ann.request("partitions", topic="orders")) == wire.AUTHORIZATION
        assert status_of(set_dynamic, vault.admin(cluster, "ann"), "superUserRoles", "ann") == 403


@pytest.mark.slow
def test_replicators_go_on_with_the_brokers_new_token_and_move_to_tls(vault):
    keep = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
    with clusters(names=("us", "eu"), settings=vault.tokens | vault.tls | keep, linked=True) as regions:
        (us, eu), topic = regions, "public/default/orders"
        us.shared_client, eu.shared_client = us.client(), eu.client()
        regions.replicate("public/default")
        send(us, topic, ["one"])
        settle(us, topic)

        old_key, vault.key = vault.key_path, new_secret("HS256")
        for cluster in regions:
            reload(cluster.brokers[0], tokenSecretKey=f"file:{old_key},{inline(vault.key)}")
        vault.renew(us.credentials, ROOT)
        for cluster in regions:
            reload(cluster.brokers[0], tokenSecretKey=inline(vault.key))
        send(us, topic, ["two"])
        settle(us, topic)
        assert "not signed" not in us.brokers[0].log() + eu.brokers[0].log()

        set_dynamic(us.admin, "brokerClientAuthenticationParameters", vault.login("nobody").parameters)
        wait_for_failure(us, topic, "eu", "'nobody' is not authorized")
        us.admin.delete(f"{CONFIG}/brokerClientAuthenticationParameters")
        set_dynamic(us.admin, "brokerClientTlsEnabled", True)
        wait_for_failure(us, topic, "eu", "--broker-url-secure")
        urls = eu.brokers[0].urls
        us.admin.post("/clusters/eu", {"serviceUrlTls": urls["https"], "brokerServiceUrlTls": urls["pulsar+ssl"]})
        send(us, topic, ["three"])
        settle(us, topic)
        assert held(eu, topic) == ["one", "two", "three"]
        assert_quiet(us, eu)
