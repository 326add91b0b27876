"""Real ZooKeeper and bookies that insist on TLS and a login, with right and wrong credentials."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from kazoo.security import OPEN_ACL_UNSAFE

from tests.support.jvm.process import HOST, write_properties
from tests.support.jvm.secured import (
    JAAS_FILE,
    PASSWORD,
    SASL_PLUGIN,
    STRANGER,
    USER,
    SecuredBookies,
    SecuredZooKeeper,
    StoreCredentials,
)
from tests.support.switching import (
    SLOWLY,
    SMALL_LEDGERS,
    assert_untroubled,
    homes,
    produce,
    read_all,
    register,
    run,
)
from turnout.client.admin import AdminError
from turnout.config.loader import load_settings
from turnout.config.settings import Settings
from turnout.errors import MetadataError
from turnout.metadata.store import AccessDenied
from turnout.server.backends import real_backends
from turnout.storage.bookkeeper.ledger_manager import ledger_path
from turnout.storage.ledger_storage import Quorum, StorageAccessDenied, append_and_wait
from turnout.storage.probe import probe
from turnout.testing import standalone, traffic, wait_until

pytestmark = pytest.mark.jvm
compat = pytest.mark.compat

ONE = Quorum(1, 1, 1)
ONE_BOOKIE = {f"managedLedgerDefault{name}": 1 for name in ("EnsembleSize", "WriteQuorum", "AckQuorum")}


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return StoreCredentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """Of an authority that no server knows."""
    return StoreCredentials(tmp_path_factory.mktemp("foreign"))


@pytest.fixture(scope="module")
def server(vault, tmp_path_factory):
    with SecuredZooKeeper(tmp_path_factory.mktemp("zookeeper"), vault) as server:
        yield server


@pytest.fixture(scope="module")
def secured(server, tmp_path_factory):
    with SecuredBookies(server, tmp_path_factory.mktemp("bookies")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def by_role(server, tmp_path_factory):
    with SecuredBookies(server, tmp_path_factory.mktemp("bookies"), "/by-role", role="broker") as cluster:
        yield cluster


@pytest.fixture
def right(vault, secured):
    return vault.java_properties | secured.client_settings


@pytest.fixture
def broker_conf(server, secured, right):
    return right | ONE_BOOKIE | {"metadataStoreUrl": server.fresh_url(), "bookkeeperMetadataServiceUri": secured.uri}


def backends_with(given):
    text = "".join(f"{key}={value}\n" for key, value in given.items())
    return real_backends(load_settings(Settings(), text.encode(), "broker.conf", {})[0])


@asynccontextmanager
async def opened(uri, given):
    storage = await backends_with(given).open_storage(uri)
    try:
        yield storage
    finally:
        await storage.close()


async def denial(uri, given):
    with pytest.raises(StorageAccessDenied) as caught:
        await backends_with(given).open_storage(uri)
    assert PASSWORD not in str(caught.value)
    return str(caught.value)


def tree(server, path="/"):
    with server.client() as client:

        def below(folder):
            children = [f"{folder.rstrip('/')}/{name}" for name in client.get_children(folder)]
            return {folder: client.get(folder)[0]} | {key: it for child in children for key, it in below(child).items()}

        return below(path)


async def test_a_ledger_is_written_recovered_and_read_and_its_node_is_closed_to_strangers(
    server, secured, vault, right
):
    entries = [os.urandom(size) for size in (1, 3 * 2**20, *[100] * 300)]
    async with opened(secured.uri, right) as first, opened(secured.uri, right) as second:
        writer = await first.create(ledger_id := await first.allocate_id(), {}, ONE)
        await asyncio.gather(*(append_and_wait(writer, entry) for entry in entries))
        assert (await second.recover(ledger_id)).entries == len(entries)
        assert [entry async for group in second.scan(ledger_id, len(entries)) for entry in group] == entries
        assert 5 * 2**20 < await second.max_entry_bytes(6 * 2**20) < 6 * 2**20
    with server.client() as client:
        acls, _ = client.get_acls(secured.root + ledger_path(ledger_id))
    assert sorted(acl.id.scheme for acl in acls) == ["sasl", "x509"]

    stranger = vault.zookeeper_tls(vault.with_role("other")) | {JAAS_FILE: vault.jaas(zookeeper=(STRANGER, PASSWORD))}
    assert "its ACL asks for other credentials" in await denial(secured.uri, right | stranger)


async def test_each_wrong_credential_is_named(secured, vault, foreign, right):
    certificate_path, key_path = foreign.client
    for change, cause in (
        ({JAAS_FILE: vault.jaas(zookeeper=(USER, "wrong"))}, "ZooKeeper at .* refused the login of 'pulsar'"),
        ({"zookeeper.sasl.client": "false"}, "ZooKeeper at .* wants credentials besides the certificate"),
        ({"zookeeper.ssl.trustStore.location": foreign.trust_path}, "ZooKeeper at .* not trusted here"),
        ({"zookeeper.ssl.keyStore.location": foreign.combined(foreign.client)}, "ZooKeeper at .* client certificate"),
        ({JAAS_FILE: vault.jaas(bookies=(USER, "wrong"))}, "bookie .* refused the login of 'pulsar'"),
        ({JAAS_FILE: vault.jaas(bookies=(STRANGER, PASSWORD))}, "bookie .* refused the login of 'guest'"),
        ({"bookkeeperClientAuthenticationPlugin": ""}, "bookie .* does not admit this client"),
        ({"bookkeeperClientAuthenticationPlugin": "", "bookkeeperTLSClientAuthentication": False}, "wants credentials"),
        ({"bookkeeperTLSTrustCertsFilePath": foreign.trust_path}, "bookie .* not trusted here"),
        (
            {"bookkeeperTLSCertificateFilePath": certificate_path, "bookkeeperTLSKeyFilePath": key_path},
            "bookie .* client certificate",
        ),
        ({"bookkeeperTLSKeyFilePath": key_path}, "do not belong together"),
    ):
        assert re.search(cause, found := await denial(secured.uri, right | change)), found


async def test_an_identity_that_is_not_the_bookies_is_refused_before_it_makes_a_node(server, vault, right, tmp_path):
    other = vault.zookeeper_tls(vault.with_role("someone")) | {JAAS_FILE: vault.jaas(zookeeper=(STRANGER, PASSWORD))}
    with SecuredBookies(server, tmp_path, "/fresh") as fresh:
        for _ in ("new", "used"):
            assert "its ACL asks for other credentials" in await denial(fresh.uri, right | other)
            async with opened(fresh.uri, right) as storage:
                await storage.allocate_id()


def test_a_broker_with_a_wrong_password_for_the_bookies_writes_nothing(server, vault, broker_conf, tmp_path):
    wrong = {"clusterName": "east", "brokerServicePort": 0, "webServicePort": 0}
    wrong[JAAS_FILE] = vault.jaas(bookies=(USER, "wrong"))
    command = [
        sys.executable,
        "-m",
        "turnout",
        "broker",
        "--config",
        write_properties(tmp_path / "conf", broker_conf | wrong),
    ]
    before = tree(server)
    for extra in ([], ["--check"]):
        ended = subprocess.run([*command, *extra], capture_output=True, text=True, timeout=60, check=False)
        assert (ended.returncode, "refused the login of 'pulsar'" in ended.stderr) == (1, True), ended.stderr
        assert "Traceback" not in ended.stderr
    assert tree(server) == before


def test_a_broker_keeps_messages_over_a_crash_and_shows_no_secret(server, broker_conf):
    with standalone(settings=broker_conf) as cluster:
        sent = produce(cluster, "orders", [b"%d" % number for number in range(200)])
        cluster.brokers[0].kill()
        with server.client() as client:  # As the end of its session would.
            for path in tree(server, "/" + broker_conf["metadataStoreUrl"].partition("/")[2]):
                if client.exists(path).ephemeralOwner:
                    client.delete(path)
        cluster.brokers[0].start()
        assert read_all(cluster, "orders") == sent
        shown = [cluster.brokers[0].log(), cluster.admin.get("/brokers/configuration/runtime"), tree(server)]
        assert PASSWORD not in repr(shown)
        assert "no effect" not in cluster.brokers[0].log()


@compat
async def test_the_metadata_store_takes_a_properties_file_and_survives_a_restart_of_its_server(server, vault, tmp_path):
    url, path = server.fresh_url(), write_properties(tmp_path / "zookeeper.properties", vault.zookeeper_tls())
    given = {"metadataStoreUrl": url, "metadataStoreConfigPath": path, JAAS_FILE: vault.jaas_path}
    store = await backends_with(given).open_metadata(url, 60)
    try:
        # Many replies at once share TLS records, and a large one takes many.
        values = {f"/many/{number}": os.urandom(number if number else 900_000) for number in range(300)}
        await asyncio.gather(*(store.put(path, value) for path, value in values.items()))
        session = store.session.credentials
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(server.start)
        assert [each.value for each in await asyncio.gather(*map(store.get, values))] == list(values.values())
        assert store.session.credentials == session
    finally:
        await store.close()
    with server.client() as client:
        assert client.get_acls(f"/{url.partition('/')[2]}/many/1")[0] == OPEN_ACL_UNSAFE


@compat
async def test_a_session_that_is_refused_later_says_why_and_goes_on_once_the_files_are_right(server, vault, foreign):
    given = vault.java_properties
    trust_path = given["zookeeper.ssl.trustStore.location"] = vault.write(vault.authority.cert_pem.bytes())
    store = await backends_with(given).open_metadata(server.fresh_url(), None)
    try:
        await store.put("/record", b"kept")
        shutil.copy(foreign.trust_path, trust_path)
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(server.start)

        def failure():
            return asyncio.run_coroutine_threadsafe(store.get("/record"), loop).exception()

        loop = asyncio.get_running_loop()
        await asyncio.to_thread(wait_until, lambda: "not trusted here" in str(failure()), 60)
        shutil.copy(vault.trust_path, trust_path)
        await asyncio.to_thread(wait_until, lambda: store.session.connected, 60)
        assert (await store.get("/record")).value == b"kept"
    finally:
        await store.close()


@compat
async def test_a_client_that_is_wrong_about_tls_is_told_so_and_never_goes_on_without(server, zookeeper, bookies, vault):
    async def failure(url, given):
        with pytest.raises(MetadataError) as caught:
            await backends_with(given).open_metadata(url, None)
        return str(caught.value)

    to_secure, to_plain = await asyncio.gather(
        failure(server.fresh_url(), {}), failure(zookeeper.fresh_url(), vault.zookeeper_tls())
    )
    assert "set zookeeper.client.secure=true" in to_secure
    assert "Check that this is its secureClientPort" in to_plain
    assert "takes no SASL login" in await failure(zookeeper.fresh_url(), {JAAS_FILE: vault.jaas_path})
    assert "does not offer TLS" in await denial(bookies.uri, vault.bookie_tls())


@compat
async def test_a_login_works_without_tls_and_on_bookies_that_ask_for_none(secured, bookies, vault, right):
    login = {JAAS_FILE: vault.jaas_path, "bookkeeperClientAuthenticationPlugin": SASL_PLUGIN}
    for uri, given in (
        (secured.uri, right | {"bookkeeperTLSClientAuthentication": False}),
        (bookies.uri, login | {"zookeeper.sasl.client": False}),
    ):
        async with opened(uri, given) as storage:
            await probe(storage, ONE)


@compat
async def test_bookies_that_go_by_the_role_in_a_certificate(by_role, vault):
    given = vault.java_properties | by_role.client_settings
    async with opened(by_role.uri, given) as storage:
        await probe(storage, ONE)
    assert "authorizedRoles" in await denial(by_role.uri, given | vault.bookie_tls(vault.with_role("intern")))
    assert "wants credentials" in await denial(by_role.uri, vault.java_properties)


@compat
async def test_pkcs12_stores_and_older_protocols_serve_too(secured, vault, right):
    keys, trust, password_path = vault.pkcs12("s3cret", vault.client), vault.pkcs12("s3cret"), vault.write("s3cret\n")
    given = right | {
        "zookeeper.ssl.keyStore.location": keys,
        "zookeeper.ssl.keyStore.password": "s3cret",
        "zookeeper.ssl.trustStore.location": trust,
        "zookeeper.ssl.trustStore.passwordPath": password_path,
        "zookeeper.ssl.enabledProtocols": "TLSv1.2",
        "bookkeeperTLSKeyFileType": "PKCS12",
        "bookkeeperTLSKeyFilePath": keys,
        "bookkeeperTLSKeyStorePasswordPath": password_path,
        "bookkeeperTLSTrustCertTypes": "PKCS12",
        "bookkeeperTLSTrustCertsFilePath": trust,
        "bookkeeperTLSTrustStorePasswordPath": password_path,
        "bookkeeper_tlsEnabledProtocols": "TLSv1.2",
    }
    async with opened(secured.uri, given) as storage:
        await probe(storage, ONE)
    assert "its password is wrong" in await denial(secured.uri, given | {"zookeeper.ssl.keyStore.password": "other"})


@compat
async def test_host_names_are_checked_for_zookeeper_and_on_request_for_bookies(server, secured, vault, right, tmp_path):
    elsewhere = vault.identity("elsewhere.test")
    with SecuredZooKeeper(tmp_path / "zookeeper", vault, elsewhere) as other:
        with pytest.raises(AccessDenied, match=f"not valid for '{HOST}'"):
            await backends_with(right).open_metadata(f"zk:{other.address}", None)
        trusting = backends_with(right | {"zookeeper.ssl.hostnameVerification": False})
        await (await trusting.open_metadata(f"zk:{other.address}", None)).close()

    checking = right | {"bookkeeper_tlsHostnameVerificationEnabled": True}
    async with opened(secured.uri, checking) as storage:
        await probe(storage, ONE)
    misnamed = SecuredBookies(server, tmp_path, "/misnamed", count=0)
    misnamed.add(tlsCertificatePath=elsewhere[0], tlsKeyStore=elsewhere[1])
    with misnamed:
        assert f"not valid for '{HOST}'" in await denial(misnamed.uri, checking)
        async with opened(misnamed.uri, right) as storage:
            await probe(storage, ONE)


@compat
async def test_a_renewed_certificate_is_used_for_the_next_connection(by_role, vault, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in vault.client]
    given = vault.java_properties | vault.bookie_tls(paths) | {"bookkeeperTlsCertFilesRefreshDurationSeconds": 1e-6}
    async with opened(by_role.uri, given) as storage:
        shutil.copy(vault.with_role("intern")[0], paths[0])  # Half a renewal leaves the former one in use.
        await storage.check_admission()
        for source, path in zip(vault.with_role("intern"), paths, strict=True):
            shutil.copy(source, path)
        with pytest.raises(StorageAccessDenied, match="authorizedRoles"):
            await storage.check_admission()


@compat
@pytest.mark.timeout(900)
def test_spark_switches_from_secured_bookies_to_plain_ones_and_back(server, bookies, other_bookies, broker_conf):
    plain = {
        "metadataServiceUri": bookies.uri,
        "bookkeeperTLSClientAuthentication": False,
        "bookkeeperClientAuthenticationPlugin": "",
        "bookkeeper_zkEnableSecurity": False,
        "zookeeper.client.secure": False,
        "zookeeper.sasl.client": False,
    }
    settings = broker_conf | SMALL_LEDGERS | {f"bookieCluster.plain.{key}": value for key, value in plain.items()}
    with standalone(settings=settings) as cluster:
        with pytest.raises(AdminError, match="secureClientPort"):
            register(cluster, "unlisted", other_bookies.uri)
        register(cluster, "plain", bookies.uri)
        sent = produce(cluster, "history", [b"%d" % number for number in range(100)])
        with traffic(cluster, "orders", rate=SLOWLY) as history:
            for source, target in (("default", "plain"), ("plain", "default")):
                run(cluster, "switch", target=target, advanceIds=True)
                run(cluster, "evacuate", source=source)
                assert homes(cluster, "history") == {target}
                history.wait_for_progress()
                cluster.admin.post("/bookie-clusters/cleanup", {"force": True})
        assert_untroubled(history)
        cluster.admin.delete("/bookie-clusters/plain")
        assert read_all(cluster, "history") == sent
        assert PASSWORD not in repr([cluster.brokers[0].log(), tree(server)])
