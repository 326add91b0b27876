"""From Pulsar's settings, variables and files to the way in which each store is reached."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
    load_pem_private_key,
)

from tests.config.test_loader import load
from tests.support.jvm.secured import JAAS_FILE, PASSWORD, SASL_PLUGIN, USER, StoreCredentials
from turnout.config import jaas_file
from turnout.config.store_access import PLAIN, PLAIN_STORAGE, KeyStore, Login, TlsOptions
from turnout.config.store_credentials import config_path_of, without_effect, zookeeper_access, zookeeper_properties
from turnout.errors import BadSettings
from turnout.net.client_tls import ClientTls
from turnout.storage.backends import configured_uri, storage_access
from turnout.storage.ledger_storage import StorageAccessDenied

LEDGERS = "zk+hierarchical://zk-1:2281/ledgers"
SECURE = "zookeeper.client.secure"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return StoreCredentials(tmp_path_factory.mktemp("credentials"))


def conf(given):
    return "".join(f"{key}={value}\n" for key, value in given.items())


def settings_of(given, **environment):
    return load(conf(given), **environment)[0]


def metadata_access(settings, url=""):
    return zookeeper_access(zookeeper_properties(settings, config_path_of(settings, url or settings.metadata_url)))


@pytest.mark.parametrize("quote", ["", '"'])
def test_the_variables_of_pulsars_helm_chart_are_taken_as_they_are(vault, quote):
    properties = vault.zookeeper_tls()
    options = " ".join(["-Xmx1g", "-Dpulsar.log.level=info", *(f"-D{key}={it}" for key, it in properties.items())])
    variables = vault.bookie_tls() | {f"PULSAR_PREFIX_{key}": it for key, it in vault.bookie_tls().items()}
    settings, idle = load("zookeeperServers=zk-1:2281", PULSAR_EXTRA_OPTS=f"{quote}{options}{quote}", **variables)
    assert idle == without_effect(zookeeper_properties(settings, "")) == []
    access, trust = storage_access(settings, configured_uri(settings)), KeyStore(vault.trust_path)
    key = KeyStore(properties["zookeeper.ssl.keyStore.location"])
    assert access.zookeeper == metadata_access(settings)
    assert access.zookeeper.tls == TlsOptions(trust=trust, key=key, verifies_hostnames=True)
    assert access.bookies.tls == TlsOptions(
        trust=trust,
        key=KeyStore(vault.client[1]),
        certificate_path=vault.client[0],
        verifies_hostnames=False,
        refresh_s=300,
    )


def test_a_file_outranks_the_jvms_properties_and_serves_its_own_ensemble(vault):
    given = {
        "metadataStoreUrl": "zk:zk-1:2281,zk-2:2281",
        "configurationMetadataStoreUrl": "zk:global:2181",
        "metadataStoreConfigPath": (secure := vault.write(f"{SECURE}=true")),
    }
    settings = settings_of(given, PULSAR_EXTRA_OPTS=f"-D{SECURE}=false", JAVA_TOOL_OPTIONS=f"-D{SECURE}=true")
    assert metadata_access(settings).tls
    assert metadata_access(settings, "zk:global:2181").tls
    assert storage_access(settings, LEDGERS).zookeeper.tls
    assert storage_access(settings, "zk+hierarchical://other:2181/ledgers") == PLAIN_STORAGE
    assert storage_access(settings, f"metadata-store:zk:other:2281?configFilePath={secure}").zookeeper.tls
    apart = settings_of(given | {"configurationStoreConfigPath": vault.write("")})
    assert (bool(metadata_access(apart).tls), metadata_access(apart, "zk:global:2181")) == (True, PLAIN)


def test_a_storage_cluster_is_reached_as_the_others_are_except_for_what_its_own_keys_say(vault):
    own = {
        "metadataServiceUri": "zk+hierarchical://a:2181;b:2181/ledgers",
        "bookkeeperTLSClientAuthentication": False,
        "zookeeper.sasl.client": False,
    }
    common = vault.bookie_tls() | vault.java_properties | {"bookkeeperClientAuthenticationPlugin": SASL_PLUGIN}
    settings = settings_of(common | {f"bookieCluster.old.{key}": it for key, it in own.items()})
    usual, old = (storage_access(settings, uri) for uri in ("zk+null://b/others", "metadata-store:zk:b:2181"))
    assert all((usual.bookies.tls, usual.bookies.login, usual.zookeeper.tls, usual.zookeeper.login))
    assert (old.bookies.tls, old.zookeeper.login) == (None, None)
    assert (old.bookies.login, old.zookeeper.tls) == (Login(USER, PASSWORD), usual.zookeeper.tls)
    assert storage_access(settings, "file:///ledgers") == PLAIN_STORAGE
    assert PASSWORD not in repr((usual, settings_of({"zookeeper.ssl.keyStore.password": PASSWORD})))


def test_keys_for_bookkeepers_own_client_count_too(vault):
    given = {
        "bookkeeper_tlsProviderFactoryClass": "org.apache.bookkeeper.tls.TLSContextFactory",
        "bookkeeperTLSTrustCertsFilePath": "outranked",
        "bookkeeper_tlsTrustStore": vault.trust_path,
        "bookkeeper_clientAuthProviderFactoryClass": SASL_PLUGIN,
        "bookkeeperClientAuthenticationParametersName": "saslJaasClientSectionName",
        "bookkeeperClientAuthenticationParameters": "Client",
        JAAS_FILE: vault.jaas(zookeeper=("ann", "secret")),
    }
    bookies = storage_access(settings_of(given), LEDGERS).bookies
    assert (bookies.tls.trust.path, bookies.tls.key, bookies.login.user) == (vault.trust_path, None, "ann")


def test_nodes_are_closed_only_where_pulsar_closes_them(vault, caplog):
    settings = settings_of({"bookkeeper_zkEnableSecurity": True, JAAS_FILE: vault.jaas_path})
    assert storage_access(settings, LEDGERS).is_creator_only
    assert not storage_access(settings, "metadata-store:zk:open-nodes:2181").is_creator_only
    assert "bookkeeper_zkEnableSecurity has no effect" in caplog.text


def test_what_belongs_to_something_that_is_off_is_reported(vault):
    given = {"bookkeeperTLSTrustCertsFilePath": "ca.pem", "zookeeper.ssl.keyStore.location": "key.pem"}
    settings, idle = load(conf(given))
    assert idle + without_effect(zookeeper_properties(settings, "")) == list(given)


def test_an_empty_variable_does_not_turn_tls_off(vault):
    assert settings_of(vault.bookie_tls(), bookkeeperTLSClientAuthentication="").has_bookie_tls
    assert metadata_access(settings_of({SECURE: True}, PULSAR_EXTRA_OPTS=f"-D{SECURE}=")).tls


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"bookkeeperTLSClientAuthentication": "ture"}, "must be true or false"),
        ({"bookkeeperClientAuthenticationPlugin": "com.acme.Login"}, "loads no Java class"),
        (
            {"bookkeeperClientAuthenticationPlugin": SASL_PLUGIN, "bookkeeperClientAuthenticationParameters": "x"},
            "Name",
        ),
        ({"bookieCluster.new.bookkeeper_zkEnableSecurity": True}, "need bookieCluster.new.metadataServiceUri"),
        ({"bookieCluster.new.metadataServiceUri": LEDGERS, "bookieCluster.new.clusterName": "x"}, "is not a setting"),
        (
            {
                "bookieCluster.new.metadataServiceUri": LEDGERS,
                "bookieCluster.new.bookkeeperTLSClientAuthentication": "",
            },
            "must be true or false",
        ),
        (
            {"bookieCluster.a.metadataServiceUri": LEDGERS, "bookieCluster.a.bookkeeperTLSClientAuthentication": True},
            "for bookieCluster.a, TLS towards bookies needs",
        ),
    ],
)
def test_a_bad_setting_stops_the_start(given, cause):
    with pytest.raises(BadSettings, match=cause):
        load(conf(given))


@pytest.mark.parametrize(
    ("given", "jaas", "cause"),
    [
        ({SECURE: "yes"}, "", "must be true or false"),
        (
            {SECURE: True, "bookieCluster.a.metadataServiceUri": LEDGERS, f"bookieCluster.a.{SECURE}": ""},
            "",
            "Say true or false",
        ),
        ({SECURE: True, "zookeeper.ssl.ocsp": True}, "", "revoked"),
        ({SECURE: True, "zookeeper.ssl.context.supplier.class": "a.B"}, "", "loads no Java class"),
        ({}, 'Client { com.sun.security.auth.module.Krb5LoginModule required keyTab="k"; };', "Kerberos"),
        ({}, 'Client { a.B required username="ann"; };', "no username and password"),
        ({}, f'\nClient {{ a.B required password="{PASSWORD}" }};', "line 2: this is not a JAAS section"),
        ({"zookeeper.fips-mode": True}, "Client { a.B required username=a password=b; };", "forbids"),
        ({"zookeeper.sasl.clientconfig": "Mine"}, "", "section 'Mine', but .* has none"),
        ({"bookkeeperClientAuthenticationPlugin": SASL_PLUGIN}, "", "section 'BookKeeper', but .* has none"),
        ({"bookkeeper_zkEnableSecurity": True}, "", "needs a client certificate or a SASL login"),
        ({JAAS_FILE: "/nowhere"}, "", "cannot read /nowhere"),
        ({f"bookieCluster.{label}.metadataServiceUri": LEDGERS for label in "ab"}, "", "the same storage cluster"),
    ],
)
def test_a_store_is_not_opened_with_less_than_was_asked_for(vault, given, jaas, cause):
    with pytest.raises(StorageAccessDenied, match=cause) as caught:
        storage_access(settings_of({JAAS_FILE: vault.write(jaas)} | given), LEDGERS)
    assert PASSWORD not in str(caught.value)


def test_a_jaas_file_may_have_comments_escapes_and_sections_for_others(vault):
    text = r"""
        /* PulsarBroker { is not read }; */
        PulsarBroker { com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true; };
        Client {  // The login.
            a.DigestLoginModule required username = ann password="http://a;b} \"c\" /* d */";
        };
    """
    assert list(jaas_file.parse(text, "f")) == ["PulsarBroker", "Client"]
    settings = settings_of({}, PULSAR_EXTRA_OPTS=f"-D{JAAS_FILE}=={vault.write(text)}")
    assert metadata_access(settings).login == Login("ann", 'http://a;b} "c" /* d */')
    assert metadata_access(settings_of({JAAS_FILE: vault.write(text.replace("Client", "Other"))})) == PLAIN


def test_a_key_store_that_cannot_be_used_is_named(vault):
    def load_key(path, password=""):
        key = KeyStore(path, password=password)
        return ClientTls(TlsOptions(trust=None, key=key, certificate_path=vault.client[0], verifies_hostnames=True))

    key = load_pem_private_key(Path(vault.client[1]).read_bytes(), None)
    locked = vault.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"right")))
    assert load_key(locked, "right").context().check_hostname
    for path, password, cause in (
        (locked, "wrong", "password is wrong"),
        (locked, "", "has a password"),
        (vault.write(b"\xfe\xed\xfe\xed\0\0\0\2"), "", "JKS format.*keytool"),
        (vault.pkcs12("right"), "right", "holds no key"),
        ("/nowhere", "", "cannot read /nowhere"),
    ):
        with pytest.raises(BadSettings, match=cause):
            load_key(path, password)
