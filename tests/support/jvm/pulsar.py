"""An Apache Pulsar broker on a ZooKeeper chroot and a bookie cluster."""

from tests.support.jvm.process import HOST, Jvm, free_port, write_properties
from turnout.client.admin import AdminClient, AdminError
from turnout.client.credentials import NO_CREDENTIALS


class PulsarBroker(Jvm):
    """Its first start sets the cluster up, with `public/default`. `settings` go into its `broker.conf`."""

    def __init__(self, folder, metadata_url, storage_uri, cluster_name="pulsar", settings=(), **jvm):
        main = "org.apache.pulsar.PulsarBrokerStarter"
        super().__init__(folder, "pulsar", main, "--broker-conf", "broker.conf", **{"memory_mb": 512} | jvm)
        self.metadata_url, self.storage_uri, self.cluster_name = metadata_url, storage_uri, cluster_name
        self.port, self.web_port = free_port(), free_port()
        self.service_url = f"pulsar://{HOST}:{self.port}"
        self.admin_url = f"http://{HOST}:{self.web_port}"
        self.token = None
        """A superuser's, if it asks for one."""
        self.credentials = NO_CREDENTIALS
        self.is_set_up = False
        self.settings = {
            "clusterName": cluster_name,
            "bindAddress": HOST,
            "advertisedAddress": HOST,
            "brokerServicePort": self.port,
            "webServicePort": self.web_port,
            "metadataStoreUrl": metadata_url,
            "configurationMetadataStoreUrl": metadata_url,
            "bookkeeperMetadataServiceUri": storage_uri,
            "managedLedgerDefaultEnsembleSize": 2,
            "managedLedgerDefaultWriteQuorum": 2,
            "managedLedgerDefaultAckQuorum": 2,
            "managedLedgerCacheSizeMB": 32,
            # A killed broker counts as live for this long.
            "metadataStoreSessionTimeoutMillis": 10_000,
            "brokerDeleteInactiveTopicsEnabled": False,
            "loadBalancerOverrideBrokerNicSpeedGbps": 1,
            **dict(settings),
        }

    @property
    def id(self):
        return f"{HOST}:{self.web_port}"

    def launch(self):
        if not self.is_set_up:
            Jvm(
                self.folder / "setup",
                "pulsar",
                "org.apache.pulsar.PulsarClusterMetadataSetup",
                *("--cluster", self.cluster_name),
                *("--metadata-store", self.metadata_url),
                *("--configuration-metadata-store", self.metadata_url),
                *("--existing-bk-metadata-service-uri", self.storage_uri),
                *("--web-service-url", self.admin_url),
                *("--broker-service-url", self.service_url),
            ).run()
            self.is_set_up = True
        write_properties(self.folder / "broker.conf", self.settings)
        super().launch()

    def is_ready(self):
        login = self.credentials.logging_in("token", self.token) if self.token else self.credentials
        try:
            AdminClient(self.admin_url, credentials=login, timeout_s=30).get("/brokers/health")
        except AdminError:
            return False
        return True
