"""A ZooKeeper and bookies that insist on TLS and on a login, and the settings with which a broker reaches them."""

import socket
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
    pkcs12,
)

from tests.support.credentials import SampleCredentials
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.process import HOST, free_port
from tests.support.jvm.zookeeper import ZooKeeper

JAAS_FILE = "java.security.auth.login.config"
SASL_PLUGIN = "org.apache.bookkeeper.sasl.SASLClientProviderFactory"
USER, PASSWORD = "pulsar", "open-sesame"
STRANGER = "guest"
"""ZooKeeper lets it in with the same password, as another identity."""

_DIGEST = "org.apache.zookeeper.server.auth.DigestLoginModule required"


class StoreCredentials(SampleCredentials):
    """An authority, one certificate for the servers and one for their clients."""

    def __init__(self, folder):
        super().__init__(folder)
        # Java looks up the name of an address, and checks that.
        self.server = self.identity(HOST, socket.gethostbyaddr(HOST)[0], common_name="server")
        self.client = self.with_role("broker")
        self.jaas_path = self.jaas()

    def identity(self, *hosts, **details):
        """Java reads a PEM key only as PKCS8."""
        certificate_path, key_path = super().identity(*hosts, **details)
        key = load_pem_private_key(Path(key_path).read_bytes(), None)
        return certificate_path, self.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))

    def with_role(self, role):
        return self.identity("client.test", common_name=role, organization_unit_name=f"0:{role}")

    def jaas(self, zookeeper=(USER, PASSWORD), bookies=(USER, PASSWORD)):
        users = f'user_{USER}="{PASSWORD}" user_{STRANGER}="{PASSWORD}"'
        sections = {"Server": users, "Bookie": users}
        for name, (user, password) in (("Client", zookeeper), ("BookKeeper", bookies)):
            sections[name] = f'username="{user}" password="{password}"'
        return self.write("".join(f"{name} {{\n  {_DIGEST}\n  {options};\n}};\n" for name, options in sections.items()))

    def combined(self, identity):
        """As ZooKeeper wants PEM: the key and the certificate in one file."""
        return self.write(b"".join(Path(path).read_bytes() for path in reversed(identity)))

    def pkcs12(self, password, identity=None):
        """A key store, or without an identity a trust store."""
        authority, locked = x509.load_pem_x509_certificate(self.authority.cert_pem.bytes()), password.encode()
        if not identity:
            trusted = [pkcs12.PKCS12Certificate(authority, b"authority")]
            return self.write(pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(locked)))
        certificate, key = (Path(path).read_bytes() for path in identity)
        parts = load_pem_private_key(key, None), x509.load_pem_x509_certificate(certificate), [authority]
        return self.write(pkcs12.serialize_key_and_certificates(b"client", *parts, BestAvailableEncryption(locked)))

    def zookeeper_tls(self, identity=None):
        """The properties that Pulsar's Helm chart sets."""
        return {
            "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
            "zookeeper.client.secure": "true",
            "zookeeper.client.certReload": "true",
            "zookeeper.ssl.keyStore.location": self.combined(identity or self.client),
            "zookeeper.ssl.keyStore.type": "PEM",
            "zookeeper.ssl.trustStore.location": self.trust_path,
            "zookeeper.ssl.trustStore.type": "PEM",
        }

    @property
    def java_properties(self):
        """Java refuses DIGEST-MD5 in ZooKeeper's FIPS mode, which is on by default."""
        return self.zookeeper_tls() | {JAAS_FILE: self.jaas_path, "zookeeper.fips-mode": "false"}

    def bookie_tls(self, identity=None):
        """The keys that Pulsar's Helm chart sets."""
        certificate_path, key_path = identity or self.client
        return {
            "bookkeeperTLSClientAuthentication": "true",
            "bookkeeperTLSKeyFileType": "PEM",
            "bookkeeperTLSKeyFilePath": key_path,
            "bookkeeperTLSCertificateFilePath": certificate_path,
            "bookkeeperTLSTrustCertsFilePath": self.trust_path,
            "bookkeeperTLSTrustCertTypes": "PEM",
        }


class SecuredZooKeeper(ZooKeeper):
    """`address` wants a trusted certificate. Both it and the plain `port` want a SASL login."""

    def __init__(self, folder, vault, identity=None):
        self.vault, secure_port = vault, free_port()
        settings = {
            "secureClientPort": secure_port,
            "secureClientPortAddress": HOST,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": vault.combined(identity or vault.server),
            "ssl.keyStore.type": "PEM",
            "ssl.trustStore.location": vault.trust_path,
            "ssl.trustStore.type": "PEM",
            "ssl.hostnameVerification": False,
            "ssl.enabledProtocols": "TLSv1.2,TLSv1.3",
            "authProvider.sasl": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
            "sessionRequireClientSASLAuth": True,
        }
        super().__init__(
            folder, settings=settings, properties={JAAS_FILE: vault.jaas_path, "zookeeper.fips-mode": "false"}
        )
        self.address = f"{HOST}:{secure_port}"
        self.own_login = {"mechanism": "DIGEST-MD5", "username": USER, "password": PASSWORD}


class SecuredBookies(BookieCluster):
    """They want a SASL login, or with `role` a certificate for that role. Ledgers' nodes are closed to strangers."""

    def __init__(self, zookeeper, folder, root="/ledgers", count=1, role=None):
        vault = zookeeper.vault
        by_login = {
            "bookieAuthProviderFactoryClass": "org.apache.bookkeeper.sasl.SASLBookieAuthProviderFactory",
            "saslJaasClientAllowedIds": USER,
        }
        by_role = {
            "bookieAuthProviderFactoryClass": "org.apache.bookkeeper.tls.BookieAuthZFactory",
            "authorizedRoles": role,
        }
        settings = {
            "tlsProviderFactoryClass": "org.apache.bookkeeper.tls.TLSContextFactory",
            "tlsClientAuthentication": True,
            "tlsCertificatePath": vault.server[0],
            "tlsKeyStoreType": "PEM",
            "tlsKeyStore": vault.server[1],
            "tlsTrustStoreType": "PEM",
            "tlsTrustStore": vault.trust_path,
            "zkEnableSecurity": True,
            **(by_role if role else by_login),
        }
        super().__init__(zookeeper, folder, root, count, settings, properties=vault.java_properties)
        self.client_settings = vault.bookie_tls() | {"bookkeeper_zkEnableSecurity": "true"}
        """Those of Pulsar's `broker.conf`. The JVM's properties are not among them."""
        if not role:
            self.client_settings["bookkeeperClientAuthenticationPlugin"] = SASL_PLUGIN
